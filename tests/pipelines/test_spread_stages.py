"""The stages that span a whole job give the same result in many tasks, and over several appends, as in one."""

import hashlib
import os
import random
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

import pairsift
from pairsift import PairsiftError
from pairsift.curation.io import files
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.planning.plan_files import read_plan
from pairsift.curation.planning.planner import plan_inputs
from pairsift.curation.planning.resuming import resume_or_start
from pairsift.curation.sources.discovery import open_sources
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.options import InputOptions
from tests.support.data import downloaded_rows, outcomes, unavailable_card, write_list
from tests.support.embeddings import import_synthetic, synthetic, write_part
from tests.support.kills import call_until
from tests.support.small_tasks import in_small_tasks, small_tasks


def plan(lists, root, run_on_workers=None):
    with (folder := OutputFolder(root, root)).exclusive():
        manifest = resume_or_start(folder, Manifest(kind="download", settings={"shard_size": 20, "repeats": "pair"}))
        sources = open_sources(lists, InputOptions(), need_caption=True)
        plan_inputs(folder, manifest, sources, Shuffler(folder.shuffle_folder / str(time.time_ns()), run_on_workers))


def planned(root, first=0):
    folder = OutputFolder(root, root)
    shards = (read_plan(folder, shard) for shard in range(first, folder.read_manifest().shards))
    return [(rows.to_pylist(), repeats) for rows, repeats in shards]


@pytest.fixture
def lists(tmp_path):
    """They repeat each other's pairs, and some give one id to different images."""
    chance, paths = random.Random(0), []
    for number in range(3):
        drawn = ((chance.randrange(60), chance.randrange(2)) for _ in range(70))
        rows = [(f"http://a.test/{n}", f"caption {text}", n % 20 if n > 30 else "") for n, text in drawn]
        paths.append(write_list(tmp_path / f"{number}.csv", rows, ("url", "caption", "image_id")))
    return paths


def test_an_append_finds_repeats_and_collisions_without_the_earlier_plan_or_lists(lists, tmp_path, monkeypatch):
    plan(lists, whole := tmp_path / "whole")
    assert sum(len(repeats) for _, repeats in planned(whole, 8)) > 20
    assert any("~" in (row["image_id"] or "") for rows, _ in planned(whole, 8) for row in rows)
    monkeypatch.setattr(files, "_CLOCK_TICK_SECONDS", 0)
    with small_tasks():
        plan(lists[:1], grown := tmp_path / "grown")
        plan(lists[:2], grown)
        assert planned(grown) == planned(whole)[:8]
        for path in grown.glob("plan/*.parquet"):
            path.write_bytes(b"not to be read")
        hashed, real = [], hashlib.file_digest
        monkeypatch.setattr(hashlib, "file_digest", lambda file, name: hashed.append(file.name) or real(file, name))
        plan(lists, grown)
    assert planned(grown, 8) == planned(whole, 8)
    assert hashed == [str(lists[2])]


def test_a_list_that_changed_but_kept_its_size_and_time_is_refused(lists, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CLOCK_TICK_SECONDS", 0)
    plan(lists, tmp_path / "out")
    before = lists[0].stat()
    lists[0].write_bytes(lists[0].read_bytes().replace(b"caption 1", b"caption 2"))
    os.utime(lists[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(PairsiftError, match="has changed"):
        plan(lists, tmp_path / "out")


def test_the_driver_reads_a_list_that_workers_do_not_have(lists, tmp_path):
    def elsewhere(function, tasks):
        lists[1].rename(hidden := tmp_path / "hidden")
        for task in [*tasks, *tasks]:  # a runner may run a task twice
            function(task)
        hidden.rename(lists[1])

    plan(lists, tmp_path / "here")
    in_small_tasks(plan, lists, tmp_path / "there", elsewhere)
    assert planned(tmp_path / "there") == planned(tmp_path / "here")


def test_planning_that_is_killed_loses_and_doubles_nothing(lists, tmp_path):
    plan(lists, tmp_path / "calm")
    step = 0
    while call_until(step := step + 17, in_small_tasks, plan, lists, out := tmp_path / str(step)):
        in_small_tasks(plan, lists, out)
        assert planned(out) == planned(tmp_path / "calm")
    assert step > 40


def test_placeholders_are_found_across_appends_and_no_shard_is_revised_twice(web, tmp_path):
    web.serve("/card", unavailable_card())

    def append(numbers):
        listed = write_list(tmp_path / f"{numbers[0]}.csv", [(web.url(f"/card?{n}"), f"shoe {n}") for n in numbers])
        in_small_tasks(pairsift.download, listed, tmp_path / "out", allow_private_hosts=True)
        generations = OutputFolder(tmp_path / "out", tmp_path / "out/.pairsift").generations()
        return set(outcomes(downloaded_rows(tmp_path / "out"))), list(generations.values())

    assert append(range(6)) == ({"kept"}, [0])
    assert append(range(6, 12)) == append(range(6, 12)) == ({"placeholder"}, [1, 1])
    assert append(range(12, 13)) == ({"placeholder"}, [1, 1, 1])


def test_workers_find_the_same_top_fraction_among_ties_and_gaps(tmp_path):
    random, count = np.random.default_rng(0), 900
    stars = random.choice([0.0, 1, 2, 2.5, np.inf, np.nan, None], count).tolist()
    given = write_part(
        tmp_path / "given", 0, *synthetic(count, seed=0), stars=stars, lot=random.integers(9, size=count)
    )
    import_synthetic(given, dataset := tmp_path / "dataset", shard_size=100)

    def kept(name, **rule):
        pairsift.select(dataset, tmp_path / name, **rule)
        return pq.read_table(tmp_path / name / "pairs", columns=["uid"])

    rules = [("similarity", 0.3), ("lot", 0.002), ("LOT", 1), ("stars", 0.5), ("stars", 0.9)]
    for number, (by, fraction) in enumerate(rules):
        rule = {"by": by, "top_fraction": fraction}
        assert in_small_tasks(kept, f"many-{number}", **rule) == kept(f"one-{number}", **rule)

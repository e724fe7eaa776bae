"""Which process does a task, and with which of its machine's cores."""

import json
import os
from collections import Counter
from pathlib import Path

import psutil
import pytest
from dask.system import cpu_count

import pairsift
from pairsift.pipelines.each import run_each
from pairsift.runners.dask_session import dask_session
from pairsift.runners.placement import Placement, choose_placement
from pairsift.schemas.options import RunOptions
from tests.support.data import dataset_rows, small_jpeg, wait_until
from tests.support.models import local_model
from tests.support.workers import Share, note_worker

PORTABLE = {
    "runner": "apache_beam.runners.portability.fn_api_runner.FnApiRunner",
    "beam_option": ["--direct_running_mode=multi_processing", "--direct_num_workers=2"],
}


@pytest.fixture(autouse=True)
def importable_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


def notes(tmp_path, placement, count):
    paths = [tmp_path / str(number) for number in range(count)]
    run_each(note_worker, paths, placement, setup=Share)
    return [json.loads(path.read_text()) for path in paths]


def test_a_portable_runner_spreads_tasks_over_processes_that_share_the_machine(tmp_path):
    found = notes(tmp_path, choose_placement(RunOptions(**PORTABLE), 40, 1), 40)
    by_process = Counter((note["pid"], note["number"]) for note in found)
    assert sorted(number for _, number in by_process) == [0, 1]
    assert min(by_process.values()) >= 10
    assert {note["cores"] for note in found} == {note["blas"] for note in found} == {max(1, cpu_count() // 2)}


def test_a_portable_runners_processes_keep_the_same_rows(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number in range(12):
        (photos / f"{number}.jpg").write_bytes(small_jpeg(number))
        (photos / f"{number}.txt").write_text(f"cat {number}")
    options = {"shard_size": 2, "model": local_model(tmp_path / "model"), "precision": "fp32"}
    pairsift.curate(photos, tmp_path / "spread", **options, **PORTABLE)
    pairsift.curate(photos, tmp_path / "here", **options)
    spread, here = (dataset_rows(tmp_path / name) for name in ("spread", "here"))
    assert [row["uid"] for row in spread] == [row["uid"] for row in here]
    assert len(here) == 12
    assert [row["similarity"] for row in spread] == pytest.approx([row["similarity"] for row in here], abs=1e-5)


def test_under_dask_faiss_and_blas_get_the_workers_cores(tmp_path):
    (found,) = notes(tmp_path, Placement("dask", workers=1, cores=2), 1)
    assert found["cores"] == found["faiss"] == found["blas"] == 2


def test_a_jobs_stages_share_one_cluster_and_each_keeps_to_its_workers(tmp_path):
    def pids(stage, workers):
        (tmp_path / stage).mkdir()
        return {note["pid"] for note in notes(tmp_path / stage, Placement("dask", workers, cores=1), 12)}

    with dask_session():
        first, grown, narrowed = pids("first", 1), pids("grown", 2), pids("narrowed", 1)
    assert first == narrowed
    assert first < grown
    wait_until(lambda: not any(map(is_running, grown)))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

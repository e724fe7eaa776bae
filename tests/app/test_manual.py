"""The manual's three jobs and the demo's next steps, as written; a wheel; and what earlier releases stored."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

import pairsift
from pairsift.curation.verification.batch import Batch
from pairsift.curation.verification.work_queue import WorkQueue
from pairsift.schemas.verification import AnnotationOptions
from tests.support.annotators import Crowd, right_answer
from tests.support.commands import run, serving
from tests.support.crawls import wat_page, write_crawl
from tests.support.data import CAPTIONS, CAT, photo
from tests.support.embeddings import import_short, write_part

ROOT = Path(__file__).parents[2]


def follow(text, capsys, extra=None):
    commands = [shlex.split(line) for line in re.findall(r"^ *pairsift (.+)", text, re.MULTILINE)]
    for words in commands:
        if "serve" not in words[:2]:
            assert run(capsys, *words, *(extra or {}).get(words[1], ()))[0] == 0, words
            continue
        with serving(*words) as (address, _):
            assert "<title>pairsift" in requests.get(address).text
            if "verify" in words:
                base, query = address.split("?")
                batch, work = Batch(Path(words[2])), requests.post(f"{base}api/work?{query}").json()
                while work["items"]:
                    item = batch.items[work["items"][0]["item"]]
                    answer = {"item": item["item"], "answer": right_answer(item)}
                    work = requests.post(f"{base}api/answer?{query}", json=answer).json()
    return len(commands)


def test_the_three_jobs(web, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, caption in CAPTIONS.items():
        Path("photos", name).write_bytes(photo(name))
        Path("photos", name).with_suffix(".txt").write_text(caption)
    urls = [web.serve(f"/{name}", photo(name)) for name in CAPTIONS]
    pq.write_table(pa.table({"URL": urls, "TEXT": list(CAPTIONS.values())}), "laion.parquet")
    assert follow((ROOT / "docs/jobs.md").read_text(), capsys, {"laion.parquet": ["--allow-private-hosts"]}) == 15
    assert all(Path(name).exists() for name in ("pool-report.html", "shards/00000000.tar", "labels/positives.parquet"))


def test_the_demos_next_steps(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert follow(run(capsys, "demo")[1], capsys) == 8


def test_a_wheel_holds_every_file_and_runs_beside_a_users_schemas_module(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--no-compile",
    ]
    subprocess.run([*install, "--target", tmp_path / "site", source], check=True)
    for part in ("app", "curation", "pipelines", "runners", "schemas"):
        installed = tmp_path / "site/pairsift" / part.removeprefix("app")
        assert [
            path for path in (source / part).rglob("*.*") if not (installed / path.relative_to(source / part)).exists()
        ] == []
    (tmp_path / "schemas.py").write_text("raise SystemExit('the user has a module of this name')")
    code = "import pairsift as p; assert 'site' in p.__file__; print(p.demo().kept, p.report('pairsift-demo/dataset'))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment).startswith(b"6 ")


def test_a_stored_dataset_opens_whole(tmp_path):
    stored = shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")
    findings = pairsift.check(stored / "dataset")
    assert (findings.ok, findings.rows, findings.pairs) == (True, 12, 5)
    assert pairsift.search(stored / "dataset", "a cat")[0]["caption"] == CAT
    assert pairsift.export(stored / "dataset", tmp_path / "shards").pairs == 5
    again = pairsift.curate(stored / "pairs.csv", stored / "dataset", image_size=32, shard_size=8)
    assert (again.processed, again.rejects["taken_down"]) == (0, 1)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_batch_and_its_labels_open_whole(version, tmp_path):
    stored, dataset = (
        shutil.copytree(ROOT / "tests/fixtures" / version, tmp_path / version),
        ROOT / "tests/fixtures/v1/dataset",
    )
    expected, labels = (
        json.loads((stored / "labels/report.json").read_text()),
        pq.read_table(stored / "labels/labels.parquet"),
    )
    assert pairsift.eval(dataset, positives=stored / "labels")["t2i"]["r@1"] == 100
    report = pairsift.verify_import(stored / "batch", output=stored / "labels")
    assert all(report[name] == expected[name] for name in ("answers", "candidates", "labelled", "positive", "bias"))
    assert pq.read_table(stored / "labels/labels.parquet", columns=labels.column_names) == labels
    assert expected["labelled"] > 0
    (stored / "batch/answers.jsonl").unlink()
    batch = Batch(stored / "batch")
    crowd = Crowd([1.0], truth=lambda item: item["role"] == "positive")
    assert crowd.work_through(batch, WorkQueue(batch, AnnotationOptions()))["1.0 0"]["status"] == "done"
    assert pairsift.verify_import(batch.root, output=tmp_path / "new")["labelled"] == expected["labelled"]


def test_stored_columns_open_whole(tmp_path):
    dataset = shutil.copytree(ROOT / "tests/fixtures/v1/dataset", tmp_path / "dataset")
    shutil.copytree(ROOT / "tests/fixtures/v1/columns", dataset / "columns")
    assert pairsift.check(dataset).ok
    assert pairsift.sql(dataset, "SELECT stars FROM pairs ORDER BY key")["stars"].to_pylist() == [1, 2, 3, 4, None]
    stored = pairsift.sql(dataset, query := "SELECT phash FROM pairs ORDER BY key")
    assert pairsift.score(dataset, "phash").computed == 0
    assert pairsift.score(dataset, "phash", replace=True).computed == 5
    assert pairsift.sql(dataset, query) == stored


def test_stored_lists_are_added_to(tmp_path):
    lists = shutil.copytree(ROOT / "tests/fixtures/v3/lists", tmp_path / "lists")
    page = wat_page("http://a.test/", [("0.jpg", "picture 0"), ("new.jpg", "new")])
    summary = pairsift.extract(write_crawl(tmp_path / "a.wat", [page]), lists)
    assert (summary.files, summary.kept, summary.rejects, summary.lists) == (2, 4, {"repeat": 1}, 2)


def test_a_stored_index_in_parts_and_stored_keys_open_whole(tmp_path):
    dataset = shutil.copytree(ROOT / "tests/fixtures/v3/dataset", tmp_path / "dataset")
    assert pairsift.check(dataset).ok
    pairs, gallery = pairsift.open(dataset).to_table(["url", "image_embedding"])[::100], pairsift.Gallery(dataset)
    vectors = np.array(pairs["image_embedding"].to_pylist())
    found = gallery.search_vectors(vectors, "images", 1)
    assert [hits[0]["url"] for hits in found] == pairs["url"].to_pylist()
    assert gallery.ranker.searcher("images").unindexed_shards == []
    for path in dataset.glob("plan/*.parquet"):  # so only the keys can show the repeats
        path.write_bytes(b"")
    again = write_part(tmp_path / "again", 0, vectors[:2], url=["http://a.test/0/0", "http://a.test/new"])
    assert import_short(again, dataset).rejects == {"repeat": 1}

"""A scheduler, two workers and an S3 server, and what happens when parts of them fail."""

import hashlib
import os
import resource
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pytest
import s3fs
from fsspec.asyn import sync_wrapper
from huggingface_hub.constants import HF_HOME

import pairsift
from pairsift import PairsiftError
from pairsift.curation.io.atomic import create_once
from pairsift.curation.io.files import location
from pairsift.curation.store import locking
from pairsift.runners.dask_session import dask_session
from tests.support.cluster import dask_cluster, free_port, relay, s3_environment, s3_server
from tests.support.commands import start
from tests.support.crawls import wat_page, write_crawl
from tests.support.data import (
    CAPTIONS,
    CAT,
    dataset_rows,
    downloaded_rows,
    outcomes,
    photo,
    small_jpeg,
    wait_until,
    write_list,
)
from tests.support.embeddings import MODEL, import_synthetic, synthetic, write_part
from tests.support.small_tasks import small_tasks
from tests.support.web import gated

OPTIONS = {"shard_size": 6, "threshold": 0.2, "allow_private_hosts": True}
ROWS = "SELECT key, uid, sha256, reason FROM (FROM pairs UNION ALL BY NAME FROM rejects) ORDER BY key"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with s3_server() as port, pytest.MonkeyPatch.context() as patch:
        for name, value in (s3_environment(port) | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}).items():
            patch.setenv(name, value)
        patch.setenv("HF_HOME", HF_HOME)
        s3fs.S3FileSystem().mkdir("bucket")
        yield port


@pytest.fixture(scope="module")
def cluster(store, tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def bucket(store):
    return location(f"s3://bucket/{uuid.uuid4().hex}")


@pytest.fixture
def listed(web, tmp_path):
    rows = [
        (web.serve(f"/{n}", small_jpeg(n * 7)) if n % 9 else web.url(f"/{n}"), ["a tabby cat", "a bus"][n % 2])
        for n in range(24)
    ]
    return write_list(tmp_path / "list.csv", rows)


@pytest.fixture
def stored(bucket, tmp_path):
    """The URLs of a small dataset in the bucket."""
    urls = [f"http://a.test/{n}" for n in range(10)]
    write_part(tmp_path, 0, *synthetic(10, seed=0), url=urls, caption=urls)
    import_synthetic(tmp_path, bucket)
    return urls


def uploaded(path, bucket):
    (bucket / path.name).write_bytes(path.read_bytes())
    return bucket / path.name


def test_a_cluster_on_s3_keeps_the_same_rows_as_one_worker_though_a_worker_dies(web, listed, cluster, bucket, tmp_path):
    pairsift.curate(listed, tmp_path / "one", **OPTIONS)
    web.seen.clear()
    web.serve("/8", gated(gate := threading.Event(), small_jpeg(56)))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(
            pairsift.curate, uploaded(listed, bucket), bucket / "out", scheduler=cluster[0], timeout=200, **OPTIONS
        )
        wait_until(lambda: web.requests("/8") or job.done())
        busy = next(address for address, tasks in cluster[1].processing().items() if tasks)
        os.kill(cluster[1].run(os.getpid, workers=[busy])[busy], signal.SIGKILL)
        gate.set()
        assert job.result().rows == 24
    assert pairsift.sql(bucket / "out", ROWS) == pairsift.sql(tmp_path / "one", ROWS)
    assert pairsift.check(bucket / "out").ok
    assert not (bucket / "out/staging").exists()


@dask_session()
def test_every_pipeline_runs_on_the_cluster_and_the_store(cluster, bucket, tmp_path):
    there = {"scheduler": cluster[0]}
    for number in range(6):
        (bucket / f"photos/in/{number}.png").write_bytes(photo(name := list(CAPTIONS)[number]))
        (bucket / f"photos/in/{number}.txt").write_text(CAPTIONS[name])
    assert pairsift.curate(bucket / "photos", bucket / "all", shard_size=3, **there).kept == 6
    assert pairsift.score(bucket / "all", "wide", function=lambda image: image.width, **there).computed == 6
    assert pairsift.join(bucket / "all", pa.table({"url": ["in/2.png"], "stars": [5]}), **there).keys.matched_pairs == 1
    assert pairsift.embed(bucket / "all", bucket / "again", model=MODEL, **there).kept == 6
    assert pairsift.select(bucket / "all", bucket / "some", sample=4, dedup=True, **there).kept == 4
    assert pairsift.merge([bucket / "some", bucket / "all"], bucket / "both", **there).kept == 6
    assert pairsift.sql(bucket / "both", "SELECT count(wide) AS n, sum(stars) AS stars FROM pairs").to_pylist() == [
        {"n": 6, "stars": 5}
    ]
    assert pairsift.export(bucket / "some", bucket / "shards", shard_size=2, **there).files == 2
    assert pairsift.download(f"{bucket}/shards/*.tar", bucket / "copies", **there).kept == 4
    assert pairsift.verify_export([bucket / "all", bucket / "again"], bucket / "batch", **there).tasks == 2
    assert pairsift.search(bucket / "all", "a cat")[0]["caption"] == CAT
    (tmp_path / "list.txt").write_text("in/1.png")
    assert pairsift.remove(bucket / "all", tmp_path / "list.txt", yes=True, **there).pairs == 1
    assert pairsift.check(bucket / "all").pairs == 5
    assert pairsift.eval(bucket / "all")["t2i"]["queries"] == 5


@contextmanager
def losing_a_worker(client, is_due=lambda: True):
    """It is killed in the middle of a stage, once it holds a task."""

    def kill():
        wait_until(is_due)
        wait_until(lambda: any(client.processing().values()))
        busy = max((tasks := client.processing()), key=lambda address: len(tasks[address]))
        os.kill(pids[busy], signal.SIGKILL)

    client.wait_for_workers(2, 60)
    pids = client.run(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill)
        yield
        killing.result()


def test_shuffles_on_the_cluster_and_the_store_lose_nothing_with_a_worker(cluster, bucket, tmp_path, monkeypatch):
    images, texts = synthetic(1200, seed=0)
    images[900:1000] = images[:100]
    for part in range(2):
        rows = slice(550 * part, 650 + 550 * part)
        urls = [f"http://a.test/{n}" for n in range(1200)][rows]
        write_part(tmp_path / "given", part, images[rows], texts[rows], url=urls, caption=urls)
        page = wat_page("http://a.test", [(url, url) for url in urls])
        uploaded(write_crawl(tmp_path / f"{part}.wat.gz", [page]), bucket / "crawl")
    for path in (tmp_path / "given").glob("*/*"):
        uploaded(path, bucket / "given" / path.parent.name)
    import_synthetic(tmp_path / "given", tmp_path / "gallery", shard_size=400)
    pairsift.select(tmp_path / "gallery", tmp_path / "distinct", dedup=True)

    with small_tasks(), dask_session():
        there = {"scheduler": cluster[0]}
        assert pairsift.extract(bucket / "crawl", bucket / "lists", repeats="url", **there).kept == 1200
        with losing_a_worker(cluster[1]):
            import_synthetic(bucket / "given", bucket / "gallery", shard_size=400, **there)
        with losing_a_worker(cluster[1]):
            summary = pairsift.select(bucket / "gallery", bucket / "distinct", dedup=True, **there)
        with losing_a_worker(cluster[1], lambda: any(bucket.glob("gallery/index/*/codec.npz"))):
            assert pairsift.index(bucket / "gallery", only="images", recall=0.8, **there)["images"].kind == "ivf-pq"
    assert summary.rejects == {"repeat": 100, "near_duplicate": 100}
    assert pairsift.sql(bucket / "distinct", ROWS) == pairsift.sql(tmp_path / "distinct", ROWS)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert pairsift.Gallery(bucket / "gallery").search_vectors(images[707], "images")[0][0]["url"].endswith("/707")
    assert pairsift.check(bucket / "gallery").ok
    assert not any((bucket / name / "staging").exists() for name in ("gallery", "distinct", "lists/.pairsift"))


@pytest.mark.parametrize("fault", ["driver killed", "store away"])
def test_a_run_on_s3_resumes(web, listed, store, cluster, bucket, tmp_path, monkeypatch, fault):
    pairsift.curate(listed, tmp_path / "calm", **OPTIONS)
    web.seen.clear()
    web.serve("/14", gated(gate := threading.Event(), small_jpeg(98)))
    flags = ["--scheduler", cluster[0]] if fault == "driver killed" else []
    with ExitStack() as way:
        way.enter_context(relay(port := free_port(), store))
        arguments = ["curate", listed, "-o", bucket, "--shard-size", 6, "--threshold", 0.2, "--allow-private-hosts"]
        run = start(
            *arguments,
            *flags,
            env=os.environ
            | s3_environment(port)
            | {"FSSPEC_S3": '{"config_kwargs": {"retries": {"max_attempts": 0}}}'},
        )
        wait_until(lambda: web.requests("/14"))
        with pytest.raises(PairsiftError, match="Another run"):
            pairsift.curate(listed, bucket, **OPTIONS)
        run.kill() if fault == "driver killed" else way.close()
        gate.set()
        assert "Traceback" not in run.communicate(timeout=200)[1]
        assert run.returncode
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1)
    pairsift.curate(listed, bucket, **OPTIONS)
    assert pairsift.sql(bucket, ROWS) == pairsift.sql(tmp_path / "calm", ROWS)
    assert pairsift.check(bucket).ok


def test_on_a_store_one_writer_wins_and_a_replaced_run_writes_no_plan(bucket):
    assert [create_once(bucket / ".once", text) for text in "ab"] == [True, False]
    assert (bucket / ".once").read_text() == "a"
    with locking.lock(bucket, bucket), pytest.raises(PairsiftError, match="taken over"):
        (bucket / ".leases/2").write_text("")
        locking.require_lease(bucket)


def test_records_are_read_though_another_run_keeps_replacing_them(stored, bucket, monkeypatch):
    async def replaced_once_looked_up(store, path, *arguments, **options):
        found = await look_up(store, path, *arguments, **options)
        if path.endswith((".leases/1", "manifest.json", "images.json", "stars.json")):
            await store._pipe_file(path, await store._cat_file(path, max_concurrency=1) + b" ")
        return found

    pairsift.join(bucket, pa.table({"url": stored[:1], "stars": [5]}))
    pairsift.index(bucket, only="images")
    (bucket / "busy/.leases/1").write_text("held")
    look_up = s3fs.S3FileSystem._info
    monkeypatch.setattr(s3fs.S3FileSystem, "_info", replaced_once_looked_up)
    monkeypatch.setattr(bucket.fs, "info", sync_wrapper(bucket.fs._info, bucket.fs))
    with pytest.raises(PairsiftError, match="Another run"), locking.lock(bucket / "busy", bucket):
        pass
    assert pairsift.sql(bucket, "SELECT sum(stars) FROM pairs")[0].to_pylist() == [5]
    assert pairsift.check(bucket).ok


def test_a_store_that_fails_under_a_query_is_quoted_in_one_line(stored, bucket, monkeypatch):
    def refuse(*_):
        raise PermissionError("The key has expired.")

    monkeypatch.setattr(s3fs.S3FileSystem, "modified", refuse)
    with pytest.raises(PairsiftError, match=r"^PermissionError: The key has expired\. Fix that[^\n]*$"):
        pairsift.sql(bucket, "FROM pairs")


def test_a_disk_that_fills_is_a_clear_error_and_the_run_resumes(web, listed, tmp_path):
    """A cap on the size of files stands in for the disk: a write past it fails in the same way."""
    flags = ["-o", tmp_path / "out", "--shard-size", 12, "--allow-private-hosts", "--threshold", "none"]
    run = start(
        "curate", listed, *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
    )
    errors = run.communicate()[1]
    assert run.returncode
    assert "too large" in errors
    assert "Traceback" not in errors
    assert pairsift.curate(listed, tmp_path / "out", **OPTIONS | {"shard_size": 12, "threshold": None}).kept == 21
    assert pairsift.check(tmp_path / "out").ok


@pytest.mark.parametrize(("command", "workers"), [("download", 1), ("download", 2), ("curate", 1)])
def test_an_image_that_kills_the_decoder_becomes_a_reject(web, listed, tmp_path, command, workers):
    web.serve("/4", b"deadly")
    (tmp_path / "sitecustomize.py").write_text(
        "import os, PIL.Image as I\nreal = I.open\n"
        "I.open = lambda file, **how: os.kill(os.getpid(), 9) if file.getvalue() == b'deadly' else real(file, **how)"
    )
    flags = ["-o", tmp_path / "out", "--shard-size", 12, "--allow-private-hosts", "--workers", workers]
    flags += ["--threshold", "none"] if command == "curate" else []
    assert start(command, listed, *flags, env=os.environ | {"PYTHONPATH": str(tmp_path)}).wait() == 0
    rows = (dataset_rows if command == "curate" else downloaded_rows)(tmp_path / "out")
    assert outcomes(rows)[4] == "decoder_crash"
    assert outcomes(rows).count("kept") == 20
    assert rows[4]["sha256"] == hashlib.sha256(b"deadly").hexdigest()


def test_other_runners_get_their_options(listed, tmp_path):
    def download(**options):
        return pairsift.download(listed, tmp_path / "out", allow_private_hosts=True, **options)

    with pytest.raises(PairsiftError, match="not local, dask or a Beam runner"):
        download(runner="NoSuchRunner")
    runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    with pytest.raises(PairsiftError, match="Check each --beam-option"):
        download(runner=runner, beam_option=["--direct_running_mode=sideways"])
    assert download(runner=runner, beam_option=["--direct_running_mode=in_memory"]).kept == 21

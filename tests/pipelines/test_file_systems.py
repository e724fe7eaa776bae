"""Datasets in places that are less obliging than one writable disk with plain names."""

import errno
import os
import shutil
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pairsift
from pairsift import Gallery, PairsiftError
from pairsift.curation.io import atomic, files
from pairsift.curation.io.scratch import scratch_path
from pairsift.curation.store.folder import OutputFolder
from tests.support.commands import start
from tests.support.data import bytes_in, dataset_rows, outcomes, small_jpeg, stored_image, table


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(8):
        (folder / f"{number}.jpg").write_bytes(small_jpeg(11 * number))
        (folder / f"{number}.txt").write_text(f"cat {number}")
    return folder


@pytest.fixture
def out(photos, tmp_path):
    pairsift.curate(photos, tmp_path / "out", shard_size=4)
    return tmp_path / "out"


def remove(out, name, **options):
    (path := out.with_name("takedown.txt")).write_text(name)
    return pairsift.remove(out, path, **options)


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def test_images_on_another_disk(out):
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == out.stat().st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (out / "images").symlink_to(shutil.move(out / "images", other))
        remove(out, "0.jpg", yes=True)
        first = table(out, "pairs")[0]
        assert pairsift.check(out).ok
        assert Gallery(out).ranker.pairs.image(first["key"]) == stored_image(out, first)
        assert sorted(path.name for path in Path(other, "images").iterdir()) == ["00000.tar", "00001.tar"]


def test_readers_write_nothing_even_if_a_run_died_before_publishing(out, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(PairsiftError, match="space"):
        patch.setattr(atomic, "move_file", failing(errno.ENOSPC))
        remove(out, "0.jpg", yes=True)
    (out / ".lock").unlink(missing_ok=True)
    before = {path: path.stat().st_mtime_ns for path in [out, *out.rglob("*")]}
    assert pairsift.sql(out, "FROM pairs").num_rows == len(pairsift.search(out, "a cat")) == 7
    assert pairsift.export(out, tmp_path / "tars").pairs == 7
    assert b"cat 0" not in bytes_in(tmp_path / "tars")
    assert pairsift.select(out, tmp_path / "subset", dedup=True, cosine=1).kept == 7
    assert pairsift.report(out, tmp_path / "report", thumbnails=True)
    assert remove(out, "1.jpg").pairs == 1
    assert "moved into place" in pairsift.check(out).problems[0]["problem"]
    assert before == {path: path.stat().st_mtime_ns for path in [out, *out.rglob("*")]}
    remove(out, "0.jpg", yes=True)
    assert pairsift.check(out).ok
    assert b"cat 0" not in bytes_in(out)


def test_a_gallery_gives_only_the_right_bytes_while_rows_are_removed(out):
    def look():
        while not done.is_set():
            for key in ("000003", "000013"):
                assert gallery.read(lambda ranker, key=key: ranker.pairs.image(key)) == images[key]
                assert gallery.read(lambda ranker, key=key: ranker.pairs.image_vector(key))[0].tolist() == vectors[key]

    gallery, done, pairs = Gallery(out), threading.Event(), table(out, "pairs")
    images, vectors = (
        {row["key"]: stored_image(out, row) for row in pairs},
        {row["key"]: row["image_embedding"] for row in pairs},
    )
    stale = gallery.ranker.pairs
    stale.image("000003")
    with ThreadPoolExecutor() as pool:
        looking = pool.submit(look)
        try:
            for number in (0, 4, 1, 5, 2, 6):
                remove(out, f"{number}.jpg", yes=True)
        finally:
            done.set()
        looking.result()
    for read, key in ((stale.image, "000003"), (stale.image_vector, "000002")):
        with pytest.raises(PairsiftError):
            read(key)


def test_a_file_system_without_hard_links(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    assert pairsift.curate(photos, out := tmp_path / "out", shard_size=4).kept == 8
    assert remove(out, "0.jpg", yes=True).applied
    assert pairsift.check(out).ok
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: atomic.create_once(tmp_path / "once", str(n)), range(8)))
    assert won.count(True) == 1
    assert (tmp_path / "once").read_text() == str(won.index(True))


@pytest.mark.parametrize("name", ["back\\slash[1]", "it's *?{a,b} %20 #x=1"])
def test_odd_names(photos, tmp_path, name):
    assert pairsift.curate(photos, out := tmp_path / name, shard_size=4).kept == 8
    assert pairsift.select(out, subset := out.with_name(f"{name} 2"), sample=5).kept == 5
    assert pairsift.index(subset)["images"].items == pairsift.export(subset, out.with_name(f"{name} 3")).pairs == 5
    assert pairsift.export(subset, out.with_name(f"{name} 4"), format="negatives").pairs == 5
    assert OutputFolder(subset, subset).read_manifest().steps[0].parent == name


def test_a_killed_export_leaves_no_images_behind(out, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nreal = os.replace\n"
        "os.replace = lambda a, b: os.kill(os.getpid(), 9) if str(b).endswith('.tar') else real(a, b)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(temporary)}
    assert start("export", out, "-o", tars := tmp_path / "tars", env=environment).wait() == -signal.SIGKILL
    assert list(tars.glob(".*.draft"))
    assert not list(temporary.rglob("*.tar"))
    assert pairsift.export(out, tars).pairs == 8
    assert not list(tars.rglob("*.draft"))


def test_only_a_dead_runs_temporary_folders_are_removed(out, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (process := start("--help")).communicate()
    (ours := scratch_path()).mkdir()
    (dead := ours.with_name(ours.name.replace(f"-{os.getpid()}-", f"-{process.pid}-"))).mkdir()
    assert outcomes(dataset_rows(out)) == ["kept"] * 8
    assert pairsift.check(out).ok
    assert ours.exists()
    assert not dead.exists()


def test_a_file_that_vanishes_during_a_listing_hides_no_other(tmp_path, monkeypatch):
    for name in ("draft", "commit"):
        (tmp_path / name).write_text("x")
    entries = list(os.scandir(tmp_path))
    (tmp_path / "draft").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda _: entries)
        assert files.file_sizes(tmp_path) == {"commit": 1}

"""After a takedown, no byte and no Parquet value in the folder tells what was removed."""

import hashlib
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

import pairsift
from pairsift import PairsiftError
from pairsift.curation.planning import planner
from pairsift.curation.store.takedowns import Takedowns
from tests.support.commands import run
from tests.support.data import bytes_in, dataset_rows, encoded, outcomes, small_jpeg, write_list

SECRET = small_jpeg(50)
OPTIONS = {"threshold": None, "shard_size": 2, "min_words": 2}


@pytest.fixture
def listed(tmp_path):
    """One image is in a pair, a repeat and a filtered row, and under another name in a filtered row."""
    (photos := tmp_path / "photos").mkdir()
    files = {"secret-é.jpg": SECRET, "secret-copy.jpg": SECRET, "other.jpg": small_jpeg()}
    for name, content in files.items():
        (photos / name).write_bytes(content)
    rows = [("secret-é.jpg", "a secret caption"), ("other.jpg", "a fine cat"), ("secret-é.jpg", "a secret caption")]
    rows += [("secret-é.jpg", "secret"), ("secret-copy.jpg", "secretive"), ("other.jpg", "fine")]
    return write_list(photos / "list.csv", rows, ("path", "caption"))


def takedown(tmp_path, text):
    (tmp_path / "takedown.txt").write_text(text)
    return tmp_path / "takedown.txt"


def assert_no_trace(out):
    assert b"secret" not in bytes_in(out)
    assert pairsift.check(out).ok
    assert outcomes(dataset_rows(out))[:6] == ["taken_down", "kept", *["taken_down"] * 3, "caption_words"]


@pytest.mark.parametrize("by", ["md5", "md5, only listed", "absolute path", "other normalisation", "blocklist"])
def test_every_row_that_names_the_image_goes(listed, tmp_path, by):
    text = {
        "absolute path": str(listed.with_name("secret-é.jpg")),
        "other normalisation": unicodedata.normalize("NFD", "secret-é.jpg"),
    }.get(by, hashlib.md5(SECRET).hexdigest())
    path, out = takedown(tmp_path, text), tmp_path / "out"
    pairsift.curate(listed, out, **OPTIONS, blocklist=path if by == "blocklist" else None)
    if by != "blocklist":
        removal = pairsift.remove(out, path, yes=True, only_listed="only" in by)
        assert (removal.pairs, removal.rejects, removal.unmatched) == (1, 3, 0)
    assert_no_trace(out)
    more = write_list(listed.with_name("more.csv"), [("secret-é.jpg", "secret2")], ("path", "caption"))
    pairsift.curate(more, out, **OPTIONS)
    assert_no_trace(out)


def test_a_different_image_with_the_same_mark_stays(tmp_path):
    (photos := tmp_path / "scans").mkdir()
    for number in range(2):
        page = np.full((300, 300, 3), 255, np.uint8)
        page[60:90, 40 * number : 40 * number + 40] = 0
        (photos / f"{number}.bmp").write_bytes(encoded(Image.fromarray(page), "BMP"))
    pairsift.curate(photos, out := tmp_path / "out")
    pairsift.remove(out, takedown(tmp_path, "0.bmp"), yes=True)
    assert outcomes(dataset_rows(out)) == ["taken_down", "kept"]


def test_what_killed_runs_left_is_swept(listed, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(5, "cut short")

    pairsift.curate(listed, out := tmp_path / "out", **OPTIONS)
    more = write_list(listed.with_name("more.csv"), [("secret-é.jpg", "another secret")], ("path", "caption"))
    with monkeypatch.context() as patch, pytest.raises(PairsiftError, match="cut short"):
        patch.setattr(planner, "find_repeats", fail)
        pairsift.curate(more, out, **OPTIONS)
    for folder in ("plan", "images", "."):
        (out / folder / f".00000.parquet.{'a' * 32}.draft").write_text("a secret caption")
    (out / "plan/.mine.draft").write_text("the user's")
    assert (out / "plan/00003.parquet").exists()
    pairsift.remove(out, takedown(tmp_path, "secret-é.jpg"), yes=True)
    assert_no_trace(out)
    assert (out / "plan/.mine.draft").exists()


def test_check_sees_an_index_that_was_not_purged(listed, tmp_path):
    pairsift.curate(listed, out := tmp_path / "out", **OPTIONS)
    pairsift.index(out, only="images")
    shutil.move(out / "index", tmp_path / "index")
    pairsift.remove(out, path := takedown(tmp_path, "secret-é.jpg"), yes=True)
    shutil.move(tmp_path / "index", out / "index")
    assert [problem["problem"] for problem in pairsift.check(out).problems] == ["holds rows that were taken down"]
    pairsift.remove(out, path, yes=True)
    assert_no_trace(out)


def test_remove_says_what_did_not_match(listed, tmp_path, capsys):
    pairsift.curate(listed, out := tmp_path / "out", **OPTIONS)
    text = run(capsys, "remove", out, takedown(tmp_path, "/nowhere/other.jpg"), "--yes")[1]
    assert "Nothing was removed" in text
    assert "Removed." not in text
    assert "/nowhere/other.jpg" in text
    text = run(capsys, "remove", out, takedown(tmp_path, "other.jpg\nothre.jpg"), "--yes")[1]
    assert "Removed." in text
    assert "1 of the list's entries match no row, such as: othre.jpg" in text


def test_the_list_is_not_loaded_again_for_each_shard(listed, tmp_path, monkeypatch):
    def counted(folder, load=Takedowns.of):
        loads.append(folder)
        return load(folder)

    pairsift.curate(listed, out := tmp_path / "out", **OPTIONS, blocklist=takedown(tmp_path, "a" * 32))
    loads = []
    monkeypatch.setattr(Takedowns, "of", counted)
    pairsift.curate(listed, out, **OPTIONS)
    assert len(loads) == 2, "once by the driver, and once by the worker"

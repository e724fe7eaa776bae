"""A gallery follows its folder."""

import json
import os
import random
from contextlib import suppress
from datetime import datetime

import duckdb
import pandas
import polars
import pyarrow as pa
import pytest
from PIL import Image

import pairsift
from pairsift.curation.encoders.encoder import Encoder
from pairsift.curation.planning import folder_changes, planner
from pairsift.pipelines import ingest
from tests.support.commands import run
from tests.support.data import (
    CAT,
    bytes_in,
    dataset_rows,
    encoded,
    lay,
    pack,
    photo,
    pixels,
    small_jpeg,
    table,
    write_workbook,
)


@pytest.fixture
def embedded(monkeypatch):
    images, real = [], Encoder.embed_images
    monkeypatch.setattr(Encoder, "embed_images", lambda self, own, **how: images.extend(own) or real(self, own, **how))
    return images


def changes(summary):
    return summary.changes.model_dump(exclude_defaults=True)


def pairs(folder):
    return sorted((row["url"], row["caption"] or "", row["sha256"], row["uid"]) for row in table(folder, "pairs"))


def test_edits_moves_and_captions_are_followed_and_only_new_images_are_embedded(tmp_path, embedded, capsys):
    photos, out = (
        lay(tmp_path / "photos", {f"{n}.jpg": small_jpeg(n) for n in range(6)} | {"cat.png": photo()}),
        tmp_path / "out",
    )
    pairsift.curate(photos, out, shard_size=4)
    pairsift.index(out)
    gallery = pairsift.Gallery(out)
    embedded.clear()
    lay(photos, {"0.jpg": photo("rocket.jpg"), "1.txt": CAT, "new/7.jpg": small_jpeg(7)})
    (photos / "2.jpg").rename(photos / "new/two.jpg")
    (photos / "cat.png").unlink()
    os.utime(photos / "3.jpg", (1, 1))
    summary = pairsift.curate(photos, out, shard_size=4)
    assert changes(summary) == {"added": 1, "edited": 1, "recaptioned": 1, "moved": 1, "gone": 1}
    assert (len(embedded), summary.kept, summary.rejects, summary.uncaptioned) == (2, 8, {}, 6)
    assert gallery.search("a rocket", 1)[0]["path"] == "photos/0.jpg"
    assert gallery.ranker.searcher("images").unindexed_shards == []

    text = run(capsys, "curate", photos, "-o", out, "--shard-size", 4)[1]
    assert "still in the output: 1. --prune" in text
    assert "already complete" not in text
    pruned = pairsift.curate(photos, out, shard_size=4, prune=True)
    assert (changes(pruned), pruned.rejects, len(embedded)) == ({"pruned": 1}, {"file_missing": 1}, 2)
    assert "cat.png" not in [hit["url"] for hit in gallery.search(CAT)]
    assert pairsift.curate(photos, out, shard_size=4, prune=True).processed == 0

    pairsift.curate(photos, tmp_path / "fresh")
    assert pairs(out) == pairs(tmp_path / "fresh")
    (followed,), (fresh,) = (
        [row["similarity"] for row in table(each, "pairs") if row["caption"]] for each in (out, tmp_path / "fresh")
    )
    assert followed == pytest.approx(fresh, abs=0.002)
    assert pairsift.check(out).ok


def test_an_edit_that_the_mark_misses_is_found(tmp_path):
    image = Image.new("RGB", (200, 200), "white")
    photos = lay(tmp_path / "photos", {"a.bmp": encoded(image, "BMP")})
    pairsift.download(photos, tmp_path / "out")
    image.paste("red", (0, 30, 200, 60))
    assert changes(pairsift.download(lay(photos, {"a.bmp": encoded(image, "BMP")}), tmp_path / "out")) == {"edited": 1}


@pytest.mark.parametrize("seed", range(3))
def test_after_any_history_the_pairs_are_those_of_a_fresh_run(tmp_path, monkeypatch, seed):
    chance, out = random.Random(seed), tmp_path / "out"
    folders = [
        lay(tmp_path / name, {"stays.jpg": small_jpeg(50 + n), "a.jpg": small_jpeg()}) for n, name in enumerate("xy")
    ]
    options = {"shard_size": 3, "prune": True, "threshold": None}
    deaths = [
        (folder_changes, "write_plan"),
        (planner, "find_repeats"),
        (ingest, "run_shards"),
        (ingest, "find_placeholders"),
    ]
    for _ in range(5):
        for _ in range(4):
            path, other = (chance.choice(folders) / f"{chance.choice('abc')}.jpg" for _ in range(2))
            match chance.choice(["write", "write", "caption", "move", "delete"]):
                case "write":
                    path.write_bytes(small_jpeg(chance.randrange(3)))
                case "caption":
                    path.with_suffix(".txt").write_text(chance.choice(["a cat", "a pet", ""]))
                case "move" if path.exists():
                    path.rename(other)
                case "delete":
                    path.unlink(missing_ok=True)
        with monkeypatch.context() as patch, suppress(ZeroDivisionError):
            patch.setattr(*chance.choice(deaths), lambda *_: 1 / 0)
            pairsift.curate(folders, out, **options)
    pairsift.curate(folders, out, **options)
    pairsift.curate(folders, tmp_path / "fresh", **options)
    assert pairs(out) == pairs(tmp_path / "fresh")
    assert pairsift.check(out).ok


def test_a_list_in_the_folder_is_followed_too(tmp_path, embedded):
    photos, out = lay(tmp_path / "photos", {f"{n}.jpg": small_jpeg(n) for n in range(3)}), tmp_path / "out"
    pairsift.curate(photos, out)
    lay(photos, {"metadata.csv": "file_name,text,stars\n0.jpg,a cat,5\n1.jpg,a pet,2\n"})
    summary = pairsift.curate(photos, out)
    assert changes(summary) == {"recaptioned": 2, "gone": 1}
    assert [(group.kind, group.files) for group in summary.unused] == [("unlisted_image", ["photos/2.jpg"])]
    pairsift.curate(lay(photos, {"metadata.csv": "file_name,text,stars\n1.jpg,a pet,4\n0.jpg,a cat,1\n"}), out)
    assert pairsift.open(out).to_table(["caption"], "stars > 3").to_pylist() == [{"caption": "a pet"}]
    assert len(embedded) == 3


def test_a_list_that_was_an_input_of_its_own_is_not_added_again(tmp_path):
    photos = lay(tmp_path / "photos", {"0.jpg": small_jpeg(), "metadata.csv": "file_name,text\n0.jpg,a cat\n"})
    pairsift.download(photos / "metadata.csv", tmp_path / "out")
    assert pairsift.download(photos, tmp_path / "out").rows == 1


def test_a_glob_or_a_subfolder_makes_no_photo_gone(tmp_path):
    photos, out = (
        lay(tmp_path / "photos", {f"{n}.jpg": small_jpeg(n) for n in range(3)} | {"sub/4.jpg": small_jpeg(4)}),
        tmp_path / "out",
    )
    pairsift.download(photos, out)
    assert pairsift.download(photos / "[01].jpg", out, prune=True).kept == 4
    assert not changes(pairsift.download(photos / "sub", out, prune=True))


def test_two_folders_with_one_path_are_told_apart(tmp_path):
    out = tmp_path / "out"
    for name, content in (("mine", photo()), ("yours", photo("rocket.jpg"))):
        pairsift.curate(lay(tmp_path / name / "photos", {"2024/IMG_0050.jpg": content}), out)
    cat, rocket = (hit["path"] for hit in pairsift.search(out, CAT))
    assert (cat, rocket) == ("photos/2024/IMG_0050.jpg", "yours/photos/2024/IMG_0050.jpg")
    assert pairsift.remove(out, write_workbook(tmp_path / "list.xlsx", [["Path"], [rocket]]), yes=True).pairs == 1
    again = pairsift.curate([tmp_path / "yours/photos", tmp_path / "mine/photos"], out, prune=True)
    assert (again.kept, again.rejects, again.processed) == (1, {"taken_down": 1}, 0)
    assert [hit["path"] for hit in pairsift.search(out, CAT)] == [cat]


def test_the_date_and_camera_are_kept_on_request_and_the_location_never(tmp_path):
    exif = Image.Exif()
    exif.update({0x010F: "Apple", 0x0110: "iPhone 15"})
    exif.get_ifd(0x8769)[0x9003] = "2024:06:01 10:30:00"
    exif.get_ifd(0x8825)[0x001C] = "Secretville"
    sidecar = json.dumps(
        {"description": "a cat", "geoData": {"place": "Secretville"}, "extra": [{"lat": "Secretville"}]}
    )
    photos = lay(
        tmp_path / "photos",
        {"a.jpg": encoded(pixels(small_jpeg()), exif=exif), "a.jpg.json": sidecar, "b.png": photo()},
    )
    pairsift.curate(photos, out := tmp_path / "out", shard_size=1)
    assert "source_camera" not in table(out, "pairs")[0]
    pairsift.curate(photos, out, shard_size=1, exif=True)
    pairsift.curate(lay(photos, {"c.jpg": small_jpeg(3)}), out, shard_size=1)
    found = [(row["source_date_taken"], row["source_camera"]) for row in table(out, "pairs")]
    assert found == [(datetime(2024, 6, 1, 10, 30), "Apple iPhone 15"), (None, None), (None, None)]
    assert len(pairsift.search(out, CAT, where="year(date_taken) = 2024")) == 1
    assert b"Secretville" not in bytes_in(out)


def test_the_summary_names_what_was_left_out_on_every_run(tmp_path, capsys):
    members = {"a.jpg": small_jpeg(), "a.txt": "a cat", "b.jpg": small_jpeg(1), "c.svg": "<svg/>"}
    for archive in ("a.tar", "a.zip"):
        arguments = ["download", pack(tmp_path / archive, members.items()), "-o", tmp_path / f"{archive}-out"]
        first = json.loads(run(capsys, *arguments, "--json")[1])
        assert (first["kept"], first["uncaptioned"], first["unused"][0]["files"]) == (2, 1, [f"{archive}/c.svg"])
        assert f"no caption: 1.\nNot used:\n  {archive}/c.svg\n" in run(capsys, *arguments)[1]
    lay(tmp_path, members | {"list.csv": "path,words\na.jpg,a cat\n"})
    assert (
        "'path', 'words'. Name one with --caption-col"
        in run(capsys, "download", tmp_path / "list.csv", "-o", tmp_path / "out")[1]
    )


@pytest.mark.parametrize(
    "make", [pandas.DataFrame, polars.DataFrame, pa.table, lambda own: duckdb.from_arrow(pa.table(own))]
)
def test_a_table_in_memory_is_an_input(tmp_path, monkeypatch, make):
    monkeypatch.chdir(lay(tmp_path, {"a.jpg": small_jpeg(), "b.jpg": small_jpeg(1)}))
    columns = {"path": ["a.jpg"], "caption": ["a cat"], "tags": [["x", "y"]]}
    assert pairsift.curate(make(columns), "out", threshold=None).kept == 1
    assert pairsift.curate(make(columns), "out").processed == 0
    pairsift.curate(make(columns | {"path": ["b.jpg"]}), "out")
    assert [(row["url"], row["source_tags"]) for row in dataset_rows(tmp_path / "out")] == [
        (name, ["x", "y"]) for name in ("a.jpg", "b.jpg")
    ]
    assert pairsift.download(make({"image": [small_jpeg()]}), "copies").kept == 1

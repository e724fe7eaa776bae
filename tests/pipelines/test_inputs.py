"""Inputs whose images are already on this machine."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairsift
from pairsift import PairsiftError
from tests.support.data import (
    CAT,
    COFFEE,
    dataset_rows,
    downloaded_rows,
    lay,
    outcomes,
    pack,
    photo,
    small_jpeg,
    write_list,
)


@pytest.fixture
def curate(tmp_path):
    def run(inputs, output="out", **options):
        pairsift.curate(inputs, tmp_path / output, **options)
        return dataset_rows(tmp_path / output)

    return run


def brief(rows):
    return [(row["url"], row["caption"], outcome) for row, outcome in zip(rows, outcomes(rows), strict=True)]


def test_a_photo_folder_pairs_by_stem_reports_orphans_and_grows(tmp_path, curate):
    files = {"a.png": photo(), "a.txt": "\ufeffa truck\r\n", "sub/B.JPG": small_jpeg(), "orphan.txt": "lost"}
    photos = lay(tmp_path / "photos", files | {"._a.png": "junk", "notes.csv": "day,weather\n1,rain"})
    before = curate(photos, output="photos/out")
    assert brief(before) == [
        ("a.png", "a truck", "kept"),
        ("sub/B.JPG", None, "kept"),
        ("orphan.txt", None, "file_missing"),
    ]
    moved = shutil.move(lay(photos, {"0.jpg": small_jpeg(1)}), tmp_path / "elsewhere/photos")
    after = curate(moved, output="elsewhere/photos/out")
    assert after[:3] == before
    assert brief(after[3:]) == [("0.jpg", None, "kept")]
    assert curate(lay(moved, {"a.txt": "a cat"}), output="elsewhere/photos/out")[0]["caption"] == "a cat"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"sources.csv": "url,caption\nhttp://a.test/a.jpg,a cat"}, "holds both images and sources.csv"),
        ({"metadata.csv": "file_name,text\na.jpg,café".encode("cp1252")}, "metadata.csv is not UTF-8"),
        ({"metadata.csv": "file_name,prompt\na.jpg,a cat"}, "no caption column"),
    ],
)
def test_a_list_beside_photos_is_never_silently_ignored(tmp_path, curate, files, message):
    with pytest.raises(PairsiftError, match=message):
        curate(lay(tmp_path / "photos", files | {"a.jpg": small_jpeg()}))


def test_two_folders_with_the_same_file_names_stay_apart(tmp_path, curate):
    folders = [lay(tmp_path / f"{n}/images", {"1.jpg": small_jpeg(n)}) for n in range(2)]
    rows = curate(folders)
    assert outcomes(rows) == ["kept", "kept"]
    assert rows[0]["image_id"] != rows[1]["image_id"]
    assert curate(folders[::-1]) == rows
    assert curate(str(folders[0] / "*.jpg"), output="globbed")[0]["uid"] == rows[0]["uid"]


def test_a_lists_paths_may_not_leave_its_folder(tmp_path, curate):
    lay(tmp_path, {"secret.jpg": small_jpeg(), "data/img/a.jpg": small_jpeg(1)})
    (tmp_path / "data/link.jpg").symlink_to(tmp_path / "secret.jpg")
    os.mkfifo(tmp_path / "data/pipe.jpg")
    paths = [
        "img\\a.jpg",
        tmp_path / "data/img/a.jpg",
        "../secret.jpg",
        tmp_path / "secret.jpg",
        "link.jpg",
        "no.jpg",
        "pipe.jpg",
    ]
    path = write_list(
        tmp_path / "data/list.csv", [(path, f"caption {n}") for n, path in enumerate(paths)], ("path", "caption")
    )
    rows = curate(path, threshold=None)
    assert outcomes(rows) == ["kept"] * 2 + ["outside_root"] * 3 + ["file_missing"] * 2
    assert rows[0]["url"] == rows[1]["url"] == "img/a.jpg"
    assert curate(path.parent, output="by-folder", threshold=None)[0]["uid"] == rows[0]["uid"]
    assert outcomes(curate(path, output="wider", threshold=None, root=tmp_path))[3] == "kept"


def test_coco_and_karpathy_keep_their_ids(tmp_path, curate):
    coco = {
        "images": [{"id": 42, "file_name": "a.png"}],
        "annotations": [{"id": number, "image_id": 42, "caption": CAT} for number in (7, 8)],
    }
    sentences = [{"raw": CAT, "sentid": number} for number in (7, 8)]
    image = {
        "filepath": "val2017",
        "filename": "a.png",
        "cocoid": 42,
        "imgid": 0,
        "split": "test",
        "sentences": sentences,
    }
    files = {
        "annotations/captions_val2017.json": json.dumps(coco),
        "dataset_coco.json": json.dumps({"images": [image]}),
    }
    lay(tmp_path, files | {"val2017/a.png": photo()})
    for number, name in enumerate(files):
        rows = curate(tmp_path / name, output=f"out{number}")
        assert [(row["image_id"], row["caption_id"]) for row in rows] == [("42", "7"), ("42", "8")]
        assert outcomes(rows) == ["kept", "kept"]
        assert rows[0]["uid"] != rows[1]["uid"]
    assert rows[0]["source_split"] == "test"


def test_webdataset_tars(tmp_path, curate):
    members = {"a.png": photo(), "a.txt": CAT.encode(), "a.json": b'{"Batch": 3}', "b.txt": b"lost"}
    members |= {
        "c.jpg": photo("coffee.png"),
        "c.json": json.dumps({"caption": COFFEE, "url": "http://a.test/c"}).encode(),
    }
    rows = curate(pack(tmp_path / "shard.tar", members.items()))
    assert brief(rows) == [
        ("shard.tar/a", CAT, "kept"),
        ("shard.tar/b", "lost", "file_missing"),
        ("http://a.test/c", COFFEE, "kept"),
    ]
    assert rows[0]["source_batch"] == 3
    again = curate(str(tmp_path / "out/images/*.tar"), output="again", threshold=None)
    assert {(row["uid"], row["sha256"], row["scored_on"]) for row in again} == {
        (row["uid"], row["sha256"], "copy") for row in rows[::2]
    }
    os.truncate(tmp_path / "shard.tar", 512 + -(-len(photo()) // 512) * 512)
    with pytest.raises(PairsiftError, match="cut short"):
        curate(tmp_path / "shard.tar", output="short")


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: {"bytes": data, "path": "a"}])
def test_parquet_with_image_bytes(tmp_path, curate, wrap):
    images = [wrap(photo()), None, wrap(photo("coffee.png"))]
    table = pa.table({"image": images, "caption": [[CAT, COFFEE], ["lost"], [COFFEE]]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    rows = curate(tmp_path / "a.parquet", shard_size=3)
    assert outcomes(rows) == ["kept", "low_similarity", "file_missing", "kept"]
    assert rows[0]["image_id"] == rows[1]["image_id"] != rows[3]["image_id"]


@pytest.fixture
def listed(web, tmp_path):
    files = [("chelsea.png", CAT), ("rocket.jpg", "a rocket on a launch pad")]
    rows = [
        (web.serve(f"/{name}", photo(name)), text, hashlib.sha256(photo(name)).hexdigest(), "x") for name, text in files
    ]
    return write_list(
        tmp_path / "list.csv", [*rows, (web.url("/gone"), "lost", "", "y")], ("url", "caption", "sha256", "tag")
    )


@pytest.mark.parametrize("output_format", ["webdataset", "files", "parquet"])
def test_download_then_curate_is_curate(tmp_path, curate, listed, output_format):
    direct = curate(listed, "direct", allow_private_hosts=True, threshold=None)
    for name, keep in [("originals", True), ("copies", False)]:
        pairsift.download(
            listed, tmp_path / name, allow_private_hosts=True, keep_original=keep, output_format=output_format
        )
        rows = curate(tmp_path / name, f"from-{name}", threshold=None)
        assert outcomes(rows) == ["kept", "kept", "not_downloaded"]
        assert "404" in rows[2]["detail"]
        for row, expected in zip(rows[:2], direct, strict=False):
            same = ["uid", "image_id", "url", "md5", "sha1", "sha256", "original_width", "source_tag", "source_sha256"]
            assert [row[column] for column in same] == [expected[column] for column in same]
            assert row["scored_on"] == ("original" if keep else "copy")
            assert (abs(row["similarity"] - expected["similarity"]) < 1e-5) == keep


def test_the_real_img2datasets_output_is_an_input_and_ours_matches_it(tmp_path, curate, listed):
    flags = ["--url_list", listed, "--input_format", "csv", "--caption_col", "caption", "--output_format", "webdataset"]
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    command = [sys.executable, "-c", "import img2dataset; img2dataset.main()", *flags, "--output_folder", theirs]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"WANDB_MODE": "disabled"})
    rows = curate(theirs, threshold=None)
    assert outcomes(rows) == ["kept", "kept", "not_downloaded"]
    assert (rows[0]["scored_on"], rows[0]["sha256"]) == ("copy", hashlib.sha256(photo()).hexdigest())
    subprocess.run(
        [sys.executable, "-m", "pairsift", "download", *flags, "--output_folder", ours, "--allow-private-hosts"],
        check=True,
    )
    assert {path.name for path in ours.iterdir()} - {".pairsift"} == {path.name for path in theirs.iterdir()}
    expected = (
        pq.read_table(theirs / "00000.parquet").sort_by("key").drop_columns(["exif", "error_message"]).to_pylist()
    )
    assert [{name: row[name] for name in expected[0]} for row in downloaded_rows(ours)] == expected
    with tarfile.open(theirs / "00000.tar") as first, tarfile.open(ours / "00000.tar") as second:
        assert sorted(first.getnames()) == sorted(second.getnames())
        assert first.extractfile("000000000.jpg").read() == second.extractfile("000000000.jpg").read()
    statistics = [json.loads((folder / "00000_stats.json").read_text()) for folder in (theirs, ours)]
    assert statistics[0].keys() == statistics[1].keys()
    assert statistics[0]["successes"] == statistics[1]["successes"]

"""`download`, and through it the filters and resuming that it shares with `curate`."""

import datetime
import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pairsift
from pairsift import PairsiftError
from tests.support.data import (
    downloaded_rows,
    encoded,
    outcomes,
    photo,
    pixels,
    small_jpeg,
    unavailable_card,
    write_list,
)
from tests.support.web import reply

ENGLISH = "a small dog is running through the park"


@pytest.fixture
def download(tmp_path):
    def run(inputs, header=("url", "caption"), output="out", **options):
        if isinstance(inputs, list) and isinstance(inputs[0], tuple):
            inputs = write_list(tmp_path / "list.csv", inputs, header)
        pairsift.download(inputs, tmp_path / output, allow_private_hosts=True, **options)
        return downloaded_rows(tmp_path / output)

    return run


@pytest.fixture
def url(web):
    web.serve("/a.jpg", small_jpeg())
    return lambda number: web.url(f"/a.jpg?{number}")


def test_list_filters_run_before_any_download(web, download, url):
    cases = [
        (ENGLISH, 90, "0.5", "kept"),
        ("dog", 90, "0.5", "caption_length"),
        (ENGLISH * 9, 90, "0.5", "caption_length"),
        ("running dog", 90, "0.5", "caption_words"),
        ("ein kleiner Hund läuft durch den Park", 90, "0.5", "language"),
        (ENGLISH, 90, "10", "condition"),
        (ENGLISH, 90, "", "condition"),
        (ENGLISH, 20, "0.5", "small_side"),
        (ENGLISH, 900, "0.5", "aspect_ratio"),
    ]
    listed = [(url(n), caption, 120, height, score) for n, (caption, height, score, _) in enumerate(cases)]
    options = {"min_caption_chars": 5, "max_caption_chars": 99, "min_words": 3, "language": "en", "min_side": 50}
    where = "punsafe < 2 AND text NOT LIKE '%cat%'"
    rows = download(listed, ("URL", "TEXT", "WIDTH", "HEIGHT", "punsafe"), **options, max_aspect=3, where=where)
    assert outcomes(rows) == [case[-1] for case in cases]
    assert web.image_requests() == ["/a.jpg?0"]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (None, ["kept", "repeat", "kept", "kept", "kept", "kept"]),
        ("laion400m", ["kept", "repeat", "kept", "caption_length", "small_file", "kept"]),
        ("laion5b-en", ["kept", "repeat", "repeat", "caption_length", "small_file", "kept"]),
        ("datacomp-basic", ["kept", "repeat", "language", "caption_length", "small_side", "aspect_ratio"]),
    ],
)
def test_recipes(web, download, url, recipe, expected):
    cat, wide = web.serve("/cat", photo()), web.serve("/wide", encoded(pixels(photo()).resize((900, 200))))
    french = "un petit chat qui dort dans la maison"
    listed = [(cat, ENGLISH), (cat, ENGLISH), (cat, french), (f"{cat}?2", "cat"), (url(0), ENGLISH), (wide, ENGLISH)]
    assert outcomes(download(listed, recipe=recipe, shard_size=2)) == expected


@pytest.mark.parametrize(
    "where", ["nope > 1", "1 +", "true; SELECT 1", "url IN (FROM read_text('/etc/passwd') SELECT content)"]
)
def test_a_bad_condition_is_refused_before_any_work(tmp_path, download, url, where):
    with pytest.raises(PairsiftError, match="--where"):
        download([(url(0), "a")], where=where)
    assert not (tmp_path / "out").exists()


def test_rows_with_different_ids_of_their_own_are_never_repeats(download, url):
    rows = download(
        [(url(0), "a", "1"), (url(0), "a", "2"), (url(0), "a", "1")], ("url", "caption", "uid"), repeats="url"
    )
    assert [(row["uid"], row["reason"]) for row in rows] == [("1", None), ("2", None), ("1", "repeat")]


def test_the_lists_sha256_is_checked(download, url):
    right = hashlib.sha256(small_jpeg()).hexdigest()
    listed = [(url(0), "a", right.upper()), (url(0), "b", "0" * 64), (url(1), "c", "")]
    assert outcomes(download(listed, ("url", "caption", "sha256"))) == ["kept", "hash_mismatch", "kept"]


def test_inputs_are_appended_and_repeats_span_them(web, tmp_path, download, url):
    (tmp_path / "lists[1]").mkdir()
    write_list(tmp_path / "lists[1]/a.csv", [(url(0), "a", "7")], ("url", "caption", "n"))
    before = download(tmp_path / "lists[1]", output="out[1]")
    day = datetime.date(2024, 2, 1)
    pq.write_table(
        pa.table({"URL": [url(0), url(1)], "TEXT": ["a", "b"], "n": [1, 2], "day": [day] * 2}), tmp_path / "b.parquet"
    )
    after = download([tmp_path / "b.parquet", tmp_path / "lists[1]/a.csv"], output="out[1]")
    assert after[:1] == before
    assert outcomes(after) == ["kept", "repeat", "kept"]
    assert (after[2]["source_n"], after[2]["source_day"]) == ("2", "2024-02-01")
    assert web.image_requests() == ["/a.jpg?0", "/a.jpg?1"]


def test_ids_do_not_depend_on_order_or_shard_size(download, url):
    listed = [(url(n), f"caption {n}") for n in range(7)]
    first, second = download(listed, shard_size=3), download(listed[::-1], output="other")
    assert [row["uid"] for row in first] == [row["uid"] for row in second][::-1]


def test_changes_that_would_skip_or_double_rows_are_refused(tmp_path, download, url):
    listed = [(url(0), "a"), (url(1), "b")]
    before = download(listed)
    for options, message in [
        ({"shard_size": 1}, "--shard-size was 10000 and is now 1"),
        ({"min_side": 9}, "--min-side"),
    ]:
        with pytest.raises(PairsiftError, match=message):
            download(listed, **options)
    with pytest.raises(PairsiftError, match="was read with the columns"):
        download(listed, caption_col="none")
    with pytest.raises(PairsiftError, match=r"list\.csv has changed"):
        download(listed[::-1])
    assert download(listed, timeout=5, per_host=1) == before


def test_a_folder_with_other_files_is_left_alone(tmp_path, download, url):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/00000.tar").write_text("mine")
    with pytest.raises(PairsiftError, match="did not write"):
        download([(url(0), "a")])
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (256, 256)),
        ({"resize_mode": "keep_ratio", "image_size": 100}, (150, 100)),
        ({"resize_mode": "keep_ratio_largest", "image_size": 100}, (100, 67)),
        ({"resize_mode": "center_crop", "image_size": 100, "encode_format": "webp"}, (100, 100)),
        ({"resize_mode": "keep_ratio", "image_size": 900, "resize_only_if_bigger": True}, (640, 427)),
        ({"resize_mode": "no", "encode_format": "png", "encode_quality": 3}, (640, 427)),
    ],
)
def test_resize_modes(web, tmp_path, download, options, size):
    (row,) = download([(web.serve("/a", photo("rocket.jpg")), "a rocket")], output_format="files", **options)
    assert Image.open(tmp_path / f"out/00000/000000000.{options.get('encode_format', 'jpg')}").size == size
    assert (row["width"], row["height"], row["original_width"], row["original_height"]) == (*size, 640, 427)


@pytest.mark.parametrize("option", ["skip_reencode", "keep_original"])
def test_faces_are_blurred_even_where_bytes_would_be_kept(web, download, option):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(100, 100, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif.get_ifd(0x8825)[1] = "N"
    plain, located = encoded(noise), encoded(noise, exif=exif)
    listed = [
        (web.serve("/a", plain), "a", "[]"),
        (web.serve("/b", plain), "b", "[[0,0,1,1]]"),
        (web.serve("/c", located), "c", ""),
    ]
    rows = download(
        listed, ("url", "caption", "face_bboxes"), output_format="parquet", resize_mode="no", **{option: True}
    )
    assert rows[0]["jpg"] == plain
    assert np.asarray(pixels(rows[1]["jpg"])).std() < 10
    assert bool(pixels(rows[2]["jpg"]).getexif()) == (option == "keep_original")


@pytest.mark.parametrize("output_format", ["webdataset", "files", "parquet"])
def test_shards_are_revised_in_every_format(web, tmp_path, download, url, output_format):
    web.routes |= {"/card": unavailable_card(), "/later": reply(status=500)}
    listed = [
        (url(0), "kept"),
        (web.url("/later"), "later"),
        *((web.url(f"/card?{n}"), f"shoe {n}") for n in range(10)),
    ]
    assert (
        outcomes(download(listed, output_format=output_format, retries=0))
        == ["kept", "server_error"] + ["placeholder"] * 10
    )
    web.serve("/later", small_jpeg(1))
    assert outcomes(download(listed, output_format=output_format, retry_failed=True))[:3] == [
        "kept",
        "kept",
        "placeholder",
    ]
    assert json.loads((tmp_path / "out/00000_stats.json").read_text())["status_dict"] == {
        "success": 2,
        "placeholder": 10,
    }
    assert outcomes(download(tmp_path / "out", output="copied")) == ["kept"] * 2 + ["not_downloaded"] * 10
    assert len(list((tmp_path / "out").glob("00000/*.jpg"))) == (2 if output_format == "files" else 0)


@pytest.mark.parametrize("output_format", ["files", "webdataset"])
@pytest.mark.parametrize("pattern", ["", "*", "**/*.jpg"])
def test_a_download_inside_its_input_is_not_read_again(tmp_path, pattern, output_format):
    (photos := tmp_path / "photos").mkdir()
    for number in range(5):
        (photos / f"{number}.jpg").write_bytes(small_jpeg(number))
    for _ in range(2):
        assert pairsift.download(photos / pattern, photos / "small", output_format=output_format).rows == 5
    assert pairsift.download(photos, tmp_path / "other").rows == 5
    with pytest.raises(PairsiftError, match="both the input and the output"):
        pairsift.download(photos / "small", photos / "small", output_format=output_format)
    for photo_file in photos.glob("*.jpg"):
        photo_file.unlink()
    assert pairsift.download(photos, tmp_path / "from the download").kept == 5


def test_a_retry_fetches_again_an_image_that_was_deleted(web, download, tmp_path):
    listed = [(web.serve(f"/{n}", small_jpeg(n) if n else reply(status=500)), "a cat") for n in range(3)]
    download(listed, output_format="files", retries=0)
    (tmp_path / "out/00000/000000001.jpg").unlink()
    web.serve("/0", small_jpeg())
    web.seen.clear()
    assert outcomes(download(listed, output_format="files", retry_failed=True)) == ["kept"] * 3
    assert sorted(web.image_requests()) == ["/0", "/1"]
    assert len(list(tmp_path.glob("out/00000/*.jpg"))) == 3


def test_a_cut_tar_keeps_its_whole_images_though_their_links_are_dead(web, download, tmp_path):
    listed = [(web.serve(f"/{n}", small_jpeg(n)), "a cat") for n in range(6)]
    download(listed)
    tar = tmp_path / "out/00000.tar"
    tar.write_bytes(tar.read_bytes()[:-9000])
    web.routes.clear()
    assert sorted(outcomes(download(listed))) == ["kept"] * 5 + ["not_found"]


def test_a_thousand_captions_near_the_limit(download, url, tmp_path):
    captions = [f"{number % 990:09d} " * 9000 for number in range(1000)]
    pq.write_table(pa.table({"url": [url(0)] * 1000, "caption": captions}), tmp_path / "list.parquet")
    rows = download(tmp_path / "list.parquet", output_format="parquet")
    assert outcomes(rows) == ["kept"] * 990 + ["repeat"] * 10
    assert [row["caption"] for row in rows] == captions

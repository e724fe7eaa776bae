"""`curate` from end to end, with real weights and a real server."""

import hashlib
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pairsift
from pairsift import PairsiftError
from pairsift.curation.encoders.encoder import Encoder
from tests.curation.test_encoders import by_open_clip
from tests.support.data import (
    CAPTIONS,
    CAT,
    COFFEE,
    dataset_rows,
    encoded,
    outcomes,
    photo,
    pixels,
    small_jpeg,
    stored_image,
    table,
    unavailable_card,
    write_list,
)
from tests.support.peers import captions_in_open_clip_loader
from tests.support.web import reply

MODEL = "hf-hub:timm/vit_base_patch32_clip_224.openai"


@pytest.fixture
def curate(tmp_path):
    def run(rows, header=("url", "caption"), output="out", **options):
        path = write_list(tmp_path / "list.csv", rows, header)
        run.summary = pairsift.curate(path, tmp_path / output, allow_private_hosts=True, **options)
        return dataset_rows(tmp_path / output)

    return run


@pytest.fixture
def cat(web):
    return web.serve("/cat.png", photo())


def test_scores_rows_and_files_are_as_documented(web, curate, tmp_path):
    texts = [*CAPTIONS.values(), "mortgage rates"]
    listed = [(web.serve(f"/{name}", photo(name)), text, "007") for name in CAPTIONS for text in texts]
    rows = curate(listed, ("URL", "TEXT", "Batch"), shard_size=20)
    images, captions = by_open_clip(MODEL, [pixels(photo(name)).convert("RGB") for name in CAPTIONS], texts)
    expected = (images @ captions.T).ravel()
    np.testing.assert_allclose([row["similarity"] for row in rows], expected, atol=0.005)
    assert outcomes(rows) == ["kept" if score >= 0.28 else "low_similarity" for score in expected]
    assert [(row["url"], row["caption"], row["source_batch"]) for row in rows] == listed
    assert curate.summary.kept >= 5
    assert curate.summary.rows == 42
    for row in table(tmp_path / "out", "pairs"):
        original = photo(row["url"].rpartition("/")[2])
        assert row["uid"] == hashlib.md5(f"{row['url']}\n{row['caption']}".encode()).hexdigest()
        assert row["image_id"] == hashlib.md5(row["url"].encode()).hexdigest()
        assert all(row[name] == hashlib.new(name, original).hexdigest() for name in ("md5", "sha1", "sha256"))
        assert (row["original_width"], row["original_height"]) == pixels(original).size
        assert np.dot(row["image_embedding"], row["text_embedding"]) == pytest.approx(row["similarity"], abs=0.005)
        copy = pixels(stored_image(tmp_path / "out", row))
        assert (copy.format, copy.mode, copy.size) == ("JPEG", "RGB", (row["width"], row["height"]))
        assert min(copy.size) == min(384, *pixels(original).size)
    assert pq.read_schema(tmp_path / "out/pairs/00000.parquet").field("image_embedding").type == pa.list_(pa.float16())
    with tarfile.open(tmp_path / "out/images/00000.tar") as archive:
        assert json.load(archive.extractfile("0000000.json"))["uid"] == rows[0]["uid"]
        assert archive.extractfile("0000000.txt").read().decode() == rows[0]["caption"]
    assert str(tmp_path) not in (tmp_path / "out/manifest.json").read_text()


def test_repeated_images_and_captions_are_fetched_and_embedded_once(web, curate, cat, monkeypatch):
    embedded = []
    for name in ("embed_images", "embed_tokens"):
        real = getattr(Encoder, name)
        monkeypatch.setattr(Encoder, name, lambda self, items, real=real: embedded.extend(items) or real(self, items))
    urls = [cat, web.serve("/same-cat.png", photo()), web.serve("/coffee.png", photo("coffee.png"))]
    curate([(url, text) for url in urls for text in (CAT, COFFEE)], threshold=None)
    assert sorted(web.image_requests()) == ["/cat.png", "/coffee.png", "/same-cat.png"]
    assert len(embedded) == 4


def test_half_precision_keeps_exactly_the_rows_that_float32_keeps(curate, cat):
    score = curate([(cat, CAT)], precision="fp32")[0]["similarity"]
    for step, outcome in [(-1e-5, "kept"), (1e-5, "low_similarity")]:
        assert outcomes(curate([(cat, CAT)], output=outcome, precision="bf16", threshold=score + step)) == [outcome]


def test_the_threshold_can_be_revised(web, curate, cat, tmp_path):
    listed = [(cat, CAT), (web.serve("/coffee.png", photo("coffee.png")), "a dog"), (web.serve("/j", small_jpeg()), "")]
    first = curate(listed)
    image = stored_image(tmp_path / "out", first[0])
    assert outcomes(first) == ["kept", "low_similarity", "no_caption"]
    web.seen.clear()
    lowered = curate(listed, threshold="none")
    assert outcomes(lowered) == ["kept"] * 3
    assert lowered[2]["similarity"] is lowered[2]["text_embedding"] is None
    assert sorted(web.image_requests()) == ["/coffee.png", "/j"]
    assert curate(listed) == lowered, "leaving the flag out keeps the dataset's threshold"
    raised = curate(listed, threshold=0.28)
    assert outcomes(raised) == outcomes(first)
    assert raised[0] == first[0]
    assert stored_image(tmp_path / "out", raised[0]) == image
    assert len(web.image_requests()) == 2


def test_retried_rows_join_the_kept_ones(web, curate, cat, tmp_path):
    listed = [(web.serve("/coffee.png", reply(status=500)), COFFEE), (cat, CAT)]
    before = curate(listed, retries=0)
    web.serve("/coffee.png", photo("coffee.png"))
    after = curate(listed, retry_failed=True)
    assert outcomes(after) == ["kept", "kept"]
    assert after[0]["uid"] == before[0]["uid"]
    assert after[1]["image_embedding"] == before[1]["image_embedding"]
    assert [pixels(stored_image(tmp_path / "out", row)).height for row in after] == [384, 300]


def test_gps_is_not_stored_and_faces_are_blurred(web, curate, tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif.get_ifd(0x8825)[1] = 6, "N"
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(100, 200, 3), dtype=np.uint8))
    url = web.serve("/a.jpg", encoded(noise, exif=exif, quality=95))
    (row,) = curate([(url, "noise", "[[0, 0, 0.5, 0.3]]")], ("url", "caption", "face_bboxes"), threshold=None)
    copy = pixels(stored_image(tmp_path / "out", row))
    assert copy.size == (row["original_width"], row["original_height"]) == (100, 200)
    assert not copy.getexif()
    assert np.asarray(copy)[:55, :45].std() < 15 < np.asarray(copy)[150:].std()


def test_placeholders_are_found_across_shards_and_photos_are_not(web, curate):
    web.routes |= {"/card": unavailable_card(), "/photo": small_jpeg()}
    logo = encoded(Image.new("RGB", (64, 64), "red"))
    listed = [(web.url(f"{path}?{n}"), f"product {n}") for n in range(12) for path in ("/card", "/photo")]
    listed += [(web.serve("/logo", logo), f"a red square, take {n}") for n in range(12)]
    expected = ["placeholder", "kept"] * 12 + ["kept"] * 12
    assert outcomes(curate(listed, threshold=None, shard_size=10)) == expected
    assert curate.summary.rejects == {"placeholder": 12}


def test_another_model_needs_a_threshold_and_cannot_join_a_dataset(curate, cat, tmp_path):
    siglip = "hf-hub:timm/ViT-B-16-SigLIP"
    with pytest.raises(PairsiftError, match="--threshold"):
        curate([(cat, CAT)], model=siglip)
    assert not (tmp_path / "out").exists()
    rows = curate([(cat, CAT), (cat, COFFEE)], model=siglip, threshold=0.05)
    assert outcomes(rows) == ["kept", "low_similarity"]
    assert len(rows[0]["image_embedding"]) == 768
    with pytest.raises(PairsiftError, match="--model was hf-hub:timm/ViT-B-16-SigLIP"):
        curate([(cat, CAT), (cat, COFFEE)], model=MODEL)


def test_open_clips_loader_reads_datasets_and_downloads(curate, cat, tmp_path):
    curate([(cat, CAT)])
    pairsift.download(tmp_path / "list.csv", tmp_path / "downloaded", allow_private_hosts=True)
    for shard in ("out/images/00000.tar", "downloaded/00000.tar"):
        assert captions_in_open_clip_loader(tmp_path / shard, samples=1) == [CAT.replace("-", " - ")]


@pytest.mark.parametrize("fate", ["dead", "another picture"])
def test_a_higher_threshold_loses_no_pair_whose_link_has_gone(web, tmp_path, fate):
    listed = write_list(
        tmp_path / "list.csv", [(web.serve(f"/{name}", photo(name)), text) for name, text in CAPTIONS.items()]
    )
    options = {"precision": "bf16", "allow_private_hosts": True}
    pairsift.curate(listed, out := tmp_path / "out", threshold=0.2, **options)
    before = sorted(dataset_rows(out), key=lambda row: row["similarity"])[1:]
    images = [stored_image(out, row) for row in before]
    web.routes = {} if fate == "dead" else dict.fromkeys(web.routes, unavailable_card())
    web.seen.clear()
    summary = pairsift.curate(listed, out, threshold=before[0]["similarity"] - 1e-5, **options)
    after = sorted(dataset_rows(out), key=lambda row: row["similarity"])[1:]
    assert web.image_requests()
    assert summary.rejects == {"low_similarity": 1}
    assert [stored_image(out, row) for row in after] == images
    assert [row["image_embedding"] for row in after] == [row["image_embedding"] for row in before]


def test_a_stored_banner_is_embedded_again(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "banner.png").write_bytes(encoded(pixels(photo()).resize((2000, 21)), "PNG"))
    pairsift.curate(photos, out := tmp_path / "out", image_size=224, resize_mode="keep_ratio_largest")
    assert [(row["width"], row["height"]) for row in dataset_rows(out)] == [(224, 2)]
    assert pairsift.embed(out, tmp_path / "again", model="ViT-B-32/openai").kept == 1
    assert pairsift.curate(out / "images/00000.tar", tmp_path / "from the tar", threshold=None).kept == 1

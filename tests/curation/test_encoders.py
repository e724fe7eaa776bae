"""The encoder against open_clip itself in float32, with real weights and real photos."""

import hashlib

import numpy as np
import open_clip
import pyarrow.parquet as pq
import pytest
import timm
import torch

from pairsift import PairsiftError
from pairsift.curation.encoders import layers
from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.curation.encoders.clip import is_standard_clip
from pairsift.curation.encoders.encoder import Encoder, load_encoder
from pairsift.curation.encoders.siglip import TIMM_TOWERS, is_standard_siglip
from pairsift.schemas.options import DEFAULT_MODEL
from tests.support.data import CAPTIONS, SHARED, photo, pixels
from tests.support.models import DEVICES, local_model

IMAGES = [pixels(photo(name)).convert("RGB") for name in CAPTIONS]
TEXTS = [*CAPTIONS.values(), "", "Ünïcödé &amp; 猫 🐈", "many words " * 900, "a <end_of_text> b", " " * 5000 + "cat"]


def by_open_clip(name, images, texts, pretrained=None):
    model, transform = open_clip.create_model_from_pretrained(name, pretrained)
    with torch.inference_mode():
        image_vectors = model.eval().encode_image(torch.stack([transform(image) for image in images]), normalize=True)
        return image_vectors.numpy(), model.encode_text(open_clip.get_tokenizer(name)(texts), normalize=True).numpy()


def by_us(encoder, images, texts, exact=False):
    resized = [encoder.preprocessor.resize(np.asarray(image), exact or encoder.preprocessor.exact) for image in images]
    return encoder.embed_images(resized, exact), encoder.embed_texts(texts, exact)


def assert_identical(ours, reference):
    for vectors, expected in zip(ours, reference, strict=True):
        np.testing.assert_allclose(vectors, expected, atol=2e-5)


def assert_within_tolerance(ours, reference):
    errors = np.abs(ours[0] @ ours[1].T - reference[0] @ reference[1].T)
    assert errors.mean() <= 0.001
    assert errors.max() <= 0.005
    assert all((vectors * expected).sum(1).min() >= 0.99 for vectors, expected in zip(ours, reference, strict=True))


@pytest.fixture(scope="module")
def clip():
    return find_checkpoint(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def reference(clip):
    return by_open_clip(clip.open_clip_name, IMAGES, TEXTS)


@pytest.mark.parametrize("device", DEVICES)
def test_float32_is_open_clip(clip, reference, device):
    assert is_standard_clip(clip)
    assert_identical(by_us(load_encoder(clip, device, "fp32"), IMAGES, TEXTS), reference)


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_is_within_tolerance_and_can_be_exact(clip, reference, device):
    encoder = Encoder(clip, device, "bf16" if device == "cpu" else "auto")
    assert_within_tolerance(by_us(encoder, IMAGES, TEXTS), reference)
    assert_identical(by_us(encoder, IMAGES, TEXTS, exact=True), reference)


def test_a_gpus_precision_is_within_tolerance(clip, reference):
    assert_within_tolerance(by_us(Encoder(clip, "cpu", "fp16"), IMAGES, TEXTS), reference)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_this_pytorch_has_the_private_calls():
    """Without them the vectors are the same but come more slowly, so no other test would tell."""
    assert layers.onednn_is_callable(torch.float32)


@pytest.mark.parametrize("lacking", ["_linear_pointwise", "_reorder_linear_weight"])
def test_a_pytorch_without_a_private_call_gives_the_same_vectors(clip, reference, monkeypatch, lacking):
    monkeypatch.setattr(torch.ops.mkldnn, lacking, lambda: "another signature")
    monkeypatch.setattr(layers, "onednn_is_callable", layers.onednn_is_callable.__wrapped__)
    assert not layers.onednn_is_callable(torch.float32)
    encoder = Encoder(clip, "cpu", "bf16")
    assert_within_tolerance(by_us(encoder, IMAGES[:2], TEXTS[:2]), [part[:2] for part in reference])
    assert_identical(by_us(encoder, IMAGES[:2], TEXTS[:2], exact=True), [part[:2] for part in reference])


@pytest.mark.skipif(not SHARED.exists(), reason="needs the COCO sample")
def test_the_default_precision_on_coco(clip):
    rows = pq.read_table(SHARED / "coco/pairs.parquet").to_pylist()[:120:5]
    images = [pixels((SHARED / "coco" / row["path"]).read_bytes()).convert("RGB") for row in rows]
    texts = [row["caption"] for row in rows]
    reference = by_open_clip(clip.open_clip_name, images, texts)
    assert_within_tolerance(by_us(load_encoder(clip, "auto", "auto"), images, texts), reference)


def test_siglip_is_open_clips_on_either_path(monkeypatch):
    siglip = find_checkpoint("hf-hub:timm/ViT-B-16-SigLIP")
    images, texts = IMAGES[:2], [*TEXTS[:2], *TEXTS[-5:], "\u200b"]
    reference = by_open_clip(siglip.open_clip_name, images, texts)
    few = len(texts) if layers.cpu_runs_bf16() else 1  # emulated bf16 is very slow
    assert is_standard_siglip(siglip)
    for is_fast in (is_standard_siglip, lambda _: False):
        monkeypatch.setattr("pairsift.curation.encoders.encoder.is_standard_siglip", is_fast)
        encoder = Encoder(siglip, precision="bf16")
        assert_identical(ours := by_us(encoder, images, texts, exact=True), reference)
        assert_within_tolerance(by_us(encoder, images[:few], texts[:few]), [part[:few] for part in reference])
        assert (ours[0] @ ours[1].T).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("name", TIMM_TOWERS)
def test_siglips_towers_are_as_timm_builds_them(name):
    with torch.device("meta"):
        trunk = timm.create_model(name)
    activations = {type(part.mlp.act).__name__ for part in [*trunk.blocks, trunk.attn_pool]}
    layer_count, heads, activation = TIMM_TOWERS[name]
    assert activations == {{"gelu": "GELU", "gelu_tanh": "GELUTanh"}[activation]}
    assert (len(trunk.blocks), trunk.blocks[0].attn.num_heads, trunk.attn_pool.num_heads) == (layer_count, heads, heads)


@pytest.mark.parametrize(("vision", "fast"), [({}, True), ({"pool_type": "avg"}, False)])
def test_a_local_model_with_other_sizes_and_gelu(tmp_path, vision, fast):
    checkpoint = find_checkpoint(local_model(tmp_path, **vision))
    assert is_standard_clip(checkpoint) == fast
    assert str(tmp_path) not in checkpoint.record.model_dump_json()
    assert_identical(
        by_us(Encoder(checkpoint, "cpu", "fp32"), IMAGES, TEXTS), by_open_clip(f"local-dir:{tmp_path}", IMAGES, TEXTS)
    )


def test_a_cached_models_recorded_hash_is_its_files(clip):
    with clip.weights.open("rb") as file:
        assert clip.record.weights_sha256 == hashlib.file_digest(file, "sha256").hexdigest()


def test_openai_weights_get_quick_gelu_under_any_name(clip, reference):
    assert find_checkpoint("ViT-B-32/openai") == clip
    from_file = find_checkpoint(f"ViT-B-32/{clip.weights}")
    assert_identical(by_us(Encoder(from_file, "cpu", "fp32"), IMAGES, TEXTS), reference)


@pytest.mark.parametrize("name", ["ViT-Q-99/openai", "ViT-B-32", "ViT-B-32/no-such-tag", "local-dir:nowhere"])
def test_an_unavailable_model_is_one_line(name):
    with pytest.raises(PairsiftError, match=r"^The model .* is not available .*--model[^\n]*$"):
        find_checkpoint(name)


def test_a_tag_is_pinned_to_a_revision_and_keeps_its_architectures_activation(clip, monkeypatch):
    def download(repository, file, revision):
        asked.append(revision)
        return str(clip.weights)

    asked = []
    monkeypatch.setattr("open_clip.pretrained.download_pretrained_from_hf", download)
    record = find_checkpoint(name := "roberta-ViT-B-32/laion2b_s12b_b32k").record
    assert record.config["quick_gelu"]
    assert record.revision == clip.record.revision
    assert not find_checkpoint("ViT-B-32/laion2b_s34b_b79k@abc").record.config["quick_gelu"]
    stored = record.model_copy(update={"config": record.config | {"quick_gelu": False}})
    assert find_checkpoint(name, stored).record == stored, "a dataset is searched as it was embedded"
    assert asked == [None, "abc", record.revision]


def test_a_bare_file_gets_its_architectures_preprocessing(tmp_path):
    (tmp_path / "weights.pt").write_bytes(b"not loaded here")
    siglip, clip = (find_checkpoint(f"{name}/{tmp_path}/weights.pt") for name in ("ViT-B-16-SigLIP", "ViT-L-14"))
    assert siglip.record.preprocessing["mean"] == siglip.record.preprocessing["std"] == [0.5] * 3
    assert siglip.record.preprocessing["resize_mode"] == "squash"
    assert clip.record.preprocessing["mean"][0] == pytest.approx(0.4815, abs=1e-4)

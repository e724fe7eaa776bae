"""What an encoder does to keep a device busy and right. The GPU's cases are skipped without one."""

import gc

import numpy as np
import pytest
import torch

from pairsift import PairsiftError
from pairsift.curation.encoders.checkpoints import find_checkpoint
from pairsift.curation.encoders.clip import Clip
from pairsift.curation.encoders.encoder import Encoder
from tests.support.models import DEVICES, local_model, needs_gpu

IMAGES = list(np.random.default_rng(0).integers(256, size=(300, 56, 56, 3), dtype=np.uint8))
TEXTS = [f"a photo of {'many ' * (number % 9)}{number} things" for number in range(300)]


@pytest.fixture(scope="module", params=[{}, {"pool_type": "avg"}], ids=["fast", "plain"])
def checkpoint(request, tmp_path_factory):
    return find_checkpoint(local_model(tmp_path_factory.mktemp("model"), **request.param))


@pytest.fixture
def fast(tmp_path):
    return find_checkpoint(local_model(tmp_path))


def vectors(encoder, exact=False):
    return np.concatenate([encoder.embed_images(IMAGES, exact), encoder.embed_texts(TEXTS, exact)])


def settings():
    backends = torch.backends
    return torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32, backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("device", DEVICES)
def test_float32_is_real_whatever_the_host_allows_and_its_settings_stay(checkpoint, device):
    reference = vectors(Encoder(checkpoint, "cpu", "fp32"))
    torch.set_float32_matmul_precision("medium")
    try:
        before, encoder = settings(), Encoder(checkpoint, device, "fp16")
        np.testing.assert_allclose(vectors(encoder, exact=True), reference, atol=5e-6)
        np.testing.assert_allclose(vectors(encoder), reference, atol=5e-3)
        assert settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")


@needs_gpu
def test_queueing_a_batch_never_waits_for_the_gpu(fast):
    encoder = Encoder(fast, "cuda")
    expected = vectors(encoder), vectors(encoder, exact=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        np.testing.assert_array_equal((vectors(encoder), vectors(encoder, exact=True)), expected)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_a_full_gpu_shrinks_the_batch(tmp_path):
    checkpoint = find_checkpoint(local_model(tmp_path, image_size=448))
    images = list(np.random.default_rng(0).integers(256, size=(256, 448, 448, 3), dtype=np.uint8))
    expected = (encoder := Encoder(checkpoint, "cuda")).embed_images(images)
    gc.collect(), torch.cuda.empty_cache()
    failures, room = torch.cuda.memory_stats()["num_ooms"], torch.cuda.memory_reserved() + 200e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        np.testing.assert_allclose(encoder.embed_images(images), expected, atol=5e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_a_batch_that_does_not_fit_is_halved_for_good(fast, monkeypatch):
    encoder, real, tried, room = Encoder(fast, "cpu", "fp32"), Clip.encode_images, [], 5
    expected = encoder.embed_images(IMAGES[:32])

    def encode_images(self, images, exact):
        tried.append(len(images))
        if len(images) > room:
            raise torch.OutOfMemoryError
        return real(self, images, exact)

    monkeypatch.setattr(Clip, "encode_images", encode_images)
    for _ in range(2):
        np.testing.assert_allclose(encoder.embed_images(IMAGES[:32]), expected, atol=1e-6)
    assert [size for size in tried if size > room] == [32, 16, 8]
    room = 0
    with pytest.raises(PairsiftError, match="too little free memory"):
        encoder.embed_images(IMAGES[:32])


def test_an_overflow_in_fp16_is_computed_again_in_float32(fast):
    from safetensors.torch import load_file, save_file

    weights = {name: tensor.clone() for name, tensor in load_file(fast.weights).items()}
    weights["visual.transformer.resblocks.0.mlp.c_proj.bias"][0] = 1e5
    save_file(weights, fast.weights)
    np.testing.assert_allclose(
        Encoder(fast, "cpu", "fp16").embed_images(IMAGES[:4]), Encoder(fast, "cpu", "fp32").embed_images(IMAGES[:4])
    )

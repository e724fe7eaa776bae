"""Classifiers against their own libraries, with random weights. The GPU's cases are skipped without one."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf

from pairsift import PairsiftError
from pairsift.curation.signals.classifier import Classifier
from pairsift.curation.signals.classifier_models import timm_resize
from tests.support.data import encoded, photo, pixels
from tests.support.models import DEVICES

CAT = pixels(photo()).convert("RGB")
# More than are prepared without the decoders.
IMAGES = [
    CAT.rotate(5 * n).resize(tuple(size)) for n, size in enumerate(np.random.default_rng(0).integers(20, 99, (70, 2)))
]
FILES = [encoded(image, "PNG") for image in IMAGES]


def saved_network(folder, crop_mode="center", edit=lambda _: None):
    torch.manual_seed(0)
    steps = {"crop_mode": crop_mode, "crop_pct": 0.9}
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=steps).eval()
    with torch.no_grad():
        network.fc.weight *= 10
        edit(network)
    save_for_hf(network, folder, model_config={"label_names": list("abc")}, safe_serialization=True)
    return network


def probabilities(folder, device, precision, files=FILES):
    signal = Classifier("x", str(folder), None, device, precision)
    signal.setup(2, 0)
    try:
        return np.asarray(signal(pa.record_batch({"image": files})).to_tensor())
    finally:
        signal.close()


def test_images_are_resized_to_the_bytes_that_timm_gives():
    choices = [(3, 64, 64), (3, 65, 65), (3, 48, 80)], [1, 0.95, 0.875], ["center", "squash"], ["bilinear", "bicubic"]
    for choice in itertools.product(*choices):
        steps = dict(zip(("input_size", "crop_pct", "crop_mode", "interpolation"), choice, strict=True))
        resize, transform = timm_resize(steps), timm.data.create_transform(**steps, normalize=False)
        for image in IMAGES[:12]:
            expected = transform(image).permute(1, 2, 0).numpy()
            np.testing.assert_array_equal(resize(np.asarray(image)), expected)
            assert np.abs(resize(np.asarray(image), exact=False).astype(int) - expected).max() <= 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("crop_mode", ["center", "border"])
def test_many_images_get_timms_probabilities_in_order(tmp_path, device, crop_mode):
    network = saved_network(tmp_path, crop_mode)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        expected = network(torch.stack(list(map(transform, IMAGES)))).softmax(1)
    assert expected.std(0).max() > 0.002
    np.testing.assert_allclose(probabilities(tmp_path, device, "fp32"), expected, atol=1e-5)
    np.testing.assert_allclose(
        probabilities(tmp_path, device, "auto"), expected, atol=1e-5 if device == "cpu" else 5e-3
    )


@pytest.mark.parametrize("device", DEVICES)
def test_an_overflow_in_fp16_is_computed_again_and_broken_weights_are_named(tmp_path, device):
    files = [encoded(Image.new("RGB", (9, 9), "red"))]
    saved_network(tmp_path, edit=lambda network: network.fc.bias[:1].fill_(1e6))
    assert probabilities(tmp_path, device, "fp16", files).tolist() == [[1, 0, 0]]
    saved_network(tmp_path, edit=lambda network: network.fc.bias.fill_(torch.nan))
    with pytest.raises(PairsiftError, match="not numbers"):
        probabilities(tmp_path, device, "fp16", files)

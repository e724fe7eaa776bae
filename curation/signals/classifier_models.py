"""A timm or transformers image classifier on a device. Only its settings and its safetensors weights are read."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pairsift.curation.encoders.devices import DTYPES, FittingBatches, Gpu, open_device, without_overflow
from pairsift.curation.images.decoding import Pixels
from pairsift.curation.images.resizing import Resize
from pairsift.schemas.errors import PairsiftError, first_line

_CPU_BATCH, _GPU_BATCH = 8, 256


class Network(NamedTuple):
    # From an image to its part of a batch. A Resize needs no PyTorch.
    prepare: Resize | Callable[[Pixels], NDArray[Any]]
    logits: Callable[[Tensor], Tensor]


class ClassifierModel:
    def __init__(self, name: str, folder: Path, device: str, precision: str) -> None:
        self._device = open_device(device)
        self.on_gpu = isinstance(self._device, Gpu)
        self.image_batch = _GPU_BATCH if self.on_gpu else _CPU_BATCH
        # A CPU's bf16 has too few digits for a probability.
        self._dtype = DTYPES[precision if precision != "auto" else "fp16" if self.on_gpu else "fp32"]
        self.is_exact, self._in_batches = self._dtype == torch.float32, FittingBatches(self._device)
        is_timm = "architecture" in json.loads((folder / "config.json").read_bytes())
        try:
            self.prepare, self._logits = (_from_timm if is_timm else _from_transformers)(
                folder, self._device.torch_device
            )
        except Exception as error:  # timm and transformers raise many unrelated types
            raise PairsiftError(
                f"The classifier {name} does not load ({first_line(error)}). "
                "If it is for transformers, install pairsift's `transformers` extra."
            ) from error

    def logits(self, images: Sequence[NDArray[Any]], exact: bool = False) -> Tensor:
        def compute(exact: bool) -> Tensor:
            return self._in_batches(partial(self._forward, exact), images, self.image_batch, exact)

        return without_overflow(compute, exact or self.is_exact)

    def _forward(self, exact: bool, images: Sequence[NDArray[Any]]) -> Tensor:
        pixels = self._device.stack(images)
        with torch.autocast(pixels.device.type, None if exact else self._dtype, enabled=not exact):
            return self._logits(pixels).float()


def timm_resize(steps: dict[str, Any]) -> Resize | None:
    """What timm's transform does to an image's size, if a Resize can do it."""
    channels, height, width = steps["input_size"]
    mode = {"center": "shortest", "squash": "squash"}.get(steps["crop_mode"])
    is_usual = channels == 3 and steps["crop_pct"] <= 1 and steps["interpolation"] in ("bilinear", "bicubic")
    if not (mode and is_usual):
        return None
    before_crop = (math.floor(width / steps["crop_pct"]), math.floor(height / steps["crop_pct"]))
    return Resize((width, height), mode, steps["interpolation"] == "bilinear", before_crop=before_crop)


def _from_timm(folder: Path, device: torch.device) -> Network:
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).to(device).eval()
    if (resize := timm_resize(steps := timm.data.resolve_model_data_config(model))) is None:
        transform = timm.data.create_transform(**steps)
        return Network(lambda pixels: transform(Image.fromarray(pixels)).numpy(), model)
    mean, std = (255 * torch.tensor(steps[name], device=device).view(-1, 1, 1) for name in ("mean", "std"))
    return Network(resize, lambda pixels: model((pixels.permute(0, 3, 1, 2) - mean).div_(std)))


def _from_transformers(folder: Path, device: torch.device) -> Network:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    model, loading = AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    if loading["missing_keys"]:  # they would be left random
        raise ValueError(f"its weights lack {min(loading['missing_keys'])}")
    model = model.to(device).eval()
    return Network(
        lambda pixels: processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"][0].numpy(),
        lambda pixels: model(pixels).logits,
    )

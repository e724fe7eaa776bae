"""What the fast paths share: towers that run straight from the weights file, in each precision."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.encoders.devices import Cpu, Device
from pairsift.curation.encoders.layers import Linear, Weights
from pairsift.curation.encoders.preprocessing import Captions, Tokens
from pairsift.curation.encoders.transformer import Sequences
from pairsift.curation.images.decoding import Pixels
from pairsift.curation.images.resizing import Resize

Tower = Callable[[Sequence[Any]], Tensor]


def weight_shapes(checkpoint: Checkpoint) -> dict[str, list[int]]:
    """Empty unless the weights are in a safetensors file."""
    if checkpoint.weights.suffix != ".safetensors":
        return {}
    with safe_open(checkpoint.weights, "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def _load_weights(checkpoint: Checkpoint, device: Device) -> Weights:
    if isinstance(device, Cpu):  # float32 weights stay mapped from the file, so workers share them
        return {name: tensor.float() for name, tensor in load_file(checkpoint.weights).items()}
    weights = {}
    for name in weight_shapes(checkpoint):
        with safe_open(checkpoint.weights, "pt") as file:  # anew for each, so that the file is never all resident
            weights[name] = file.get_tensor(name).to(device.torch_device).float()
    return weights


class PatchEmbedding:
    """Always float32: a plain patch embeds as a small difference of large terms, which a norm then magnifies."""

    def __init__(self, kernel: Tensor, bias: Tensor | None, checkpoint: Checkpoint, device: Device) -> None:
        self._patch, self._device, steps = kernel.shape[-1], device, checkpoint.record.preprocessing
        self._mean, std = (255 * torch.tensor(steps[name], device=kernel.device) for name in ("mean", "std"))
        self._mean = self._mean.repeat(self._patch**2)
        self._project = Linear((kernel.permute(0, 2, 3, 1) / std).flatten(1), bias, torch.float32)

    def __call__(self, images: Sequence[Pixels]) -> Tensor:
        pixels, patch = self._device.stack(images), self._patch
        count, grid = len(pixels), pixels.shape[1] // patch
        rows = pixels[:, : grid * patch, : grid * patch].reshape(count, grid, patch, grid, -1)
        patches = rows.transpose(2, 3).reshape(count * grid**2, -1)
        return self._project(patches.float().sub_(self._mean)).view(count, grid**2, -1)


def as_sequences(tokens: Tensor, device: Device) -> tuple[Tensor, Sequences]:
    return tokens.flatten(0, 1), Sequences(np.full(len(tokens), tokens.shape[1]), device)


class FastModel(ABC):
    tokenize: Captions
    image_tokens: int

    def __init__(self, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        self.resize = Resize.of(checkpoint.record.preprocessing)
        self._checkpoint, self._device, self._building = checkpoint, device, threading.Lock()
        self._weights = _load_weights(checkpoint, device)
        self._towers = self._build(dtype)
        self._exact_towers: tuple[Tower, Tower] | None = None

    @abstractmethod
    def _build(self, dtype: torch.dtype) -> tuple[Tower, Tower]:
        """The towers for images and for texts."""

    def _chosen(self, exact: bool) -> tuple[Tower, Tower]:
        if not exact:
            return self._towers
        with self._building:
            self._exact_towers = self._exact_towers or self._build(torch.float32)
            return self._exact_towers

    def encode_images(self, images: Sequence[Pixels], exact: bool) -> Tensor:
        return self._chosen(exact)[0](images)

    def encode_texts(self, texts: Sequence[Tokens], exact: bool) -> Tensor:
        return self._chosen(exact)[1](texts)

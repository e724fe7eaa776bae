"""The fast path for CLIP: a standard ViT and a causal text tower."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint
from pairsift.curation.encoders.devices import Device
from pairsift.curation.encoders.fast import FastModel, PatchEmbedding, as_sequences, weight_shapes
from pairsift.curation.encoders.layers import Weights, layer_norm
from pairsift.curation.encoders.preprocessing import ClipTokens
from pairsift.curation.encoders.transformer import Architecture, Sequences, Transformer
from pairsift.curation.images.decoding import Pixels

# A model with any other setting takes the plain path.
_MODEL_KEYS = {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
_VISION_KEYS = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}
_TEXT_KEYS = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}


def is_standard_clip(checkpoint: Checkpoint) -> bool:
    config, steps = checkpoint.record.config, checkpoint.record.preprocessing
    vision = config["vision_cfg"]
    if not (
        config.keys() <= _MODEL_KEYS
        and vision.keys() <= _VISION_KEYS
        and config["text_cfg"].keys() <= _TEXT_KEYS
        and all(isinstance(value, int) for value in (steps["size"], vision.get("layers"), vision.get("patch_size")))
        and steps["resize_mode"] != "longest"  # whose padding colour is not recorded
    ):
        return False
    shapes, tokens = weight_shapes(checkpoint), (steps["size"] // vision["patch_size"]) ** 2 + 1
    return "text_projection" in shapes and shapes.get("visual.positional_embedding", [0])[0] == tokens


class _Tower(ABC):
    transformer: Transformer
    norm_out: Callable[[Tensor], Tensor]
    projection: Tensor

    @abstractmethod
    def embed(self, inputs: Sequence[Any]) -> tuple[Tensor, Sequences]: ...

    def __call__(self, inputs: Sequence[Any]) -> Tensor:
        return self.norm_out(self.transformer(*self.embed(inputs))) @ self.projection

    def tokens(self, inputs: Sequence[Any]) -> Tensor:
        """The inputs' tokens, one after another, projected as their embeddings are."""
        return self.norm_out(self.transformer.penultimate(*self.embed(inputs))) @ self.projection


class _VisionTower(_Tower):
    def __init__(self, weights: Weights, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        config, kernel = checkpoint.record.config, weights["visual.conv1.weight"]
        self._device, self._embed_patches = device, PatchEmbedding(kernel, None, checkpoint, device)
        self._class_token, self._positions = weights["visual.class_embedding"], weights["visual.positional_embedding"]
        self._norm_in = layer_norm(weights, "visual.ln_pre", torch.float32)
        self.norm_out, self.projection = layer_norm(weights, "visual.ln_post", torch.float32), weights["visual.proj"]
        shape = Architecture(
            layers=config["vision_cfg"]["layers"],
            heads=len(kernel) // config["vision_cfg"].get("head_width", 64),
            activation="quick_gelu" if config.get("quick_gelu") else "gelu",
            causal=False,
            pooled="first",
        )
        self.transformer = Transformer(weights, "visual.transformer.resblocks", shape, dtype)

    def embed(self, images: Sequence[Pixels]) -> tuple[Tensor, Sequences]:
        tokens = torch.cat([self._class_token.expand(len(images), 1, -1), self._embed_patches(images)], dim=1)
        return as_sequences(self._norm_in(tokens.add_(self._positions)), self._device)


class _TextTower(_Tower):
    def __init__(self, weights: Weights, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        config, self._device = checkpoint.record.config, device
        self._vocabulary, self._positions = weights["token_embedding.weight"], weights["positional_embedding"]
        self.norm_out, self.projection = layer_norm(weights, "ln_final", torch.float32), weights["text_projection"]
        shape = Architecture(
            layers=config["text_cfg"].get("layers", 12),
            heads=config["text_cfg"].get("heads", 8),
            activation="quick_gelu" if config.get("quick_gelu") else "gelu",
            causal=True,
            pooled="last",
        )
        self.transformer = Transformer(weights, "transformer.resblocks", shape, dtype)

    def embed(self, texts: Sequence[list[int]]) -> tuple[Tensor, Sequences]:
        lengths = np.fromiter(map(len, texts), np.int64)
        ids = np.fromiter(chain.from_iterable(texts), np.int64)
        steps = np.arange(len(ids)) - np.repeat(lengths.cumsum() - lengths, lengths)
        words = self._vocabulary.index_select(0, self._device.upload(ids))
        return words + self._positions.index_select(0, self._device.upload(steps)), Sequences(lengths, self._device)


class Clip(FastModel):
    _towers: tuple[_VisionTower, _TextTower]

    def __init__(self, checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> None:
        super().__init__(checkpoint, device, dtype)
        self.tokenize = ClipTokens(len(self._weights["positional_embedding"]))
        self.image_tokens = len(self._weights["visual.positional_embedding"])

    def _build(self, dtype: torch.dtype) -> tuple[_VisionTower, _TextTower]:
        arguments = (self._weights, self._checkpoint, self._device, dtype)
        return _VisionTower(*arguments), _TextTower(*arguments)

    def patches(self, images: Sequence[Pixels]) -> Tensor:
        return self._towers[0].tokens(images)

    def words(self, texts: Sequence[Any]) -> Tensor:
        return self._towers[1].tokens(texts)

"""Images and texts to unit vectors, whatever the model and the hardware."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint, checkpoint_of, find_checkpoint
from pairsift.curation.encoders.clip import Clip, is_standard_clip
from pairsift.curation.encoders.devices import (
    DTYPES,
    Device,
    FittingBatches,
    Gpu,
    open_device,
    without_overflow,
    worker_device,
)
from pairsift.curation.encoders.layers import cpu_runs_bf16
from pairsift.curation.encoders.preprocessing import Captions, Preprocessor, Tokens
from pairsift.curation.encoders.siglip import Siglip, is_standard_siglip
from pairsift.curation.images.decoding import Pixels
from pairsift.curation.images.resizing import Resize
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.manifest import ModelRecord
from pairsift.schemas.options import ModelOptions

Vectors = NDArray[np.float32]

_GPU_BATCH = 256
# A core's batch is as large as keeps its matrix products efficient, and no larger.
_CPU_BATCH_TOKENS, _CPU_BATCH, _CPU_TEXT_BATCH = 800, 32, 32


class Model(Protocol):
    resize: Resize
    tokenize: Captions
    image_tokens: int

    def encode_images(self, images: Sequence[Pixels], exact: bool) -> Tensor: ...
    def encode_texts(self, texts: Sequence[Tokens], exact: bool) -> Tensor: ...


class Encoder:
    """Safe to call from many threads. `exact=True` computes in float32 whatever the precision."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto", precision: str = "auto") -> None:
        self._device = open_device(device)
        self.on_gpu = isinstance(self._device, Gpu)
        if precision == "auto":
            precision = "fp16" if self.on_gpu else "bf16" if cpu_runs_bf16() else "fp32"
        self.is_exact = precision == "fp32"
        self._model = model = _load_model(checkpoint, self._device, DTYPES[precision])
        self.preprocessor = Preprocessor(model.resize, model.tokenize, self.is_exact)
        on_a_core = max(1, min(_CPU_BATCH, _CPU_BATCH_TOKENS // model.image_tokens))
        self.image_batch, self.text_batch = (_GPU_BATCH, _GPU_BATCH) if self.on_gpu else (on_a_core, _CPU_TEXT_BATCH)
        self._in_batches = FittingBatches(self._device)

    def embed_images(self, images: Sequence[Pixels], exact: bool = False) -> Vectors:
        """Images that `preprocessor` has resized."""
        return self._embed(self._model.encode_images, images, self.image_batch, exact)

    def embed_tokens(self, texts: Sequence[Tokens], exact: bool = False) -> Vectors:
        return self._embed(self._model.encode_texts, texts, self.text_batch, exact)

    def embed_texts(self, texts: Sequence[str], exact: bool = False) -> Vectors:
        return self.embed_tokens(list(map(self.preprocessor.tokenize, texts)), exact)

    def patches(self, images: Sequence[Pixels]) -> list[Tensor]:
        """Each image's patches, projected as its embedding is."""
        states = self._in_batches(self._clip().patches, images, self.image_batch, ("patches", False))
        return [own[1:] for own in states.chunk(len(images))]

    def words(self, texts: Sequence[Tokens]) -> list[Tensor]:
        """Each text's tokens but the first, projected as its embedding is."""
        states = self._in_batches(self._clip().words, texts, self.text_batch, ("words", False))
        return [own[1:] for own in torch.split(states, [len(text) for text in texts])]

    def _clip(self) -> Clip:
        if not isinstance(self._model, Clip):
            raise PairsiftError("--pooling needs a model with CLIP's standard architecture. Leave it out.")
        return self._model

    def _embed(self, encode: Callable[[Any, bool], Tensor], inputs: Sequence[Any], size: int, exact: bool) -> Vectors:
        def unit_vectors(exact: bool, batch: Sequence[Any]) -> Tensor:
            return torch.nn.functional.normalize(encode(batch, exact and not self.is_exact).float(), dim=-1)

        def compute(exact: bool) -> Tensor:
            return self._in_batches(partial(unit_vectors, exact), inputs, size, (encode.__name__, exact))

        return without_overflow(compute, exact or self.is_exact).numpy()


@cached(
    LRUCache(maxsize=2),
    key=lambda checkpoint, device, precision: (checkpoint.record.model_dump_json(), device, precision),
    condition=threading.Condition(),
)
def load_encoder(checkpoint: Checkpoint, device: str, precision: str) -> Encoder:
    """One copy of a model per process, however many shards and threads ask for it."""
    return Encoder(checkpoint, device, precision)


def encoder_of(model: ModelRecord, options: QueryModelOptions) -> Encoder:
    return load_encoder(checkpoint_of(model, options.model), options.device, options.precision)


def worker_encoder(checkpoint: Checkpoint, options: ModelOptions, number: int) -> Encoder:
    """The model for a machine's nth worker. The driver may have been on another machine."""
    if not checkpoint.weights.exists():
        found = find_checkpoint(options.model or checkpoint.record.name, checkpoint.record)
        if not found.record.same_as(checkpoint.record):
            raise PairsiftError(f"A worker has different weights for {checkpoint.record.name}. Copy yours to it.")
        checkpoint = found
    return load_encoder(checkpoint, worker_device(options.device, number), options.precision)


def _load_model(checkpoint: Checkpoint, device: Device, dtype: torch.dtype) -> Model:
    name = checkpoint.record.name
    try:
        if is_standard_clip(checkpoint):
            return Clip(checkpoint, device, dtype)
        if is_standard_siglip(checkpoint):
            return Siglip(checkpoint, device, dtype)
        from pairsift.curation.encoders.plain import PlainModel

        return PlainModel(checkpoint, device, dtype)
    except ImportError as error:
        raise PairsiftError(
            f"The model {name} needs a package that is not installed ({first_line(error)}). "
            "Install pairsift with its `transformers` extra."
        ) from error
    except Exception as error:  # open_clip, safetensors and torch raise many unrelated types
        raise PairsiftError(
            f"The model {name} does not load ({first_line(error)}). Check its files, or choose another --model."
        ) from error

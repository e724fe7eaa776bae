"""Images and texts to unit vectors, whatever the model and the hardware."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.encoders.fast import FastModel, is_standard
from pairsift.curation.encoders.transformer import cpu_runs_bf16
from pairsift.curation.store.dataset import Dataset
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.gallery_options import QueryModelOptions
from pairsift.schemas.options import ModelOptions

Vectors = NDArray[np.float32]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_CHARACTERS_PER_TOKEN = 40
_CACHED_WORDS = 100_000


class Model(Protocol):
    tokenizer: Any

    def prepare(self, image: Image.Image) -> Tensor: ...
    def encode_images(self, prepared: Sequence[Tensor], exact: bool) -> Tensor: ...
    def encode_texts(self, ids: Tensor, exact: bool) -> Tensor: ...


class Encoder:
    """Safe to call from many threads. `exact=True` computes in float32 whatever the precision."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto", precision: str = "auto") -> None:
        self.device = choose_device(device)
        on_gpu = self.device.type == "cuda"
        if precision == "auto":
            precision = "fp16" if on_gpu else "bf16" if cpu_runs_bf16() else "fp32"
        self.precision = precision
        if on_gpu:  # cuDNN's attention makes a plan for each shape, and captions come in many
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.batch_size = 64 if on_gpu else 16
        self._tokenizing = threading.Lock()
        # One batch at a time on a GPU bounds its memory. On a CPU each thread is a core.
        self._computing: AbstractContextManager[object] = threading.Lock() if on_gpu else nullcontext()
        self._model = _load_model(checkpoint, self.device, _DTYPES[precision])
        self._initial_word_cache = dict(getattr(self._model.tokenizer, "cache", {}))

    def prepare(self, image: Image.Image) -> Tensor:
        """An RGB image as the model's own transform resizes it."""
        return self._model.prepare(image)

    def embed_images(self, prepared: Sequence[Tensor], exact: bool = False) -> Vectors:
        return self._embed(self._model.encode_images, prepared, exact)

    def embed_texts(self, texts: Sequence[str], exact: bool = False) -> Vectors:
        return self._embed(self._model.encode_texts, self._tokenize(texts), exact)

    def patches(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        with self._computing:
            return self._standard_model().patches(prepared)

    def words(self, texts: Sequence[str]) -> list[Tensor]:
        with self._computing:
            return self._standard_model().words(self._tokenize(texts))

    def _standard_model(self) -> FastModel:
        if not isinstance(self._model, FastModel):
            raise PairsiftError("--pooling needs a model with CLIP's standard towers. Leave it out to fit heads.")
        return self._model

    def _embed(self, encode: Callable[[Any, bool], Tensor], inputs: Any, exact: bool) -> Vectors:
        with self._computing, torch.inference_mode():
            parts = [
                encode(inputs[start : start + self.batch_size], exact and self.precision != "fp32")
                for start in range(0, len(inputs), self.batch_size)
            ]
            return torch.nn.functional.normalize(torch.cat(parts).float(), dim=-1).cpu().numpy()

    def _tokenize(self, texts: Sequence[str]) -> Tensor:
        tokenizer = self._model.tokenizer
        # Byte-pair encoding is quadratic in a word's length, and the model reads only the first tokens.
        limit = _CHARACTERS_PER_TOKEN * tokenizer.context_length
        texts = [text if len(text) <= limit else " ".join(text.split())[:limit] for text in texts]
        with self._tokenizing:
            if len(getattr(tokenizer, "cache", ())) > _CACHED_WORDS:  # open_clip never empties it
                tokenizer.cache = dict(self._initial_word_cache)
            ids: Tensor = tokenizer(texts)
        return ids


@cached(
    LRUCache(maxsize=2),
    key=lambda checkpoint, device, precision: (checkpoint.record.model_dump_json(), device, precision),
    condition=threading.Condition(),
)
def load_encoder(checkpoint: Checkpoint, device: str, precision: str) -> Encoder:
    """One copy of a model per process, however many shards and threads ask for it."""
    return Encoder(checkpoint, device, precision)


def encoder_of(dataset: Dataset, options: QueryModelOptions) -> Encoder:
    return load_encoder(dataset.checkpoint(options.model), options.device, options.precision)


def worker_encoder(checkpoint: Checkpoint, options: ModelOptions, number: int) -> Encoder:
    """The model for a machine's nth worker, which takes the nth GPU. The driver may have been on another machine."""
    if not checkpoint.weights.exists():
        found = find_checkpoint(options.model or checkpoint.record.name, checkpoint.record)
        if not found.record.same_as(checkpoint.record):
            raise PairsiftError(f"A worker has other weights for {checkpoint.record.name}. Copy the driver's to it.")
        checkpoint = found
    gpus = gpu_count(options.device)
    return load_encoder(checkpoint, f"cuda:{number % gpus}" if gpus > 1 else options.device, options.precision)


def gpu_count(device: str) -> int:
    return torch.cuda.device_count() if device in ("auto", "cuda") else int(device != "cpu")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise PairsiftError(f"PyTorch finds no device {name}. Use --device cpu.")
    return device


def _load_model(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Model:
    name = checkpoint.record.name
    try:
        if is_standard(checkpoint):
            return FastModel(checkpoint, device, dtype)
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


def use_one_core() -> None:
    """For a thread that is one of a pool with a thread for each core."""
    torch.get_num_threads()  # a thread's first call into PyTorch resets its count
    torch.set_num_threads(1)

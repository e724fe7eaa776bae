"""Embedding many stored images or captions: a batch on each core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from pairsift.curation.encoders.encoder import Encoder, Vectors, use_one_core
from pairsift.curation.images.decoding import Picture
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected

ImageLoader = Callable[[], bytes]
Input = TypeVar("Input")
Output = TypeVar("Output")
_MAX_PIXELS = FetchOptions().max_pixels


def decoded(data: bytes, prepare: Callable[[Image.Image], Output], label: str = "A stored image") -> Output:
    try:
        with Picture(data, _MAX_PIXELS).pixels() as pixels:
            return prepare(pixels)
    except Rejected as problem:
        raise PairsiftError(f"{label} cannot be used ({problem.reason}: {problem.detail}).") from None


def in_batches(
    work: Callable[[Sequence[Input]], Output], inputs: Sequence[Input], size: int, cores: int | None = None
) -> Iterator[Output]:
    threads = torch.get_num_threads()
    if len(inputs) <= size:
        yield work(inputs)
        return
    with ThreadPoolExecutor(cores or threads, initializer=use_one_core) as pool:
        yield from pool.map(work, (inputs[start : start + size] for start in range(0, len(inputs), size)))
    torch.set_num_threads(threads)  # threads started later would otherwise inherit the pool's one


def embed_pictures(encoder: Encoder, images: Sequence[ImageLoader], cores: int | None = None) -> Vectors:
    def embed(batch: Sequence[ImageLoader]) -> Vectors:
        return encoder.embed_images([decoded(load(), encoder.prepare) for load in batch])

    return np.concatenate(list(in_batches(embed, images, encoder.batch_size, cores)))


def embed_captions(encoder: Encoder, captions: Sequence[str], cores: int | None = None) -> Vectors:
    distinct = {caption: position for position, caption in enumerate(dict.fromkeys(captions))}
    vectors = np.concatenate(list(in_batches(encoder.embed_texts, list(distinct), 4 * encoder.batch_size, cores)))
    return vectors[[distinct[caption] for caption in captions]]

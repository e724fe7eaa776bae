"""Embedding many stored images or captions, for `embed`, rerankers and queries."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsift.curation.encoders.batching import BatchFunction
from pairsift.curation.encoders.encoder import Encoder, Vectors
from pairsift.curation.shards.feeding import Feeder, ImageLoader


class Embedder:
    def __init__(self, encoder: Encoder, cores: int | None = None) -> None:
        self.encoder, self._feeder = encoder, Feeder(encoder, cores or torch.get_num_threads())

    def images(self, images: Sequence[ImageLoader], picklable: bool = False) -> Vectors:
        return np.stack(self._for_images(self.encoder.embed_images, images, picklable))

    def captions(self, captions: Sequence[str]) -> Vectors:
        distinct = {caption: position for position, caption in enumerate(dict.fromkeys(captions))}
        vectors = self._for_captions(self.encoder.embed_tokens, list(distinct))
        return np.stack([vectors[distinct[caption]] for caption in captions])

    def patches(self, images: Sequence[ImageLoader]) -> list[Tensor]:
        return self._for_images(self.encoder.patches, images)

    def words(self, captions: Sequence[str]) -> list[Tensor]:
        return self._for_captions(self.encoder.words, captions)

    def close(self) -> None:
        self._feeder.close()

    def _for_images(
        self, compute: Callable[[Any], Any], images: Sequence[ImageLoader], picklable: bool = False
    ) -> list[Any]:
        steps, work = self.encoder.preprocessor, BatchFunction(compute, self.encoder.image_batch)
        return self._feeder.images(work, partial(steps.resize, exact=steps.exact), images, picklable)

    def _for_captions(self, compute: Callable[[Any], Any], captions: Sequence[str]) -> list[Any]:
        work = BatchFunction(compute, self.encoder.text_batch)
        return self._feeder.captions(work, self.encoder.preprocessor.tokenize, captions)


def embed_captions(encoder: Encoder, captions: Sequence[str]) -> Vectors:
    with closing(Embedder(encoder)) as embedder:
        return embedder.captions(captions)

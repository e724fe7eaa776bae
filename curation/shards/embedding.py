"""Embedding many stored images or captions, for `embed`, rerankers and queries."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsift.curation.encoders.batching import Work
from pairsift.curation.encoders.encoder import Encoder, Vectors
from pairsift.curation.images.decoders import prepared
from pairsift.curation.processes import Crashed
from pairsift.curation.shards.stages import Stages
from pairsift.schemas.errors import PairsiftError

ImageLoader = Callable[[], bytes]
# So few take less time to prepare here than a decoder process takes to start.
_FEW_IMAGES, _FEW_CAPTIONS = 64, 256


class Embedder:
    def __init__(self, encoder: Encoder, cores: int | None = None) -> None:
        self.encoder, self._cores = encoder, cores or torch.get_num_threads()
        self._stages: Stages | None = None
        self._starting = threading.Lock()

    def images(self, images: Sequence[ImageLoader]) -> Vectors:
        return np.stack(self._for_images(self.encoder.embed_images, images))

    def captions(self, captions: Sequence[str]) -> Vectors:
        distinct = {caption: position for position, caption in enumerate(dict.fromkeys(captions))}
        vectors = self._for_captions(self.encoder.embed_tokens, list(distinct))
        return np.stack([vectors[distinct[caption]] for caption in captions])

    def patches(self, images: Sequence[ImageLoader]) -> list[Tensor]:
        return self._for_images(self.encoder.patches, images)

    def words(self, captions: Sequence[str]) -> list[Tensor]:
        return self._for_captions(self.encoder.words, captions)

    def close(self) -> None:
        if self._stages:
            self._stages.close()

    def _for_images(self, compute: Callable[[Any], Any], images: Sequence[ImageLoader]) -> list[Any]:
        steps = self.encoder.preprocessor
        prepare = partial(prepared, prepare=partial(steps.resize, exact=steps.exact))
        if len(images) <= _FEW_IMAGES:
            return list(compute([prepare(load()) for load in images]))
        return self._staged(Work(compute, self.encoder.image_batch), prepare, images, lambda load: load())

    def _for_captions(self, compute: Callable[[Any], Any], captions: Sequence[str]) -> list[Any]:
        prepare = self.encoder.preprocessor.tokenize
        if len(captions) <= _FEW_CAPTIONS:
            return list(compute(list(map(prepare, captions))))
        return self._staged(Work(compute, self.encoder.text_batch), prepare, captions, str)

    def _staged(
        self, work: Work, prepare: Callable[[Any], Any], inputs: Sequence[Any], load: Callable[[Any], Any]
    ) -> list[Any]:
        with self._starting:
            stages = self._stages = self._stages or Stages(self._cores, self.encoder)

        def embed(chunk: Sequence[Any]) -> Any:
            ready = stages.decoders.map(prepare, list(map(load, chunk)))
            if any(isinstance(each, Crashed) for each in ready):
                raise PairsiftError("A stored image crashes the decoder. Run `pairsift check`.")
            return stages.model.submit(work, ready).result().outputs

        size = work.batch_size if load is str else stages.chunk_size
        return list(chain.from_iterable(stages.map(embed, (inputs[n : n + size] for n in range(0, len(inputs), size)))))


def embed_captions(encoder: Encoder, captions: Sequence[str]) -> Vectors:
    with closing(Embedder(encoder)) as embedder:
        return embedder.captions(captions)

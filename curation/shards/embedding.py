"""Embedding many stored images or captions, for `embed`, rerankers and queries."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsift.curation.encoders.batching import BatchFunction
from pairsift.curation.encoders.encoder import Encoder, Vectors
from pairsift.curation.images.decoders import loaded
from pairsift.curation.io.processes import Crashed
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

    def images(self, images: Sequence[ImageLoader], picklable: bool = False) -> Vectors:
        """Loaders that are `picklable` are called in the decoders, which spares this process their bytes."""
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
        if self._stages:
            self._stages.close()

    def _for_images(
        self, compute: Callable[[Any], Any], images: Sequence[ImageLoader], picklable: bool = False
    ) -> list[Any]:
        steps, work = self.encoder.preprocessor, BatchFunction(compute, self.encoder.image_batch)
        prepare = partial(loaded, prepare=partial(steps.resize, exact=steps.exact))
        if len(images) <= _FEW_IMAGES:
            return self._prepared_here(work, list(map(prepare, images)))

        def embed(chunk: Sequence[ImageLoader]) -> Any:
            return self._chunk(work, prepare, chunk if picklable else [partial(bytes, load()) for load in chunk])

        stages = self._started()
        return list(chain(*stages.map(embed, _chunks(images, stages.chunk_size))))

    def _for_captions(self, compute: Callable[[Any], Any], captions: Sequence[str]) -> list[Any]:
        prepare, work = self.encoder.preprocessor.tokenize, BatchFunction(compute, self.encoder.text_batch)
        if len(captions) <= _FEW_CAPTIONS:
            return self._prepared_here(work, list(map(prepare, captions)))
        return list(
            chain(*self._started().map(partial(self._chunk, work, prepare), _chunks(captions, work.batch_size)))
        )

    def _prepared_here(self, work: BatchFunction, inputs: list[Any]) -> list[Any]:
        if len(inputs) <= work.batch_size:  # a query, which should wait for no others and use every core
            return list(work(inputs))
        batches = [self._started().model.submit(work, batch) for batch in _chunks(inputs, work.batch_size)]
        return [output for batch in batches for output in batch.result().outputs]

    def _chunk(self, work: BatchFunction, prepare: Callable[[Any], Any], inputs: Sequence[Any]) -> Any:
        stages = self._started()
        ready = stages.decoders.map(prepare, inputs)
        if any(isinstance(each, Crashed) for each in ready):
            raise PairsiftError("A stored image crashes the decoder. Run `pairsift check`.")
        return stages.model.submit(work, ready).result().outputs

    def _started(self) -> Stages:
        with self._starting:
            self._stages = self._stages or Stages(self._cores, self.encoder)
            return self._stages


def _chunks(inputs: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (inputs[start : start + size] for start in range(0, len(inputs), size))


def embed_captions(encoder: Encoder, captions: Sequence[str]) -> Vectors:
    with closing(Embedder(encoder)) as embedder:
        return embedder.captions(captions)

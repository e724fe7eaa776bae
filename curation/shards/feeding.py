"""Feeding a model with many stored images or captions."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from pairsift.curation.encoders.batching import BatchFunction
from pairsift.curation.images.decoders import loaded
from pairsift.curation.images.decoding import Pixels
from pairsift.curation.io.processes import Crashed
from pairsift.curation.shards.stages import BatchedModel, Stages
from pairsift.schemas.errors import PairsiftError

ImageLoader = Callable[[], bytes]
# So few take less time to prepare here than a decoder process takes to start.
_FEW_IMAGES, _FEW_CAPTIONS = 64, 256


class Feeder:
    """Gives the output of `work` for each input. Its stages start when they are first needed."""

    def __init__(self, model: BatchedModel, cores: int) -> None:
        self._model, self._cores = model, cores
        self._stages: Stages | None = None
        self._starting = threading.Lock()

    def images(
        self,
        work: BatchFunction,
        prepare: Callable[[Pixels], Any],
        images: Sequence[ImageLoader],
        picklable: bool = False,
    ) -> list[Any]:
        """Loaders that are `picklable` are called in the decoders, which spares this process their bytes."""
        load = partial(loaded, prepare=prepare)
        if len(images) <= _FEW_IMAGES:
            return self._prepared_here(work, list(map(load, images)))

        def compute(chunk: Sequence[ImageLoader]) -> Any:
            return self._chunk(work, load, chunk if picklable else [partial(bytes, read()) for read in chunk])

        return self._in_chunks(compute, images, self._started().chunk_size)

    def images_in_threads(
        self, work: BatchFunction, prepare: Callable[[Pixels], Any], images: Sequence[ImageLoader]
    ) -> list[Any]:
        """For a `prepare` that needs PyTorch, which would cost each decoder seconds to load."""

        def compute(chunk: Sequence[ImageLoader]) -> Any:
            return self._started().model.submit(work, [loaded(read, prepare) for read in chunk]).result().outputs

        return self._in_chunks(compute, images, self._started().chunk_size)

    def captions(self, work: BatchFunction, prepare: Callable[[str], Any], captions: Sequence[str]) -> list[Any]:
        if len(captions) <= _FEW_CAPTIONS:
            return self._prepared_here(work, list(map(prepare, captions)))
        return self._in_chunks(partial(self._chunk, work, prepare), captions, work.batch_size)

    def _started(self) -> Stages:
        with self._starting:
            self._stages = self._stages or Stages(self._cores, self._model)
            return self._stages

    def close(self) -> None:
        if self._stages:
            self._stages.close()

    def _prepared_here(self, work: BatchFunction, inputs: list[Any]) -> list[Any]:
        if len(inputs) <= work.batch_size:  # a query, which should wait for no others and use every core
            return list(work(inputs))
        batches = [self._started().model.submit(work, batch) for batch in _chunks(inputs, work.batch_size)]
        return [output for batch in batches for output in batch.result().outputs]

    def _in_chunks(self, compute: Callable[[Sequence[Any]], Any], inputs: Sequence[Any], size: int) -> list[Any]:
        return list(chain(*self._started().map(compute, _chunks(inputs, size))))

    def _chunk(self, work: BatchFunction, prepare: Callable[[Any], Any], inputs: Sequence[Any]) -> Any:
        stages = self._started()
        ready = stages.decoders.map(prepare, inputs)
        if any(isinstance(each, Crashed) for each in ready):
            raise PairsiftError("A stored image crashes the decoder. Run `pairsift check`.")
        return stages.model.submit(work, ready).result().outputs


def _chunks(inputs: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (inputs[start : start + size] for start in range(0, len(inputs), size))

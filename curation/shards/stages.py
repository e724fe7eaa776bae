"""The one path from image files to results: decoder processes, then the model, with bounded queues between."""

import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from pairsift.curation.images.decoders import decoder_pool

# Images that go to a decoder together.
_CHUNK, _GPU_CHUNK = 16, 32
# Batches queued on a GPU at once, and the seconds that a part of one waits for the rest.
_GPU_THREADS, _GPU_PATIENCE = 3, 0.06


class BatchedModel(Protocol):
    on_gpu: bool
    image_batch: int


class Stages:
    """A thread takes one chunk of images through the stages, and waits at each. So the threads bound every queue."""

    def __init__(self, cores: int, model: BatchedModel | None = None) -> None:
        self.cores, self.decoders = cores, decoder_pool(cores)
        self.chunk_size, self.model_threads, at_the_model = _CHUNK, cores, 0
        # Also for an owner with no moment at which to close, such as a gallery's reranker.
        self._closers = [weakref.finalize(self, self.decoders.close)]
        if model:
            from pairsift.curation.encoders.batching import Batcher  # `download` loads no PyTorch

            if model.on_gpu:
                self.chunk_size, at_the_model = _GPU_CHUNK, 2 * _GPU_THREADS * model.image_batch // _GPU_CHUNK
                self.model_threads, self.model = _GPU_THREADS, Batcher(_GPU_THREADS, _GPU_PATIENCE)
            else:
                self.chunk_size, at_the_model = model.image_batch, 2 * cores
                self.model = Batcher(cores, patience=0)
            self._closers.append(weakref.finalize(self, self.model.close))
        self._under_way = self.decoders.size + at_the_model + 1
        self._threads = ThreadPoolExecutor(self._under_way, "pairsift-chunk")
        # The unfinished chunks of all callers.
        self._unfinished: set[Future[Any]] = set()

    def map[Input, Output](self, work: Callable[[Input], Output], chunks: Iterable[Input | None]) -> Generator[Output]:
        """The results in order. A chunk of None means that none is ready."""
        running: deque[Future[Output]] = deque()
        try:
            for chunk in chunks:
                if chunk is not None:
                    running.append(future := self._threads.submit(work, chunk))
                    self._unfinished.add(future)
                    future.add_done_callback(self._unfinished.discard)
                while running and (
                    running[0].done() or max(len(running), len(self._unfinished)) > 1.25 * self._under_way
                ):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        for close in self._closers:
            close()
        self._threads.shutdown(cancel_futures=True)

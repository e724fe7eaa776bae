"""The model's stage: threads that gather callers' inputs into batches."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch


class BatchFunction(NamedTuple):
    """Inputs for equal work share batches."""

    compute: Callable[..., Any]
    batch_size: int
    exact: bool = False

    def __call__(self, inputs: list[Any]) -> Any:
        return self.compute(inputs, exact=True) if self.exact else self.compute(inputs)


class Computed(NamedTuple):
    # One for each input.
    outputs: Any
    # These inputs' share of their batch's time.
    seconds: float


@dataclass
class _Request:
    inputs: Sequence[Any]
    due: float
    result: Future[Computed] = field(default_factory=Future)


class Batcher:
    """A batch starts when it is full, or when its oldest input has waited `patience` seconds for others."""

    def __init__(self, threads: int, patience: float) -> None:
        self._patience, self._closed = patience, False
        self._queues: defaultdict[BatchFunction, deque[_Request]] = defaultdict(deque)
        self._changed = threading.Condition()
        with _one_core_each(threads) as set_up:
            for _ in range(threads):
                threading.Thread(target=self._serve, args=[set_up], name="pairsift-model", daemon=True).start()

    def submit(self, work: BatchFunction, inputs: Sequence[Any]) -> Future[Computed]:
        request = _Request(inputs, time.monotonic() + self._patience)
        if not inputs:
            request.result.set_result(Computed([], 0))
            return request.result
        with self._changed:
            if self._closed:
                raise CancelledError
            self._queues[work].append(request)
            self._changed.notify()
        return request.result

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for queue in self._queues.values():
                while queue:
                    queue.pop().result.cancel()
            self._changed.notify_all()

    def _serve(self, set_up: Callable[[], None]) -> None:
        set_up()
        while batch := self._next_batch():
            _compute(*batch)
            del batch  # or its pixels would stay while this thread waits

    def _next_batch(self) -> tuple[BatchFunction, list[_Request]] | None:
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                waiting = sorted((entry for entry in self._queues.items() if entry[1]), key=lambda one: one[1][0].due)
                for work, queue in waiting:
                    if queue[0].due <= now or sum(len(request.inputs) for request in queue) >= work.batch_size:
                        batch, room = [queue.popleft()], work.batch_size
                        while queue and len(queue[0].inputs) <= (room := room - len(batch[-1].inputs)):
                            batch.append(queue.popleft())
                        self._changed.notify()  # another thread now watches what is left
                        return work, batch
                self._changed.wait(waiting[0][1][0].due - now if waiting else None)
        return None


def _compute(work: BatchFunction, batch: list[_Request]) -> None:
    inputs, started = [each for request in batch for each in request.inputs], time.monotonic()
    try:
        outputs = work(inputs)
    except BaseException as error:
        for request in batch:
            request.result.set_exception(error)
        return
    seconds_each, start = (time.monotonic() - started) / len(inputs), 0
    for request in batch:
        count = len(request.inputs)
        request.result.set_result(Computed(outputs[start : start + count], seconds_each * count))
        start += count


@contextmanager
def _one_core_each(threads: int) -> Iterator[Callable[[], None]]:
    """Yields what each new thread must call. A batch on each core beats all cores on each batch."""
    before, all_set = torch.get_num_threads(), threading.Barrier(threads + 1)

    def set_up() -> None:
        torch.get_num_threads()  # a thread's first call into PyTorch resets its count
        torch.set_num_threads(1)
        all_set.wait()

    yield set_up
    all_set.wait()
    torch.set_num_threads(before)  # the host's later threads would otherwise inherit our one

"""What a task is given in the process that runs it: cores, a number on its machine, and what its run's tasks share."""

import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from pairsift.runners.machine import cpu_count, share_of_machine
from pairsift.runners.placement import Placement

# A cluster's workers outlive their runs, and are not told when one is killed.
_IDLE_SECONDS = 600


class Closeable(Protocol):
    def close(self) -> None: ...


# From a worker's cores and its number on its machine, to what its tasks share.
Setup = Callable[[int, int], Closeable]


@dataclass(frozen=True)
class Packed:
    """A value that only a worker unpickles."""

    pickled: bytes

    @classmethod
    def of(cls, value: object) -> Packed:
        return cls(pickle.dumps(value))


def _unpacked(value: Any) -> Any:
    return pickle.loads(value.pickled) if isinstance(value, Packed) else value


@dataclass(frozen=True)
class Work:
    """What each worker of a run is sent."""

    function: Callable[..., None] | Packed
    setup: Setup | Packed | None
    placement: Placement
    run: str

    def packed(self) -> Work:
        return replace(self, function=Packed.of(self.function), setup=self.setup and Packed.of(self.setup))


class Worker:
    """One process, for one run."""

    def __init__(self, work: Work) -> None:
        self._work, (self._cores, self._number) = work, _cores_and_number(work.placement, work.run)
        # This imports the work's libraries, which must be loaded before their threads can be limited.
        self._function, self._setup = _unpacked(work.function), _unpacked(work.setup)
        self._resources: list[Closeable] = []
        self._opening, self._closed = threading.Lock(), False
        self._counting, self._under_way, self._thread_limits = threading.Lock(), 0, ExitStack()
        self._used_at = time.monotonic()

    def resources(self) -> list[Closeable]:
        with self._opening:
            if self._closed:
                raise CancelledError
            if self._setup and not self._resources:
                self._resources = [self._setup(self._cores, self._number)]
            return self._resources

    def perform(self, task: Any) -> None:
        with self._counted():
            self._function(_unpacked(task), *self.resources())

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._counting:
            self._under_way += 1
            # Dask starts FAISS and BLAS with one thread, and other runners with one for each of the machine's cores.
            # OpenMP keeps a count for each thread, so each task sets its own.
            if self._work.placement.runner != "local":
                limits = threadpool_limits(max(1, self._cores // self._under_way))
                if self._under_way == 1:
                    self._thread_limits.enter_context(limits)
        try:
            yield
        finally:
            with self._counting:
                self._under_way, self._used_at = self._under_way - 1, time.monotonic()
                if not self._under_way:
                    self._thread_limits.close()

    @property
    def is_idle(self) -> bool:
        return not self._under_way and time.monotonic() > self._used_at + _IDLE_SECONDS

    def close(self) -> None:
        with self._opening:
            self._closed, resources, self._resources = True, self._resources, []
        for resource in resources:
            resource.close()


_workers: dict[str, Worker] = {}
_finding = threading.Lock()


def find_worker(work: Work) -> Worker:
    """Call it in a runner's own thread, which is how Dask knows its workers."""
    with _finding:
        if work.run not in _workers:
            for other in [other for other, worker in _workers.items() if worker.is_idle]:
                _workers.pop(other).close()
            _workers[work.run] = Worker(work)
        return _workers[work.run]


def end_run(run: str) -> None:
    """Stops the run's tasks in this process, if any are under way."""
    with _finding:
        worker = _workers.pop(run, None)
    if worker:
        worker.close()


def _cores_and_number(placement: Placement, run: str) -> tuple[int, int]:
    if placement.runner == "local":
        return placement.cores or cpu_count(), 0
    if placement.runner != "dask":
        number, processes = share_of_machine(run)
        return max(1, cpu_count() // processes), number
    from distributed import get_worker

    worker = get_worker()
    if placement.cores:
        return placement.cores, int(worker.name)
    return min(worker.state.nthreads, cpu_count()), placement.numbers.get(worker.address, 0)

"""What a task is given in the process that runs it: cores, a number on its machine, and what its run's tasks share."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Protocol, TypeVar

from dask.system import cpu_count
from threadpoolctl import threadpool_limits

from pairsift.runners.machine import share_of_machine
from pairsift.runners.placement import Placement

# A cluster's workers outlive their runs, and are not told when one ends.
_IDLE_SECONDS = 600


class Closeable(Protocol):
    def close(self) -> None: ...


Resource = TypeVar("Resource", bound=Closeable)


class Worker:
    """One process, for one run."""

    def __init__(self, cores: int, number: int, sets_threads: bool = False) -> None:
        self.cores, self.number, self._sets_threads = cores, number, sets_threads
        self._resource: Any = None
        self._opening, self._closed = threading.Lock(), False
        self._under_way: set[int] = set()
        self._used_at = time.monotonic()

    def resource(self, make: Callable[[], Resource]) -> Resource:
        """What the run's tasks share in this process. The first to ask makes it, and it is closed with the run."""
        with self._opening:
            if self._closed:
                raise CancelledError
            self._resource = self._resource or make()
            resource: Resource = self._resource
        return resource

    def perform(self, work: Callable[[Any, "Worker"], None], task: Any) -> None:
        self._under_way.add(threading.get_ident())
        try:
            if self._sets_threads:  # OpenMP keeps a count for each thread
                threadpool_limits(self.cores)
            work(task, self)
        finally:
            self._under_way.discard(threading.get_ident())
            self._used_at = time.monotonic()

    @property
    def is_idle(self) -> bool:
        return not self._under_way and time.monotonic() > self._used_at + _IDLE_SECONDS

    def close(self) -> None:
        with self._opening:
            self._closed, resource, self._resource = True, self._resource, None
        if resource:
            resource.close()


_workers: dict[str, Worker] = {}
_finding = threading.Lock()


def find_worker(placement: Placement, run: str) -> Worker:
    """Call it in a runner's own thread, which is how Dask knows its workers."""
    with _finding:
        if run not in _workers:
            for other in [other for other, worker in _workers.items() if worker.is_idle]:
                _workers.pop(other).close()
            # Dask starts FAISS and BLAS with one thread, and other runners with one for each of the machine's cores.
            _workers[run] = Worker(*_cores_and_number(placement, run), sets_threads=placement.runner != "local")
        return _workers[run]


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

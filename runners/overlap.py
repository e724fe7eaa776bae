import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from pairsift.runners.placement import Placement
from pairsift.runners.quiet_beam import beam

_thread = threading.local()


def _sit_at(worker: tuple[int, int]) -> None:
    _thread.worker = worker


def this_worker() -> tuple[int, int]:
    """For the work that `Overlapped` runs: the worker's cores, and its number on its machine."""
    found: tuple[int, int] = _thread.worker
    return found


class Overlapped(beam.DoFn):  # type: ignore[misc]
    """Works on up to `overlap` elements at once, for work that mostly waits. Stops at the first error."""

    def __init__(self, work: Callable[[Any], None], placement: Placement, overlap: int) -> None:
        super().__init__()
        self._work, self._placement, self._overlap = work, placement, overlap

    def start_bundle(self) -> None:
        self._threads = ThreadPoolExecutor(self._overlap, "pairsift-shard", _sit_at, (self._placement.find_worker(),))
        self._running: set[Future[None]] = set()

    def process(self, element: Any) -> None:
        self._running.add(self._threads.submit(self._work, element))
        self._wait_until(self._overlap - 1)

    def finish_bundle(self) -> None:
        self._wait_until(0)
        self._threads.shutdown()

    def _wait_until(self, running: int) -> None:
        while len(self._running) > running:
            done, self._running = wait(self._running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()

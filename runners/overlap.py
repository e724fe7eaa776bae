from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from pairsift.runners.placement import Placement
from pairsift.runners.quiet_beam import beam
from pairsift.runners.workers import Worker, find_worker


class Overlapped(beam.DoFn):  # type: ignore[misc]
    """Works on up to `overlap` elements at once, for work that mostly waits. Stops at the first error."""

    def __init__(self, work: Callable[[Any, Worker], None], placement: Placement, overlap: int, run: str) -> None:
        super().__init__()
        self._work, self._placement, self._overlap, self._run = work, placement, overlap, run

    def start_bundle(self) -> None:
        self._worker = find_worker(self._placement, self._run)
        self._threads = ThreadPoolExecutor(self._overlap, "pairsift-shard")
        self._running: set[Future[None]] = set()

    def process(self, element: Any) -> None:
        self._running.add(self._threads.submit(self._worker.perform, self._work, element))
        self._wait_until(self._overlap - 1)

    def finish_bundle(self) -> None:
        self._wait_until(0)
        self._threads.shutdown()

    def _wait_until(self, running: int) -> None:
        while len(self._running) > running:
            done, self._running = wait(self._running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()

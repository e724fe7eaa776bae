"""The Beam transform that maps a function over tasks."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from pairsift.runners.quiet_beam import beam
from pairsift.runners.workers import Work, find_worker

# After an error, tasks that are nearly done get this long to commit.
_GRACE_SECONDS = 5


class ForEach(beam.PTransform):  # type: ignore[misc]
    def __init__(self, work: Work, tasks: Sequence[Any], overlap: int) -> None:
        super().__init__()
        self._work, self._tasks, self._overlap = work, tasks, overlap

    def expand(self, pipeline: Any) -> Any:
        # Without a reshuffle, portable runners fuse the work with `Create`, on one worker. Dask spreads tasks itself.
        tasks = beam.Create(self._tasks, reshuffle=self._work.placement.runner not in ("local", "dask"))
        return pipeline | tasks | beam.ParDo(_Overlapped(self._work, self._overlap))


class _Overlapped(beam.DoFn):  # type: ignore[misc]
    """Works on up to `overlap` elements at once, for work that mostly waits. Stops at the first error."""

    def __init__(self, work: Work, overlap: int) -> None:
        super().__init__()
        self._work, self._overlap = work, overlap

    def start_bundle(self) -> None:
        self._worker = find_worker(self._work)
        self._threads = ThreadPoolExecutor(self._overlap, "pairsift-shard")
        self._running: set[Future[None]] = set()

    def process(self, element: Any) -> None:
        self._running.add(self._threads.submit(self._worker.perform, element))
        self._wait_until(self._overlap - 1)

    def finish_bundle(self) -> None:
        self._wait_until(0)
        self._threads.shutdown()

    def _wait_until(self, running: int) -> None:
        while len(self._running) > running:
            done, self._running = wait(self._running, return_when=FIRST_COMPLETED)
            if any(future.exception() for future in done):
                wait(self._running, _GRACE_SECONDS)
            for future in done:
                future.result()

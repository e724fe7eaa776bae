"""Downloads for ordinary threads. They are made in other processes, unless the job is small."""

import gc
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Concatenate

from pairsift.curation.fetch.download_loop import DownloadLoop
from pairsift.curation.fetch.limits import FIRST_HOST_LIMIT, Sharers
from pairsift.curation.io.helper_process import HelperProcess, ProcessDied
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import FetchOptions
from pairsift.schemas.reasons import Rejected
from pairsift.schemas.summary import Bottleneck

# Fetching fewer URLs takes less CPU time than starting a process.
WORTH_A_PROCESS = 2000
# With nothing more to take, a stream asks again after a pause that grows from the first of these to the second.
_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.16
_SECONDS_BETWEEN_CALLS_FOR_ROWS = 0.1


class Fetcher:
    """One for each worker, so that its shards share connections, caches and per-host limits."""

    def __init__(self, options: FetchOptions, urls: int, known_good: Sequence[str], workers: int, loops: int) -> None:
        """For a job of so many `urls`. It uses up to `loops` event loops, each of which can fill a core."""
        # Like workers, loops divide each host's limit, and each should have a whole request of it.
        loops = min(loops, FIRST_HOST_LIMIT, max(1, options.per_host // workers), options.connections or loops)
        self._loops: list[HelperProcess[DownloadLoop] | _InThisProcess]
        if urls < WORTH_A_PROCESS:
            self._loops = [_InThisProcess(DownloadLoop(options, known_good, Sharers(workers, 1)))]
        else:
            share = options.model_copy(update={"connections": options.connections and options.connections // loops})
            set_up = partial(_set_up, share, known_good, Sharers(workers, loops))
            self._loops = [HelperProcess(set_up) for _ in range(loops)]
        self._numbers, self._closed = count(), False

    def stream(self, urls: Sequence[str]) -> Generator[tuple[int, bytes | Rejected] | None]:
        """Each URL's position with its body or its failure, as they come. None means that more URLs are welcome."""
        number, stride = next(self._numbers), len(self._loops)
        running = dict(enumerate(self._loops[: len(urls)]))
        try:
            for first, loop in running.items():
                loop.call(DownloadLoop.start, number, urls[first::stride])
            pause, next_call_for_rows = _SHORTEST_POLL, 0.0
            while running:
                arrived, has_more, needs_rows = False, False, True
                for first, loop in list(running.items()):
                    delivery = loop.call(DownloadLoop.take, number)
                    yield from ((first + stride * position, outcome) for position, outcome in delivery.arrivals)
                    arrived |= bool(delivery.arrivals)
                    has_more |= delivery.has_more
                    needs_rows &= delivery.needs_rows
                    if delivery.is_last:
                        del running[first]
                if needs_rows and time.monotonic() > next_call_for_rows:
                    next_call_for_rows = time.monotonic() + _SECONDS_BETWEEN_CALLS_FOR_ROWS
                    yield None
                pause = _SHORTEST_POLL if arrived else min(_LONGEST_POLL, 2 * pause)
                if running and not has_more:
                    time.sleep(pause)
        except ProcessDied, MemoryError:
            if self._closed:
                raise CancelledError from None
            raise PairsiftError(
                "The process that downloads has ended. Check the free memory, and run the same command again."
            ) from None
        finally:
            for loop in self._loops:
                with suppress(ProcessDied):
                    loop.call(DownloadLoop.end, number)

    def waits(self) -> dict[Bottleneck, float]:
        """The seconds so far for which downloads came more slowly than they were taken, by cause."""
        total = defaultdict[Bottleneck, float](float)
        for loop in self._loops:
            with suppress(ProcessDied):
                for cause, seconds in loop.call(DownloadLoop.waits).items():
                    total[cause] += seconds / len(self._loops)
        return total

    def close(self) -> None:
        self._closed = True
        for loop in self._loops:
            loop.close()


class _InThisProcess:
    """Stands in for a helper process."""

    def __init__(self, loop: DownloadLoop) -> None:
        self._loop: DownloadLoop | None = loop
        self._calling = threading.Lock()

    def call[Output, **Arguments](
        self,
        function: Callable[Concatenate[DownloadLoop, Arguments], Output],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Output:
        with self._calling:
            if self._loop is None:
                raise ProcessDied
            return function(self._loop, *arguments, **keywords)

    def close(self) -> None:
        with self._calling:
            if self._loop:
                self._loop.close()
            self._loop = None


def _set_up(options: FetchOptions, known_good: Sequence[str], sharers: Sharers) -> DownloadLoop:
    gc.freeze()
    gc.set_threshold(20_000)  # by default the collector keeps walking the downloads that wait
    return DownloadLoop(options, known_good, sharers)

"""A pool of processes for pure functions, in which a crash costs one item."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pairsift.curation.io.helper_process import HelperProcess, ProcessDied
from pairsift.schemas.errors import PairsiftError

# A cluster's workers and a notebook's kernel outlive their jobs, so a process with no work ends by itself.
IDLE_SECONDS = 60
# A thread of the parent that loses its core while it holds the interpreter's lock stalls every stage.
_NICENESS = 10


class Crashed(NamedTuple):
    """Stands for the result of an item that kills any process that works on it."""


class ProcessPool:
    """Safe to call from many threads. Processes start on demand, and each first runs `setup`."""

    def __init__(self, size: int, setup: Callable[[], object] = object) -> None:
        self.size, self._new_process = size, partial(HelperProcess[None], partial(_prepare, setup), IDLE_SECONDS)
        self._slots, self._taking_all, self._changing = threading.Semaphore(size), threading.Lock(), threading.Lock()
        self._all: set[HelperProcess[None]] = set()
        self._idle: list[HelperProcess[None]] = []
        self._closed = False

    def start(self, count: int) -> None:
        """Have this many processes get ready now, without waiting for them."""
        with self._changing:
            self._idle += [self._new_process() for _ in range(count - len(self._all))]
            self._all.update(self._idle)

    def map[Input, Output](self, function: Callable[[Input], Output], items: Sequence[Input]) -> list[Output | Crashed]:
        """Apply `function` to the items in one process, and wait for the results."""
        with suppress(ProcessDied, MemoryError), self._slots:
            return list(self._call(function, items))
        if len(items) > 1:
            return [result for item in items for result in self.map(function, [item])]
        return [self._last_try(function, items[0])]

    def close(self) -> None:
        with self._changing:
            self._closed, processes, idle = True, list(self._all), self._idle
            self._idle = []
        for process in processes:
            process.kill()
        for process in idle:  # the others' callers clean up after them
            process.close()

    def _last_try[Input, Output](self, function: Callable[[Input], Output], item: Input) -> Output | Crashed:
        """In a new process and with the others at rest, so that a stray kill or their memory condemns no item."""
        with self._taking_all, ExitStack() as slots:
            for _ in range(self.size):
                slots.enter_context(self._slots)
            try:
                return self._call(function, [item], fresh=True)[0]
            except ProcessDied:
                return Crashed()
            except MemoryError:
                raise PairsiftError(
                    "There is not enough memory to decode an image. Free some and run the same command again."
                ) from None

    def _call[Input, Output](
        self, function: Callable[[Input], Output], items: Sequence[Input], fresh: bool = False
    ) -> list[Output]:
        process = self._take(fresh)
        try:
            results = process.call(_apply, function, items)
        except BaseException:
            self._discard(process)
            if self._closed:
                raise CancelledError from None
            raise
        with self._changing:
            if not (closed := self._closed):
                self._idle.append(process)
        if closed:
            self._discard(process)
        return results

    def _take(self, fresh: bool) -> HelperProcess[None]:
        while True:
            with self._changing:
                if self._closed:
                    raise CancelledError
                if not self._idle:
                    self._all.add(process := self._new_process())
                    return process
                process = self._idle.pop()
            if process.is_alive() and not fresh:
                return process
            self._discard(process)

    def _discard(self, process: HelperProcess[None]) -> None:
        process.close()
        with self._changing:
            self._all.discard(process)


def _prepare(setup: Callable[[], object]) -> None:
    with suppress(OSError):  # when memory runs out, Linux should kill this process and not its parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(_NICENESS)
    setup()


def _apply[Input, Output](_: None, function: Callable[[Input], Output], items: Sequence[Input]) -> list[Output]:
    return [function(item) for item in items]

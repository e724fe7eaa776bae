"""Reading a dataset that other runs may be changing."""

import threading
from collections.abc import Callable
from pathlib import Path

from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError


class Following[State]:
    """Holds what `build` makes of a dataset's snapshot, and builds it again when the dataset has changed."""

    def __init__(self, root: Path, build: Callable[[Snapshot], State]) -> None:
        self._root, self._build, self._opening = root, build, threading.Lock()
        self._current = self._open()

    def latest(self) -> State:
        return self._refreshed()[1]

    def read[Output](self, read: Callable[[State], Output]) -> Output:
        """Apply `read` to the latest state, and again if it failed because the dataset changed meanwhile."""
        while True:
            snapshot, state = self._refreshed()
            try:
                return read(state)
            except PairsiftError, OSError:
                if not snapshot.has_changed(look_now=True):
                    raise
                self._refreshed(look_now=True)

    def _refreshed(self, look_now: bool = False) -> tuple[Snapshot, State]:
        with self._opening:
            if self._current[0].has_changed(look_now):
                self._current = self._open()
            return self._current

    def _open(self) -> tuple[Snapshot, State]:
        return (snapshot := Snapshot(self._root)), self._build(snapshot)

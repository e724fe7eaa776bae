"""For a job that passes over the same files in an object store several times: each byte is fetched once."""

import os
import shutil
import threading
from bisect import bisect_right, insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple

Fetch = Callable[[int, int], bytes]


class _Piece(NamedTuple):
    start: int
    stop: int
    stored_at: int


class ReadCache:
    """Keeps what has been fetched in `file`, until `room` bytes are there."""

    def __init__(self, file: IO[bytes], room: int) -> None:
        self._file, self._room, self._used = file, room, 0
        self._pieces: dict[str, list[_Piece]] = {}
        self._lock = threading.Lock()

    def read(self, version: str, fetch: Fetch, start: int, stop: int) -> bytes:
        """`version` names one content of one file, and `fetch` gets a range of it."""
        parts = []
        while start < stop:
            data, gap_end = self._stored(version, start, stop)
            if not data:
                if not (data := fetch(start, gap_end)):
                    break
                self._store(version, start, data)
            parts.append(data)
            start += len(data)
        return b"".join(parts)

    def close(self) -> None:
        with self._lock:
            if self._room:
                self._file.truncate(0)
            self._room, self._pieces = 0, {}

    def _stored(self, version: str, start: int, stop: int) -> tuple[bytes, int]:
        """What is here from `start` on, or else where the next piece that is here begins."""
        with self._lock:
            pieces = self._pieces.get(version, [])
            after = bisect_right(pieces, start, key=lambda piece: piece.start)
            if after and start < (piece := pieces[after - 1]).stop:
                length = min(stop, piece.stop) - start
                return os.pread(self._file.fileno(), length, piece.stored_at + start - piece.start), stop
            return b"", min(stop, pieces[after].start) if after < len(pieces) else stop

    def _store(self, version: str, start: int, data: bytes) -> None:
        with self._lock, suppress(OSError):  # a full disk only means fetching it again
            if self._used + len(data) <= self._room and os.pwrite(self._file.fileno(), data, self._used) == len(data):
                insort(self._pieces.setdefault(version, []), _Piece(start, start + len(data), self._used))
                self._used += len(data)


# Files are opened by DuckDB's and Beam's threads too, so this is for the whole process.
_open_caches: list[ReadCache] = []


def current_cache() -> ReadCache | None:
    return next(iter(_open_caches), None)


def drop_read_cache() -> None:
    """For a job whose remaining reads are each made once."""
    if cache := current_cache():
        cache.close()


@contextmanager
def caching_remote_reads() -> Iterator[None]:
    """The bytes wait in a temporary file with no name, which may take a third of its disk's free space."""
    with TemporaryFile() as file:
        _open_caches.append(cache := ReadCache(file, shutil.disk_usage(gettempdir()).free // 3))
        try:
            yield
        finally:
            _open_caches.remove(cache)
            cache.close()

"""How the processes that a runner starts on one machine find each other, to share its cores and GPUs."""

import fcntl
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir

_MOST_PROCESSES = 1024
# A runner starts a machine's processes together, so each waits this long for the others.
_SETTLING_SECONDS = 2


def cpu_count() -> int:
    """It honours affinity and container limits."""
    from dask import system  # a quarter of a second, which a job that needs no worker is spared

    return int(system.cpu_count())


def share_of_machine(run: str) -> tuple[int, int]:
    """This process's number among those of the run on this machine, and how many they are.

    Each locks one byte of an empty file, and the system frees that byte when the process ends.
    """
    gate = zlib.crc32(run.encode()) * (_MOST_PROCESSES + 1)
    seats = range(gate + 1, gate + 1 + _MOST_PROCESSES)
    with _holding(gate):
        own = next(filter(_take, seats))
    before, processes = 0, 1
    while processes > before:
        time.sleep(_SETTLING_SECONDS)
        with _holding(gate):  # looking takes free seats for a moment, so one process looks at a time
            free = [seat for seat in seats if seat != own and _take(seat)]
            for seat in free:
                _leave(seat)
        before, processes = processes, len(seats) - len(free)
    return own - seats.start, processes


def _take(byte: int) -> bool:
    with suppress(BlockingIOError, PermissionError):
        fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        return True
    return False


def _leave(byte: int) -> None:
    fcntl.lockf(_lock_file(), fcntl.LOCK_UN, 1, byte)


@contextmanager
def _holding(byte: int) -> Iterator[None]:
    fcntl.lockf(_lock_file(), fcntl.LOCK_EX, 1, byte)
    try:
        yield
    finally:
        _leave(byte)


@cache
def _lock_file() -> int:
    """Never closed, as that would drop all of this process's locks."""
    path = Path(gettempdir(), f"pairsift-workers-{os.getuid()}")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

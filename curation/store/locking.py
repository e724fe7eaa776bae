"""One run at a time in a folder: a file lock on a disk, and a lease in an object store."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pairsift.curation.io.atomic import create_once
from pairsift.curation.io.files import file_sizes, is_remote, read_record
from pairsift.schemas.errors import PairsiftError

LEASE_SECONDS = 45.0
_ENDED = b"ended"
_leases: dict[str, int] = {}


def lock(folder: Path, label: Path) -> AbstractContextManager[object]:
    busy = PairsiftError(f"Another run is writing to {label}. Wait for it to end.")
    if is_remote(folder):
        return _lease(folder, busy)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)  # it dies with its process
    except Timeout:
        raise busy from None


def require_lease(folder: Path) -> None:
    """A run that was cut off from the store for long may have been replaced, and must then write no plan."""
    if (number := _leases.get(str(folder))) is not None and (folder / ".leases" / str(number + 1)).exists():
        raise PairsiftError(f"Another run has taken over {folder}. Wait for it to end.")


@contextmanager
def _lease(folder: Path, busy: PairsiftError) -> Iterator[None]:
    """Leases are numbered, and the holder keeps rewriting its own. No clocks are compared."""
    leases = folder / ".leases"
    last = max(map(int, filter(str.isdecimal, file_sizes(leases))), default=0)
    if (last and _is_held(leases / str(last))) or not create_once(own := leases / str(last + 1), ""):
        raise busy
    stop = threading.Event()

    def renew() -> None:
        while not stop.wait(LEASE_SECONDS / 15):
            with suppress(Exception):  # the store is away; the work itself will report that
                own.write_text(uuid.uuid4().hex)
        with suppress(Exception):
            own.write_bytes(_ENDED)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    _leases[str(folder)] = last + 1
    try:
        yield
    finally:
        del _leases[str(folder)]
        stop.set()
        renewing.join()


def _is_held(lease: Path) -> bool:
    seen, deadline = read_record(lease), time.monotonic() + LEASE_SECONDS
    while seen != _ENDED and time.monotonic() < deadline:
        time.sleep(LEASE_SECONDS / 45)
        if (now := read_record(lease)) != seen:
            return now != _ENDED
    return False

"""Telling a failing disk or object store from a bad file. Only the second may be recorded against a row."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pairsift.curation.io.files import is_remote
from pairsift.schemas.errors import PairsiftError, first_line, is_shortage

# What a broken disk, or a network or FUSE mount that has gone, answers.
_LOST = {errno.EIO, errno.ENODEV, errno.ENXIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN}


class StorageFault(PairsiftError):
    pass


@contextmanager
def stopping_at_faults(root: Path, name: str) -> Iterator[None]:
    """Around a read of the file `name` under `root`. An OSError that comes out of it is the file's own."""
    try:
        yield
    except OSError as error:
        if is_shortage(error) or error.errno in _LOST or (is_remote(root) and not isinstance(error, FileNotFoundError)):
            raise StorageFault(
                f"Cannot read {root / name} ({first_line(error)}). Fix that and run the same command again."
            ) from None
        raise

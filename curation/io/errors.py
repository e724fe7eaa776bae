"""Errors of reading a file, as messages for users."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ijson
import pyarrow as pa

from pairsift.schemas.errors import PairsiftError, first_line


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged input raises into a message that names it."""
    try:
        yield
    except UnicodeError:
        raise PairsiftError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None
    except (
        OSError,
        EOFError,
        zlib.error,
        pa.ArrowException,
        tarfile.TarError,
        zipfile.BadZipFile,
        ijson.JSONError,
    ) as error:
        raise PairsiftError(f"Cannot read {path}: {first_line(error)}. The file may be incomplete.") from None

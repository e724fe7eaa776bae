"""Where an image's bytes are, in a form that can be sent to the process that decodes them."""

import weakref
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Protocol

from pairsift.curation.io.files import read_range
from pairsift.curation.sources.local_files import file_within
from pairsift.schemas.errors import first_line, is_shortage
from pairsift.schemas.reasons import Reason, Rejected

_BODY_IN_MEMORY = 1_000_000


class Payload(Protocol):
    @property
    def size(self) -> int | None:
        """In bytes, if that is known without reading."""

    def read(self, max_bytes: int) -> bytes:
        """May be called again, and may raise Rejected."""


def _require_at_most(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Rejected(Reason.TOO_MANY_BYTES, f"over {max_bytes} bytes")


@dataclass(slots=True)
class LocalFile:
    root: Path
    path: str
    size = None

    def read(self, max_bytes: int) -> bytes:
        path = file_within(self.root, self.path)
        try:
            _require_at_most(path.stat().st_size, max_bytes)
            return path.read_bytes()
        except OSError as error:
            if is_shortage(error):
                raise
            raise Rejected(Reason.FILE_MISSING, error.strerror or first_line(error)) from None


@dataclass(slots=True)
class ArchiveMember:
    archive: Path
    offset: int
    size: int

    def read(self, max_bytes: int) -> bytes:
        _require_at_most(self.size, max_bytes)
        return read_range(self.archive, self.offset, self.size)


@dataclass(slots=True)
class InMemory:
    data: bytes | None

    @property
    def size(self) -> int:
        return len(self.data or b"")

    def read(self, max_bytes: int) -> bytes:
        if self.data is None:
            raise Rejected(Reason.FILE_MISSING, "the row has no image")
        _require_at_most(self.size, max_bytes)
        return self.data


class _Spooled:
    """Bytes that wait in a temporary file, and are in memory only while they are sent."""

    def __init__(self, data: bytes) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = self._file.write(data)

    def read(self, max_bytes: int) -> bytes:
        self._file.seek(0)
        return self._file.read(max_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self.read(self.size),)


def downloaded(body: bytes) -> Payload:
    return InMemory(body) if len(body) <= _BODY_IN_MEMORY else _Spooled(body)

"""Where an image's bytes are, in a form that can be sent to the process that decodes them."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol

from pairsift.curation.files import read_range
from pairsift.curation.sources.local_files import file_within
from pairsift.schemas.errors import first_line
from pairsift.schemas.reasons import Reason, Rejected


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


class Downloaded:
    """A large body waits in a temporary file, and is in memory only while it is sent."""

    def __init__(self, body: IO[bytes]) -> None:
        self._body, self.size = body, body.seek(0, 2)

    def read(self, max_bytes: int) -> bytes:
        self._body.seek(0)
        return self._body.read(max_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self.read(self.size),)

    def __del__(self) -> None:
        self._body.close()

"""Where an image's bytes are, in a form that can be sent to the process that decodes them."""

import struct
import weakref
import zlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Protocol

from pairsift.curation.io.files import read_range
from pairsift.curation.io.storage_faults import stopping_at_faults
from pairsift.curation.sources.local_files import file_within
from pairsift.schemas.errors import first_line
from pairsift.schemas.reasons import Reason, Rejected

_BODY_IN_MEMORY = 1_000_000
# The compression method, and the lengths of the name and the extra field.
_ZIP_HEADER = struct.Struct("<8xH16xHH")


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
            with stopping_at_faults(self.root, self.path):
                _require_at_most(path.stat().st_size, max_bytes)
                return path.read_bytes()
        except OSError as error:
            raise Rejected(Reason.FILE_MISSING, error.strerror or first_line(error)) from None


@dataclass(slots=True)
class TarMember:
    archive: Path
    offset: int
    size: int

    def read(self, max_bytes: int) -> bytes:
        _require_at_most(self.size, max_bytes)
        return read_range(self.archive, self.offset, self.size)


@dataclass(slots=True)
class ZipMember:
    """Read from its own header, as opening the zip would read the directory of all its members each time."""

    archive: Path
    header_offset: int
    size: int

    def read(self, max_bytes: int) -> bytes:
        _require_at_most(self.size, max_bytes)
        method, name, extra = _ZIP_HEADER.unpack(read_range(self.archive, self.header_offset, _ZIP_HEADER.size))
        data = read_range(self.archive, self.header_offset + _ZIP_HEADER.size + name + extra, self.size)
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, max_bytes + 1) if method else data
        except zlib.error as error:
            raise Rejected(Reason.NOT_AN_IMAGE, f"the zip is damaged here: {first_line(error)}") from None
        _require_at_most(len(data), max_bytes)
        return data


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

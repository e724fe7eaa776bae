"""A crawl's file is a row of gzip members, one for each record. So damage to one need cost no other."""

import mmap
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal, NamedTuple

from pairsift.schemas.errors import PairsiftError

GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP, _FIRST_READ, _LONGEST_READ = 16 + zlib.MAX_WBITS, 2048, 65_536
# A file that was compressed as a whole is one member, which goes to disk.
IN_MEMORY_BYTES, _MOST_EXPANSION = 64_000_000, 200


class Member(NamedTuple):
    content: IO[bytes]
    # What was read of one that is `cut` short is right. That of a `corrupt` one may not be.
    state: Literal["whole", "cut", "corrupt"]


def gzip_members(path: Path) -> Iterator[Member]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = 0
        while 0 <= start < len(data):
            member, stop = _inflate(data, start, path)
            with member.content:
                member.content.seek(0)
                yield member
            start = stop if member.state == "whole" else _next_member(data, start)


def _inflate(data: mmap.mmap, start: int, path: Path) -> tuple[Member, int]:
    inflater, step = zlib.decompressobj(_GZIP), _FIRST_READ
    content: IO[bytes] = BytesIO()
    while not inflater.eof:
        if start >= len(data):
            return Member(content, "cut"), start
        try:
            content.write(inflater.decompress(piece := data[start : start + step]))
        except zlib.error:
            return Member(content, "corrupt"), start
        start, step = start + len(piece), min(_LONGEST_READ, 4 * step)
        if content.tell() > IN_MEMORY_BYTES:
            if content.tell() > IN_MEMORY_BYTES + _MOST_EXPANSION * len(data):
                raise PairsiftError(f"{path.name} unpacks to over {_MOST_EXPANSION} times its size. Leave it out.")
            if isinstance(held := content, BytesIO):
                (content := TemporaryFile()).write(held.getvalue())  # noqa: SIM115
    return Member(content, "whole"), start - len(inflater.unused_data)


def _next_member(data: mmap.mmap, start: int) -> int:
    """Compressed data has the magic bytes by chance too, so a member must also begin as a record does."""
    while (start := data.find(GZIP_MAGIC, start + 1)) >= 0:
        with suppress(zlib.error):
            if zlib.decompressobj(_GZIP).decompress(data[start : start + _FIRST_READ], 5) == b"WARC/":
                break
    return start

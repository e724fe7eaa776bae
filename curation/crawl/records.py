"""The records of a WARC file, of which a WAT file is one kind."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple, cast

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType

from pairsift.curation.crawl.gzip_members import GZIP_MAGIC, gzip_members

# Common Crawl cuts a page off at 5 MB.
MOST_RECORD_BYTES = 64_000_000
_FIRST_LINE, _BLANK_LINE = re.compile(rb"WARC/[01]\.\d+\r?\n"), re.compile(rb"\r?\n\r?\n")
_WINDOW = 65_536


class Record(NamedTuple):
    kind: WarcRecordType
    # Of a response.
    url: str
    # Empty for one that is too large to be a page.
    block: bytes


class DamagedFile(Exception):
    """What has been read of it may be wrong too."""


def read_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        try:
            for record in ArchiveIterator(file, parse_http=False):
                if (whole := _read(record, is_suspect=False)) is None:
                    raise DamagedFile
                yield whole
        except OSError as error:
            if error.errno:  # the disk's
                raise
            raise DamagedFile from None


def salvage_records(path: Path) -> Iterator[Record | None]:
    """Slower, but goes on after a damaged record, which it gives as None."""
    with path.open("rb") as file:
        if file.read(3) != GZIP_MAGIC and _next_record(file, 0, _WINDOW) is not None:
            yield from _records_in(file, is_suspect=False)
            return
    for member in gzip_members(path) if path.stat().st_size else ():
        is_counted = member.state == "whole"
        for record in _records_in(member.content, is_suspect=member.state == "corrupt"):
            is_counted |= record is None
            yield record
        if not is_counted:
            yield None


def _records_in(stream: IO[bytes], is_suspect: bool) -> Iterator[Record | None]:
    """A wrong length shows only when the next record is not where it should be, so each record waits for that."""
    start: int | None = 0
    while start is not None:
        stream.seek(start)
        waiting: list[Record | None] = []
        length = 0
        try:
            for record in ArchiveIterator(cast(BinaryIO, stream), parse_http=False, stream_detect=False):
                yield from waiting
                start, length, waiting = record.stream_pos, record.content_length, [_read(record, is_suspect)]
        except OSError as error:
            if error.errno:  # the disk's
                raise
            is_whole = _ends_well(stream, start, length)
            yield from [*waiting, None] if is_whole else [None]
            start = _next_record(stream, start + 1 + length * is_whole)
        else:
            yield from waiting
            # A length that is far too great takes in the rest of the file.
            start = _next_record(stream, start + 1) if waiting == [None] else None


def _read(record: WarcRecord, is_suspect: bool) -> Record | None:
    kind, length = record.record_type, record.content_length  # far quicker than a look at the headers
    if kind == WarcRecordType.unknown and "WARC-Type" not in record.headers:
        return None
    if not length and record.headers.get("Content-Length") != "0":
        return None
    if length > MOST_RECORD_BYTES:
        return Record(kind, "", b"") if record.consume() == length else None
    if is_suspect and not record.verify_block_digest():
        return None
    url = (record.headers.get("WARC-Target-URI") or "").strip("<>") if kind == WarcRecordType.response else ""
    return Record(kind, url, block) if len(block := record.reader.read(length)) == length else None


def _ends_well(stream: IO[bytes], start: int, length: int) -> bool:
    stream.seek(start)
    if not length or not (headers := _BLANK_LINE.search(stream.read(_WINDOW))):
        return False
    stream.seek(start + headers.end() + length)
    return bool(_BLANK_LINE.match(stream.read(4)))


def _next_record(stream: IO[bytes], start: int, stop: float = float("inf")) -> int | None:
    while start < stop:
        stream.seek(start)
        if found := _FIRST_LINE.search(window := stream.read(_WINDOW + 16)):
            return start + found.start()
        if len(window) <= _WINDOW:
            break
        start += _WINDOW
    return None

"""Reading the bytes of planned rows whose images are on this machine."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.files import read_range, readable
from pairsift.curation.sources.discovery import reading
from pairsift.curation.sources.local_files import file_within
from pairsift.curation.sources.packed import image_column
from pairsift.schemas.errors import first_line
from pairsift.schemas.manifest import InputKind
from pairsift.schemas.reasons import Reason, Rejected

# Called on a decoding thread, so only the images being worked on are in memory. May raise Rejected.
Payload = Callable[[], bytes]


class Place(NamedTuple):
    path: str
    offset: int | None
    length: int | None


def local_payloads(
    kind: InputKind, location: Path, places: Sequence[Place], max_bytes: int
) -> Iterator[tuple[int, Payload]]:
    if kind == "parquet":
        return _parquet_payloads(location, places, max_bytes)
    read = _read_file if kind == "files" else _read_member
    return enumerate(partial(read, location, place, max_bytes) for place in places)


def _require_at_most(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Rejected(Reason.TOO_MANY_BYTES, f"over {max_bytes} bytes")


def _read_file(root: Path, place: Place, max_bytes: int) -> bytes:
    path = file_within(root, place.path)
    try:
        _require_at_most(path.stat().st_size, max_bytes)
        return path.read_bytes()
    except OSError as error:
        raise Rejected(Reason.FILE_MISSING, error.strerror or first_line(error)) from None


def _read_member(archive: Path, place: Place, max_bytes: int) -> bytes:
    _require_at_most(place.length or 0, max_bytes)
    return read_range(archive, place.offset or 0, place.length or 0)


def _cell_bytes(cell: bytes | None, max_bytes: int) -> bytes:
    if cell is None:
        raise Rejected(Reason.FILE_MISSING, "the row has no image")
    _require_at_most(len(cell), max_bytes)
    return cell


def _parquet_payloads(path: Path, places: Sequence[Place], max_bytes: int) -> Iterator[tuple[int, Payload]]:
    wanted = {place.offset or 0: position for position, place in enumerate(places)}
    with reading(path), pq.ParquetFile(readable(path), buffer_size=1 << 20, pre_buffer=False) as file:
        name, row = image_column(file.schema_arrow), 0
        for group in range(file.num_row_groups):
            end = row + file.metadata.row_group(group).num_rows
            if wanted and min(wanted) < end:
                for batch in file.iter_batches(16, [group], [name], use_threads=False):
                    cells = pc.struct_field(batch[0], "bytes") if pa.types.is_struct(batch[0].type) else batch[0]
                    for cell in cells:
                        if row in wanted:
                            yield wanted.pop(row), partial(_cell_bytes, cell.as_py(), max_bytes)
                        row += 1
                    if not wanted:
                        return
            row = end

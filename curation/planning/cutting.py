"""Reading inputs on workers, and cutting each into shards that wait until the driver gives them their numbers."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pairsift.curation.io.atomic import flushing
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import file_sizes, is_file
from pairsift.curation.io.read_cache import caching_remote_reads
from pairsift.curation.io.shuffle import Shuffler, grouped
from pairsift.curation.io.tables import concatenated, conform, widen
from pairsift.curation.planning.collisions import columns_that_may_collide
from pairsift.curation.planning.plan_files import write_plan_file
from pairsift.curation.sources.source import Source
from pairsift.curation.store.source_columns import encode_schema, stored_schema
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.inputs import UnusedFiles
from pairsift.schemas.manifest import Manifest
from pairsift.schemas.tables import PLAN, SOURCE_PREFIX

BYTES_IN_TASK = 64_000_000
# Opening a file takes as long as reading this much.
_LEAST_BYTES = 500_000


class Cut(BaseModel):
    """An input's rows, as shards that are not yet in the plan."""

    shards: int = 0
    rows: int = 0
    uncaptioned: int = 0
    source_schema: str = ""
    # The id columns with values that are not hashes.
    own_ids: set[str] = set()
    numeric_text_columns: list[str] = []
    unused: list[UnusedFiles] = []


@dataclass(frozen=True)
class Cutter:
    folder: Path
    shard_size: int
    known_columns: pa.Schema
    known_fingerprints: frozenset[str]

    @classmethod
    def of(cls, manifest: Manifest, shuffler: Shuffler) -> Cutter:
        known = frozenset(record.fingerprint for record in manifest.inputs)
        return cls(_cut_folder(shuffler), manifest.settings["shard_size"], stored_schema(manifest), known)

    def path(self, number: int, shard: int) -> Path:
        """`number` is the input's, among those of this run."""
        return self.folder / f"{number}-{shard}.parquet"

    def cut(self, number: int, source: Source, tables: Iterable[pa.Table], first_row: int = 0) -> Cut:
        cut, schema, written = Cut(), pa.schema([]), None
        with _writing(), flushing() as flush_later, reading(source.path), ThreadPoolExecutor(1) as writer:
            for shard in _sliced(tables, self.shard_size):
                shard = as_planned(shard, first_row + cut.rows, self.known_columns, source)
                _wait(written)
                written = writer.submit(write_plan_file, shard, self.path(number, cut.shards), flush_later)
                cut.shards, cut.rows = cut.shards + 1, cut.rows + len(shard)
                cut.uncaptioned += count_uncaptioned(shard)
                cut.own_ids.update(columns_that_may_collide(shard))
                schema = widen(schema, own_columns(shard))
            _wait(written)
        cut.source_schema = encode_schema(schema, empty_as=pa.null())
        cut.numeric_text_columns, cut.unused = source.numeric_text_columns, source.unused
        return cut

    def read(self, inputs: list[tuple[int, Source, int]]) -> pa.Table:
        """Hash each input, and cut it if it is new. One that this machine does not have is left to the driver."""
        found = []
        for number, source, size in inputs:
            with reading(source.path), caching_remote_reads():
                if is_file(source.path) and source.path.stat().st_size == size:
                    is_new = source.fingerprint not in self.known_fingerprints
                    cut = self.cut(number, source, source.tables()).model_dump_json() if is_new else None
                    found.append({"number": number, "fingerprint": source.fingerprint, "cut": cut})
        return pa.Table.from_pylist(found, pa.schema({"number": pa.int64(), "fingerprint": "string", "cut": "string"}))


def read_on_workers(shuffler: Shuffler, cutter: Cutter, sources: dict[int, Source]) -> dict[int, Cut]:
    """Give the sources their fingerprints, and return the cuts of those that are new."""
    with ThreadPoolExecutor(16) as pool:
        sizes = pool.map(lambda source: source.path.stat().st_size, sources.values())
        inputs = list(zip(sources, sources.values(), sizes, strict=True))
    tasks, cuts = grouped(inputs, lambda own: max(_LEAST_BYTES, own[2]), BYTES_IN_TASK), {}
    for row in shuffler.collect(cutter.read, tasks).to_pylist() if tasks else ():
        sources[row["number"]].fingerprint = row["fingerprint"]
        if row["cut"]:
            cuts[row["number"]] = Cut.model_validate_json(row["cut"])
    return cuts


def rows_cut(shuffler: Shuffler, shard_size: int) -> int:
    """So far, for showing progress. A shard is known to be full once another follows it."""
    names = file_sizes(_cut_folder(shuffler))
    return shard_size * sum(name.endswith(".parquet") and not name.endswith("-0.parquet") for name in names)


def _cut_folder(shuffler: Shuffler) -> Path:
    return shuffler.folder / "cut"


def count_uncaptioned(rows: pa.Table) -> int:
    return int(pc.sum(pc.and_(rows["caption"].is_null(), rows["reason"].is_null()), min_count=0).as_py())


def own_columns(rows: pa.Table) -> pa.Schema:
    return pa.schema([own for own in rows.schema if own.name.startswith(SOURCE_PREFIX)])


def _sliced(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    rest = None
    for table in tables:
        if rest is not None and len(rest):
            table = concatenated([rest, table])
        whole = len(table) - len(table) % size
        yield from (table.slice(start, size) for start in range(0, whole, size))
        rest = table.slice(whole)
    if rest is not None and len(rest):
        yield rest


def as_planned(shard: pa.Table, first_row: int, known: pa.Schema, source: Source) -> pa.Table:
    shard = shard.append_column("input_row", pa.array(np.arange(first_row, first_row + len(shard))))
    own = own_columns(shard)
    try:
        # Files already written cannot change, so a column keeps the type that it was first given.
        return conform(shard, pa.schema([*PLAN, *(known.field(f.name) if f.name in known.names else f for f in own)]))
    except pa.ArrowException as error:
        raise PairsiftError(
            f"A column of {source.path} does not fit the type that earlier inputs gave it ({first_line(error)}). "
            "Rename that column, or use a new output folder."
        ) from None


def _wait(written: Future[None] | None) -> None:
    if written:
        with _writing():
            written.result()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # not a fault of the input that is being read
        raise PairsiftError(f"Cannot write the plan: {first_line(error)}. Free some space and run again.") from None

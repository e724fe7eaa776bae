"""The first stage of a job: stream new inputs into shards of planned rows, and find the repeats."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import make_folder, remove_tree
from pairsift.curation.io.sql import connect
from pairsift.curation.io.tables import concatenated, conform, widen
from pairsift.curation.planning.collisions import columns_that_may_collide, id_suffixes
from pairsift.curation.planning.folder_changes import FolderDifference, StoredHashes
from pairsift.curation.planning.input_records import match_records, planned_table
from pairsift.curation.planning.plan_files import read_plan, stale_shards, write_plan
from pairsift.curation.planning.repeats import find_repeats
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.source import Source
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.source_columns import encode_schema, stored_schema
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.inputs import FolderChanges, UnusedFiles, merged
from pairsift.schemas.manifest import InputRecord, Manifest
from pairsift.schemas.tables import PLAN, SOURCE_PREFIX

_UNUSED_NAMES_STORED = 10


@dataclass
class PlannedInputs:
    """What planning found out about the inputs that a run was given."""

    # By the position of each one's record, where its images are.
    locations: dict[int, Path] = field(default_factory=dict)
    changes: FolderChanges = field(default_factory=FolderChanges)
    unused: list[UnusedFiles] = field(default_factory=list)


def plan_inputs(
    folder: OutputFolder,
    manifest: Manifest,
    sources: Sequence[Source],
    on_rows: Callable[[int], None],
    stored_hashes: StoredHashes = lambda _: {},
    prune: bool = False,
) -> PlannedInputs:
    """Add what is new in `sources` to the plan, and follow the changes in folders.

    Writing the manifest commits the new shards. Plan files that it does not count are removed by the next run.
    """
    first_new, known, planned = manifest.shards, stored_schema(manifest), PlannedInputs()
    schema, own_ids, matches = known, set[str](), match_records(folder, manifest, sources)
    differences = {
        source: FolderDifference(
            source, planned_table(folder, manifest.inputs[position]), _as_planned(source.rows, 0, known, source)
        )
        for source, position in matches.items()
        if isinstance(source, PhotoFolder) and manifest.inputs[position].shard_ranges
    }
    for source, position in matches.items():
        planned.locations[position], record = source.location, manifest.inputs[position]
        tables: Iterable[pa.Table] | None = None if record.shard_ranges else source.tables()
        if isinstance(source, PhotoFolder):
            record.address, record.is_root = source.address, not source.folder.top
            if source in differences:
                others = (
                    own.added if (own := differences.get(each)) else each.rows
                    for each in matches
                    if isinstance(each, PhotoFolder) and each is not source
                )
                elsewhere = {mark for rows in others for mark in rows["mark"].drop_null().to_pylist()}
                differences[source].apply(folder, manifest.settings, stored_hashes, prune, elsewhere, planned.changes)
                schema = widen(schema, _own_columns(source.rows))
                tables = [differences[source].added.drop_columns("input_row")]
        if tables is not None:
            with reading(source.path):
                for shard in _append(folder, manifest, record, tables, source):
                    schema = widen(schema, _own_columns(shard))
                    own_ids.update(columns_that_may_collide(shard))
                    on_rows(len(shard))
            _describe(record, source)
        planned.unused += [*(source.unused or record.unused), *source.beside]
    if manifest.shards > first_new or stale_shards(folder):
        remove_tree(scratch := folder.staging / "planning")
        make_folder(scratch)
        with connect(scratch) as connection:
            for column in sorted(own_ids):
                _settle_collisions(connection, folder, manifest, first_new, column)
            if manifest.settings["repeats"] != "keep":
                find_repeats(connection, folder, manifest, first_new)
        remove_tree(scratch)
    manifest.source_schema = encode_schema(
        pa.schema([known.field(f.name) if f.name in known.names else f for f in schema])
    )
    folder.write_manifest(manifest)
    return planned


def _append(
    folder: OutputFolder, manifest: Manifest, record: InputRecord, tables: Iterable[pa.Table], source: Source
) -> Iterator[pa.Table]:
    """Write rows as new shards of the plan, and yield each."""
    start, known, written = manifest.shards, stored_schema(manifest), None
    with ThreadPoolExecutor(1) as writer:
        for shard in _cut(tables, manifest.settings["shard_size"]):
            shard = _as_planned(shard, record.rows, known, source)
            _wait(written)
            written = writer.submit(write_plan, folder, shard, folder.plan_path(manifest.shards))
            manifest.shards, record.rows = manifest.shards + 1, record.rows + len(shard)
            record.uncaptioned += _uncaptioned(shard)
            yield shard
        _wait(written)
    if manifest.shards > start or not record.shard_ranges:
        record.shard_ranges.append((start, manifest.shards))


def _describe(record: InputRecord, source: Source) -> None:
    record.fingerprint, record.numeric_text_columns = source.fingerprint, source.numeric_text_columns
    if isinstance(source, PhotoFolder):
        record.uncaptioned = _uncaptioned(source.rows)
    else:
        record.unused = merged(source.unused, _UNUSED_NAMES_STORED)


def _uncaptioned(rows: pa.Table) -> int:
    return int(pc.sum(pc.and_(rows["caption"].is_null(), rows["reason"].is_null()), min_count=0).as_py())


def _own_columns(rows: pa.Table) -> pa.Schema:
    return pa.schema([own for own in rows.schema if own.name.startswith(SOURCE_PREFIX)])


def _cut(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    rest = None
    for table in tables:
        if rest is not None and len(rest):
            table = concatenated([rest, table])
        whole = len(table) - len(table) % size
        yield from (table.slice(start, size) for start in range(0, whole, size))
        rest = table.slice(whole)
    if rest is not None and len(rest):
        yield rest


def _as_planned(shard: pa.Table, first_row: int, known: pa.Schema, source: Source) -> pa.Table:
    shard = shard.append_column("input_row", pa.array(np.arange(first_row, first_row + len(shard))))
    own = _own_columns(shard)
    try:
        # Files already written cannot change, so a column keeps the type that it was first given.
        return conform(shard, pa.schema([*PLAN, *(known.field(f.name) if f.name in known.names else f for f in own)]))
    except pa.ArrowException as error:
        raise PairsiftError(
            f"A column of {source.path} does not fit the type that earlier inputs gave it ({first_line(error)}). "
            "Rename that column, or use a new output folder."
        ) from None


def _wait(written: Future[None] | None) -> None:
    if written is None:
        return
    try:
        written.result()
    except OSError as error:  # not a fault of the input that is being read
        raise PairsiftError(f"Cannot write the plan: {first_line(error)}. Free some space and run again.") from None


def _settle_collisions(
    connection: duckdb.DuckDBPyConnection, folder: OutputFolder, manifest: Manifest, first_new: int, column: str
) -> None:
    for shard, suffixes in id_suffixes(connection, folder, manifest, first_new, column):
        rows = read_plan(folder, shard)[0]
        ids = pa.array(
            [own and own + suffixes.get(n, "") for n, own in enumerate(rows[column].to_pylist())], pa.string()
        )
        write_plan(folder, rows.set_column(rows.schema.get_field_index(column), column, ids), folder.plan_path(shard))

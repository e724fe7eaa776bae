"""The first stage of a job: stream new inputs into shards of planned rows, and find the repeats."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, make_folder, remove_tree
from pairsift.curation.io.sql import connect, literal_paths, streamed_rows
from pairsift.curation.io.tables import conform, widen
from pairsift.curation.planning.collisions import columns_that_may_collide, id_suffixes
from pairsift.curation.planning.ids import REPEAT_TEXT
from pairsift.curation.planning.plan_files import read_plan, write_plan
from pairsift.curation.sources.source import Source
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.source_columns import encode_schema, stored_schema
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.manifest import InputRecord, Manifest
from pairsift.schemas.tables import PLAN, SOURCE_PREFIX


def plan_inputs(
    folder: OutputFolder, manifest: Manifest, sources: Sequence[Source], on_rows: Callable[[int], None]
) -> dict[int, Path]:
    """Add what is new in `sources` to the plan, and say where each named input's images are.

    Writing the manifest commits the stage. Plan files that it does not count are removed by the next run.
    """
    first_new, known = manifest.shards, stored_schema(manifest)
    schema, locations, own_ids = known, {}, set[str]()
    for source, position in _match(manifest, sources):
        locations[position] = source.location
        record = manifest.inputs[position]
        if record.shard_ranges and record.fingerprint == source.fingerprint:
            continue
        with reading(source.path), ThreadPoolExecutor(1) as writer:
            tables = _new_photos(folder, record, source) if record.shard_ranges else source.tables()
            start, written = manifest.shards, None
            for shard in _cut(tables, manifest.settings["shard_size"]):
                shard = _as_planned(shard, record.rows, known, source)
                schema = widen(schema, pa.schema(list(shard.schema)[len(PLAN) :]))
                own_ids.update(columns_that_may_collide(shard))
                _wait(written)
                written = writer.submit(write_plan, folder, shard, folder.plan_path(manifest.shards))
                manifest.shards, record.rows = manifest.shards + 1, record.rows + len(shard)
                on_rows(len(shard))
            _wait(written)
        record.shard_ranges.append((start, manifest.shards))
        record.fingerprint = source.fingerprint
    if manifest.shards > first_new:
        remove_tree(scratch := folder.staging / "planning")
        make_folder(scratch)
        with connect(scratch) as connection:
            for column in sorted(own_ids):
                _settle_collisions(connection, folder, manifest, first_new, column)
            if manifest.settings["repeats"] != "keep":
                _find_repeats(connection, folder, manifest, first_new)
        remove_tree(scratch)
    manifest.source_schema = encode_schema(
        pa.schema([known.field(f.name) if f.name in known.names else f for f in schema])
    )
    folder.write_manifest(manifest)
    return locations


def _match(manifest: Manifest, sources: Sequence[Source]) -> Iterator[tuple[Source, int]]:
    """Pair each source with its record, by content and then by name, adding records for new ones."""
    unmatched = []
    records: dict[str, list[int]] = {}
    for position, record in enumerate(manifest.inputs):
        records.setdefault(record.fingerprint, []).append(position)
    taken: set[int] = set()
    matches: dict[Source, int] = {}
    for source in sources:
        with reading(source.path):
            same = records.get(source.fingerprint)
        if not same:
            unmatched.append(source)
            continue
        matches[source] = same.pop(0) if len(same) > 1 else same[0]
        taken.add(matches[source])
        earlier = manifest.inputs[matches[source]].columns
        if earlier != source.columns:
            raise PairsiftError(
                f"{source.path} was read with the columns {earlier}. Use those, or a new output folder."
            )
    by_name = {record.name: position for position, record in enumerate(manifest.inputs) if position not in taken}
    for source in unmatched:
        if source.name in by_name and not source.is_photo_folder:
            raise _changed(str(source.path))
        matches[source] = by_name.pop(source.name, len(manifest.inputs))
        if matches[source] == len(manifest.inputs):
            manifest.inputs.append(
                InputRecord(
                    name=source.name,
                    kind=source.kind,
                    fingerprint=source.fingerprint,
                    columns=source.columns,
                    numeric_text_columns=source.numeric_text_columns,
                )
            )
    return iter(matches.items())


def _changed(name: str) -> PairsiftError:
    return PairsiftError(
        f"{name} has changed since it was first read. Restore it and put new rows in a file of another name, "
        "or use a new output folder."
    )


def _new_photos(folder: OutputFolder, record: InputRecord, source: Source) -> Iterator[pa.Table]:
    names = ["url", "mark", "caption"]
    now = pa.concat_tables(source.tables())
    before = pa.concat_tables(
        pq.read_table(arrow_input(folder.plan_path(shard)), columns=names) for shard in record.shards()
    )
    both = now.select(names).join(before, "url", join_type="inner", right_suffix="_before")
    for name in names[1:]:
        differs = pc.not_equal(both[name].fill_null(""), both[f"{name}_before"].fill_null(""))
        if edited := both.filter(differs)["url"].to_pylist():
            raise _changed(f"{source.location / min(edited)}" + (" (its caption)" if name == "caption" else ""))
    taken_down = before.filter(before["url"].is_null())["mark"].drop_null()
    known = pc.or_(pc.is_in(now["url"], before["url"].combine_chunks()), pc.is_in(now["mark"], taken_down))
    yield now.filter(pc.invert(known))


def _cut(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    rest = None
    for table in tables:
        if rest is not None and len(rest):
            schema = widen(rest.schema, table.schema)  # JSON can bring new columns and types at any row
            table = pa.concat_tables([conform(rest, schema, safe=False), conform(table, schema, safe=False)])
        whole = len(table) - len(table) % size
        yield from (table.slice(start, size) for start in range(0, whole, size))
        rest = table.slice(whole)
    if rest is not None and len(rest):
        yield rest


def _as_planned(shard: pa.Table, first_row: int, known: pa.Schema, source: Source) -> pa.Table:
    shard = shard.append_column("input_row", pa.array(np.arange(first_row, first_row + len(shard))))
    own = [field for field in shard.schema if field.name.startswith(SOURCE_PREFIX)]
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


def _find_repeats(
    connection: duckdb.DuckDBPyConnection, folder: OutputFolder, manifest: Manifest, first_new: int
) -> None:
    size, paths = manifest.settings["shard_size"], map(folder.plan_path, range(manifest.shards))
    connection.execute(
        f"""
        CREATE TEMP TABLE keys AS
        SELECT md5_number({REPEAT_TEXT[manifest.settings["repeats"]]}) AS key,
            file_index::BIGINT * {size} + file_row_number AS row_id
        FROM read_parquet($1, hive_partitioning = false) WHERE reason IS NULL AND url IS NOT NULL
        """,
        [literal_paths(connection, paths)],
    )
    repeats = connection.execute(f"""
        SELECT row_id // {size} AS shard, row_id % {size} AS position
        FROM keys JOIN (SELECT key, min(row_id) AS first FROM keys GROUP BY key HAVING count(*) > 1) USING (key)
        WHERE row_id > first AND shard >= {first_new} ORDER BY row_id
    """)
    for shard, group in groupby(streamed_rows(repeats), key=lambda row: row[0]):
        write_plan(folder, pa.table({"position": [row[1] for row in group]}), folder.repeats_path(shard))

"""A dataset in DuckDB: the views `pairs` and `rejects`, and `score`, which matches an embedding to a phrase."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.filters.conditions import ROW_ID, Roles, numbers_from_text, rows_where
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.io.sql import connect, literal_paths, quoted, quoted_text
from pairsift.curation.store.columns import PAIR_HASH, AddedColumns
from pairsift.curation.store.dataset_layout import shard_schemas
from pairsift.curation.store.snapshot import ROW_BITS, Snapshot
from pairsift.curation.store.source_columns import stored_schema
from pairsift.schemas.errors import PairsiftError

PhraseEmbedder = Callable[[str], list[float]]


def open_views(
    dataset: Snapshot, embed: PhraseEmbedder | None = None, added: Iterable[AddedColumns] = ()
) -> duckdb.DuckDBPyConnection:
    """`pairs` has the `added` columns too, and `score` needs `embed`.

    `numbered_pairs` has the stored columns and `row_id`. `wide_pairs` has those and the added ones. So for rejects.
    """
    if not dataset.generations:
        raise PairsiftError(f"{dataset.root} has no finished shard. Run the command that made it again.")
    connection = connect(memory="1GB")
    connection.execute("SET preserve_insertion_order = true")
    for part, columns in (("pairs", list(added)), ("rejects", [])):
        connection.execute(f"CREATE VIEW numbered_{part} AS {_scan(connection, dataset, part)}")
        connection.execute(f"CREATE VIEW wide_{part} AS {_widened(connection, dataset, f'numbered_{part}', columns)}")
        connection.execute(f"CREATE VIEW {part} AS SELECT * EXCLUDE row_id FROM wide_{part}")
    if embed:
        connection.create_function("embed_text", embed, [connection.dtype("VARCHAR")], connection.dtype("FLOAT[]"))
        connection.execute("CREATE MACRO score(embedding, phrase) AS list_inner_product(embedding, embed_text(phrase))")
    return connection


def pairs_as_written(connection: duckdb.DuckDBPyConnection, dataset: Snapshot) -> str:
    """SQL for the pairs with all added columns and `row_id`, in which a text list's numbers are still text."""
    stored = _scan(connection, dataset, "pairs", with_numbers=False)
    return f"({_widened(connection, dataset, f'({stored})', list(dataset.added.values()))})"


class _AddedRows:
    """Added columns in the order of the pairs. DuckDB may read them several times."""

    def __init__(self, dataset: Snapshot, columns: AddedColumns) -> None:
        self._dataset, self._columns = dataset, columns

    def __arrow_c_schema__(self) -> Any:
        return self._columns.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        tables = (self._columns.read(self._dataset.pairs_file(n), size) for n, size in self._dataset.sizes.items())
        batches = (batch for table in tables for batch in table.drop_columns(PAIR_HASH).to_batches())
        return pa.RecordBatchReader.from_batches(self._columns.schema, batches).__arrow_c_stream__(requested_schema)


def _widened(connection: duckdb.DuckDBPyConnection, dataset: Snapshot, rows: str, added: list[AddedColumns]) -> str:
    joins = ""
    for columns in added:
        connection.register(name := f"added {columns.record.name}", _AddedRows(dataset, columns))
        joins += f" POSITIONAL JOIN {quoted(name)}"
    return f"SELECT * EXCLUDE row_id, row_id FROM {rows}{joins}"


def _scan(connection: duckdb.DuckDBPyConnection, dataset: Snapshot, part: str, with_numbers: bool = True) -> str:
    manifest, shards = dataset.manifest, (part == "pairs" and dataset.shards) or dataset.generations
    paths = literal_paths(connection, (getattr(dataset.stored(shard), part) for shard in shards))
    mixed = len(manifest.inputs) > 1 or any(record.address for record in manifest.inputs)
    listing, schema = ", ".join(map(quoted_text, paths)), stored_schema(manifest)
    # Shards from before an append may lack columns. `union_by_name` would open every file each time a view is named.
    columns = f"schema = {_schema_map(connection, shard_schemas(schema)[part == 'rejects'])}, " if mixed else ""
    files = f"read_parquet([{listing}], {columns}hive_partitioning = false)"
    numeric = {name for record in manifest.inputs for name in record.numeric_text_columns}
    row_id = f"(file_index::BIGINT << {ROW_BITS}) + file_row_number"
    return f"SELECT {numbers_from_text(schema, numeric if with_numbers else ())}, {row_id} AS row_id FROM {files}"


def _schema_map(connection: duckdb.DuckDBPyConnection, schema: pa.Schema) -> str:
    """SQL that gives `read_parquet` its columns by name, with nulls for those that a file lacks."""
    with scratch_folder() as scratch:  # DuckDB gives some types another meaning in Arrow, and refuses others
        pq.write_table(schema.empty_table(), empty := scratch / "empty.parquet")
        types = connection.read_parquet(literal_paths(connection, [empty]), hive_partitioning=False).types
    fields = zip(map(quoted_text, schema.names), (quoted_text(str(kind)) for kind in types), strict=True)
    return "MAP {" + ", ".join(f"{n}: {{name: {n}, type: {kind}, default_value: NULL}}" for n, kind in fields) + "}"


def roles_of(dataset: Snapshot) -> Roles:
    return [record.columns for record in dataset.manifest.inputs]


def matching_row_ids(dataset: Snapshot, condition: str, embed: PhraseEmbedder) -> NDArray[np.int64]:
    """The sorted row ids of the pairs that meet a condition, which can read no file but the dataset's tables."""
    if not dataset.shards:
        return np.zeros(0, np.int64)
    with open_views(dataset, embed, dataset.added_named_in(condition)) as connection:
        paths = [dataset.stored(shard).pairs for shard in dataset.shards]
        connection.execute("SET allowed_paths = ?", [[*map(str, paths), *literal_paths(connection, paths)]])
        connection.execute("SET enable_external_access = false")
        with rows_where(connection, "wide_pairs", roles_of(dataset), condition) as passing:
            return np.sort(np.asarray(passing.fetchnumpy()[ROW_ID]))


def rows_for_each_pair(
    connection: duckdb.DuckDBPyConnection, dataset: Snapshot, table: str, row_id: str = "row_id"
) -> Iterator[tuple[int, pa.Table]]:
    """From a table with at most one row for each row id: for each shard, each pair's row, or nulls."""
    connection.execute(f"CREATE OR REPLACE TEMP TABLE ordered AS FROM {table} ORDER BY {row_id}")
    for position, (shard, size) in enumerate(dataset.sizes.items()):
        start = position << ROW_BITS
        rows = connection.sql(f"FROM ordered WHERE {row_id} BETWEEN {start} AND {start + size}").to_arrow_table()
        order = np.full(size, -1)
        order[rows[row_id].to_numpy() - start] = np.arange(len(rows))
        yield shard, rows.drop_columns(row_id).take(pa.array(order, mask=order < 0))

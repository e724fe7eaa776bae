"""A dataset in DuckDB: the views `pairs` and `rejects`, and `score`, which matches an embedding to a phrase."""

from collections.abc import Callable

import duckdb
import numpy as np
from numpy.typing import NDArray

from pairsift.curation.filters.conditions import ROW_ID, Roles, numbers_from_text, rows_where
from pairsift.curation.io.sql import connect, literal_paths, quoted, quoted_text
from pairsift.curation.store.snapshot import ROW_BITS, Snapshot
from pairsift.curation.store.source_columns import stored_schema
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import Manifest

PhraseEmbedder = Callable[[str], list[float]]


def open_views(dataset: Snapshot, embed: PhraseEmbedder | None = None) -> duckdb.DuckDBPyConnection:
    """Also makes `numbered_pairs` and `numbered_rejects`, which add the column `row_id`. `score` needs `embed`."""
    if not dataset.generations:
        raise PairsiftError(f"{dataset.root} has no finished shard. Run the command that made it again.")
    connection = connect(memory="1GB")
    connection.execute("SET preserve_insertion_order = true")
    for part, shards in (("pairs", dataset.shards or dataset.generations), ("rejects", dataset.generations)):
        paths = literal_paths(connection, (getattr(dataset.stored(shard), part) for shard in shards))
        connection.execute(f"CREATE VIEW numbered_{part} AS {_scan(connection, dataset.manifest, paths)}")
        connection.execute(f"CREATE VIEW {part} AS SELECT * EXCLUDE row_id FROM numbered_{part}")
    if embed:
        connection.create_function("embed_text", embed, [connection.dtype("VARCHAR")], connection.dtype("FLOAT[]"))
        connection.execute("CREATE MACRO score(embedding, phrase) AS list_inner_product(embedding, embed_text(phrase))")
    return connection


def _scan(connection: duckdb.DuckDBPyConnection, manifest: Manifest, paths: list[str]) -> str:
    mixed = len(manifest.inputs) > 1 or any(record.address for record in manifest.inputs)
    listing, schema = ", ".join(map(quoted_text, paths)), stored_schema(manifest)
    files = f"read_parquet([{listing}], union_by_name = {mixed}, hive_partitioning = false)"
    # An input none of whose rows is in these files still has its columns.
    present = connection.sql(f"FROM {files}").columns if mixed and schema else schema.names
    absent = "".join(f", NULL AS {quoted(name)}" for name in schema.names if name not in present)
    numeric = {name for record in manifest.inputs for name in record.numeric_text_columns if name in present}
    row_id = f"(file_index::BIGINT << {ROW_BITS}) + file_row_number"
    return f"SELECT {numbers_from_text(schema, numeric)}{absent}, {row_id} AS row_id FROM {files}"


def roles_of(dataset: Snapshot) -> Roles:
    return [record.columns for record in dataset.manifest.inputs]


def matching_row_ids(dataset: Snapshot, condition: str, embed: PhraseEmbedder) -> NDArray[np.int64]:
    """The sorted row ids of the pairs that meet a condition, which can read no file but the dataset's tables."""
    if not dataset.shards:
        return np.zeros(0, np.int64)
    with open_views(dataset, embed) as connection:
        paths = [dataset.stored(shard).pairs for shard in dataset.shards]
        connection.execute("SET allowed_paths = ?", [[*map(str, paths), *literal_paths(connection, paths)]])
        connection.execute("SET enable_external_access = false")
        with rows_where(connection, "numbered_pairs", roles_of(dataset), condition) as passing:
            return np.sort(np.asarray(passing.fetchnumpy()[ROW_ID]))

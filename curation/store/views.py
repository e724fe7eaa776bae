"""A dataset in DuckDB: the views `pairs` and `rejects`, and `score`, which matches an embedding to a phrase."""

from collections.abc import Callable

import duckdb
import pyarrow as pa

from pairsift.curation.io.sql import connect, literal_paths, quoted, quoted_text
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import stored_schema
from pairsift.schemas.errors import PairsiftError

# A pair's row_id is its shard's position among `Snapshot.shards`, shifted by this, plus its row.
ROW_BITS = 20


def open_views(dataset: Snapshot, embed: Callable[[str], list[float]] | None = None) -> duckdb.DuckDBPyConnection:
    """There is also `numbered_pairs`, which is `pairs` with the column `row_id`."""
    if not dataset.generations:
        raise PairsiftError(f"{dataset.root} has no finished shard. Run the command that made it again.")
    connection = connect(memory="1GB")
    connection.execute("SET preserve_insertion_order = true")
    # A text list's cells are stored as written, and compared as numbers where they are numbers.
    listed = {name for record in dataset.manifest.inputs for name in record.numeric_text_columns}
    numeric = {f.name for f in stored_schema(dataset.manifest) if f.name in listed and f.type == pa.string()}
    mixed = len(dataset.manifest.inputs) > 1
    for view, part, shards in (
        ("numbered_pairs", "pairs", dataset.shards or dataset.generations),
        ("rejects", "rejects", dataset.generations),
    ):
        paths = literal_paths(connection, (getattr(dataset.stored(shard), part) for shard in shards))
        listing = ", ".join(map(quoted_text, paths))
        scan = f"read_parquet([{listing}], union_by_name = {mixed}, hive_partitioning = false)"
        present = sorted(numeric.intersection(connection.sql(f"FROM {scan}").columns)) if numeric else []
        casts = ", ".join(f"try_cast({quoted(name)} AS DOUBLE) AS {quoted(name)}" for name in present)
        row_id = f", (file_index::BIGINT << {ROW_BITS}) + file_row_number AS row_id" if part == "pairs" else ""
        connection.execute(
            f"CREATE VIEW {view} AS SELECT * {f'REPLACE ({casts})' if casts else ''}{row_id} FROM {scan}"
        )
    connection.execute("CREATE VIEW pairs AS SELECT * EXCLUDE row_id FROM numbered_pairs")
    if embed:
        _add_score(connection, embed)
    return connection


def _add_score(connection: duckdb.DuckDBPyConnection, embed: Callable[[str], list[float]]) -> None:
    connection.create_function("embed_text", embed, [connection.dtype("VARCHAR")], connection.dtype("FLOAT[]"))
    connection.execute("CREATE MACRO score(embedding, phrase) AS list_inner_product(embedding, embed_text(phrase))")

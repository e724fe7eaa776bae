"""`select`'s rules, each a query that adds to the table `verdicts`. A pair gets the first reason that applies."""

from collections.abc import Collection

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.filters.conditions import ROW_ID, rows_where
from pairsift.curation.io.files import atomic_write
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.sql import quoted_text
from pairsift.curation.shards.deriving import verdicts_path
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.snapshot import ROW_BITS, Snapshot
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.views import open_views, roles_of
from pairsift.schemas.dataset_options import SelectOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import DEFAULT_MODEL
from pairsift.schemas.reasons import Reason


def check_rules(dataset: Snapshot, options: SelectOptions) -> None:
    """Before the output is begun, so that a mistyped rule does not claim the folder."""
    if (options.dedup or options.exclude) and options.cosine is None and dataset.model.name != DEFAULT_MODEL:
        raise PairsiftError(f"The default cosines suit only OpenAI's ViT-B/32. Give --cosine for {dataset.model.name}.")
    if options.where:
        dataset.require_complete(dataset.added_named_in(options.where))
        with open_views(
            dataset, phrase_embedder(dataset.model, options), dataset.added_named_in(options.where)
        ) as connection:
            _find_passing(connection, dataset, options.where, "(FROM wide_pairs LIMIT 100)")


def write_verdicts(
    dataset: Snapshot, others: dict[str, Snapshot], options: SelectOptions, folder: OutputFolder
) -> None:
    with open_views(
        dataset, phrase_embedder(dataset.model, options), dataset.added_named_in(options.where)
    ) as connection:
        connection.execute("""
            CREATE TEMP TABLE verdicts (row_id BIGINT, reason TEXT, detail TEXT);
            CREATE TEMP VIEW remaining AS FROM numbered_pairs ANTI JOIN verdicts USING (row_id)
        """)
        _by_column(connection, dataset, options)
        if others or options.dedup:
            _by_copies(connection, dataset, others, options)
        if options.sample:
            left = dataset.pairs - connection.execute("SELECT count(*) FROM verdicts").fetchall()[0][0]
            count = round(options.sample * left if options.sample < 1 else options.sample)
            rest = f"(SELECT row_id FROM remaining ORDER BY md5('{options.seed} ' || uid), row_id OFFSET {count})"
            _drop(connection, rest, Reason.NOT_SAMPLED)
        connection.execute("CREATE TEMP TABLE ordered AS FROM verdicts ORDER BY row_id")
        for position, (shard, size) in enumerate(dataset.sizes.items()):
            start = position << ROW_BITS
            verdicts = connection.sql(f"""
                SELECT reason, detail FROM range({start}, {start + size}) AS own(row_id)
                LEFT JOIN (FROM ordered WHERE row_id BETWEEN {start} AND {start + size}) USING (row_id) ORDER BY row_id
            """).to_arrow_table()
            with atomic_write(verdicts_path(folder, shard)) as temporary:
                pq.write_table(verdicts, temporary)


def _drop(connection: duckdb.DuckDBPyConnection, rows: str, reason: Reason, detail: str = "''") -> None:
    connection.execute(f"""INSERT INTO verdicts SELECT row_id, '{reason}', {detail}
        FROM (FROM {rows}) ANTI JOIN verdicts USING (row_id)""")


def _find_passing(connection: duckdb.DuckDBPyConnection, dataset: Snapshot, condition: str, rows: str) -> None:
    """Make the table `passing`, with the row ids of those of `rows` that meet the condition."""
    with rows_where(connection, rows, roles_of(dataset), condition, f"{ROW_ID} AS row_id") as passing:
        passing.create("passing")


def _by_column(connection: duckdb.DuckDBPyConnection, dataset: Snapshot, options: SelectOptions) -> None:
    if options.where:
        _find_passing(connection, dataset, options.where, "wide_pairs")
        _drop(connection, "numbered_pairs ANTI JOIN passing USING (row_id)", Reason.CONDITION, "'--where is not true'")
    if options.threshold is not None or options.top_fraction:
        _drop(connection, "numbered_pairs WHERE similarity IS NULL", Reason.NO_CAPTION, "'no score'")
    if options.threshold is not None:
        _drop(
            connection,
            f"numbered_pairs WHERE similarity::DOUBLE < {options.threshold!r}::DOUBLE",
            Reason.LOW_SIMILARITY,
        )
    if options.top_fraction:
        count = round(options.top_fraction * dataset.pairs)
        rest = f"(SELECT row_id FROM numbered_pairs ORDER BY similarity DESC NULLS LAST, uid, row_id OFFSET {count})"
        _drop(connection, rest, Reason.LOW_SIMILARITY, f"'outside the top {options.top_fraction}'")


def _by_copies(
    connection: duckdb.DuckDBPyConnection, dataset: Snapshot, others: dict[str, Snapshot], options: SelectOptions
) -> None:
    from pairsift.curation.subsets.duplicates import find_copies, near_copies_of

    cosine = options.cosine
    for name, other in others.items():
        with open_views(other) as theirs:
            connection.register("theirs", theirs.sql("SELECT DISTINCT sha256 FROM pairs").to_arrow_table())
        detail = quoted_text(f"like an image of {name}")
        _drop(connection, "numbered_pairs SEMI JOIN theirs USING (sha256)", Reason.EXCLUDED, detail)
        if cosine != 1:
            row_ids = np.asarray(
                connection.execute("SELECT row_id FROM remaining ORDER BY row_id").fetchnumpy()["row_id"]
            )
            connection.register("alike", pa.table({"row_id": near_copies_of(other, dataset, row_ids, cosine)}))
            _drop(connection, "alike", Reason.EXCLUDED, detail)
    if options.dedup:
        find_copies(connection, dataset, "remaining", cosine)
        for reason, exact in ((Reason.DUPLICATE, True), (Reason.NEAR_DUPLICATE, False)):
            rows = f"numbered_pairs JOIN copies USING (image_id) WHERE exact = {exact}"
            _drop(connection, rows, reason, "'of image ' || original")


def require_same_verdicts(parent: Snapshot, folder: OutputFolder, shards: Collection[int]) -> None:
    """For shards that an earlier run wrote. A condition can read other files, and those may have changed since."""
    for shard in parent.shards.keys() & shards:
        verdicts = read_table(verdicts_path(folder, shard), ["reason"])["reason"].to_pylist()
        rejects = read_table(StoredShard(folder, shard).rejects, ["key", "reason"])
        stored = dict(zip(*(column.to_pylist() for column in rejects.columns), strict=True))
        for key, reason in zip(parent.read(shard, ["key"])["key"].to_pylist(), verdicts, strict=True):
            if stored.get(key) not in (reason, Reason.TAKEN_DOWN):
                folder.clear_staging()
                raise PairsiftError(
                    f"--where now keeps other rows than when {folder.root} was made: it reads a file that has "
                    "changed, or is random. Use a new folder."
                )

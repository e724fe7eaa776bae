"""Train, validation and test sets that share no image, and no near-copy of one."""

import duckdb

from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.subsets.duplicates import find_copies
from pairsift.curation.subsets.near_copies import rule_for
from pairsift.schemas.dataset_options import SplitOptions
from pairsift.schemas.errors import PairsiftError


def assign_parts(
    shuffler: Shuffler, connection: duckdb.DuckDBPyConnection, dataset: Snapshot, options: SplitOptions
) -> None:
    """Make the table `parts(row_id, part)`. Groups of copies are dealt out in a random order until a part is full."""
    find_copies(shuffler, connection, dataset, "numbered_pairs", rule_for(options.cosine, dataset))
    val, test = (share * dataset.pairs for share in (options.val, options.val + options.test))
    connection.execute(f"""
        CREATE TEMP TABLE parts AS WITH members AS (
            SELECT row_id, coalesce(original, image_id) AS picture FROM numbered_pairs LEFT JOIN copies USING (image_id)
        ), dealt AS (
            SELECT picture, sum(count(*)) OVER (ORDER BY md5('{options.seed} ' || picture)) - count(*) / 2 AS middle
            FROM members GROUP BY picture
        )
        SELECT row_id, CASE WHEN middle <= {val} THEN 'val' WHEN middle <= {test} THEN 'test' ELSE 'train' END AS part
        FROM members JOIN dealt USING (picture)
    """)
    filled = {part for (part,) in connection.sql("SELECT DISTINCT part FROM parts").fetchall()}
    if empty := [part for part in parts_of(options) if part not in filled]:
        raise PairsiftError(f"{dataset.root} has too few different images to put any in {empty[0]}. Change the shares.")


def parts_of(options: SplitOptions) -> list[str]:
    return ["train", *(part for part in ("val", "test") if getattr(options, part))]

"""Finding "image unavailable" pictures, which takes the whole output."""

from pathlib import Path

from pairsift.curation.sql import connect, literal_paths

# Distinct URLs, and distinct captions, behind which one flat picture must stand.
MIN_SIGHTINGS = 10


def find_placeholders(tables: list[Path], threshold: float | None, scratch: Path) -> dict[str, list[str]]:
    """For each table with rows still to be marked, the SHA-256 sums of the placeholders in it.

    A photo is never one, however many URLs serve it. Nor is a logo whose captions mostly pass the threshold.
    """
    described = "false" if threshold is None else f"avg((similarity >= {threshold})::INTEGER) > 0.5"
    with connect(scratch) as connection:
        return dict(
            connection.execute(
                f"""
                WITH flat_rows AS (
                    SELECT * FROM read_parquet($1, union_by_name = true, hive_partitioning = false, filename = '#table')
                    WHERE flat AND url ILIKE 'http%://%'
                )
                SELECT "#table", list(DISTINCT sha256) FROM flat_rows
                WHERE coalesce(reason, 'low_similarity') = 'low_similarity' AND sha256 IN (
                    SELECT sha256 FROM flat_rows GROUP BY sha256
                    HAVING count(DISTINCT url) >= {MIN_SIGHTINGS}
                        AND count(DISTINCT coalesce(caption, url)) >= {MIN_SIGHTINGS}
                        AND NOT coalesce({described}, false)
                )
                GROUP BY "#table"
            """,
                [literal_paths(tables)],
            ).fetchall()
        )

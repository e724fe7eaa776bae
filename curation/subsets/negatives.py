"""Hard negatives: each pair's nearest captions and images, less those that may be true of it."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.index.exact import widened
from pairsift.curation.index.items import read_items
from pairsift.curation.index.searching import Searcher
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.io.sql import literal_paths
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.subsets.duplicates import find_copies
from pairsift.curation.subsets.near_copies import NearCopyRule
from pairsift.schemas.index import ID_COLUMN, MODALITIES, OTHER

# Further candidates, to make up for the positives and copies among the nearest.
SPARE = 25
_QUERIES_AT_A_TIME = 1024
_CANDIDATES = pa.schema(
    dict.fromkeys(["among", "query", "image_id", "caption_id", "key", "caption"], pa.string()) | {"score": pa.float32()}
)


@dataclass(frozen=True)
class CandidatesTask:
    shard: int
    count: int
    target: Path


class Searchers:
    """What a worker's tasks share."""

    def __init__(self, dataset: Snapshot) -> None:
        self.dataset, self.among = dataset, {modality: Searcher(dataset, modality) for modality in MODALITIES}

    def close(self) -> None:
        self.among.clear()


def write_candidates(task: CandidatesTask, searchers: Searchers) -> None:
    with atomic_write(task.target) as temporary, pq.ParquetWriter(temporary, _CANDIDATES) as writer:
        for kind in MODALITIES:
            items, vectors = read_items(searchers.dataset, task.shard, kind, None)
            ids = items[ID_COLUMN[kind]].to_pylist()
            for start in range(0, len(ids), _QUERIES_AT_A_TIME):
                part = slice(start, start + _QUERIES_AT_A_TIME)
                found = searchers.among[OTHER[kind]].search(widened(vectors[part]), kind, task.count + SPARE)
                rows = [
                    {**hit, "among": OTHER[kind], "query": query}
                    for query, hits in zip(ids[part], found, strict=True)
                    for hit in hits
                ]
                writer.write_table(pa.Table.from_pylist(rows, _CANDIDATES))


def write_negatives(
    shuffler: Shuffler, dataset: Snapshot, tasks: list[CandidatesTask], positives: pa.Table, output: Path
) -> None:
    """A picture is a group of copies, and a text is a caption whatever its id, case and spacing."""
    with open_views(dataset) as connection:
        rule = NearCopyRule.of(None, dataset)._replace(is_thorough=False)
        find_copies(shuffler, connection, dataset, "numbered_pairs", rule)
        connection.register("further", positives)
        connection.execute(r"""
            CREATE TEMP TABLE pictures AS
                SELECT image_id, coalesce(original, image_id) AS picture FROM images LEFT JOIN copies USING (image_id);
            CREATE TEMP TABLE texts AS
                SELECT caption_id, min(md5_number(lower(trim(regexp_replace(caption, '\s+', ' ', 'g'))))) AS text
                FROM pairs WHERE caption IS NOT NULL GROUP BY caption_id;
            CREATE TEMP TABLE known AS SELECT DISTINCT picture, text
                FROM (SELECT image_id, caption_id FROM pairs UNION ALL SELECT image_id, caption_id FROM further)
                JOIN pictures USING (image_id) JOIN texts USING (caption_id)
        """)
        for task in tasks:
            rows = connection.sql(
                f"""
                WITH wrong AS (
                    SELECT found.* FROM read_parquet($1, hive_partitioning = false) found
                    JOIN pictures ON pictures.image_id = if(among = 'images', found.image_id, query)
                    JOIN texts ON texts.caption_id = if(among = 'images', query, found.caption_id)
                    ANTI JOIN known USING (picture, text)
                    QUALIFY row_number() OVER (PARTITION BY among, query, picture, text ORDER BY score DESC, key) = 1
                ), captions AS (
                    SELECT query AS image_id,
                        list(struct_pack(caption_id, caption, score) ORDER BY score DESC, key) AS hits
                    FROM wrong WHERE among = 'captions' GROUP BY query
                ), others AS (
                    SELECT query AS caption_id, list(struct_pack(image_id, key, score) ORDER BY score DESC, key) AS hits
                    FROM wrong WHERE among = 'images' GROUP BY query
                )
                SELECT uid, key, image_id, caption_id, coalesce(captions.hits[:{task.count}], []) AS negative_captions,
                    coalesce(others.hits[:{task.count}], []) AS negative_images
                FROM read_parquet($2, hive_partitioning = false)
                LEFT JOIN captions USING (image_id) LEFT JOIN others USING (caption_id) ORDER BY key
                """,
                params=[literal_paths(connection, [path]) for path in (task.target, dataset.stored(task.shard).pairs)],
            ).to_arrow_table()
            with atomic_write(output / f"{shard_name(task.shard)}.parquet") as temporary:
                pq.write_table(rows, temporary)

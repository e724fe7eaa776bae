"""`merge`: the shards of several datasets, one after another, under new numbers and keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.sql import connect
from pairsift.curation.io.tables import conform, widen, with_columns
from pairsift.curation.planning.collisions import HASH_LIKE
from pairsift.curation.planning.ids import SUFFIX_DIGITS
from pairsift.curation.shards.deriving import DeriveTask, verdicts_path
from pairsift.curation.store.dataset_layout import shard_files, shard_schemas
from pairsift.curation.store.folder import OutputFolder, key_of, position_of
from pairsift.curation.store.shard_tables import ShardTables
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import encode_schema, stored_schema
from pairsift.curation.store.views import open_views, rows_for_each_pair
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import Manifest, Step
from pairsift.schemas.reasons import Reason

# For each of a pair's ids, what it stands for.
_THINGS = {
    "image_id": "coalesce(sha256, url)",
    "caption_id": "caption",
    "uid": "concat(coalesce(sha256, url), caption)",
}


@dataclass(frozen=True)
class MergeTask:
    origin: DeriveTask
    shard: int
    shard_size: int
    source_schema: pa.Schema


def merged_manifest(datasets: Sequence[Snapshot], step: Step) -> Manifest:
    first, manifests = datasets[0], [dataset.manifest for dataset in datasets]
    for dataset in datasets:
        if (dataset.require_model_of(first).has_images, dataset.image_extension) != (
            first.has_images,
            first.image_extension,
        ):
            raise PairsiftError(f"{dataset.root} and {first.root} do not store their images in the same format.")
    inputs, start = [], 0
    for manifest in manifests:
        for record in manifest.inputs:
            ranges = [(start + low, start + high) for low, high in record.shard_ranges]
            inputs.append(record.model_copy(update={"shard_ranges": ranges}))
        start += manifest.shards
    thresholds = {manifest.threshold for manifest in manifests}
    return Manifest(
        kind="derived",
        model=first.model,
        threshold=thresholds.pop() if len(thresholds) == 1 else None,
        settings=first.manifest.settings | {"shard_size": max(each.settings["shard_size"] for each in manifests)},
        inputs=inputs,
        shards=start,
        steps=[step],
        source_schema=encode_schema(reduce(widen, map(stored_schema, manifests))),
    )


def write_changes(datasets: Sequence[Snapshot], folder: OutputFolder) -> None:
    """For each new shard: its pairs that an earlier dataset has too, and its ids that mean something else there."""
    with connect(memory="1GB") as connection:
        things = ", ".join(f"{name}, md5({thing}) AS {name}_thing" for name, thing in _THINGS.items())
        for number, dataset in enumerate(datasets):
            with open_views(dataset) as own:
                connection.register(
                    "own", own.sql(f"SELECT {number} AS n, row_id, {things} FROM numbered_pairs").to_arrow_reader()
                )
                connection.execute("INSERT INTO ids FROM own" if number else "CREATE TEMP TABLE ids AS FROM own")
        joins = " ".join(
            f"""LEFT JOIN (SELECT {name}, min(n) AS {name}_n, arg_min({name}_thing, (n, row_id)) AS {name}_first
            FROM ids GROUP BY {name}) USING ({name})"""
            for name in _THINGS
        )
        collides = {
            name: f"(n > {name}_n AND {name}_thing != {name}_first AND {name} !~ '{HASH_LIKE}')" for name in _THINGS
        }
        renamed = ", ".join(
            f"if({collides[name]}, {name} || '~' || {name}_thing[:{SUFFIX_DIGITS}], NULL) AS {name}" for name in _THINGS
        )
        # Two later datasets may give the same new id to the same pair.
        connection.execute(f"""
            CREATE TEMP TABLE changes AS SELECT n, row_id, {renamed},
                if(n > min(n) OVER (PARTITION BY uid, if({collides["uid"]}, uid_thing, '')),
                    '{Reason.REPEAT}', NULL) AS reason,
                'of a pair in an earlier dataset' AS detail
            FROM ids {joins}
        """)
        start = 0
        for number, dataset in enumerate(datasets):
            for shard, rows in rows_for_each_pair(
                connection, dataset, f"(SELECT * EXCLUDE n FROM changes WHERE n = {number})"
            ):
                with atomic_write(verdicts_path(folder, start + shard)) as temporary:
                    pq.write_table(rows, temporary)
            start += dataset.manifest.shards


def merge_shard(task: MergeTask) -> None:
    origin, folder = task.origin, task.origin.folder
    if folder.is_committed(task.shard, origin.generation):
        return
    tables, parent = (
        ShardTables.read(origin.parent),
        origin.parent.folder.commit_of(origin.shard, origin.parent_generation),
    )
    origin.require_unchanged()

    def renumbered(rows: pa.Table, schema: pa.Schema) -> pa.Table:
        keys = [key_of(task.shard, position_of(key, origin.shard), task.shard_size) for key in rows["key"].to_pylist()]
        return conform(with_columns(rows, key=pa.array(keys, pa.string())), schema, safe=False)

    tables.pairs, tables.rejects = map(
        renumbered, (tables.pairs, tables.rejects), shard_schemas(task.source_schema), strict=True
    )
    if len(pairs := tables.pairs):
        changes = read_table(verdicts_path(folder, task.shard))
        tar = pc.if_else(pairs["image_tar"].is_valid(), shard_files(task.shard).images, None)
        tables.pairs = with_columns(
            pairs, image_tar=tar, **{name: pc.coalesce(changes[name], pairs[name]) for name in _THINGS}
        )
        tables.reject(changes)
    tables.shard, tables.relabelled_as = task.shard, origin.image_extension
    tables.commit(folder, origin.generation, origin.threshold, bool(parent and parent.exact), "merge")

"""Ids that inputs bring with them, where one id stands for two things. Two lists may each count from 1.

The id stays with the first thing that has it. For any other it gets a suffix, made from that thing.
"""

from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.shared_keys import Shards, by_shard, judge_shared_keys, key_columns, query, shard_groups
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.io.sql import quoted_text
from pairsift.curation.io.tables import with_columns
from pairsift.curation.planning.ids import SUFFIX_DIGITS
from pairsift.curation.planning.plan_files import query_plan, read_plan, write_plan
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.manifest import Manifest

_COLUMNS = ["url", "caption", "mark", "member", "offset", "length", "reason"]
# Hashes and UUIDs do not collide by accident, so they are taken at their word.
HASH_LIKE = "^[0-9a-fA-F-]{32,}$"
# What is known of an image's bytes before they are read: a file's mark, or a size in a tar.
_CONTENT = """CASE WHEN mark IS NULL THEN NULL
    WHEN "offset" IS NULL AND member IS NULL THEN mark
    ELSE length::TEXT END"""
# What tells images apart. For one with no URL in a Parquet file or among embeddings, only the input's folder does.
_IMAGE = f"CASE WHEN mark IS NULL THEN url ELSE coalesce({_CONTENT}, folder) END"


class _Rule(NamedTuple):
    thing: str
    # A second text to compare, and when two different things under one id count as a collision.
    other: str
    collides: str


class _Owner(NamedTuple):
    """A range of shards, and the input that they came from."""

    start: int
    stop: int
    input: int
    folder: str


_RULES = {
    # A list may give one image a URL for each caption, so within a list only other content is another image.
    "image_id": _Rule(_IMAGE, _CONTENT, "ids.input != first.input OR ids.other IS DISTINCT FROM first.other"),
    "caption_id": _Rule("caption", "''", "true"),
    # A list may give a pair again with a new URL, or a new caption. That is a repeat.
    "uid": _Rule(_IMAGE, f"coalesce(caption, {_IMAGE})", "ids.input != first.input AND ids.other != first.other"),
}


def columns_that_may_collide(rows: pa.Table) -> list[str]:
    return [name for name in _RULES if pc.all(pc.match_substring_regex(rows[name], HASH_LIKE)).as_py() is False]


def settle_collisions(
    shuffler: Shuffler, folder: OutputFolder, manifest: Manifest, first_new: int, column: str
) -> KeyHistory:
    """Give the suffixes to the ids in that column of the new shards."""
    size, history = manifest.settings["shard_size"], KeyHistory(folder.keys_folder / column)
    owners = [
        _Owner(start, stop, n, record.name.rpartition("/")[0].partition("/")[0])
        for n, record in enumerate(manifest.inputs)
        for start, stop in record.shard_ranges
    ]
    groups = shard_groups(range(history.stop, manifest.shards), lambda _: size)
    read, judge = partial(_ids, folder, owners, column), partial(_colliding, column, first_new)
    colliding = judge_shared_keys(shuffler, groups, size, read, judge, history)
    shuffler.each(partial(_add_suffixes, folder, column), colliding)
    return history


def _ids(folder: OutputFolder, owners: list[_Owner], column: str, shards: Shards) -> pa.Table:
    rule, found = _RULES[column], []
    for owner in owners:
        if own := range(max(owner.start, shards[0]), min(owner.stop, shards[-1] + 1)):
            ids = f"""FROM (
                SELECT {key_columns(column)}, shard, position, {owner.input}::INTEGER AS input,
                    md5_number_lower({rule.thing}) AS thing, md5_number_lower({rule.other}) AS other
                FROM (SELECT *, {quoted_text(owner.folder)} AS folder FROM rows)
                WHERE {column} !~ '{HASH_LIKE}' AND coalesce(reason, 'taken_down') = 'taken_down'
            ) WHERE thing IS NOT NULL"""
            found.append(query_plan(folder, [column, *_COLUMNS], ids, list(own)))
    return pa.concat_tables(found)


def _colliding(column: str, first_new: int, rows: pa.Table) -> pa.Table:
    sql = f"""
        WITH first AS (FROM rows QUALIFY row_number() OVER (PARTITION BY key, rest ORDER BY shard, position) = 1)
        SELECT ids.shard, ids.position, ids.thing FROM rows ids JOIN first USING (key, rest)
        WHERE ids.shard >= {first_new} AND ids.thing != first.thing AND ({_RULES[column].collides})"""
    return query(sql, rows)


def _add_suffixes(folder: OutputFolder, column: str, colliding: Bucket) -> None:
    for shard, found in by_shard(colliding.read()).items():
        rows = read_plan(folder, shard)[0]
        ids = rows[column].to_pylist()
        for position, thing in zip(found["position"].to_pylist(), found["thing"].to_pylist(), strict=True):
            suffix = f"~{thing:016x}"[: 1 + SUFFIX_DIGITS]
            ids[position] = ids[position].removesuffix(suffix) + suffix  # the task may have run before
        write_plan(folder, with_columns(rows, **{column: pa.array(ids, pa.string())}), folder.plan_path(shard))

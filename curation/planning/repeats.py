"""Rows that repeat an earlier row, in any input."""

from functools import partial

from pairsift.curation.io.atomic import flushing
from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.shared_keys import Shards, by_shard, judge_shared_keys, key_columns, later_rows, shard_groups
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.planning.ids import REPEAT_TEXT
from pairsift.curation.planning.plan_files import (
    add_stale,
    positions_table,
    query_plan,
    read_positions,
    write_plan_file,
)
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.locking import require_lease
from pairsift.schemas.manifest import Manifest

_COLUMNS = ["uid", "image_id", "caption_id", "url", "mark", "caption", "reason"]


def find_repeats(
    shuffler: Shuffler, folder: OutputFolder, manifest: Manifest, first_new: int, in_all: bool
) -> KeyHistory:
    """For the shards from `first_new` on, or `in_all` once a folder has changed: a row's first copy may have gone."""
    size, history = manifest.settings["shard_size"], KeyHistory(folder.keys_folder / "repeats")
    keys = f"""SELECT {key_columns(REPEAT_TEXT[manifest.settings["repeats"]])}, shard, position
        FROM rows WHERE reason IS NULL AND url IS NOT NULL"""
    groups = shard_groups(range(history.stop, manifest.shards), lambda _: size)
    read = partial(query_plan, folder, _COLUMNS, keys)
    repeats = judge_shared_keys(shuffler, groups, size, read, later_rows, history)
    shuffler.each(partial(_record, folder, first_new, in_all), list(zip(groups, repeats, strict=True)))
    return history


def _record(folder: OutputFolder, first_new: int, in_all: bool, task: tuple[Shards, Bucket]) -> None:
    repeats = by_shard(task[1].read())
    require_lease(folder.state)
    with flushing() as flush_later:
        for shard in task[0]:
            path = folder.repeats_path(shard)
            positions = set(repeats[shard]["position"].to_pylist() if shard in repeats else ())
            if shard >= first_new and positions:
                write_plan_file(positions_table(positions), path, flush_later)
            elif shard < first_new and in_all and (changed := positions ^ set(read_positions(path))):
                add_stale(folder, shard, changed)
                write_plan_file(positions_table(positions), path)

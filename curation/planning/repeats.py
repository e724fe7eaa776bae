"""Rows that repeat an earlier row, in any input."""

from functools import partial

from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.shared_keys import Shards, by_shard, judge_shared_keys, key_columns, later_rows, shard_groups
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.planning.ids import REPEAT_TEXT
from pairsift.curation.planning.plan_files import add_stale, query_plan, read_positions, write_positions
from pairsift.curation.store.folder import OutputFolder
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
    for shard in (shard for shard in task[0] if in_all or shard >= first_new):
        path, positions = (
            folder.repeats_path(shard),
            set(repeats[shard]["position"].to_pylist() if shard in repeats else ()),
        )
        if changed := positions ^ set(read_positions(path) if shard < first_new else ()):
            if shard < first_new:
                add_stale(folder, shard, changed)
            write_positions(folder, positions, path)

"""`remove`: show what a list covers, record the list, sweep the shards, and bring the index into line.

Each stage can be run again, so a killed run is finished by the next `remove` or `curate`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.snapshot import Snapshot, read_dataset_manifest
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.takedowns import Takedowns
from pairsift.curation.upkeep.matching import Matches, SweepTask, find_matches, has_newly_hashed_rows
from pairsift.curation.upkeep.removing import sweep_shard
from pairsift.pipelines.each import run_shard_work
from pairsift.pipelines.inherited_columns import realign_columns
from pairsift.pipelines.progress import Progress
from pairsift.schemas.dataset_options import RemovalSummary, RemoveOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import RunOptions
from pairsift.schemas.reasons import Reason


def remove(
    root: Path,
    listed: Mapping[str, list[str]],
    options: RemoveOptions,
    confirm: Callable[[RemovalSummary], bool],
    progress: Progress,
) -> RemovalSummary:
    """`listed` has the entries for each line of the user's list. Nothing is written until `confirm` agrees."""

    def match() -> tuple[Snapshot, Takedowns, Matches]:
        dataset = Snapshot(root)
        stored, shards = Takedowns.of(dataset.folder), range(dataset.manifest.shards)
        tasks = [SweepTask(dataset.stored(shard), dataset.generations.get(shard)) for shard in shards]
        wanted = stored.plus(chain.from_iterable(listed.values()))
        return dataset, stored, find_matches(tasks, wanted, options.only_listed)

    progress.stage("Matching the list")
    dataset, stored, matches = match()
    if not confirm(removal := matches.summary(listed, stored)):
        return removal
    with (folder := dataset.folder).exclusive():
        if dataset.has_changed(look_now=True) or Takedowns.of(folder) != stored:
            _, stored, matches = match()
        folder.clear_staging()  # a killed attempt may hold the rows too
        matches.takedowns.save(folder)
        _sweep_shards(folder, _tasks(folder, matches.shards), options, progress)
        if find_matches(_tasks(folder, matches.shards), matches.takedowns, only_listed=True).shards:
            raise PairsiftError("Some rows were not removed. Run the same command again.")
        folder.clear_staging()
    return matches.summary(listed, stored).model_copy(update={"applied": True})


def block(folder: OutputFolder, entries: Iterable[str]) -> Takedowns:
    """Add to a folder's takedowns, for a run that holds its lock and will end with `sweep`."""
    stored = Takedowns.of(folder)
    if (takedowns := stored.plus(entries)) is not stored:
        with suppress(PairsiftError):  # a damaged shard is mended by this run, and then swept
            takedowns = find_matches(_tasks(folder, folder.generations()), takedowns, only_listed=True).takedowns
        takedowns.save(folder)
    return takedowns


def sweep(folder: OutputFolder, takedowns: Takedowns, options: RunOptions, progress: Progress) -> None:
    """For the end of a run that holds the folder's lock, and has saved `takedowns` in it."""
    # An image that is listed by its hash is known only once it has been read. Other rows may name the same file.
    taken_down = [commit.shard for commit in folder.latest_commits() if commit.counts.get(Reason.TAKEN_DOWN)]
    tasks = list(filter(has_newly_hashed_rows, _tasks(folder, taken_down)))
    if (further := find_matches(tasks, takedowns, only_listed=True).takedowns) is not takedowns:
        further.save(folder)
    _sweep_shards(folder, _tasks(folder), options, progress)


def _sweep_shards(folder: OutputFolder, tasks: list[SweepTask], options: RunOptions, progress: Progress) -> None:
    progress.stage("Applying takedowns")
    if tasks:
        run_shard_work(sweep_shard, tasks, options, setup=partial(_takedowns_for_worker, folder))
    if (folder.root / "columns").exists():
        realign_columns(Snapshot(folder.root), options)
    if (folder.root / "index").exists():
        from pairsift.pipelines.index import update

        progress.stage("Updating the index")
        update(Snapshot(folder.root), options, purging=True)


def _takedowns_for_worker(folder: OutputFolder, _cores: int, _number: int) -> Takedowns:
    return Takedowns.of(folder)


def _tasks(folder: OutputFolder, shards: Collection[int] | None = None) -> list[SweepTask]:
    generations = folder.generations()
    shards = range(read_dataset_manifest(folder.root)[0].shards) if shards is None else shards
    return [SweepTask(StoredShard(folder, shard), generations.get(shard)) for shard in sorted(shards)]

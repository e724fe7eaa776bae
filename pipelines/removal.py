"""`remove`: show what a list covers, record the list, sweep the shards, and bring the index into line.

Each stage can be run again, so a killed run is finished by the next `remove` or `curate`.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from pairsift.curation.store.dataset import Dataset, read_dataset_manifest
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.takedowns import Takedowns
from pairsift.curation.upkeep.removing import SweepTask, due_rows, same_image_entries, sweep_shard
from pairsift.pipelines.each import run_shard_work
from pairsift.pipelines.progress import Progress
from pairsift.schemas.dataset_options import Removal, RemoveOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import RunOptions

_EXAMPLES = 10


def remove(
    root: Path, listed: Takedowns, options: RemoveOptions, confirm: Callable[[Removal], bool], progress: Progress
) -> Removal:
    folder = Dataset(root).folder
    with folder.exclusive():
        progress.stage("Matching the list")
        takedowns, tasks = Takedowns.of(folder).plus(listed.entries), _tasks(folder)
        removal, affected, further = _match(tasks, takedowns)
        if not options.only_listed and (further := further - takedowns.entries):
            takedowns, matched = takedowns.plus(further), removal.pairs + removal.rejects
            removal, affected, _ = _match(tasks, takedowns)
            removal.same_image = removal.pairs + removal.rejects - matched
        if confirm(removal):
            takedowns.save(folder)
            sweep(folder, takedowns, options, progress, affected)
            folder.clear_staging()  # a killed attempt may hold the rows too
            removal.applied = True
    return removal


def sweep(
    folder: OutputFolder,
    takedowns: Takedowns,
    options: RunOptions,
    progress: Progress,
    tasks: list[SweepTask] | None = None,
) -> None:
    """For a run that holds the folder's lock, and has saved `takedowns` in it."""
    progress.stage("Applying takedowns")
    if tasks := _tasks(folder) if tasks is None else tasks:
        run_shard_work(sweep_shard, tasks, options)
    if (folder.root / "index").exists():
        from pairsift.pipelines.index import purge

        progress.stage("Updating the index")
        purge(Dataset(folder.root), options)
    if isinstance(options, RemoveOptions) and _match(_tasks(folder, tasks), takedowns)[1]:
        raise PairsiftError("Some rows were not removed. Run the same command again.")


def _tasks(folder: OutputFolder, among: list[SweepTask] | None = None) -> list[SweepTask]:
    generations = {commit.shard: commit.generation for commit in folder.latest_commits()}
    shards = range(read_dataset_manifest(folder.root)[0].shards) if among is None else [task.shard for task in among]
    return [SweepTask(StoredShard(folder, shard), generations.get(shard)) for shard in shards]


def _match(tasks: list[SweepTask], takedowns: Takedowns) -> tuple[Removal, list[SweepTask], set[str]]:
    counts, examples, affected, further = Counter[str](), [], {}, set()
    for task in tasks:
        for part, rows in due_rows(task, takedowns):
            for row in rows.to_pylist():
                counts[part] += 1
                affected[task.shard] = task
                further.update(same_image_entries(row))
                if counts[part] <= _EXAMPLES:
                    examples.append({"in": part} | {name: row[name] for name in ("uid", "url", "caption")})
    removal = Removal(
        pairs=counts["pairs"],
        rejects=counts["rejects"],
        same_image=0,
        unfinished_rows=counts["plan"],
        examples=sorted(examples, key=lambda example: example["in"])[:_EXAMPLES],
    )
    return removal, list(affected.values()), further

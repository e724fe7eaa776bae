"""`select` and `embed`: a new dataset with the shards, keys and ids of another."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.planning.resuming import resume_or_start
from pairsift.curation.shards.deriving import DeriveTask, embed_shard, select_shard
from pairsift.curation.store.damage import generation_to_write, read_shard_states
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.takedowns import Takedowns
from pairsift.curation.subsets.selection import check_rules, require_same_verdicts, write_verdicts
from pairsift.pipelines.each import run_each, run_shard_work
from pairsift.pipelines.inherited_columns import inherit_columns
from pairsift.pipelines.model_workers import cores_for_model
from pairsift.pipelines.progress import Progress, tracking_commits
from pairsift.pipelines.removal import block, sweep
from pairsift.runners.placement import choose_placement
from pairsift.runners.workers import Closeable
from pairsift.schemas.dataset_options import EmbedOptions, SelectOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import Manifest, Step
from pairsift.schemas.options import RunOptions
from pairsift.schemas.reasons import Reason
from pairsift.schemas.summary import Summary


def select(
    parent: Snapshot, others: list[Snapshot], output: Path, options: SelectOptions, progress: Progress
) -> Summary:
    cut, asked = parent.manifest.threshold, options.threshold
    if cut is not None and asked is not None and asked < cut and parent.counts[Reason.LOW_SIMILARITY]:
        raise PairsiftError(
            f"{parent.root} did not store the images of pairs that scored below {cut}. "
            f"Run the command that made it with --threshold {asked}, which fetches only those."
        )
    check_rules(parent, options)
    rules = options.rules()
    excluded = _by_name(parent, [other.require_model_of(parent) for other in others])
    if excluded:  # by name and content, never by path
        rules["exclude"] = {name: other.digest for name, other in excluded.items()}
    wanted = _manifest(parent, "select", rules)
    wanted.steps[-1].excluded = {name: other.manifest for name, other in excluded.items()}
    wanted.threshold = max((value for value in (cut, asked) if value is not None), default=None)

    def run(folder: OutputFolder, tasks: list[DeriveTask]) -> None:
        if not tasks and not options.where:
            return
        progress.stage("Choosing rows")
        write_verdicts(parent, excluded, options, folder)
        if options.where:
            require_same_verdicts(parent, folder, parent.generations.keys() - {task.shard for task in tasks})
        if not tasks:
            return
        with tracking_commits(folder, "Writing shards", parent.counts.total(), len(tasks), progress):
            run_shard_work(select_shard, tasks, options)

    return _derive(parent, output, wanted, run, options, progress)


def _by_name(parent: Snapshot, others: list[Snapshot]) -> dict[str, Snapshot]:
    """Each gets as much of the end of its path as tells it from the rest."""
    paths = {other.root.resolve().parts: other for other in others}
    named = {}
    for parts, other in paths.items():
        rest = {*paths, parent.root.resolve().parts} - {parts}
        length = next(n for n in count(1) if all(parts[-n:] != each[-n:] for each in rest))
        named["/".join(parts[-length:]) if length > 1 else other.root.name] = other
    return named


def embed(parent: Snapshot, output: Path, options: EmbedOptions, progress: Progress) -> Summary:
    progress.stage("Loading the model")
    wanted, checkpoint = _manifest(parent.require_images(), "embed", {}), find_checkpoint(options.model)
    wanted.model, wanted.threshold = checkpoint.record, None

    def run(folder: OutputFolder, tasks: list[DeriveTask]) -> None:
        if not tasks:
            return
        placement = choose_placement(options, len(tasks), cores_for_model(checkpoint, options, options))
        with tracking_commits(folder, "Embedding", parent.counts.total(), len(tasks), progress):
            # One shard is read or written while another is embedded.
            run_each(embed_shard, tasks, placement, overlap=2, setup=partial(_embedder, checkpoint, options))

    return _derive(parent, output, wanted, run, options, progress)


def _embedder(checkpoint: Checkpoint, options: EmbedOptions, cores: int, number: int) -> Closeable:
    from pairsift.curation.encoders.encoder import worker_encoder
    from pairsift.curation.shards.embedding import Embedder

    return Embedder(worker_encoder(checkpoint, options, number), cores)


def _manifest(parent: Snapshot, command: Literal["select", "embed"], rules: dict[str, Any]) -> Manifest:
    step = Step(
        command=command,
        options=rules,
        parent=parent.root.name,
        parent_digest=parent.require_finished().digest,
        parent_model=parent.model.name,
        parent_threshold=parent.manifest.threshold,
    )
    return parent.manifest.model_copy(update={"kind": "derived", "steps": [*parent.manifest.steps, step]})


def _derive(
    parent: Snapshot,
    output: Path,
    wanted: Manifest,
    run: Callable[[OutputFolder, list[DeriveTask]], None],
    options: RunOptions,
    progress: Progress,
) -> Summary:
    started, folder = time.monotonic(), OutputFolder(output, output)
    with folder.exclusive():
        resume_or_start(folder, wanted)
        block(folder, Takedowns.of(parent.folder).entries)
        states, before = read_shard_states(folder)
        tasks = [
            DeriveTask(parent.stored(shard), read, folder, generation, wanted.threshold, parent.image_extension)
            for shard, read in parent.generations.items()
            if (generation := generation_to_write(states, shard)) is not None
        ]
        run(folder, tasks)
        inherit_columns([parent], Snapshot(output), options)
        counts = finish(folder, options, progress)
    processed = counts.total() - before.total() or len(tasks)
    return Summary.of(output, counts, processed, wanted.threshold, time.monotonic() - started)


def finish(folder: OutputFolder, options: RunOptions, progress: Progress) -> Counter[str]:
    """The last stage of a job that fetches nothing. Returns the folder's rows by outcome."""
    if (takedowns := Takedowns.of(folder)).entries:
        sweep(folder, takedowns, options, progress)
    counts = Snapshot(folder.root).require_finished().counts
    folder.clear_staging()
    return counts

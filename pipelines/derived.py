"""`select`, `split`, `embed` and `merge`: a new dataset from the shards of others, with nothing fetched."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.planning.resuming import resume_or_start
from pairsift.curation.shards.deriving import DeriveTask, embed_shard, select_shard
from pairsift.curation.store.damage import generation_to_write, read_shard_states
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import stored_schema
from pairsift.curation.store.takedowns import Takedowns
from pairsift.curation.store.views import open_views
from pairsift.curation.subsets.merging import MergeTask, merge_shard, merged_manifest, write_changes
from pairsift.curation.subsets.near_copies import require_usable_rule
from pairsift.curation.subsets.selection import Selection, require_same_verdicts
from pairsift.curation.subsets.verdicts import Verdicts
from pairsift.pipelines.each import run_each, run_shard_work
from pairsift.pipelines.inherited_columns import first_shards, inherit_columns, inherited_records
from pairsift.pipelines.model_workers import cores_for_model
from pairsift.pipelines.progress import Progress, tracking_commits
from pairsift.pipelines.removal import block, sweep
from pairsift.pipelines.shuffle import CORES_FOR_VECTORS, shuffling
from pairsift.runners.placement import choose_placement
from pairsift.runners.workers import Closeable
from pairsift.schemas.dataset_options import EmbedOptions, SelectionPreview, SelectOptions, SplitOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import Manifest, Step, StepCommand
from pairsift.schemas.options import RunOptions
from pairsift.schemas.reasons import Reason
from pairsift.schemas.summary import Summary


def preview(parent: Snapshot, others: list[Snapshot], options: SelectOptions) -> SelectionPreview:
    with (
        closing(Selection(parent.require_finished(), _excluded(parent, others), options)) as selection,
        shuffling(options, None, CORES_FOR_VECTORS) as shuffler,
    ):
        return selection.preview(shuffler)


def select(
    parent: Snapshot, others: list[Snapshot], output: Path, options: SelectOptions, progress: Progress
) -> Summary:
    cut, asked = parent.manifest.threshold, options.threshold
    if cut is not None and asked is not None and asked < cut and parent.counts[Reason.LOW_SIMILARITY]:
        raise PairsiftError(
            f"{parent.root} did not store the images of pairs that scored below {cut}. "
            f"Run the command that made it with --threshold {asked}, which fetches only those."
        )
    rules, excluded = options.rules(), _excluded(parent, others)
    if excluded:  # by name and content, never by path
        rules["exclude"] = {name: other.digest for name, other in excluded.items()}
    wanted = _manifest(parent, "select", rules)
    wanted.steps[-1].excluded = {name: other.manifest for name, other in excluded.items()}
    wanted.threshold = max((value for value in (cut, asked) if value is not None), default=None)
    may_differ = rules.keys() & {"where", "by", "cap_per"}  # these can read other files, and added columns

    def run(folder: OutputFolder, tasks: list[DeriveTask]) -> None:
        if tasks or may_differ:
            progress.stage("Choosing rows")
            with shuffling(options, folder.shuffle_folder, CORES_FOR_VECTORS) as shuffler:
                selection.apply(shuffler)
            selection.verdicts.write(folder)
            require_same_verdicts(parent, folder, parent.generations.keys() - {task.shard for task in tasks})
        selection.close()  # its memory is better spent on the shards
        _write_shards(select_shard, tasks, folder, parent.counts.total(), options, progress)

    with closing(Selection(parent, excluded, options)) as selection:
        selection.check()
        return _derive([parent], output, wanted, run, options, progress)


def split(parent: Snapshot, output: Path, options: SplitOptions, progress: Progress) -> dict[str, Summary]:
    from pairsift.curation.subsets.splitting import assign_parts, parts_of

    require_usable_rule(options.cosine, parent.require_pairs())
    rules = options.model_dump(exclude=set(RunOptions.model_fields), exclude_defaults=True)
    with open_views(parent) as connection:
        progress.stage("Finding near-copies")
        with shuffling(options, output / ".shuffle", CORES_FOR_VECTORS) as shuffler:
            assign_parts(shuffler, connection, parent, options)
        verdicts = Verdicts(connection, parent)

        def run(part: str, folder: OutputFolder, tasks: list[DeriveTask]) -> None:
            verdicts.clear()
            verdicts.drop(f"parts WHERE part != '{part}'", Reason.NOT_SAMPLED, "'it is in ' || part")
            verdicts.write(folder)
            _write_shards(select_shard, tasks, folder, parent.counts.total(), options, progress)

        manifests = {part: _manifest(parent, "split", rules | {"part": part}) for part in parts_of(options)}
        return {
            part: _derive([parent], output / part, own, partial(run, part), options, progress)
            for part, own in manifests.items()
        }


def merge(parents: list[Snapshot], output: Path, options: RunOptions, progress: Progress) -> Summary:
    named = _by_name([], parents)
    if len(named) < 2:
        raise PairsiftError("Give at least two different datasets to merge.")
    parents = list(named.values())
    step = _step(
        parents[0], "merge", {"datasets": [[name, own.require_finished().digest] for name, own in named.items()]}
    )
    step.merged = {name: parent.manifest for name, parent in named.items()}
    step.column_commands = {name: parent.column_commands for name, parent in named.items()}
    wanted, _ = merged_manifest(parents, step), inherited_records(parents)
    starts = dict(zip((parent.folder for parent in parents), first_shards(parents), strict=False))

    def run(folder: OutputFolder, tasks: list[DeriveTask]) -> None:
        if tasks:
            progress.stage("Finding repeats")
            write_changes(parents, folder)
        layout = wanted.settings["shard_size"], stored_schema(wanted)
        own = [MergeTask(task, starts[task.parent.folder] + task.shard, *layout) for task in tasks]
        _write_shards(merge_shard, own, folder, sum(parent.counts.total() for parent in parents), options, progress)

    return _derive(parents, output, wanted, run, options, progress)


def _write_shards(
    write: Callable[[Any], None],
    tasks: Sequence[Any],
    folder: OutputFolder,
    rows: int,
    options: RunOptions,
    progress: Progress,
) -> None:
    if tasks:
        with tracking_commits(folder, "Writing shards", rows, len(tasks), progress):
            run_shard_work(write, tasks, options)


def _excluded(parent: Snapshot, others: list[Snapshot]) -> dict[str, Snapshot]:
    return _by_name([parent], [other.require_model_of(parent) for other in others])


def _by_name(unnamed: list[Snapshot], others: list[Snapshot]) -> dict[str, Snapshot]:
    """Each gets as much of the end of its path as tells it from the rest."""
    paths = {other.root.resolve().parts: other for other in others}
    named = {}
    for parts, other in paths.items():
        rest = {*paths, *(each.root.resolve().parts for each in unnamed)} - {parts}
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

    return _derive([parent], output, wanted, run, options, progress)


def _embedder(checkpoint: Checkpoint, options: EmbedOptions, cores: int, number: int) -> Closeable:
    from pairsift.curation.encoders.encoder import worker_encoder
    from pairsift.curation.shards.embedding import Embedder

    return Embedder(worker_encoder(checkpoint, options, number), cores)


def _step(parent: Snapshot, command: StepCommand, rules: dict[str, Any]) -> Step:
    return Step(
        command=command,
        options=rules,
        parent=parent.root.name,
        parent_digest=parent.require_finished().digest,
        parent_model=parent.model.name,
        parent_threshold=parent.manifest.threshold,
        column_commands={parent.root.name: parent.column_commands},
    )


def _manifest(parent: Snapshot, command: StepCommand, rules: dict[str, Any]) -> Manifest:
    steps = [*parent.manifest.steps, _step(parent, command, rules)]
    return parent.manifest.model_copy(update={"kind": "derived", "steps": steps})


def _derive(
    parents: list[Snapshot],
    output: Path,
    wanted: Manifest,
    run: Callable[[OutputFolder, list[DeriveTask]], None],
    options: RunOptions,
    progress: Progress,
) -> Summary:
    started, folder = time.monotonic(), OutputFolder(output, output)
    with folder.exclusive():
        folder.write_manifest(resume_or_start(folder, wanted))
        block(folder, {entry for parent in parents for entry in Takedowns.of(parent.folder).entries})
        states, before = read_shard_states(folder)
        tasks = [
            DeriveTask(parent.stored(shard), read, folder, generation, wanted.threshold, parent.image_extension)
            for parent, start in zip(parents, first_shards(parents), strict=False)
            for shard, read in parent.generations.items()
            if (generation := generation_to_write(states, start + shard)) is not None
        ]
        run(folder, tasks)
        inherit_columns(parents, Snapshot(output), options)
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

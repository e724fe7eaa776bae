"""`score` and `join`: fill in the rows that a column lacks, a shard at a time."""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa

from pairsift.curation.io.files import checksum
from pairsift.curation.signals.choosing import choose_signal, command_for
from pairsift.curation.signals.computing import ColumnTask, SignalWorker, fill_shard, input_schema
from pairsift.curation.signals.functions import pickled
from pairsift.curation.store.columns import AddedColumns
from pairsift.curation.store.dataset_layout import shard_schemas
from pairsift.curation.store.folder import key_digits
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import decode_schema, encode_schema
from pairsift.pipelines.each import run_each
from pairsift.pipelines.model_workers import cores_for_device
from pairsift.pipelines.progress import Progress, tracking_commits
from pairsift.runners.placement import choose_placement
from pairsift.schemas.columns import ColumnRecord, ColumnSummary, JoinOptions, ScoreOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import RunOptions
from pairsift.schemas.signals import Signal
from pairsift.schemas.tables import EMBEDDINGS, SOURCE_PREFIX

_CORES_FOR_A_SIGNAL = 2
# The language and the exports have their own use for these.
_RESERVED = {"reason", "detail", "row_id", "image", "status"}


def score(root: Path, name: str, options: ScoreOptions, progress: Progress) -> ColumnSummary:
    started, name = time.monotonic(), name.lower()
    if not re.fullmatch(r"[a-z]\w*", name, re.ASCII):
        raise PairsiftError(
            f"{name!r} cannot name a column. Use letters, digits and underscores, and start with a letter."
        )
    with Snapshot(root).folder.exclusive():
        dataset = Snapshot(root).require_pairs()
        choice = choose_signal(name, dataset, options)
        inputs = input_schema(dataset, choice.signal.reads).values()
        used = [columns for columns in dataset.added.values() if not set(inputs).isdisjoint(columns.schema.names)]
        if name in (columns.record.name for columns in used):
            raise PairsiftError(f"The signal reads the column {name} that it would replace. Choose another name.")
        dataset.require_complete(used)
        origin = [choice.signal.fingerprint, *sorted(inputs), *(columns.record.fingerprint for columns in used)]
        origin += [dataset.model.weights_sha256] if set(inputs) & set(EMBEDDINGS) else []
        record = _record(name, choice.signal.writes, origin, command_for(name, options))
        record.state, record.reads = choice.state, [columns.record.name for columns in used]
        columns = _begin(dataset, record, options.replace)
        computed = _fill(dataset, columns, choice.signal, choice.own_code, options, progress)
    return _summary(dataset, columns, computed, started).model_copy(
        update={"keys": choice.keys, "quality": choice.quality}
    )


def join(root: Path, path: Path, options: JoinOptions, progress: Progress) -> ColumnSummary:
    from pairsift.curation.signals.joining import JoinedValues, KeyedTable

    started = time.monotonic()
    with (
        Snapshot(root).folder.exclusive(),
        closing(KeyedTable(dataset := Snapshot(root).require_pairs(), path, options.on)) as table,
    ):
        named = {field.name: field.with_name(options.prefix.lower() + field.name) for field in table.schema}
        usable = {own: field for own, field in named.items() if not _is_taken(field.name)}
        if not usable:
            raise PairsiftError(
                f"The dataset has its own {', '.join(named)}. Give the table's columns a --prefix, such as new_."
            )
        schema, flags = (
            pa.schema(usable.values()),
            ["--on", table.on, *["--prefix", options.prefix] * bool(options.prefix)],
        )
        name = re.sub(r"\W+", "_", schema.names[0], flags=re.ASCII)[:100]
        record = _record(name, schema, [checksum(path), table.on], ["join", path.name, *flags])
        columns, digits = _begin(dataset, record, options.replace), key_digits(dataset.manifest.settings["shard_size"])
        values = JoinedValues(
            dataset.folder.staging / "join", pa.schema(map(table.schema.field, usable)), record.fingerprint, digits
        )
        try:
            computed = _fill(dataset, columns, values, None, options, progress, partial(values.stage, dataset, table))
        finally:
            dataset.folder.clear_staging()
    update = {"keys": table.report, "skipped_columns": [own for own in named if own not in usable]}
    return _summary(dataset, columns, computed, started).model_copy(update=update)


def _is_taken(name: str) -> bool:
    return name in (*shard_schemas([])[0].names, *_RESERVED) or name.startswith((SOURCE_PREFIX, "_"))


def _record(name: str, schema: pa.Schema, origin: list[str], command: list[str]) -> ColumnRecord:
    schema = pa.schema([pa.field(field.name.lower(), field.type) for field in schema])
    fingerprint = hashlib.sha256(repr([*origin, schema.names]).encode()).hexdigest()
    return ColumnRecord(name=name, arrow_schema=encode_schema(schema), fingerprint=fingerprint, command=command)


def _begin(dataset: Snapshot, record: ColumnRecord, replace: bool) -> AddedColumns:
    """The columns to fill. Those that were made in another way go only if the user said so."""
    names = set(decode_schema(record.arrow_schema).names)
    if taken := sorted(filter(_is_taken, names)):
        raise PairsiftError(f"The name {taken[0]} is in use for a stored column. Choose another.")
    clashes = [own for name, own in dataset.added.items() if name == record.name or names & set(own.schema.names)]
    if [own.record.fingerprint for own in clashes] == [record.fingerprint] and not replace:
        return clashes[0]
    for own in clashes:
        if not replace and own.folder.generations():  # one that failed at once holds nothing
            raise PairsiftError(
                f"The dataset has a column {own.record.name} that was made in another way. Choose another name, "
                "or add --replace."
            )
        if lost := set(own.schema.names) - names if own.record.command[0] == "join" else ():
            raise PairsiftError(
                f"Replacing {own.record.name} would lose {min(lost)}, which was joined with it. Choose another name."
            )
    outdated = _computed_from(clashes, dataset)
    if circle := [own.record.name for own in outdated if own.record.name in record.reads]:
        raise PairsiftError(f"{circle[0]} was computed from the column that this would replace. Choose another name.")
    record.number = 1 + max((own.record.number for own in dataset.added.values()), default=0)
    for own in outdated:  # each keeps its record, so that a rule that names it asks for its command
        own.record.number += record.number
        own.delete()
        own.save()
    for own in clashes:
        own.delete()
    (columns := AddedColumns(dataset.root, record)).save()
    return columns


def _computed_from(sources: list[AddedColumns], dataset: Snapshot) -> list[AddedColumns]:
    """Directly or not."""
    found = list(sources)
    for own in dataset.added.values():
        if own not in found and any(each.record.name in own.record.reads for each in found):
            found.append(own)
    return found[len(sources) :]


def _fill(
    dataset: Snapshot,
    columns: AddedColumns,
    signal: Signal,
    own_code: object,
    options: RunOptions,
    progress: Progress,
    prepare: Callable[[], None] = lambda: None,
) -> int:
    """Returns the number of pairs that had no value."""
    generations, files = columns.tidy(), {shard: dataset.pairs_file(shard) for shard in dataset.shards}
    missing = {shard: columns.missing(pairs, dataset.sizes[shard]) for shard, pairs in files.items()}
    tasks = [ColumnTask(n, generations[n]) for n, pairs in files.items() if missing[n] or not columns.is_aligned(pairs)]
    if tasks:
        prepare()
        setup = partial(SignalWorker, columns, pickled(signal, own_code))
        cores = cores_for_device(signal.device, options) if signal.device else _CORES_FOR_A_SIGNAL
        placement = choose_placement(options, len(tasks), cores)
        with tracking_commits(columns.folder, "Computing", sum(missing.values()), len(tasks), progress):
            run_each(fill_shard, tasks, placement, min(2, placement.cores or 1), setup)
        columns.folder.clear_staging()
        dataset.require_complete([columns])
    return sum(missing.values())


def _summary(dataset: Snapshot, columns: AddedColumns, computed: int, started: float) -> ColumnSummary:
    seconds = round(time.monotonic() - started, 2)
    return ColumnSummary(
        dataset=str(dataset.root), columns=columns.schema.names, pairs=dataset.pairs, computed=computed, seconds=seconds
    )

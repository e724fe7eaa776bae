"""The first stage of a job: add new inputs to the plan as shards of rows, and find the repeats."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from pairsift.curation.io.atomic import move_files
from pairsift.curation.io.files import remove_tree
from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.io.tables import widen
from pairsift.curation.planning.collisions import settle_collisions
from pairsift.curation.planning.cutting import Cut, Cutter, as_planned, count_uncaptioned, own_columns, read_on_workers
from pairsift.curation.planning.folder_changes import FolderDifference, StoredHashes
from pairsift.curation.planning.input_records import match_records, planned_table
from pairsift.curation.planning.plan_files import stale_shards
from pairsift.curation.planning.repeats import find_repeats
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.source import Source
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.locking import require_lease
from pairsift.curation.store.source_columns import decode_schema, encode_schema, stored_schema
from pairsift.schemas.inputs import FolderChanges, UnusedFiles, merged
from pairsift.schemas.manifest import InputRecord, Manifest

_UNUSED_NAMES_STORED = 10


@dataclass
class PlannedInputs:
    """What planning found out about the inputs that a run was given."""

    # By the position of each one's record, where its images are.
    locations: dict[int, Path] = field(default_factory=dict)
    changes: FolderChanges = field(default_factory=FolderChanges)
    unused: list[UnusedFiles] = field(default_factory=list)


def plan_inputs(
    folder: OutputFolder,
    manifest: Manifest,
    sources: Sequence[Source],
    shuffler: Shuffler,
    stored_hashes: StoredHashes = lambda _: {},
    prune: bool = False,
) -> PlannedInputs:
    """Add what is new in `sources` to the plan, and follow the changes in folders.

    Writing the manifest commits the new shards. Plan files that it does not count are removed by the next run.
    """
    first_new, known, planned = manifest.shards, stored_schema(manifest), PlannedInputs()
    cutter, schema, own_ids = Cutter.of(manifest, shuffler), known, set[str]()
    cuts = read_on_workers(shuffler, cutter, _unrecognised(manifest, sources))
    matches = match_records(folder, manifest, sources)
    differences = {
        source: FolderDifference(
            source, planned_table(folder, manifest.inputs[position]), as_planned(source.rows, 0, known, source)
        )
        for source, position in matches.items()
        if isinstance(source, PhotoFolder) and manifest.inputs[position].shard_ranges
    }
    for number, source in enumerate(sources):
        record, cut = manifest.inputs[matches[source]], None
        planned.locations[matches[source]], record.stamp = source.location, source.stamp
        if isinstance(source, PhotoFolder):
            record.address, record.is_root = source.address, not source.folder.top
            if difference := differences.get(source):
                elsewhere = _marks_elsewhere(source, sources, differences)
                difference.apply(folder, manifest.settings, stored_hashes, prune, elsewhere, planned.changes)
                schema = widen(schema, own_columns(source.rows))
                cut = cutter.cut(number, source, [difference.added.drop_columns("input_row")], record.rows)
        if not record.shard_ranges:
            cut = cuts.get(number) or cutter.cut(number, source, source.tables())
        if cut:
            require_lease(folder.state)
            move_files((cutter.path(number, n), folder.plan_path(manifest.shards + n)) for n in range(cut.shards))
            _add(cut, source, record, manifest)
            schema, own_ids = widen(schema, decode_schema(cut.source_schema)), own_ids | cut.own_ids
        planned.unused += [*((cut or source).unused or record.unused), *source.beside]
    histories = _compare_rows(folder, manifest, first_new, own_ids, shuffler)
    manifest.source_schema = encode_schema(
        pa.schema([known.field(f.name) if f.name in known.names else f for f in schema])
    )
    folder.write_manifest(manifest)
    for history in histories:
        history.commit()
    return planned


def _unrecognised(manifest: Manifest, sources: Sequence[Source]) -> dict[int, Source]:
    """The files to hash, by their numbers. One that has not been touched since it was hashed keeps its fingerprint."""
    fingerprints, files = {record.stamp: record.fingerprint for record in manifest.inputs if record.stamp}, {}
    with ThreadPoolExecutor(16) as pool:
        for number, stamp in enumerate(pool.map(lambda source: source.stamp, sources)):
            if stamp and stamp in fingerprints:
                sources[number].fingerprint = fingerprints[stamp]
            elif not isinstance(sources[number], PhotoFolder):
                files[number] = sources[number]
    return files


def _marks_elsewhere(
    source: PhotoFolder, sources: Sequence[Source], differences: dict[PhotoFolder, FolderDifference]
) -> set[str]:
    """Of the photos that are new in the run's other folders."""
    others = (
        own.added if (own := differences.get(each)) else each.rows
        for each in sources
        if isinstance(each, PhotoFolder) and each is not source
    )
    return {mark for rows in others for mark in rows["mark"].drop_null().to_pylist()}


def _add(cut: Cut, source: Source, record: InputRecord, manifest: Manifest) -> None:
    if cut.shards or not record.shard_ranges:
        record.shard_ranges.append((manifest.shards, manifest.shards + cut.shards))
    manifest.shards, record.rows = manifest.shards + cut.shards, record.rows + cut.rows
    record.fingerprint, record.numeric_text_columns = source.fingerprint, cut.numeric_text_columns
    if isinstance(source, PhotoFolder):
        record.uncaptioned = count_uncaptioned(source.rows)
    else:
        record.uncaptioned, record.unused = cut.uncaptioned, merged(cut.unused, _UNUSED_NAMES_STORED)


def _compare_rows(
    folder: OutputFolder, manifest: Manifest, first_new: int, own_ids: set[str], shuffler: Shuffler
) -> list[KeyHistory]:
    """Settle the ids that collide, and then find the repeats. Returns the histories to commit."""
    if has_changed := bool(stale_shards(folder)):
        remove_tree(folder.keys_folder)
    elif manifest.shards == first_new:
        return []
    histories = [
        settle_collisions(shuffler, folder, manifest, first_new, column)
        for column in sorted(own_ids)
        if column != "uid" or len(manifest.inputs) > 1
    ]
    if manifest.settings["repeats"] != "keep":
        histories.append(find_repeats(shuffler, folder, manifest, first_new, has_changed))
    return histories

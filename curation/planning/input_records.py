"""Recognising the inputs that an earlier run has read."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.errors import reading
from pairsift.curation.io.tables import concatenated, with_columns
from pairsift.curation.planning.plan_files import read_plan
from pairsift.curation.sources.file_kinds import storable
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.source import Source
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import InputRecord, Manifest
from pairsift.schemas.tables import PLAN


def match_records(folder: OutputFolder, manifest: Manifest, sources: Sequence[Source]) -> dict[Source, int]:
    """Each source with the position of its record, which is added if the source is new."""
    matches: dict[Source, int] = {}
    planned = cache(lambda position: planned_table(folder, manifest.inputs[position]))
    addresses = {record.address: position for position, record in enumerate(manifest.inputs)}
    photo_folders = [source for source in sources if isinstance(source, PhotoFolder)]
    for photos in photo_folders:
        if (position := addresses.pop(photos.address, None)) is not None:
            matches[photos] = position
            photos.recall(planned(position))

    by_content, taken = defaultdict[str, list[int]](list), set(matches.values())
    for position, record in enumerate(manifest.inputs):
        if position not in taken:
            by_content[record.fingerprint].append(position)
    for source in (source for source in sources if source not in matches):
        with reading(source.path):
            if same := by_content.get(source.fingerprint):
                matches[source] = same.pop(0) if len(same) > 1 or source in photo_folders else same[0]
                _require_same_columns(source, manifest.inputs[matches[source]])

    taken = set(matches.values())
    free = {position: record for position, record in enumerate(manifest.inputs) if position not in taken}
    free_names = {record.name for record in free.values()}
    for source in (source for source in sources if source not in matches):
        if isinstance(source, PhotoFolder):
            folders = [position for position, record in free.items() if record.name.endswith("/")]
            if (position := next((n for n in folders if _has_moved_to(free[n], planned(n), source)), None)) is not None:
                matches[source] = position
                del free[position]
                continue
        elif source.name in free_names:
            raise PairsiftError(
                f"{source.path} has changed since it was first read. Restore it and put new rows in a file of another "
                "name, or use a new output folder."
            )
        matches[source] = len(manifest.inputs)
        manifest.inputs.append(_new_record(source, manifest, photo_folders))
    return {source: matches[source] for source in sources}


def planned_table(folder: OutputFolder, record: InputRecord) -> pa.Table:
    """All of an input's planned rows, each with its `shard` and `position`."""
    tables = [PLAN.append(pa.field("shard", pa.int64())).append(pa.field("position", pa.int64())).empty_table()]
    for shard in record.shards():
        rows = read_plan(folder, shard)[0]
        tables.append(with_columns(rows, shard=np.full(len(rows), shard), position=np.arange(len(rows))))
    return concatenated(tables)


def _require_same_columns(source: Source, record: InputRecord) -> None:
    if any(record.columns.get(role) != source.columns[role] for role in source.named_roles):
        raise PairsiftError(
            f"{source.path} was read with the columns {record.columns}. Use those, or a new output folder."
        )


def _has_moved_to(record: InputRecord, planned: pa.Table, source: PhotoFolder) -> bool:
    """Whether most of a folder's photos are there. If it is not known where that folder was, its name counts too."""
    marks = pc.unique(planned["mark"].drop_null())
    shared = pc.sum(pc.is_in(marks, source.marks.combine_chunks())).as_py() or 0
    return 2 * shared > len(marks) or (shared > 0 and record.address is None and record.name == source.name)


def _new_record(source: Source, manifest: Manifest, folders: list[PhotoFolder]) -> InputRecord:
    name = source.name
    if isinstance(source, PhotoFolder):  # as much of the end of its path as tells it from the others
        others = [other.path.resolve().parts for other in folders if other is not source]
        parts, taken = source.path.resolve().parts, {record.name for record in manifest.inputs}
        for length in range(1, len(parts)):
            name = storable("/".join(parts[-length:]) + "/")
            if name not in taken and all(other[-length:] != parts[-length:] for other in others):
                break
    return InputRecord(name=name, kind=source.kind, fingerprint=source.fingerprint, columns=source.columns)

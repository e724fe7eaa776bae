"""Added columns go with their rows into a new dataset, and leave with them in a takedown."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from pairsift.curation.store.columns import AddedColumns
from pairsift.curation.store.copying_columns import CopyTask, copy_column_shard, realigning_tasks
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import decode_schema
from pairsift.pipelines.each import run_shard_work
from pairsift.schemas.columns import ColumnRecord
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import RunOptions


def first_shards(parents: Sequence[Snapshot]) -> list[int]:
    """A new dataset has its parents' shards, one parent's after another's."""
    return list(accumulate((parent.manifest.shards for parent in parents), initial=0))


def inherited_records(parents: Sequence[Snapshot]) -> dict[str, ColumnRecord]:
    """Raises if the parents' columns of one name are of different kinds."""
    records: dict[str, ColumnRecord] = {}
    for own in (columns.record for parent in parents for columns in parent.added.values()):
        first = records.setdefault(own.name, own.model_copy(update={"is_inherited": True, "number": len(records)}))
        if first.fingerprint != own.fingerprint:  # no one command could complete it now
            first.fingerprint = hashlib.sha256((first.fingerprint + own.fingerprint).encode()).hexdigest()
        first.state = first.state if len(parents) == 1 else []
        names = Counter(name for record in records.values() for name in decode_schema(record.arrow_schema).names)
        if first.arrow_schema != own.arrow_schema or max(names.values()) > 1:
            raise PairsiftError(f"The datasets have different columns called {own.name}. Add them in the same way.")
    return records


def inherit_columns(parents: Sequence[Snapshot], child: Snapshot, options: RunOptions) -> None:
    """Hold the child's lock."""
    tasks, firsts = [], first_shards(parents)
    for name, record in inherited_records(parents).items():
        target, names = AddedColumns(child.root, record), set(decode_schema(record.arrow_schema).names)
        clashes = [own for own in child.added.values() if own.record.name == name or names & set(own.schema.names)]
        if not clashes:
            target.save()
        elif [own.record.fingerprint for own in clashes] != [record.fingerprint]:
            continue  # the child keeps what it has
        generations = target.tidy()
        for parent, first in zip(parents, firsts, strict=False):
            for shard, size in parent.sizes.items() if name in parent.added else ():
                pairs = child.pairs_file(first + shard)
                if first + shard in child.shards and not target.is_aligned(pairs):
                    tasks.append(
                        CopyTask(
                            parent.added[name],
                            parent.pairs_file(shard),
                            size,
                            target,
                            pairs,
                            generations[first + shard],
                        )
                    )
    _copy(tasks, options)


def realign_columns(dataset: Snapshot, options: RunOptions) -> None:
    _copy(realigning_tasks(dataset), options)


def _copy(tasks: list[CopyTask], options: RunOptions) -> None:
    if tasks:
        run_shard_work(copy_column_shard, tasks, options)
    for folder in {task.target.folder for task in tasks}:
        folder.clear_staging()

"""Finding the rows that a takedown list covers. None of this writes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pairsift.curation.io.errors import reading
from pairsift.curation.io.parquet import read_table
from pairsift.curation.planning.ids import with_ids
from pairsift.curation.planning.plan_files import read_plan
from pairsift.curation.store.folder import position_of
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.takedowns import Takedowns, same_image_entries
from pairsift.schemas.dataset_options import RemovalSummary
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import HASHES

_LOOKED_AT = ["uid", "image_id", "key", "url", "caption", "input_file", *HASHES]
_EXAMPLES = 10
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class SweepTask:
    stored: StoredShard
    # The latest generation, if the shard has one.
    generation: int | None


@dataclass
class Matches:
    # The list, with what it takes to cover the other rows that have a listed image.
    takedowns: Takedowns
    shards: set[int] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    examples: list[dict[str, str | None]] = field(default_factory=list)
    used_entries: set[str] = field(default_factory=set)
    same_image: int = 0

    def summary(self, listed: Mapping[str, list[str]], applied_earlier: Takedowns) -> RemovalSummary:
        unmatched = [
            text
            for text, entries in listed.items()
            if self.used_entries.isdisjoint(entries) and not applied_earlier.entries.issuperset(entries)
        ]
        return RemovalSummary(
            pairs=self.counts["pairs"],
            rejects=self.counts["rejects"],
            same_image=self.same_image,
            unfinished_rows=self.counts["plan"],
            examples=sorted(self.examples, key=lambda example: example["in"] or "")[:_EXAMPLES],
            unmatched=len(unmatched),
            unmatched_examples=unmatched[:_EXAMPLES],
        )


def find_matches(tasks: Sequence[SweepTask], takedowns: Takedowns, only_listed: bool) -> Matches:
    """Passes over the shards until the rows found lead to no others."""
    listed_rows = None
    while True:
        matches, further = Matches(takedowns), set[str]()
        for task in tasks:
            for part, rows in due_rows(task, takedowns):
                matches.used_entries.update(entry for _, entry in takedowns.matches(rows))
                for row in rows.to_pylist():
                    matches.shards.add(task.stored.shard)
                    matches.counts[part] += 1
                    if matches.counts[part] <= _EXAMPLES:
                        matches.examples.append(
                            {"in": part} | {name: row.get(name) for name in ("uid", "input_file", "url", "caption")}
                        )
                    if not only_listed or takedowns.covers_image(row):
                        further.update(same_image_entries(row))
        listed_rows = matches.counts.total() if listed_rows is None else listed_rows
        if (takedowns := takedowns.plus(further)) is matches.takedowns:
            matches.same_image = matches.counts.total() - listed_rows
            return matches


def due_rows(task: SweepTask, takedowns: Takedowns) -> Iterator[tuple[str, pa.Table]]:
    """A shard's rows that are still to be taken down, by where they are: pairs, rejects or plan."""
    folder, shard = task.stored.folder, task.stored.shard
    plan_path, marks = folder.plan_path(shard), None
    if task.generation is None:
        if plan_path.exists():
            yield "plan", _due(with_ids(read_plan(folder, shard)[0]), takedowns)
        return
    for part, more in (("pairs", []), ("rejects", ["reason"])):
        with reading(path := getattr(task.stored, part)):
            rows = read_table(path, _LOOKED_AT + more)
        if pc.any(pc.invert(pc.match_substring(rows["url"], "://"))).as_py() and plan_path.exists():
            marks = _file_marks(plan_path) if marks is None else marks
            rows = rows.append_column("file_mark", marks.take(positions_of(rows["key"].to_pylist(), shard)))
        yield part, _due(rows, takedowns)


def has_newly_hashed_rows(task: SweepTask) -> bool:
    """Whether a run has read an image, found its hash listed, and not yet erased the row."""
    with reading(path := task.stored.rejects):
        rows = read_table(path, ["reason", "url", "sha256"]).drop_null()
    return bool(pc.any(pc.equal(rows["reason"], str(Reason.TAKEN_DOWN))).as_py())


def positions_of(keys: Sequence[str], shard: int) -> list[int]:
    return [position_of(key, shard) for key in keys]


def _file_marks(plan_path: Path) -> pa.ChunkedArray:
    """Only of rows that name a file of their own: the mark of an image in an archive is the whole archive's."""
    with reading(plan_path):
        plan = read_table(plan_path, ["mark", "member", "offset", "reason"])
    was_readable = pc.equal(plan["reason"], str(Reason.TAKEN_DOWN)).fill_null(True)
    is_plain = pc.and_(pc.and_(plan["member"].is_null(), plan["offset"].is_null()), was_readable)
    return pc.if_else(is_plain, plan["mark"], None)


def _due(rows: pa.Table, takedowns: Takedowns) -> pa.Table:
    covered = takedowns.covers(rows)
    if "reason" not in rows.column_names:
        return rows.filter(covered)
    taken_down = pc.equal(rows["reason"], str(Reason.TAKEN_DOWN)).fill_null(False).to_numpy()
    whole = pc.or_(rows["url"].is_valid(), rows["caption"].is_valid()).to_numpy()
    return rows.filter(np.where(taken_down, whole, covered))

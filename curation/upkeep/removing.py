"""Finding the rows that a takedown list covers, and shrinking them to their reason and hashes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.files import readable
from pairsift.curation.sources.discovery import reading
from pairsift.curation.store.folder import OutputFolder, shard_name
from pairsift.curation.store.ids import with_ids
from pairsift.curation.store.planning import read_plan, write_plan
from pairsift.curation.store.shard_tables import ShardTables, with_columns
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.takedowns import Takedowns, url_digest
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import HASHES

_SURVIVING = {"uid", "image_id", "key", "input_file", "input_row", "mark", *HASHES}
_LOOKED_AT = ["uid", "key", "url", "caption", *HASHES]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class SweepTask:
    stored: StoredShard
    # The latest generation, if the shard has one.
    generation: int | None

    @property
    def folder(self) -> OutputFolder:
        return self.stored.folder

    @property
    def shard(self) -> int:
        return self.stored.shard


def due_rows(task: SweepTask, takedowns: Takedowns) -> Iterator[tuple[str, pa.Table]]:
    """A shard's rows that are still to be taken down, by where they are: pairs, rejects or plan."""
    if task.generation is None:
        if task.folder.plan_path(task.shard).exists():
            plan = with_ids(read_plan(task.folder, task.shard)[0])
            yield "plan", plan.filter(_due(plan, takedowns))
        return
    for part, more in (("pairs", []), ("rejects", ["reason"])):
        with reading(path := getattr(task.stored, part)):
            rows = pq.ParquetFile(readable(path)).read(_LOOKED_AT + more)
        yield part, rows.filter(_due(rows, takedowns))


def same_image_entries(row: dict[str, Any]) -> list[str]:
    """Entries that cover every other row with this row's image."""
    entries = [url_digest(row["url"])] if "://" in (row["url"] or "") else []  # two folders can each have a 1.jpg
    if row.get("sha256") and row.get("reason") not in (Reason.PLACEHOLDER, Reason.NOT_AN_IMAGE):
        entries.append(row["sha256"])
    return entries


def sweep_shard(task: SweepTask) -> None:
    """The plan goes first: while the tables still show a row, a later sweep finds it and does both again."""
    folder, takedowns = task.folder, Takedowns.of(task.folder)
    if task.generation is not None and folder.is_committed(task.shard, task.generation + 1):
        return
    due = {part: rows for part, rows in due_rows(task, takedowns) if len(rows)}
    if not due:
        return
    keys = [key for part, rows in due.items() if part != "plan" for key in rows["key"].to_pylist()]
    if folder.plan_path(task.shard).exists():
        plan = read_plan(folder, task.shard)[0]
        identified = with_ids(plan)
        mask = takedowns.covers(identified)
        mask[[int(key.removeprefix(shard_name(task.shard))) for key in keys]] = True
        ids = {name: pc.if_else(mask, identified[name], plan[name]) for name in ("uid", "image_id")}
        write_plan(folder, _shrunk(with_columns(plan, **ids), mask), folder.plan_path(task.shard))
    if task.generation is not None and (earlier := folder.commit_of(task.shard, task.generation)):
        tables, listed = ShardTables.read(task.stored), pa.array(keys)
        reasons = pc.if_else(pc.is_in(tables.pairs["key"], listed), str(Reason.TAKEN_DOWN), None)
        tables.reject(pa.table({"reason": reasons, "detail": reasons}))
        tables.rejects = _shrunk(tables.rejects, pc.is_in(tables.rejects["key"], listed).to_numpy())
        tables.commit(folder, task.generation + 1, earlier.threshold, earlier.exact, "remove")


def _due(rows: pa.Table, takedowns: Takedowns) -> Mask:
    if "reason" not in rows.column_names:
        return takedowns.covers(rows)
    marked = pc.equal(rows["reason"], str(Reason.TAKEN_DOWN)).fill_null(False).to_numpy()
    whole = pc.or_(rows["url"].is_valid(), rows["caption"].is_valid()).to_numpy()
    return np.where(marked, whole, takedowns.covers(rows))


def _shrunk(rows: pa.Table, mask: Mask) -> pa.Table:
    # Taking with null positions works for columns of any type.
    others = rows.drop_columns([name for name in rows.column_names if name in _SURVIVING])
    others = others.take(pa.array(np.arange(len(rows)), mask=mask))
    verdict = {"reason": pc.if_else(mask, str(Reason.TAKEN_DOWN), rows["reason"])}
    verdict["detail"] = pc.if_else(mask, "", rows["detail"])
    return with_columns(rows, **{name: others[name] for name in others.column_names} | verdict)

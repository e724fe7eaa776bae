"""Shrinking the rows that a takedown list covers to their reason and hashes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.tables import with_columns
from pairsift.curation.planning.ids import with_ids
from pairsift.curation.planning.plan_files import read_plan, write_plan
from pairsift.curation.store.shard_tables import ShardTables
from pairsift.curation.store.takedowns import Takedowns
from pairsift.curation.upkeep.matching import Mask, SweepTask, due_rows, positions_of
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import HASHES

_SURVIVING = {"uid", "image_id", "key", "input_file", "input_row", "mark", *HASHES}


def sweep_shard(task: SweepTask, takedowns: Takedowns) -> None:
    """The plan goes first: while the tables still show a row, a later sweep finds it and does both again."""
    folder, shard = task.stored.folder, task.stored.shard
    if task.generation is not None and folder.is_committed(shard, task.generation + 1):
        return
    due = {part: rows for part, rows in due_rows(task, takedowns) if len(rows)}
    if not due:
        return
    keys = [key for part, rows in due.items() if part != "plan" for key in rows["key"].to_pylist()]
    if folder.plan_path(shard).exists():
        plan = read_plan(folder, shard)[0]
        identified = with_ids(plan)
        mask = takedowns.covers(identified)
        mask[positions_of(keys, shard)] = True
        ids = {name: pc.if_else(mask, identified[name], plan[name]) for name in ("uid", "image_id")}
        write_plan(folder, _shrunk(with_columns(plan, **ids), mask), folder.plan_path(shard))
    if task.generation is not None and (earlier := folder.commit_of(shard, task.generation)):
        tables, listed = ShardTables.read(task.stored), pa.array(keys)
        reasons = pc.if_else(pc.is_in(tables.pairs["key"], listed), str(Reason.TAKEN_DOWN), None)
        tables.reject(pa.table({"reason": reasons, "detail": reasons}))
        tables.rejects = _shrunk(tables.rejects, pc.is_in(tables.rejects["key"], listed).to_numpy())
        tables.commit(folder, task.generation + 1, earlier.threshold, earlier.exact, "remove")


def _shrunk(rows: pa.Table, mask: Mask) -> pa.Table:
    # Taking with null positions works for columns of any type.
    others = rows.drop_columns([name for name in rows.column_names if name in _SURVIVING])
    others = others.take(pa.array(np.arange(len(rows)), mask=mask))
    verdict = {"reason": pc.if_else(mask, str(Reason.TAKEN_DOWN), rows["reason"])}
    verdict["detail"] = pc.if_else(mask, "", rows["detail"])
    return with_columns(rows, **{name: others[name] for name in others.column_names} | verdict)

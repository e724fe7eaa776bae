"""Bringing the plan of a photo folder into line with the folder. A photo that changes keeps its row."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.files import checksum
from pairsift.curation.io.tables import concatenated, conform, widen, with_columns
from pairsift.curation.planning.ids import without_suffix
from pairsift.curation.planning.plan_files import add_stale, read_plan, write_plan
from pairsift.curation.sources.columns import source_name
from pairsift.curation.sources.file_kinds import split_suffix
from pairsift.curation.sources.folders import PhotoFolder
from pairsift.curation.sources.local_files import FileReader, is_file_within, read_within
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.inputs import FolderChanges
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import ID_COLUMNS, SOURCE_PREFIX

# Given a shard, the SHA-256 of the original of each of its committed rows, by position.
StoredHashes = Callable[[int], Mapping[int, str | None]]
_SIZES = ("width", "height", "original_width", "original_height")


class _Photo(NamedTuple):
    url: str | None
    mark: str | None
    caption: str | None
    stamp: str | None
    reason: str | None
    detail: str | None


# Each in turn pairs the old and new rows that are still unpaired, where it gives them the same key.
_SAME_PHOTO: tuple[Callable[[_Photo], object], ...] = (
    lambda row: row[:3],
    lambda row: row.url and row[:2],
    lambda row: row.mark and (row.mark, row.caption),
    lambda row: row.mark,
    lambda row: row.url and (row.url, row.caption),
    lambda row: row.url,
)


class FolderDifference:
    """Between the rows that were planned and those that a folder has now."""

    def __init__(self, source: PhotoFolder, planned: pa.Table, rows: pa.Table) -> None:
        self._source, self._planned, self._rows = source, planned, rows
        self._old, self._new = (
            list(map(_Photo, *(table[name].to_pylist() for name in _Photo._fields), strict=True))
            for table in (planned, rows)
        )
        self._pairs, self._gone, self._added = self._paired()

    @property
    def added(self) -> pa.Table:
        return self._rows.take(pa.array(self._added, pa.int64()))

    def apply(
        self,
        folder: OutputFolder,
        settings: Mapping[str, Any],
        stored_hashes: StoredHashes,
        prune: bool,
        added_elsewhere: Collection[str],
        changes: FolderChanges,
    ) -> None:
        """Rewrite the plan. `added_elsewhere` has the marks of photos that are new in the run's other folders."""
        rewritten = {old: new for old, new in self._pairs.items() if self._old[old] != self._new[new]}
        relabelled, redone = self._with_other_columns(settings)
        rewritten |= {old: self._pairs[old] for old in relabelled}
        edited = self._edited(rewritten, stored_hashes)
        for old, new in rewritten.items():
            before, now = self._old[old], self._new[new]
            if old in edited and before.reason is None:
                changes.edited += 1
            elif before.url != now.url:
                changes.moved += 1
            elif before.caption != now.caption:
                changes.recaptioned += 1
            changes.added += before.reason == Reason.FILE_MISSING and now.reason is None
            if (
                old in edited
                or before[2:3] + before[4:] != now[2:3] + now[4:]
                or (before.url != now.url and settings["where"])
            ):
                redone.add(old)
            if before.url != now.url:
                relabelled.add(old)
        dropped = {old for old in self._gone if prune or self._old[old].mark in added_elsewhere}
        changes.added += len(self._added)
        changes.pruned += len(dropped)
        changes.gone += len(self._gone) - len(dropped)
        self._write(folder, rewritten, dropped, redone | dropped, relabelled | redone | dropped)

    def _paired(self) -> tuple[dict[int, int], list[int], list[int]]:
        """The new row of each old one, the old rows whose photo has gone, and the new rows that have no old one."""
        olds, news, pairs = list(range(len(self._old))), list(range(len(self._new))), dict[int, int]()
        if self._source.is_partial:  # a photo that was not named has not gone
            named = {row.url for row in self._new}
            unnamed = {
                url for url, *_ in self._old if url and url not in named and is_file_within(self._source.location, url)
            }
            olds = [old for old in olds if self._old[old].url not in unnamed]
        # A caption file stood for its missing image.
        for key in (*_SAME_PHOTO, None):
            waiting = defaultdict[object, list[int]](list)
            for old in reversed(olds):
                row = self._old[old]
                waiting[key(row) if key else row.url and not row.mark and split_suffix(row.url)[0]].append(old)
            for new in news:
                row = self._new[new]
                if (own := key(row) if key else row.url and split_suffix(row.url)[0]) and waiting.get(own):
                    pairs[waiting[own].pop()] = new
            taken = set(pairs.values())
            olds, news = [old for old in olds if old not in pairs], [new for new in news if new not in taken]
        # A file that cannot be read just now may be back next time, and a takedown is never undone.
        lost = [old for old, new in pairs.items() if self._old[old].mark and not self._new[new].mark]
        gone = [old for old in (*olds, *lost) if self._old[old].reason is None]
        for old in lost:
            del pairs[old]
        return {old: new for old, new in pairs.items() if self._old[old].reason != Reason.TAKEN_DOWN}, gone, news

    def _with_other_columns(self, settings: Mapping[str, Any]) -> tuple[set[int], set[int]]:
        """The rows whose ids or own columns differ, and those of them whose outcome may differ too."""
        olds, news = (pa.array(list(side), pa.int64()) for side in (self._pairs, self._pairs.values()))
        deciding = set(map(source_name, (settings["bbox_col"], settings["hash_col"], *_SIZES)))
        names = [
            name for name in {*self._planned.column_names, *self._rows.column_names} if name.startswith(SOURCE_PREFIX)
        ]
        schema = pa.schema(
            field for field in widen(self._planned.schema, self._rows.schema) if field.name in (*names, *ID_COLUMNS)
        )
        before, now = (
            conform(self._planned, schema, safe=False).take(olds),
            conform(self._rows, schema, safe=False).take(news),
        )
        different, redone = set[int](), set[int]()
        for name in schema.names:
            column = without_suffix(before[name]) if name in ID_COLUMNS else before[name]
            is_new = name not in self._planned.column_names  # then every file gets it, so that they stay alike
            if is_new or not column.equals(now[name]):
                values = zip(self._pairs, column.to_pylist(), now[name].to_pylist(), strict=True)
                own = {old for old, one, other in values if is_new or repr(one) != repr(other)}
                different |= own
                redone |= own if settings["where"] or name in deciding else set()
        return different, redone

    def _edited(self, rewritten: dict[int, int], stored_hashes: StoredHashes) -> set[int]:
        """A mark only samples a file, so one with the same mark and another stamp is read in full."""
        edited, touched = set[int](), dict[int, str]()
        for old, new in rewritten.items():
            before, now = self._old[old], self._new[new]
            if before.mark != now.mark:
                edited.add(old)
            elif now.url and now.mark and (before.url != now.url or before.stamp not in (None, now.stamp)):
                touched[old] = now.url
        with closing(FileReader(partial(read_within, checksum, self._source.location))) as read:
            hashes = dict(zip(paths := list(set(touched.values())), read(paths), strict=True))
        for shard, rows in self._by_shard(touched).items():
            stored = stored_hashes(shard)
            edited.update(old for position, old in rows.items() if stored.get(position) != hashes[touched[old]])
        return edited

    def _by_shard(self, olds: Iterable[int]) -> dict[int, dict[int, int]]:
        """Each row by its position in its shard."""
        shards, positions = (self._planned[name].to_numpy() for name in ("shard", "position"))
        grouped = defaultdict[int, dict[int, int]](dict)
        for old in olds:
            grouped[int(shards[old])][int(positions[old])] = old
        return grouped

    def _write(
        self, folder: OutputFolder, rewritten: dict[int, int], dropped: set[int], redone: set[int], stored: set[int]
    ) -> None:
        """`stored` has the rows whose change shows in the shard's files."""
        for shard, rows in self._by_shard([*rewritten, *dropped]).items():
            plan = read_plan(folder, shard)[0]
            fresh = {position: rewritten[old] for position, old in rows.items() if old in rewritten}
            order = np.arange(len(plan))
            order[list(fresh)] = len(plan) + np.arange(len(fresh))
            table = concatenated([plan, self._rows.take(pa.array(list(fresh.values()), pa.int64()))]).take(order)
            is_dropped = np.isin(np.arange(len(plan)), [position for position, old in rows.items() if old in dropped])
            table = with_columns(
                table,
                input_row=plan["input_row"],
                reason=pc.if_else(is_dropped, str(Reason.FILE_MISSING), table["reason"]),
                detail=pc.if_else(is_dropped, "the photo has gone from its folder", table["detail"]),
                # An id that has not changed keeps the suffix that settled its collision.
                **{
                    name: pc.if_else(
                        pc.equal(without_suffix(plan[name]), table[name]).fill_null(False), plan[name], table[name]
                    )
                    for name in ID_COLUMNS
                },
            )
            if not stored.isdisjoint(rows.values()):
                add_stale(folder, shard, (position for position, old in rows.items() if old in redone))
            write_plan(folder, table, folder.plan_path(shard))

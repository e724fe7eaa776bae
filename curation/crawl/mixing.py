"""Shuffling the pairs of all crawl files by their hashes, which brings repeats together and mixes the hosts."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairsift.curation.crawl.extracting import counts_of
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.errors import reading
from pairsift.curation.io.parquet import read_parquet, write_parquet
from pairsift.curation.io.shared_keys import key_columns, query
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler, grouped
from pairsift.curation.io.tables import conform, with_columns
from pairsift.schemas.crawl import LIST, Counts
from pairsift.schemas.reasons import Reason

ROWS_IN_LIST, BYTES_IN_TASK = 1_000_000, 100_000_000
_LEAST_BYTES = 100_000


def mix(
    shuffler: Shuffler, extracted: dict[Path, int], earlier: list[Path], repeats: str, folder: Path
) -> tuple[Counts, list[Path]]:
    """Write lists to `folder` with the pairs that no `earlier` list has. `extracted` has each file's size."""
    groups = grouped(extracted, lambda path: max(_LEAST_BYTES, extracted[path]), BYTES_IN_TASK)
    counts = sum(map(Counts.model_validate_json, shuffler.collect(_counts, groups)["counts"].to_pylist()), Counts())
    if not counts.kept:
        return counts, []
    # An earlier pair is only a key, which takes a tenth of the room.
    paths = [folder / f"{n}.parquet" for n in range(max(-(-counts.kept // ROWS_IN_LIST), len(earlier) // 10))]
    tasks = [(False, [path]) for path in earlier if repeats != "keep"] + [(True, group) for group in groups]
    buckets = shuffler.shuffle(partial(_keyed, repeats, len(paths)), tasks, len(paths))
    sizes = shuffler.collect(partial(_write_list, repeats), list(zip(buckets, paths, strict=True)))["rows"].to_pylist()
    counts.rejects[Reason.REPEAT], counts.kept = counts.kept - sum(sizes), sum(sizes)
    return counts, [path for path, size in zip(paths, sizes, strict=True) if size]


def _counts(paths: list[Path]) -> pa.Table:
    return pa.table({"counts": [sum(map(counts_of, paths), Counts()).model_dump_json()]})


def _keyed(repeats: str, buckets: int, task: tuple[bool, list[Path]]) -> pa.Table:
    is_new, tables = task[0], [LIST.empty_table()]
    for path in task[1]:
        with reading(path):
            tables += read_parquet(path, LIST.names)
    rows = pa.concat_tables(tables)
    keys = query(f"SELECT {key_columns('url' if repeats == 'url' else 'url || chr(10) || caption')} FROM rows", rows)
    rows = rows if is_new else conform(rows.select([]), LIST)
    return with_columns(
        rows, key=keys["key"], rest=keys["rest"], **{BUCKET: (keys["rest"].to_numpy() % buckets).astype(np.int32)}
    )


def _write_list(repeats: str, task: tuple[Bucket, Path]) -> pa.Table:
    rows = task[0].read()
    keys, rests = rows["key"].to_numpy(), rows["rest"].to_numpy()
    order = np.lexsort((rests, keys))  # it is stable, so a pair keeps its first page
    if repeats != "keep" and len(order):
        order = order[np.append(True, (np.diff(keys[order]) != 0) | (np.diff(rests[order]) != 0))]
    order = order[rows["url"].is_valid().to_numpy()[order]]
    if len(order):
        with atomic_write(task[1]) as temporary:
            write_parquet(rows.select(LIST.names).take(order), temporary, use_dictionary=False, write_statistics=False)
    return pa.table({"rows": [len(order)]})

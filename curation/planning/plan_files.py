"""Reading and writing a folder's plan."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, file_sizes
from pairsift.curation.io.parquet import read_table, write_parquet
from pairsift.curation.io.shared_keys import Shards, query_shards
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.locking import require_lease
from pairsift.schemas.manifest import Manifest


def read_plan(folder: OutputFolder, shard: int) -> tuple[pa.Table, list[int]]:
    """A shard's rows, and the positions of those that repeat an earlier row."""
    with reading(path := folder.plan_path(shard)):
        return read_table(path), read_positions(folder.repeats_path(shard))


def query_plan(folder: OutputFolder, columns: list[str], sql: str, shards: Shards) -> pa.Table:
    def read(shard: int) -> pa.Table:
        with reading(path := folder.plan_path(shard)):
            return read_table(path, columns)

    return query_shards(sql, read, shards)


def read_positions(path: Path) -> list[int]:
    with reading(path):
        positions: list[int] = read_table(path)["position"].to_pylist() if path.exists() else []
    return positions


def positions_table(positions: Iterable[int]) -> pa.Table:
    return pa.table({"position": pa.array(sorted(positions), pa.int64())})


def add_stale(folder: OutputFolder, shard: int, positions: Iterable[int]) -> None:
    """Have a shard written again, and those rows redone. Call it before changing the plan, in case the run dies."""
    path = folder.stale_path(shard)
    write_plan(folder, positions_table({*positions, *read_positions(path)}), path)


def stale_shards(folder: OutputFolder) -> set[int]:
    names = (name.removesuffix(".parquet") for name in file_sizes(folder.stale_path(0).parent))
    return {int(name) for name in names if name.isdecimal()}


def planned_rows(folder: OutputFolder, manifest: Manifest, shards: Iterable[int]) -> int:
    """Only the last shard of a range can be short."""
    last = {stop - 1 for record in manifest.inputs for _, stop in record.shard_ranges}
    size: int = manifest.settings["shard_size"]
    return sum(pq.read_metadata(arrow_input(folder.plan_path(n))).num_rows if n in last else size for n in shards)


def write_plan(folder: OutputFolder, rows: pa.Table, path: Path) -> None:
    require_lease(folder.state)
    write_plan_file(rows, path)


def write_plan_file(rows: pa.Table, path: Path, flush_later: Callable[[Path], None] | None = None) -> None:
    """Only a file that the manifest does not count yet may be flushed later."""
    with atomic_write(path, durable=not flush_later) as temporary:
        write_parquet(rows, temporary, use_dictionary=False, write_statistics=False)
    if flush_later:
        flush_later(path)

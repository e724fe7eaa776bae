"""Reading and writing a folder's plan."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, atomic_write
from pairsift.curation.io.parquet import read_table, write_parquet
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.locking import require_lease
from pairsift.schemas.manifest import Manifest


def read_plan(folder: OutputFolder, shard: int) -> tuple[pa.Table, list[int]]:
    """A shard's rows, and the positions of those that repeat an earlier row."""
    path = folder.plan_path(shard)
    with reading(path):
        repeats = folder.repeats_path(shard)
        positions = read_table(repeats)["position"].to_pylist() if repeats.exists() else []
        return read_table(path), positions


def planned_rows(folder: OutputFolder, manifest: Manifest, shards: Iterable[int]) -> int:
    """Only the last shard of a range can be short."""
    last = {stop - 1 for record in manifest.inputs for _, stop in record.shard_ranges}
    size: int = manifest.settings["shard_size"]
    return sum(pq.read_metadata(arrow_input(folder.plan_path(n))).num_rows if n in last else size for n in shards)


def write_plan(folder: OutputFolder, rows: pa.Table, path: Path) -> None:
    require_lease(folder.state)
    with atomic_write(path) as temporary:
        write_parquet(rows, temporary, use_dictionary=False, write_statistics=False)

"""Reading a curated dataset."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.filters.conditions import is_named_in
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import file_sizes, is_remote, open_file, read_record
from pairsift.curation.io.tables import conform, with_columns
from pairsift.curation.store.columns import AddedColumns, PairsFile, read_added_columns
from pairsift.curation.store.dataset_layout import shard_files, shard_schemas
from pairsift.curation.store.folder import OutputFolder, key_digits
from pairsift.curation.store.index_cache import drop_stale_copies
from pairsift.curation.store.source_columns import stored_schema
from pairsift.curation.store.stored_images import IMAGE_COLUMNS, StoredImage, intact_images
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.hits import Pair
from pairsift.schemas.manifest import KEPT, Manifest, ModelRecord

SECONDS_BETWEEN_REMOTE_LOOKS = 60
# A pair's row id is its shard's position among `Snapshot.shards`, shifted by this, plus its row in the shard.
ROW_BITS = 20


def read_dataset_manifest(root: Path) -> tuple[Manifest, ModelRecord]:
    manifest = OutputFolder(root, root).read_manifest()
    if manifest is None or manifest.model is None:
        raise PairsiftError(f"{root} is not a dataset. Make one with `pairsift curate` or `pairsift import`.")
    drop_stale_copies(root)
    return manifest, manifest.model


class Snapshot:
    """The committed shards of a dataset at one moment."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, OutputFolder(root, root)
        while wrong := self._read_commits():
            if not self.has_changed(look_now=True):
                raise PairsiftError(f"{wrong} is missing or is not the file that was committed. Run `pairsift check`.")

    def _read_commits(self) -> Path | None:
        """Returns a file that does not match its commit, as happens when a run commits meanwhile."""
        self._stamp, self._looked_at = self._current_stamp(), time.monotonic()
        self.manifest, self.model = read_dataset_manifest(self.root)
        self.dimensions: int = self.model.config["embed_dim"]
        # The checksum of each shard's pairs, and their number, for the shards that have any.
        self.shards: dict[int, str] = {}
        self.sizes: dict[int, int] = {}
        self.generations: dict[int, int] = {}
        self.counts: Counter[str] = Counter()
        self._lengths: dict[int, int] = {}
        digest, attempts = hashlib.sha256(), {}
        for commit in self.folder.latest_commits():
            names = shard_files(commit.shard)
            stored = commit.files[names.pairs]
            digest.update((stored.sha256 + commit.files[names.rejects].sha256).encode())
            self._lengths[commit.shard], self.generations[commit.shard] = stored.bytes, commit.generation
            attempts[commit.attempt] = commit.shard
            self.counts.update(commit.counts)
            if commit.counts.get(KEPT):
                self.shards[commit.shard], self.sizes[commit.shard] = stored.sha256, commit.counts[KEPT]
        self.pairs, self.digest = self.counts[KEPT], digest.hexdigest()
        self._unpublished = {attempts[name]: name for name in self.folder.staged_attempts() & attempts.keys()}
        sizes = cache(file_sizes)
        paths = ((self.stored(shard).pairs, length) for shard, length in self._lengths.items())
        return next((path for path, length in paths if sizes(path.parent).get(path.name) != length), None)

    @property
    def image_extension(self) -> str:
        return str(self.manifest.settings.get("encode_format", "jpg"))

    @property
    def has_images(self) -> bool:
        return "encode_format" in self.manifest.settings

    def require_finished(self) -> Snapshot:
        if left := self.manifest.shards - len(self.generations):
            raise PairsiftError(f"{self.root} has {left:,} unfinished shards. Run the command that made it again.")
        return self

    def require_pairs(self) -> Snapshot:
        if not self.require_finished().pairs:
            raise PairsiftError(f"{self.root} has no pairs. `pairsift report` shows why.")
        return self

    def require_images(self) -> Snapshot:
        if not self.has_images:
            raise PairsiftError(f"{self.root} was imported from embeddings and has no images. Use a curated dataset.")
        return self

    def require_model_of(self, other: Snapshot) -> Snapshot:
        if not self.model.same_as(other.model):
            raise PairsiftError(
                f"{self.root} and {other.root} were embedded by different models. "
                f"Run `pairsift embed {self.root} --model {other.model.name}` first."
            )
        return self

    def require_unchanged(self) -> None:
        """For the end of a job that has read the files without holding the folder's lock."""
        if not self.generations.items() <= self.folder.generations().items():
            raise self._changed()

    def has_changed(self, look_now: bool = False) -> bool:
        if is_remote(self.root) and not look_now and time.monotonic() < self._looked_at + SECONDS_BETWEEN_REMOTE_LOOKS:
            return False
        has_changed = self._current_stamp() != self._stamp
        self._looked_at = self._looked_at if has_changed else time.monotonic()
        return has_changed

    def stored(self, shard: int) -> StoredShard:
        return StoredShard(self.folder, shard, self._unpublished.get(shard))

    def read(self, shard: int, columns: Sequence[str]) -> pa.Table:
        path = self.stored(shard).pairs
        with reading(path), open_file(path) if is_remote(path) else pa.OSFile(str(path)) as opened:
            if opened.seek(0, os.SEEK_END) != self._lengths[shard]:
                raise self._changed()
            return pq.ParquetFile(opened).read(columns)

    @cached_property
    def added(self) -> dict[str, AddedColumns]:
        return read_added_columns(self.root)

    @cached_property
    def schema(self) -> pa.Schema:
        """Of the pairs, with the added columns."""
        own = shard_schemas(stored_schema(self.manifest))[0]
        return pa.schema([*own, *(field for columns in self.added.values() for field in columns.schema)])

    @property
    def column_commands(self) -> list[list[str]]:
        return [columns.record.command for columns in self.added.values() if not columns.record.is_inherited]

    def added_named_in(self, *texts: str | None) -> list[AddedColumns]:
        """The added columns that SQL may be using."""
        text = " ".join(filter(None, texts))
        return [
            columns for columns in self.added.values() if any(is_named_in(name, text) for name in columns.schema.names)
        ]

    def missing(self, columns: AddedColumns) -> int:
        """How many pairs have no value yet."""
        return sum(columns.missing(self.pairs_file(shard), size) for shard, size in self.sizes.items())

    def require_complete(self, used: Iterable[AddedColumns]) -> None:
        """A rule would take a value that has not been computed for a null, and drop its row."""
        for columns in used:
            if missing := self.missing(columns):
                raise PairsiftError(
                    f"The column {columns.record.name} has no value yet for {missing:,} pairs. "
                    f"Run the `pairsift {columns.record.command[0]}` command that added it again."
                )

    def pairs_file(self, shard: int) -> PairsFile:
        return PairsFile(self.stored(shard), self.shards.get(shard, ""))

    def read_any(self, shard: int, names: Sequence[str]) -> pa.Table:
        """Like `read`, for added columns too, and for an input's column that this shard lacks."""
        table = self.read(shard, ["key", *(name for name in names if name != "key")])
        for columns in self.added.values():
            if wanted := set(names).intersection(columns.schema.names):
                values = columns.read(self.pairs_file(shard), len(table))
                table = with_columns(table, **{name: values[name] for name in wanted})
        return conform(table, pa.schema([self.schema.field(name) for name in names]))

    def path_of(self, pair: Pair) -> str:
        """A pair's `url`, after its input's name if that is the folder that the path starts from."""
        return self._folder_names.get(self.shard_of(pair["key"]), "") + pair["url"]

    def shard_of(self, key: str) -> int:
        return int(key[: -key_digits(self.manifest.settings["shard_size"])])

    @cached_property
    def _folder_names(self) -> dict[int, str]:
        return {shard: record.name for record in self.manifest.inputs if record.is_root for shard in record.shards()}

    def rows_by_shard(self, row_ids: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """Split sorted row ids into positions within each shard."""
        bounds = row_ids.searchsorted(np.arange(len(self.shards) + 1) << ROW_BITS)
        for position, (shard, (start, stop)) in enumerate(zip(self.shards, pairwise(bounds), strict=True)):
            yield shard, row_ids[start:stop] - (position << ROW_BITS)

    @cached_property
    def shard_starts(self) -> NDArray[np.int64]:
        """The number of pairs before each of `shards`, and then the number of all."""
        return np.cumsum([0, *self.sizes.values()])

    def ordinals_of(self, row_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each pair's place among all the pairs."""
        ordinals: NDArray[np.int64] = self.shard_starts[row_ids >> ROW_BITS] + (row_ids & ((1 << ROW_BITS) - 1))
        return ordinals

    def row_ids_of(self, ordinals: NDArray[np.int64]) -> NDArray[np.int64]:
        positions = self.shard_starts.searchsorted(ordinals, "right") - 1
        row_ids: NDArray[np.int64] = (positions << ROW_BITS) + ordinals - self.shard_starts[positions]
        return row_ids

    def read_images(self, shard: int, rows: NDArray[np.int64]) -> Iterator[bytes]:
        """The stored images of some of a shard's pairs. Sorted rows read the tar once, in order."""
        return intact_images(self.stored(shard).images, self.read(shard, IMAGE_COLUMNS).take(rows))

    def stored_images(self, row_ids: NDArray[np.int64]) -> list[StoredImage]:
        """Where those pairs' images are. The row ids may come in any order, and more than once."""
        distinct, order = np.unique(row_ids, return_inverse=True)
        found = [
            StoredImage(self.stored(shard).images, **row)
            for shard, rows in self.rows_by_shard(distinct)
            if len(rows)
            for row in self.read(shard, IMAGE_COLUMNS).take(rows).to_pylist()
        ]
        return [found[position] for position in order]

    def _changed(self) -> PairsiftError:
        return PairsiftError(f"{self.root} changed while it was being read. Run the command again.")

    def vectors(self, column: pa.ChunkedArray) -> NDArray[np.float16]:
        """An embedding column's vectors, less the nulls."""
        values: NDArray[np.float16] = column.combine_chunks().flatten().to_numpy()
        return values.reshape(-1, self.dimensions)

    def _current_stamp(self) -> list[object]:
        if is_remote(self.root):
            folders = (self.root / name for name in ("index", "columns"))
            records = [read_record(folder / name) for folder in folders for name in sorted(file_sizes(folder))]
            return [self.folder.generations(), *records]
        folders = (self.root / name for name in ("commits", "images", "pairs", "rejects", "index", "columns"))
        return [folder.stat().st_mtime_ns if folder.is_dir() else 0 for folder in folders]


def vector_column(vectors: NDArray[np.floating], present: NDArray[np.bool_] | None = None) -> pa.Array:
    """The inverse of `Snapshot.vectors`: one vector for each row that is `present`."""
    present = np.ones(len(vectors), bool) if present is None else present
    offsets = np.concatenate([[0], np.cumsum(present)]).astype(np.int32) * vectors.shape[1]
    return pa.ListArray.from_arrays(offsets, vectors.astype(np.float16).ravel(), mask=pa.array(~present))

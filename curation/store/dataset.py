"""Reading a curated dataset."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.files import file_sizes, is_remote, readable
from pairsift.curation.sources.discovery import reading
from pairsift.curation.store.dataset_layout import shard_files
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import KEPT, Manifest, ModelRecord

_SECONDS_BETWEEN_REMOTE_LOOKS = 60


def read_dataset_manifest(root: Path) -> tuple[Manifest, ModelRecord]:
    manifest = OutputFolder(root, root).read_manifest()
    if manifest is None or manifest.model is None:
        raise PairsiftError(f"{root} is not a dataset. Make one with `pairsift curate` or `pairsift import`.")
    return manifest, manifest.model


class Dataset:
    """The committed shards of a dataset at one moment."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, OutputFolder(root, root)
        self._stamp = self._current_stamp()
        self.manifest, self.model = read_dataset_manifest(root)
        self.dimensions: int = self.model.config["embed_dim"]
        # The checksum of each shard's pairs, and their number, for the shards that have any.
        self.shards: dict[int, str] = {}
        self.sizes: dict[int, int] = {}
        self.generations: dict[int, int] = {}
        self.counts: Counter[str] = Counter()
        digest, lengths = hashlib.sha256(), {}
        for commit in self.folder.latest_commits():
            names = shard_files(commit.shard)
            stored = commit.files[names.pairs]
            digest.update((stored.sha256 + commit.files[names.rejects].sha256).encode())
            lengths[commit.shard], self.generations[commit.shard] = stored.bytes, commit.generation
            self.counts.update(commit.counts)
            if commit.counts.get(KEPT):
                self.shards[commit.shard], self.sizes[commit.shard] = stored.sha256, commit.counts[KEPT]
        self.pairs, self.digest = self.counts[KEPT], digest.hexdigest()
        found = file_sizes(root / "pairs")
        for shard, length in lengths.items():
            if found.get((path := self.pairs_path(shard)).name) != length:
                raise PairsiftError(f"{path} is missing or is not the file that was committed. Run `pairsift check`.")

    @property
    def image_extension(self) -> str:
        return str(self.manifest.settings.get("encode_format", "jpg"))

    @property
    def has_images(self) -> bool:
        return "encode_format" in self.manifest.settings

    def require_finished(self) -> "Dataset":
        if left := self.manifest.shards - len(self.generations):
            raise PairsiftError(f"{self.root} has {left:,} unfinished shards. Run the command that made it again.")
        return self

    def require_pairs(self) -> "Dataset":
        if not self.require_finished().pairs:
            raise PairsiftError(f"{self.root} has no pairs. `pairsift report` shows why.")
        return self

    def require_images(self) -> "Dataset":
        if not self.has_images:
            raise PairsiftError(f"{self.root} was imported from embeddings and has no images. Use a curated dataset.")
        return self

    def require_model_of(self, other: "Dataset") -> "Dataset":
        if not self.model.same_as(other.model):
            raise PairsiftError(
                f"{self.root} and {other.root} were embedded by different models. "
                f"Run `pairsift embed {self.root} --model {other.model.name}` first."
            )
        return self

    def has_changed(self) -> bool:
        return self._current_stamp() != self._stamp

    def pairs_path(self, shard: int) -> Path:
        return self.root / shard_files(shard).pairs

    def read(self, shard: int, columns: Sequence[str] | None = None, without: Sequence[str] = ()) -> pa.Table:
        with reading(self.pairs_path(shard)), pq.ParquetFile(readable(self.pairs_path(shard))) as file:
            return file.read([name for name in columns or file.schema_arrow.names if name not in without])

    def vectors(self, column: pa.ChunkedArray) -> NDArray[np.float16]:
        """An embedding column's vectors, less the nulls."""
        values: NDArray[np.float16] = column.combine_chunks().flatten().to_numpy()
        return values.reshape(-1, self.dimensions)

    def checkpoint(self, name: str | None = None) -> Checkpoint:
        """The model that made the embeddings. Under any other, a query would find nonsense."""
        found = find_checkpoint(name or self.model.name, self.model)
        if not found.record.same_as(self.model):
            raise PairsiftError(f"{self.root} was embedded with other weights ({self.model.name}). Give --model those.")
        return found

    def _current_stamp(self) -> list[int]:
        if is_remote(self.root):
            return [int(time.monotonic() // _SECONDS_BETWEEN_REMOTE_LOOKS)]
        folders = (self.root / name for name in ("commits", "pairs", "index"))
        return [folder.stat().st_mtime_ns if folder.is_dir() else 0 for folder in folders]


def vector_column(vectors: NDArray[np.floating], present: NDArray[np.bool_] | None = None) -> pa.Array:
    """The inverse of `Dataset.vectors`: one vector for each row that is `present`."""
    present = np.ones(len(vectors), bool) if present is None else present
    offsets = np.concatenate([[0], np.cumsum(present)]).astype(np.int32) * vectors.shape[1]
    return pa.ListArray.from_arrays(offsets, vectors.astype(np.float16).ravel(), mask=pa.array(~present))

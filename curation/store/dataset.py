"""Reading a curated dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.encoders.checkpoints import Checkpoint, find_checkpoint
from pairsift.curation.sources.discovery import reading
from pairsift.curation.store.folder import OutputFolder, shard_name
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.manifest import KEPT


class Dataset:
    """The committed shards of a dataset at one moment."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, OutputFolder(root, root)
        self._stamp = self._current_stamp()
        manifest = self.folder.read_manifest() if root.is_dir() else None
        if manifest is None or manifest.model is None:
            raise PairsiftError(f"{root} is not a dataset. Make one with `pairsift curate` or `pairsift import`.")
        self.manifest, self.model = manifest, manifest.model
        self.dimensions: int = self.model.config["embed_dim"]
        # The checksum of each shard's pairs, for the shards that have any.
        self.shards: dict[int, str] = {}
        self.pairs = 0
        for commit in self.folder.latest_commits():
            self.folder.publish(commit)
            path = self.pairs_path(commit.shard)
            stored = commit.files[path.relative_to(root).as_posix()]
            if not path.is_file() or path.stat().st_size != stored.bytes:
                raise PairsiftError(f"{path} is missing or is not the file that was committed. Restore it.")
            if commit.counts.get(KEPT):
                self.shards[commit.shard] = stored.sha256
                self.pairs += commit.counts[KEPT]

    def has_changed(self) -> bool:
        return self._current_stamp() != self._stamp

    def pairs_path(self, shard: int) -> Path:
        return self.root / "pairs" / f"{shard_name(shard)}.parquet"

    def read(self, shard: int, columns: Sequence[str] | None = None, without: Sequence[str] = ()) -> pa.Table:
        with reading(self.pairs_path(shard)), pq.ParquetFile(self.pairs_path(shard)) as file:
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
        folders = (self.root / name for name in ("commits", "pairs", "index"))
        return [folder.stat().st_mtime_ns if folder.is_dir() else 0 for folder in folders]

"""Where a committed shard's files are."""

from dataclasses import dataclass
from pathlib import Path

from pairsift.curation.store.dataset_layout import shard_files
from pairsift.curation.store.folder import OutputFolder


@dataclass(frozen=True, slots=True)
class StoredShard:
    folder: OutputFolder
    shard: int
    # The committed attempt, if a run has yet to move its files into place.
    unpublished: str | None = None

    @property
    def images(self) -> Path:
        return self.folder.path_of(shard_files(self.shard).images, self.unpublished)

    @property
    def pairs(self) -> Path:
        return self.folder.path_of(shard_files(self.shard).pairs, self.unpublished)

    @property
    def rejects(self) -> Path:
        return self.folder.path_of(shard_files(self.shard).rejects, self.unpublished)

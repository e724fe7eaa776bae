"""Where a committed shard's files are, and reading its images. None of this writes."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pairsift.curation.io.files import read_range
from pairsift.curation.store.dataset_layout import shard_files
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.errors import PairsiftError

IMAGE_COLUMNS = ["image_offset", "image_length", "image_crc32"]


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


class StoredImage(NamedTuple):
    tar: Path
    image_offset: int
    image_length: int
    image_crc32: int

    def read(self) -> bytes:
        """A takedown moves a tar's other images, so an offset alone proves nothing."""
        data = read_range(self.tar, self.image_offset, self.image_length)
        if zlib.crc32(data) != self.image_crc32:
            raise PairsiftError(f"An image in {self.tar} is damaged, or has just been moved. Run `pairsift check`.")
        return data

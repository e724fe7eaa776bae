"""An index's files: index/NAME.json names a build folder, and replacing that record publishes the build."""

from functools import cached_property
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa

from pairsift.curation.index.codec import Codec, CodeIndex
from pairsift.curation.index.hubness import Correction
from pairsift.curation.index.items import MappedRows, distinct_items
from pairsift.curation.index.reports import BUILD_NAME
from pairsift.curation.index.vectors import Halves
from pairsift.curation.io.files import (
    atomic_write,
    atomic_write_text,
    checksum,
    copy_file,
    flush,
    is_remote,
    remove_tree,
)
from pairsift.curation.store.index_cache import local_index_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import IndexReport, Modality, ShardPin


class Build:
    """Row n of `vectors.f16`, `items.arrow` and `codes.u8` is one item. They are written and replaced together.

    Files are mapped, so for a dataset in an object store `folder` is a local copy of `home`.
    """

    def __init__(self, dataset: Snapshot, name: str, dimensions: int) -> None:
        self.home, self.dimensions = dataset.root / "index" / name, dimensions
        self.folder = folder = local_index_folder(dataset.root) / name
        self.vectors_path, self.codes_path = folder / "vectors.f16", folder / "codes.u8"
        self.items_path, self.index_path = folder / "items.arrow", folder / "index.faiss"

    @classmethod
    def of(cls, dataset: Snapshot, report: IndexReport) -> "Build":
        build = cls(dataset, report.build, report.dimensions)
        if is_remote(build.home) and not all((build.folder / name).exists() for name in report.files):
            for name in report.files:
                with atomic_write(build.folder / name) as temporary:
                    copy_file(build.home / name, temporary)
        return build

    def write_items(self, dataset: Snapshot, modality: Modality, correction: Correction | None) -> list[ShardPin]:
        if is_remote(self.home):  # a local folder that the store knows nothing of would be taken for a stale copy
            atomic_write_text(self.home / "begun", "")
        self.folder.mkdir(parents=True)
        pins, count, writer = [], 0, None
        with self.vectors_path.open("wb") as file:
            for shard, table, vectors in distinct_items(dataset, modality):
                writer = writer or pa.ipc.new_file(str(self.items_path), table.schema)
                writer.write_table(table.combine_chunks())
                vectors = correction.folded(vectors, table["image_id"].to_pylist()) if correction else vectors
                file.write(vectors.tobytes())
                count += len(table)
                pins.append(ShardPin(shard=shard, pairs_sha256=dataset.shards[shard], end=count))
        if writer:
            writer.close()
        if correction:
            correction.save(self.folder)
        return pins

    def share(self, *names: str) -> None:
        """Put files where workers on other machines find them."""
        for name in names if is_remote(self.home) else ():
            if name != self.vectors_path.name or not (self.home / name).exists():
                copy_file(self.folder / name, self.home / name)

    @cached_property
    def vectors(self) -> Halves:
        return np.asarray(np.memmap(self.vectors_path, np.float16, "r")).reshape(-1, self.dimensions)

    @cached_property
    def rows(self) -> MappedRows:
        return MappedRows(pa.ipc.open_file(pa.memory_map(str(self.items_path))).read_all())

    def open(self, report: IndexReport) -> CodeIndex | None:
        """Open every file now, so that a later build cannot take one away."""
        try:
            whole = len(self.vectors) == self.rows.count == report.items
            codes = None
            if report.kind != "exact":
                codes = CodeIndex(faiss.read_index(str(self.index_path)), Codec.load(self.folder).for_queries)
            if whole and (codes is None or codes.index.ntotal == report.items):
                return codes
        except (OSError, ValueError, RuntimeError, pa.ArrowException):
            pass
        raise PairsiftError(f"The index in {self.home.parent} is damaged. Run `pairsift index --rebuild`.")

    def publish(self, name: str, report: IndexReport) -> None:
        for path in self.folder.iterdir():
            flush(path)
            report.files[path.name] = checksum(path)
        self.share(*report.files)
        atomic_write_text(self.home.parent / f"{name}.json", report.model_dump_json(indent=2))
        for parent in {self.home.parent, self.folder.parent}:
            _remove_builds(parent, name, report.build)

    def discard(self) -> None:
        for folder in {self.folder, self.home}:
            remove_tree(folder)


def drop_builds(dataset: Snapshot, name: str, keep: str | None) -> None:
    for parent in {dataset.root / "index", local_index_folder(dataset.root)}:
        _remove_builds(parent, name, keep)


def _remove_builds(parent: Path, name: str, keep: str | None) -> None:
    for other in parent.iterdir() if parent.exists() else ():
        if (build := BUILD_NAME.fullmatch(other.name)) and build[1] == name and other.name != keep:
            remove_tree(other)

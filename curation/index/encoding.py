"""Encoding each part's vectors, and gathering the codes by cluster into the files that a search loads."""

from functools import partial

import faiss
import numpy as np
import pyarrow as pa

from pairsift.curation.index.parts import Part, checksums_in, with_checksums
from pairsift.curation.index.storage import CODES, LISTS, Build, Checksums, numbered
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler
from pairsift.curation.io.tables import matrix_column, matrix_of

ITEMS_IN_FILE, _MOST_FILES = 700_000, 64
_BLOCK = 16_384


def code_files(items: int) -> int:
    return min(_MOST_FILES, 1 + items // ITEMS_IN_FILE)


def write_codes(shuffler: Shuffler, parts: list[Part], encoded: int, files: int) -> Checksums:
    """The first `encoded` parts have their codes already."""
    written = shuffler.map(_encode, parts[encoded:])
    by_cluster = shuffler.shuffle(partial(_by_cluster, files), parts, files)
    written += shuffler.map(partial(_write_lists, parts[0].build), list(enumerate(by_cluster)))
    return {name: sha256 for bucket in written for name, sha256 in checksums_in(bucket.read()).items()}


def _encode(part: Part) -> pa.Table:
    codec, vectors, checksums = part.build.codec(), part.vectors(), Checksums()
    with part.build.writing(numbered(CODES, part.number), checksums) as path, path.open("wb") as file:
        for start in range(0, len(vectors), _BLOCK):
            file.write(codec.encode(vectors[start : start + _BLOCK]).tobytes())
    return with_checksums(pa.table({}), checksums)


def _by_cluster(files: int, part: Part) -> pa.Table:
    codec = part.build.codec()
    with part.build.reading(numbered(CODES, part.number)) as path:
        codes = np.fromfile(path, np.uint8).reshape(-1, codec.code_size)
    positions = part.start + np.arange(len(codes))
    return pa.table({"code": matrix_column(codes), "position": positions, BUCKET: codec.clusters_of(codes) % files})


def _write_lists(build: Build, task: tuple[int, Bucket]) -> pa.Table:
    batches = ((matrix_of(rows["code"], np.uint8), rows["position"].to_numpy()) for rows in task[1].batches())
    checksums = Checksums()
    with build.writing(numbered(LISTS, task[0]), checksums) as path:
        faiss.write_index(build.codec().lists(batches), str(path))
    return with_checksums(pa.table({}), checksums)

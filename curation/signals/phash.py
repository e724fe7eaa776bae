"""The perceptual hash as a column, which spares `select` and `split` decoding every image each time."""

import pyarrow as pa

from pairsift.curation.images.perceptual import HASH_FINGERPRINT, HASH_NAME
from pairsift.curation.store.stored_images import hash_stored
from pairsift.schemas.signals import IMAGE, Signal


class PerceptualHash(Signal):
    reads, writes, fingerprint = (IMAGE,), pa.schema({HASH_NAME: pa.string()}), HASH_FINGERPRINT

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        files = batch[IMAGE].dictionary_encode()
        hashes = pa.array([own and own.hex() for own in map(hash_stored, files.dictionary.to_pylist())], pa.string())
        return pa.record_batch([hashes.take(files.indices)], schema=self.writes)

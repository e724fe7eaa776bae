"""The cosine under another model, or of other captions."""

from functools import partial

import numpy as np
import pyarrow as pa

from pairsift.curation.encoders.checkpoints import checkpoint_of, find_checkpoint
from pairsift.curation.encoders.encoder import Vectors, worker_encoder
from pairsift.curation.io.tables import as_text
from pairsift.curation.shards.embedding import Embedder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.columns import ScoreOptions
from pairsift.schemas.options import ModelOptions
from pairsift.schemas.signals import IMAGE, Signal


class Cosine(Signal):
    def __init__(self, name: str, dataset: Snapshot, options: ScoreOptions) -> None:
        """Under the dataset's own model, the stored image embeddings serve, and no image is read."""
        self._options, self.device, self._caption = (
            ModelOptions(model=options.model, device=options.device, precision=options.precision),
            options.device,
            options.caption or "caption",
        )
        self._checkpoint = find_checkpoint(options.model) if options.model else checkpoint_of(dataset.model)
        self._image = "image_embedding" if self._checkpoint.record.same_as(dataset.model) else IMAGE
        self.reads, self.writes = [self._image, self._caption], pa.schema({name: pa.float32()})
        self.fingerprint = f"cosine {self._checkpoint.record.weights_sha256}"

    def setup(self, cores: int, number: int) -> None:
        self._embedder = Embedder(worker_encoder(self._checkpoint, self._options, number), cores)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        texts = [(text or "").strip() for text in as_text(pa.chunked_array([batch[self._caption]])).to_pylist()]
        scores, captioned = np.zeros(len(batch), np.float32), np.array(list(map(bool, texts)))
        if captioned.any():
            images = batch[self._image].filter(captioned)
            vectors = self._embedded(images.to_pylist()) if self._image == IMAGE else self.vectors(images)
            scores[captioned] = np.einsum("ij,ij->i", vectors, self._embedder.captions(list(filter(None, texts))))
        return pa.record_batch([pa.array(scores, mask=~captioned)], schema=self.writes)

    def close(self) -> None:
        self._embedder.close()

    def _embedded(self, files: list[bytes]) -> Vectors:
        distinct = {data: position for position, data in enumerate(dict.fromkeys(files))}
        return self._embedder.images([partial(bytes, data) for data in distinct])[[distinct[data] for data in files]]

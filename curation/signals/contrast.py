"""Contrast, after negCLIPLoss (Wang et al. 2024): a pair's cosine, less how well its halves match any other."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.signals import Signal
from pairsift.schemas.tables import EMBEDDINGS

TEMPERATURE, BANK_PAIRS = 0.01, 4096
_BANK_SHARDS, _BLOCK = 32, 512
# Taken from each cosine, so that its exponential fits a float32.
_SHIFT = 0.3
_COLUMNS = ["image_id", "caption_id", *EMBEDDINGS]


def sample_bank(dataset: Snapshot) -> list[str]:
    """The keys of captioned pairs from all over a dataset."""
    random, keys = np.random.default_rng(0), list[str]()
    for number, shard in enumerate(random.permutation(list(dataset.shards)).tolist()):
        if number >= _BANK_SHARDS and len(keys) >= BANK_PAIRS:
            break
        keys += dataset.read(shard, ["key", "caption"]).drop_null()["key"].to_pylist()
    return sorted(keys[position] for position in random.permutation(len(keys))[:BANK_PAIRS])


class Contrast(Signal):
    reads = _COLUMNS

    def __init__(self, name: str, bank: Snapshot, keys: list[str], fingerprint: str) -> None:
        """Of `keys`, those that are no longer pairs of the bank are left out."""
        self.writes, self.fingerprint = pa.schema({name: pa.float32()}), f"contrast {TEMPERATURE} {fingerprint}"
        tables = (bank.read(n, ["key", *_COLUMNS]) for n in sorted({*map(bank.shard_of, keys)} & bank.shards.keys()))
        rows = [table.filter(pc.is_in(table["key"], pa.array(keys))).drop_null() for table in tables]
        if len({image for table in rows for image in table["image_id"].to_pylist()}) < 2:
            raise PairsiftError(
                f"{bank.root} has too few captioned images to compare with. Give --bank a dataset that has more."
            )
        table = pa.concat_tables(rows)
        self._captions, self._images = (
            _Bank(table, own, vectors)
            for own, vectors in (("caption_id", "text_embedding"), ("image_id", "image_embedding"))
        )

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        scores, captioned = (
            np.zeros(len(batch), np.float32),
            batch["text_embedding"].is_valid().to_numpy(zero_copy_only=False),
        )
        rows = batch if captioned.all() else batch.filter(captioned)
        for start in range(0, len(rows), _BLOCK):
            block = rows[start : start + _BLOCK]
            images, texts = (self.vectors(block[name]) for name in EMBEDDINGS)
            ids = list(zip(block["image_id"].to_pylist(), block["caption_id"].to_pylist(), strict=True))
            appeal = self._captions.soft_maximum(images, ids) + self._images.soft_maximum(texts, ids)
            scores[np.flatnonzero(captioned)[start : start + _BLOCK]] = (
                np.einsum("ij,ij->i", images, texts) - appeal / 2
            )
        return pa.record_batch([pa.array(scores, mask=~captioned)], schema=self.writes)


class _Bank:
    """The distinct images, or captions, of some pairs."""

    def __init__(self, pairs: pa.Table, id_column: str, vector_column: str) -> None:
        _, firsts, positions = np.unique(pairs[id_column].to_pylist(), return_index=True, return_inverse=True)
        self._vectors = Signal.vectors(pairs[vector_column].combine_chunks())[firsts] / np.float32(TEMPERATURE)
        # The entries that are paired with each image, and with each caption.
        self._paired = (defaultdict[str, list[int]](list), defaultdict[str, list[int]](list))
        for own, name in zip(self._paired, ("image_id", "caption_id"), strict=True):
            for position, each in zip(positions.tolist(), pairs[name].to_pylist(), strict=True):
                own[each].append(position)

    def soft_maximum(self, queries: NDArray[np.float32], ids: list[tuple[str, str]]) -> NDArray[np.float32]:
        """Of each query's cosines with the entries that are not its own. It is a mean, so the bank's size cancels."""
        weights, counts = queries @ self._vectors.T, np.full(len(queries), len(self._vectors))
        np.exp(np.subtract(weights, _SHIFT / TEMPERATURE, out=weights), out=weights)
        for row, (image, caption) in enumerate(ids):
            own = {*self._paired[0].get(image, ()), *self._paired[1].get(caption, ())}
            if 0 < len(own) < len(self._vectors):
                weights[row, list(own)], counts[row] = 0, len(self._vectors) - len(own)
        return np.asarray(_SHIFT + TEMPERATURE * np.log(weights.sum(axis=1) / counts), np.float32)

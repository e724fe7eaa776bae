"""Hubness correction: an item that scores well for any query pays a penalty, learnt from a bank of queries."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.exact import Floats, widened
from pairsift.curation.index.queries import own_queries
from pairsift.curation.index.vectors import Halves
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import OTHER, Hubness, Modality

BANK_SIZE = 10_000
NNN_NEIGHBOURS, NNN_WEIGHT = 128, 0.75
QB_NORM_SHARPNESS = 20
_BLOCK = 1024
_NEVER = -2.0  # below any cosine


@dataclass(frozen=True)
class Correction:
    method: Hubness
    bank: Floats
    # For each of the bank's queries, the image of the pair that it came from.
    image_ids: NDArray[np.str_]

    @classmethod
    def from_dataset(cls, method: Hubness, bank: Snapshot, among: Modality) -> Correction:
        queries = own_queries(bank, OTHER[among], "images", BANK_SIZE)
        if not len(queries.vectors):
            raise PairsiftError(f"{bank.root} has no {OTHER[among]} for --hubness. Give --bank a dataset that has.")
        return cls(method, queries.vectors, np.array(queries.partners, str))

    @classmethod
    def load(cls, method: Hubness, path: Path) -> Correction:
        with np.load(path) as saved:
            return cls(method, saved["bank"].astype(np.float32), saved["image_ids"])

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, bank=self.bank.astype(np.float16), image_ids=self.image_ids)

    def penalties(self, vectors: Halves, image_ids: list[str] | None = None) -> Floats:
        """What to take from each item's scores. Given `image_ids`, an item's own pair is left out of the bank."""
        own: dict[str, list[int]] = {}
        for position, name in enumerate(self.image_ids.tolist() if image_ids else ()):
            own.setdefault(name, []).append(position)
        penalties = np.zeros(len(vectors), np.float32)
        for start in range(0, len(vectors), _BLOCK):
            scores = widened(vectors[start : start + _BLOCK]) @ self.bank.T
            for row, name in enumerate((image_ids or [])[start : start + _BLOCK]):
                if name in own:
                    scores[row, own[name]] = _NEVER
            penalties[start : start + _BLOCK] = self._penalty(scores)
        return penalties

    def folded(self, vectors: Halves, image_ids: list[str]) -> Halves:
        """With the penalty as one more dimension, an inner product with `unfolding` queries is the corrected score."""
        return np.column_stack([vectors, -self.penalties(vectors, image_ids).astype(np.float16)])

    def _penalty(self, scores: Floats) -> Any:
        if self.method == "qb-norm":  # the logarithm of the inverted softmax's divisor, per query in the bank
            usable = (scores > _NEVER).sum(axis=1)
            weights = np.exp(QB_NORM_SHARPNESS * scores, out=scores).sum(axis=1)
            return np.where(usable, np.log(weights / usable.clip(1)) / QB_NORM_SHARPNESS, 0)
        count = min(NNN_NEIGHBOURS, max(1, len(self.bank) // 4))
        best = np.partition(scores, -count, axis=1)[:, -count:]
        return NNN_WEIGHT * (best * (best > _NEVER)).sum(axis=1) / (best > _NEVER).sum(axis=1).clip(1)


def unfolding(queries: Floats) -> Floats:
    return np.column_stack([queries, np.ones(len(queries), np.float32)])

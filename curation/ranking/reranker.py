"""The interface of rerankers, and their cache."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

ADAPTER_RECORD = "adapter.json"


class Item(NamedTuple):
    """An image or a caption."""

    # What a reranker may remember it by.
    name: str
    # Under the dataset's model.
    vector: NDArray[Any]
    # The caption, or a function that reads the image.
    content: Any


class Reranker(Protocol):
    def scores(self, pairs: Sequence[tuple[Item, Item]]) -> NDArray[np.float32]:
        """For each (image, caption), a score. Higher is better."""


class FeatureCache:
    """Features of items, which are computed in batches and kept for the `most` that were last used."""

    def __init__(self, compute: Callable[[list[Item]], Sequence[Any]], most: int) -> None:
        self._compute, self._cache, self._using = compute, LRUCache[str, Any](most), threading.Lock()

    def __call__(self, items: Sequence[Item]) -> list[Any]:
        with self._using:
            features = {item.name: self._cache[item.name] for item in items if item.name in self._cache}
        if new := {item.name: item for item in items if item.name not in features}:
            features.update(zip(new, self._compute(list(new.values())), strict=True))
        with self._using:
            self._cache.update(features)
        return [features[item.name] for item in items]

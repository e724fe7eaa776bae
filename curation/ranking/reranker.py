"""The interface of rerankers, and their cache."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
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
    """Features of items, each computed once for as long as they fit in the memory allowed."""

    def __init__(self, compute: Callable[[list[Item]], Sequence[Any]], most: int) -> None:
        self._compute, self._most = compute, most
        self._features: dict[str, Any] = {}

    def __call__(self, items: Sequence[Item]) -> list[Any]:
        known = self._features if len(self._features) < self._most else {}
        if new := {item.name: item for item in items if item.name not in known}:
            known.update(zip(new, self._compute(list(new.values())), strict=True))
        self._features = known
        return [known[item.name] for item in items]

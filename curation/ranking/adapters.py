"""Small scorers on top of the frozen encoder: heads on its embeddings, or a match of words to patches."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from pairsift.curation.encoders.encoder import Vectors, encoder_of
from pairsift.curation.ranking.reranker import ADAPTER_RECORD, FeatureCache, Item
from pairsift.curation.shards.embedding import Embedder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.evaluation import AdapterRecord, Pooling
from pairsift.schemas.gallery_options import QueryModelOptions

ADAPTER_WEIGHTS = "adapter.safetensors"
_HEAD_WIDTH, _TOKEN_WIDTH, _MOST_WORDS = 128, 128, 32
_PAIRS_AT_A_TIME, _ITEMS_AT_A_TIME, _CACHED_ITEMS = 512, 1024, 20_000


# Each takes the cosines [..., word, patch], which words are real, and the unit patches.
def _sum_of_maxima(cosines: Tensor, real: Tensor, _: Tensor) -> Tensor:
    return (cosines.amax(-1) * real).sum(-1) / 10  # a usual caption's length, to put it on the others' scale


def _mean_of_maxima(cosines: Tensor, real: Tensor, _: Tensor) -> Tensor:
    by_patch = cosines.masked_fill(~real[..., None], -1).amax(-2).mean(-1)
    return ((cosines.amax(-1) * real).sum(-1) / real.sum(-1) + by_patch) / 2


def _attention(cosines: Tensor, real: Tensor, patches: Tensor) -> Tensor:
    weights = (9 * cosines).softmax(-1)
    lengths = (torch.einsum("...wp,...pq->...wq", weights, patches @ patches.mT) * weights).sum(-1).clamp(1e-6).sqrt()
    return ((weights * cosines).sum(-1) / lengths * real).sum(-1) / real.sum(-1)


POOLINGS = {"sum-max": _sum_of_maxima, "mean-max": _mean_of_maxima, "attention": _attention}


class Adapter(nn.Module):
    """An item's features are rows: its embedding, and then any tokens. Untrained, it scores the plain cosine."""

    def __init__(self, dimensions: int, pooling: Pooling | None) -> None:
        super().__init__()
        self._pooling = pooling
        if pooling:
            shared = nn.init.orthogonal_(torch.empty(dimensions, _TOKEN_WIDTH))
            self.projections = nn.Parameter(torch.stack([shared, shared]))
            self.gate = nn.Parameter(torch.zeros(()))
        else:
            self.heads = nn.ModuleList(self._head(dimensions) for _ in range(2))

    @staticmethod
    def _head(dimensions: int) -> nn.Module:
        back = nn.Linear(_HEAD_WIDTH, dimensions, bias=False)
        nn.init.zeros_(back.weight)
        return nn.Sequential(nn.Dropout(0.2), nn.Linear(dimensions, _HEAD_WIDTH, bias=False), back)

    def forward(self, images: Tensor, captions: Tensor) -> Tensor:
        """Leading dimensions broadcast, so this scores pairs or a whole matrix."""
        pooled = [images[..., 0, :], captions[..., 0, :]]
        if not self._pooling:
            pooled = [normalize(side + head(side), dim=-1) for side, head in zip(pooled, self.heads, strict=True)]
        scores = torch.einsum("...d,...d->...", *pooled)
        if not self._pooling:
            return scores
        patches, words = (
            normalize(side[..., 1:, :] @ self.projections[n], dim=-1) for n, side in enumerate((images, captions))
        )
        cosines = torch.einsum("...wd,...pd->...wp", words, patches)
        return scores + self.gate * POOLINGS[self._pooling](cosines, captions[..., 1:, :].any(-1), patches)


def stacked(features: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(features), batch_first=True).float()


def feature_makers(
    dataset: Snapshot, options: QueryModelOptions, pooling: Pooling | None
) -> tuple[Callable[[Sequence[Item]], list[Tensor]], ...]:
    """For images, and for captions."""

    def embeddings(items: Sequence[Item]) -> list[Tensor]:
        return list(torch.from_numpy(np.stack([item.vector for item in items])).half()[:, None])

    if not pooling:
        return embeddings, embeddings
    embedder = Embedder(encoder_of(dataset.require_images().model, options))

    def with_tokens(tokens_of: Callable[[list[Any]], list[Tensor]]) -> Callable[[Sequence[Item]], list[Tensor]]:
        def features(batch: Sequence[Item]) -> list[Tensor]:
            tokens = tokens_of([item.content for item in batch])
            return [
                torch.cat([own, normalize(rest, dim=-1).half()])
                for own, rest in zip(embeddings(batch), tokens, strict=True)
            ]

        return lambda items: [
            each
            for start in range(0, len(items), _ITEMS_AT_A_TIME)
            for each in features(items[start : start + _ITEMS_AT_A_TIME])
        ]

    return (
        with_tokens(embedder.patches),
        with_tokens(lambda captions: [words[:_MOST_WORDS] for words in embedder.words(captions)]),
    )


class AdapterReranker:
    def __init__(self, folder: Path, dataset: Snapshot, options: QueryModelOptions) -> None:
        try:
            self.record = AdapterRecord.model_validate_json((folder / ADAPTER_RECORD).read_bytes())
            self._adapter = Adapter(self.record.dimensions, self.record.pooling).eval()
            self._adapter.load_state_dict(load((folder / ADAPTER_WEIGHTS).read_bytes()))
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise PairsiftError(
                f"The adapter {folder} is damaged ({first_line(error)}). Run `pairsift adapt` again."
            ) from None
        if self.record.weights_sha256 != dataset.model.weights_sha256:
            raise PairsiftError(f"{folder} was not trained for {dataset.model.name}. Run `pairsift adapt` again.")
        self._sides = [
            FeatureCache(make, _CACHED_ITEMS) for make in feature_makers(dataset, options, self.record.pooling)
        ]

    @torch.no_grad()
    def scores(self, pairs: Sequence[tuple[Item, Item]]) -> Vectors:
        images, captions = (side(items) for side, items in zip(self._sides, zip(*pairs, strict=True), strict=True))
        parts = (slice(start, start + _PAIRS_AT_A_TIME) for start in range(0, len(pairs), _PAIRS_AT_A_TIME))
        return torch.cat([self._adapter(stacked(images[part]), stacked(captions[part])) for part in parts]).numpy()

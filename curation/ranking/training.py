"""`adapt`: fit an adapter to a dataset's pairs, and keep it only if images that it never saw rank better."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import cross_entropy

from pairsift.curation.index.items import VECTOR_COLUMN
from pairsift.curation.io.atomic import atomic_write, atomic_write_text
from pairsift.curation.ranking.adapters import ADAPTER_WEIGHTS, Adapter, feature_makers, stacked
from pairsift.curation.ranking.ranker import item_of
from pairsift.curation.ranking.reranker import ADAPTER_RECORD
from pairsift.curation.store.lookup import PairLookup
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.evaluation import AdapterRecord, AdaptOptions
from pairsift.schemas.index import MODALITIES

FEWEST_IMAGES, MOST_IMAGES, MOST_IMAGES_FOR_TOKENS = 100, 50_000, 5000
_CAPTIONS_PER_IMAGE, _MOST_HELD_OUT, _PATIENCE = 5, 1000, 2
_MARGIN, _SHARPNESS, _NEVER = 0.05, 50, -2.0


def _violations(scores: Tensor) -> Tensor:
    return (_MARGIN + scores - scores.diagonal()[:, None]).relu() * (1 - torch.eye(len(scores)))


# Each is for one direction: rows are queries, and the diagonal holds their positives.
LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "hinge": lambda scores: _violations(scores).sum(1).mean(),
    "hardest": lambda scores: _violations(scores).amax(1).mean(),
    "softmax": lambda scores: cross_entropy(_SHARPNESS * scores, torch.arange(len(scores))),
}


class _Examples:
    """A seeded sample of images, in a random order, each with the features of its captions."""

    def __init__(self, dataset: Snapshot, options: AdaptOptions) -> None:
        with open_views(dataset) as connection:
            # By their bytes, so that two copies of an image cannot fall on both sides of the split.
            chosen = connection.execute(f"""
                SELECT min(row_id, {_CAPTIONS_PER_IMAGE}) FROM numbered_pairs WHERE similarity IS NOT NULL
                GROUP BY coalesce(sha256, image_id) ORDER BY md5('{options.seed} ' || min(image_id))
                LIMIT {MOST_IMAGES_FOR_TOKENS if options.pooling else MOST_IMAGES}
            """).fetchall()
        if len(chosen) < FEWEST_IMAGES:
            raise PairsiftError(f"{dataset.root} has {len(chosen)} captioned images. Training needs {FEWEST_IMAGES}.")
        row_ids, pairs, items = np.sort([row_id for (own,) in chosen for row_id in own]), PairLookup(dataset), []
        for shard, rows in dataset.rows_by_shard(row_ids):
            table = dataset.read(shard, ["key", "image_id", "caption_id", "caption", *VECTOR_COLUMN.values()]).take(
                rows
            )
            vectors = (dataset.vectors(table[VECTOR_COLUMN[side]]) for side in MODALITIES)
            for row, image, text in zip(table.select(range(4)).to_pylist(), *vectors, strict=True):
                items.append((item_of(row, "images", image, pairs), item_of(row, "captions", text, pairs)))
        at = dict(zip(row_ids.tolist(), items, strict=True))
        for_images, for_captions = feature_makers(dataset, options, options.pooling)
        self.images = for_images([at[own[0]][0] for (own,) in chosen])
        captions = [at[row_id][1] for (own,) in chosen for row_id in own]
        self.captions, self.texts = (
            for_captions(captions),
            np.unique([hash(c.content) for c in captions], return_inverse=True)[1],
        )
        self.counts = np.array([len(own) for (own,) in chosen])
        self.starts = self.counts.cumsum() - self.counts

    def matrix(self, adapter: Adapter, images: Any, captions: Any) -> Tensor:
        scores: Tensor = adapter(
            stacked([self.images[n] for n in images])[:, None], stacked([self.captions[n] for n in captions])[None]
        )
        return scores

    @torch.no_grad()
    def reciprocal_ranks(self, adapter: Adapter, images: Any) -> Any:
        """For each image: the mean over both directions, with `images` as the whole gallery."""
        owners = np.repeat(np.arange(len(images)), self.counts[images])
        captions = np.concatenate([self.starts[n] + np.arange(self.counts[n]) for n in images])
        parts = np.array_split(captions, -(-len(captions) // 64))
        scores = torch.cat([self.matrix(adapter.eval(), images, part) for part in parts], dim=1).numpy()
        own = owners == np.arange(len(images))[:, None]
        to_images = 1 / (scores >= scores[owners, np.arange(len(owners))]).sum(axis=0)
        to_captions = 1 / (
            1 + (~own & (scores >= np.where(own, scores, _NEVER).max(axis=1, keepdims=True))).sum(axis=1)
        )
        return 50 * (np.bincount(owners, to_images) / self.counts[images] + to_captions)


def fit(dataset: Snapshot, output: Path, options: AdaptOptions) -> AdapterRecord:
    examples = _Examples(dataset, options)
    held = min(_MOST_HELD_OUT, len(examples.images) // 5)
    # One part decides when to stop, and another, which nothing was chosen on, gives the verdict.
    verdict, stopping, training = np.split(np.arange(len(examples.images)), [held, held + held // 2])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        adapter = Adapter(dataset.dimensions, options.pooling)
        before = examples.reciprocal_ranks(adapter, verdict)
        adapter, epochs = _train(adapter, examples, training, stopping, options)
    gains = examples.reciprocal_ranks(adapter, verdict) - before
    record = AdapterRecord(
        weights_sha256=dataset.model.weights_sha256,
        dataset_digest=dataset.digest,
        dimensions=dataset.dimensions,
        loss=options.loss,
        pooling=options.pooling,
        epochs=epochs,
        training_images=len(training),
        held_out_images=held,
        before=before.mean(),
        after=before.mean() + gains.mean(),
        gain_error=1.96 * gains.std() / held**0.5,
    )
    if gains.mean() <= record.gain_error:
        raise PairsiftError(
            f"The adapter does not clearly help, so it was not saved: mean reciprocal rank on {held} held-out images "
            f"went from {record.before:.1f} to {record.after:.1f} (± {record.gain_error:.1f}). "
            "Try another --loss, or more pairs."
        )
    with atomic_write(output / ADAPTER_WEIGHTS) as temporary:
        temporary.write_bytes(save(adapter.state_dict()))
    atomic_write_text(output / ADAPTER_RECORD, record.model_dump_json(indent=2))
    return record


def _train(
    adapter: Adapter, examples: _Examples, training: Any, stopping: Any, options: AdaptOptions
) -> tuple[Adapter, int]:
    random, loss_of = np.random.default_rng(options.seed), LOSSES[options.loss]
    optimiser = torch.optim.AdamW(adapter.parameters(), lr=2e-3 if options.pooling else 1e-3, weight_decay=0.1)
    batches = -(-len(training) // (64 if options.pooling else 256))
    best, best_epoch, best_score = copy.deepcopy(adapter), 0, -1.0
    for epoch in range(1, options.epochs + 1):
        for _ in range(round(examples.counts.mean())):
            for images in np.array_split(random.permutation(training), batches):
                captions = examples.starts[images] + random.integers(examples.counts[images])
                alike = examples.texts[captions] == examples.texts[captions, None]
                np.fill_diagonal(alike, False)  # two images with one caption are not each other's negatives
                scores = examples.matrix(adapter.train(), images, captions).masked_fill(torch.from_numpy(alike), _NEVER)
                optimiser.zero_grad()
                torch.autograd.backward(loss_of(scores) + loss_of(scores.T))
                optimiser.step()
        if (score := examples.reciprocal_ranks(adapter, stopping).mean()) > best_score:
            best, best_epoch, best_score = copy.deepcopy(adapter), epoch, score
        elif epoch - best_epoch > _PATIENCE:
            break
    return best, best_epoch

"""Logistic regression on the image embeddings of labelled examples."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.io.tables import as_text
from pairsift.curation.signals.heads import Head, Layer
from pairsift.curation.signals.joining import KeyedTable
from pairsift.curation.sources.columns import find_column, listed
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.columns import ProbeQuality
from pairsift.schemas.errors import PairsiftError

FEWEST_OF_EACH, MOST_EXAMPLES = 5, 200_000
_FOLDS, _PENALTY = 5, 10.0
_WORDS = dict.fromkeys(["1", "1.0", "true", "yes", "y"], True) | dict.fromkeys(
    ["0", "0.0", "-1", "false", "no", "n"], False
)


def fit_probe(name: str, dataset: Snapshot, examples: KeyedTable) -> tuple[Head, ProbeQuality]:
    column = find_column(examples.schema.names, ["label", name]) or (
        examples.schema.names[0] if len(examples.schema) == 1 else None
    )
    if column is None:
        raise PairsiftError(f"The examples need a column called label. They have {listed(examples.schema.names)}.")
    if examples.report.matched_pairs > MOST_EXAMPLES:
        raise PairsiftError(f"There are over {MOST_EXAMPLES:,} examples. Use fewer.")
    labelled: dict[tuple[str, bool], NDArray[np.float16]] = {}
    for shard, values in examples.by_shard():
        texts = [(text or "").strip().lower() for text in as_text(values[column]).to_pylist()]
        if odd := set(texts) - _WORDS.keys() - {""}:
            raise PairsiftError(f"A label must be yes or no, true or false, or 1 or 0. One is {min(odd)[:40]!r}.")
        if positions := [position for position, text in enumerate(texts) if text]:
            rows = dataset.read(shard, ["image_id", "image_embedding"]).take(positions)
            keys = zip(rows["image_id"].to_pylist(), (_WORDS[texts[position]] for position in positions), strict=True)
            labelled.update(zip(keys, dataset.vectors(rows["image_embedding"]), strict=True))  # an image counts once
    keys_in_order = sorted(labelled)
    labels = np.array([label for _, label in keys_in_order], bool)
    if min(labels.sum(), (~labels).sum()) < FEWEST_OF_EACH:
        raise PairsiftError(
            f"A probe needs {FEWEST_OF_EACH} images of each kind. "
            f"There are {labels.sum()} with yes and {(~labels).sum()} with no."
        )
    vectors = np.stack([labelled[key] for key in keys_in_order]).astype(np.float32)
    digest = hashlib.sha256(vectors.tobytes() + labels.tobytes()).hexdigest()
    return Head(name, [fit_layer(vectors, labels)], "none", f"probe {digest}", as_probability=True), cross_validated(
        vectors, labels
    )


def fit_layer(vectors: NDArray[np.float32], labels: NDArray[np.bool_]) -> Layer:
    """Both classes weigh the same, however many examples each has."""
    from scipy.optimize import minimize
    from scipy.special import expit

    mean, spread = vectors.mean(axis=0), vectors.std(axis=0)
    spread = spread + 0.1 * spread.mean() + 1e-9
    features, signs = np.column_stack([(vectors - mean) / spread, np.ones(len(vectors))]), 2.0 * labels - 1
    shares = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        margins = signs * (features @ weights)
        gradient = _PENALTY * weights - features.T @ (shares * signs * expit(-margins))
        return shares @ np.logaddexp(0, -margins) + _PENALTY * weights @ weights / 2, gradient

    found = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    weight = found[:-1] / spread
    return weight[None].astype(np.float32), np.array([found[-1] - weight @ mean], np.float32)


def cross_validated(vectors: NDArray[np.float32], labels: NDArray[np.bool_]) -> ProbeQuality:
    order = np.random.default_rng(0).permutation(len(labels))
    folds, scores = np.empty(len(labels), int), np.empty(len(labels))
    folds[order[np.argsort(labels[order], kind="stable")]] = np.arange(len(labels)) % _FOLDS
    for fold in range(_FOLDS):
        weight, bias = fit_layer(vectors[folds != fold], labels[folds != fold])
        scores[folds == fold] = vectors[folds == fold] @ weight[0] + bias[0]
    yes, no = scores[labels], np.sort(scores[~labels])
    return ProbeQuality(
        positives=len(yes),
        negatives=len(no),
        auc=(no.searchsorted(yes, "left") + no.searchsorted(yes, "right")).mean() / (2 * len(no)),
        balanced_accuracy=((yes > 0).mean() + (no <= 0).mean()) / 2,
    )

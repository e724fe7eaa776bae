"""Pairs whose answer is known: from earlier labels, and those that test annotators."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairsift.curation.evaluation.labels import positive_pairs
from pairsift.curation.index.exact import Floats
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.verification.batch import CANDIDATE, LABELS_FILE, read_rows
from pairsift.curation.verification.packing import PairIds, ids_of, pair_of, with_role
from pairsift.curation.verification.proposing import DEPTH
from pairsift.schemas.verification_rows import PairToJudge, Proposal, SampledQuery

_DRAWS = 8


class KnownPairs(NamedTuple):
    positives: set[PairIds]
    # Positives that people have confirmed, or that the user vouches for.
    verified: set[PairIds]
    judged: set[PairIds]


def read_known(paths: list[Path]) -> KnownPairs:
    known = KnownPairs(set(), set(), set())
    for path in paths:
        positives = set(map(ids_of, positive_pairs(path).to_pylist()))
        known.positives.update(positives)
        # An import's positives include original pairs, which nobody checked.
        if path.is_dir() and (path / LABELS_FILE).exists():
            labels = read_rows(path / LABELS_FILE)
            known.judged.update(ids_of(row) for row in labels if row["lenient"] is not None)
            positives = {ids_of(row) for row in labels if row["strict"]}
        known.verified.update(positives)
    return known


def add_known_positives(queries: list[SampledQuery], known: KnownPairs) -> None:
    by_id: dict[tuple[str, str], SampledQuery] = {(query["kind"], query["query"]): query for query in queries}
    for image, caption in sorted(known.positives):
        for key, item in ((("images", image), caption), (("captions", caption), image)):
            if key in by_id and item not in by_id[key]["positives"]:
                by_id[key]["positives"].append(item)


def _in_dataset(dataset: Snapshot, pairs: set[PairIds]) -> set[PairIds]:
    if not pairs:
        return pairs
    with open_views(dataset) as connection:
        connection.register("given", pa.table(list(zip(*pairs, strict=True)), ["image_id", "caption_id"]))
        query = "FROM given SEMI JOIN pairs USING (image_id) SEMI JOIN pairs AS also USING (caption_id)"
        return set(connection.execute(query).fetchall())


def pooled_candidates(
    queries: list[SampledQuery], proposers: list[str], top: int, known: KnownPairs
) -> list[PairToJudge]:
    pool: dict[PairIds, list[Proposal]] = {}
    for query in queries:
        for proposer, ranking in zip(proposers, query["rankings"], strict=True):
            for rank, item in enumerate(ranking[:top], 1):
                if item not in query["positives"] and pair_of(query, item) not in known.judged:
                    proposal: Proposal = {"proposer": proposer, "query": query["kind"], "rank": rank}
                    pool.setdefault(pair_of(query, item), []).append(proposal)
    return [with_role(pair, CANDIDATE) | {"proposals": proposals} for pair, proposals in pool.items()]


def known_positives(dataset: Snapshot, queries: list[SampledQuery], known: KnownPairs) -> list[PairIds]:
    """The best first: those that were verified, and then original pairs that every proposer ranks first."""
    unanimous = [
        pair_of(query, first)
        for query in queries
        if (first := query["rankings"][0][0]) in query["positives"]
        and all(own[0] == first for own in query["rankings"])
    ]
    verified = sorted(_in_dataset(dataset, known.verified))
    return list(dict.fromkeys([*verified, *(pair for pair in unanimous if pair not in known.judged)]))


def known_negatives(
    queries: list[SampledQuery], texts: dict[str, Floats], images: dict[str, Floats], chance: random.Random
) -> Iterator[PairIds]:
    """A text query, with the least like it of a few random images, if no proposer ranks that one high.

    A broad query such as "a dog" has right images far down its ranking, so a rank alone would not do.
    """
    names, given, misses = sorted(images), set(), 0
    while misses < 1000:
        query = chance.choice(queries)
        drawn = chance.sample(names, min(_DRAWS, -(-len(names) // 3)))
        image, misses = drawn[int(np.argmin([images[name] @ texts[query["query"]] for name in drawn]))], misses + 1
        # A ranking shorter than DEPTH is a whole small gallery, and then its lower half must do.
        high = (own[: DEPTH if len(own) >= DEPTH else -(-len(own) // 2)] for own in query["rankings"])
        if (pair := pair_of(query, image)) not in given and not any(
            image in own for own in (query["positives"], *high)
        ):
            given.add(pair)
            misses = 0
            yield pair

"""From rankings to candidate pairs, and from those to tasks with a known answer of each kind."""

import random
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from pairsift.curation.evaluation.labels import positive_pairs
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.verification.batch import CANDIDATE, NEGATIVE, PADDING, POSITIVE, read_rows
from pairsift.curation.verification.proposing import DEPTH
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import TASK_SIZE
from pairsift.schemas.verification_rows import PairToJudge, Proposal, Role, SampledQuery, TaskItem

PairIds = tuple[str, str]  # image_id, caption_id
LABELS_FILE = "labels.parquet"
_CANDIDATES_IN_TASK = TASK_SIZE - 2


class KnownPairs(NamedTuple):
    positives: set[PairIds]
    # Positives that people have confirmed, or that the user vouches for.
    verified: set[PairIds]
    judged: set[PairIds]


def pair_of(query: SampledQuery, item: str) -> PairIds:
    return (query["query"], item) if query["kind"] == "images" else (item, query["query"])


def ids_of(row: PairToJudge) -> PairIds:
    return row["image_id"], row["caption_id"]


def read_known(paths: list[Path]) -> KnownPairs:
    known = KnownPairs(set(), set(), set())
    for path in paths:
        positives = set(map(ids_of, positive_pairs(path).to_pylist()))
        known.positives.update(positives)
        if (
            path.is_dir() and (path / LABELS_FILE).exists()
        ):  # its positives include original pairs, which nobody checked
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
    return [_row(pair, CANDIDATE) | {"proposals": proposals} for pair, proposals in pool.items()]


def known_positives(dataset: Snapshot, queries: list[SampledQuery], known: KnownPairs) -> list[PairIds]:
    """Pairs of the sampled queries where there are any, since a caption seen once among many would stand out."""
    sampled = {pair_of(query, item) for query in queries for item in query["positives"]}
    if verified := _in_dataset(dataset, known.verified):
        return sorted(verified & sampled or verified)
    unanimous = {
        pair_of(query, first)
        for query in queries
        if (first := query["rankings"][0][0]) in query["positives"]
        and all(own[0] == first for own in query["rankings"])
    }
    if not unanimous - known.judged:
        raise PairsiftError(
            "No original pair is ranked first by every proposer. Raise --queries, or give --known pairs."
        )
    return sorted(unanimous - known.judged)


def known_negatives(queries: list[SampledQuery], top: int, chance: random.Random) -> Iterator[PairIds]:
    """A sampled query, with an item that was proposed for another and that no proposer ranks high for this one."""
    shown: dict[str, set[str]] = {}
    for query in queries:
        shown.setdefault(query["kind"], set()).update(item for own in query["rankings"] for item in own[:top])
    pools, misses = {kind: sorted(items) for kind, items in shown.items()}, 0
    while misses < 10_000:
        query = chance.choice(queries)
        item, misses = chance.choice(pools[query["kind"]]), misses + 1
        # A ranking shorter than DEPTH is a whole small gallery, and then its lower half must do.
        high = (own[: DEPTH if len(own) >= DEPTH else -(-len(own) // 2)] for own in query["rankings"])
        if item not in query["positives"] and not any(item in own for own in high):
            misses = 0
            yield pair_of(query, item)
    raise PairsiftError("No pair is clearly wrong, to serve as a known negative. Raise --queries, or add images.")


def pack(
    candidates: list[PairToJudge], positives: list[PairIds], negatives: Iterator[PairIds], chance: random.Random
) -> list[TaskItem]:
    """Tasks of equal size. Ids are random, so they tell nothing. `add_content` fills in the images and captions."""
    candidates, right = chance.sample(candidates, len(candidates)), cycle(chance.sample(positives, len(positives)))
    items: list[TaskItem] = []
    for start in range(0, len(candidates), _CANDIDATES_IN_TASK):
        rows = [
            *candidates[start : start + _CANDIDATES_IN_TASK],
            _row(next(right), POSITIVE),
            _row(next(negatives), NEGATIVE),
        ]
        rows += [_row(pair, PADDING) for pair in islice(negatives, TASK_SIZE - len(rows))]
        task = f"t{chance.getrandbits(48):012x}"  # the letter keeps a spreadsheet from reading a number
        items += [
            {**row, "task": task, "item": f"p{chance.getrandbits(64):016x}", "image": "", "caption": ""}
            for row in chance.sample(rows, len(rows))
        ]
    return items


def _row(pair: PairIds, role: Role) -> PairToJudge:
    return {"image_id": pair[0], "caption_id": pair[1], "role": role}


def _in_dataset(dataset: Snapshot, pairs: set[PairIds]) -> set[PairIds]:
    if not pairs:
        return pairs
    with open_views(dataset) as connection:
        connection.register("given", pa.table(list(zip(*pairs, strict=True)), ["image_id", "caption_id"]))
        query = "FROM given SEMI JOIN pairs USING (image_id) SEMI JOIN pairs AS also USING (caption_id)"
        return set(connection.execute(query).fetchall())

"""Expanded positives in ECCV Caption's format, and how much they favour the models that proposed them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import pyarrow as pa

from pairsift.curation.evaluation.labels import FILE_ENDING, ID_MAP, SLICE_FILE, Labels, labels_of
from pairsift.curation.evaluation.metrics import score_query
from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.io.files import copy_file
from pairsift.curation.verification.batch import Batch, write_rows
from pairsift.curation.verification.packing import ids_of, pair_of
from pairsift.schemas.index import MODALITIES, OTHER, Modality
from pairsift.schemas.verification_rows import PairToJudge, ProposerBias

_POSITIVES = pa.schema([("image_id", pa.string()), ("caption_id", pa.string()), ("added", pa.bool_())])
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


def expanded(batch: Batch, added: Sequence[PairToJudge]) -> Labels:
    """The queries are the sampled ones. A verified pair counts in both directions."""
    new, labels = labels_of(map(ids_of, added)), labels_of([])
    for query in batch.queries:
        if positives := sorted({*query["positives"], *new[query["kind"]].get(query["query"], ())}):
            labels[query["kind"]][query["query"]] = positives
    return labels


def write_positives(batch: Batch, added: Sequence[PairToJudge], folder: Path, has_labels: bool) -> None:
    """With no labels there are no files, so that `eval` cannot report the original pairs as verified."""
    if not has_labels:
        for name in ("positives.parquet", ID_MAP, SLICE_FILE, *(f"eccv{ending}" for ending in FILE_ENDING.values())):
            (folder / name).unlink(missing_ok=True)
        return
    if batch.slice.exists():
        copy_file(batch.slice, folder / SLICE_FILE)
    pairs = {pair_of(query, item): False for query in batch.queries for item in query["positives"]}
    pairs |= dict.fromkeys(map(ids_of, added), True)
    rows = [{"image_id": image, "caption_id": caption, "added": new} for (image, caption), new in sorted(pairs.items())]
    write_rows(rows, _POSITIVES, folder / "positives.parquet")
    # Numbered from the whole batch, so that more answers do not change the numbers.
    every = labels_of([*pairs, *map(ids_of, batch.items.values())])
    numbers: dict[Modality, dict[str, int]] = {}
    for kind in MODALITIES:
        own = all(map(_INTEGER.fullmatch, every[kind]))
        numbers[kind] = {name: int(name) if own else number for number, name in enumerate(sorted(every[kind]))}
    for kind, positives in expanded(batch, added).items():
        content = {
            numbers[kind][query]: [numbers[OTHER[kind]][item] for item in items] for query, items in positives.items()
        }
        atomic_write_text(folder / f"eccv{FILE_ENDING[kind]}", json.dumps(content))
    names = {
        kind: {number: name for name, number in own.items() if str(number) != name} for kind, own in numbers.items()
    }
    atomic_write_text(folder / ID_MAP, json.dumps(names))


def proposer_bias(batch: Batch, added: Sequence[PairToJudge]) -> list[ProposerBias]:
    """Each proposer's mAP@R and R@1 over the batch's queries, with and without the positives that only it proposed."""
    rows, every = list[ProposerBias](), expanded(batch, added)
    for position, name in enumerate(batch.record.proposers):
        shared = [item for item in added if {proposal["proposer"] for proposal in item["proposals"]} != {name}]
        with_own, without = _scores(batch, position, every), _scores(batch, position, expanded(batch, shared))
        rows.append({"proposer": name, "only_its_own": len(added) - len(shared), "with": with_own, "without": without})
    return rows


def _scores(batch: Batch, proposer: int, labels: Labels) -> dict[str, float]:
    scores = []
    for query in batch.queries:
        if positives := set(labels[query["kind"]].get(query["query"], ())):
            ranking = query["rankings"][proposer]
            ranks = [rank for rank, item in enumerate(ranking, 1) if item in positives]
            scores.append(score_query(ranks, len(positives), len(ranking) + 1))
    return {
        "map@r": 100 * fmean([score.average_precision for score in scores] or [0]),
        "r@1": 100 * fmean([score.best_rank == 1 for score in scores] or [0]),
    }

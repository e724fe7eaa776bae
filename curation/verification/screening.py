"""Whose answers count, and why, in words that the researcher can check and overrule."""

import json
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.verification.answers import Answers
from pairsift.curation.verification.batch import NEGATIVE, POSITIVE, Batch
from pairsift.curation.verification.reliability import Responses, assess
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import LENIENT
from pairsift.schemas.verification_rows import AnnotatorRecord

# For each annotator, their answer to each distinct item.
Sheets = Mapping[str, Mapping[str, int]]
# Annotators whom the researcher trusts, or does not.
Overrules = dict[str, bool]
# The logarithm of the odds at which someone's own answers are taken to show that they look, or do not.
CLEAR_EVIDENCE = math.log(20)
_TRUSTED_FROM, _SETTLED_FROM = 0.95, 0.75
_KNOWN_SIGN = {POSITIVE: 1, NEGATIVE: -1}


class Screening(NamedTuple):
    records: dict[str, AnnotatorRecord]
    evidence: dict[str, float]
    # Known items that trusted annotators contradict.
    arguable: list[str]


def sheets_of(answers: Answers, batch: Batch) -> Sheets:
    sheets: dict[str, dict[str, int]] = {}
    for (annotator, item), (answer, _) in sorted(answers.items()):
        if item in batch.asked_as:
            sheets.setdefault(annotator, {}).setdefault(batch.asked_as[item], answer)
    return sheets


def read_overrules(batch: Batch) -> Overrules:
    try:
        return TypeAdapter(Overrules).validate_json(batch.overrules.read_bytes()) if batch.overrules.exists() else {}
    except ValidationError:
        raise PairsiftError(f"{batch.overrules} is damaged. Delete it, and decide again.") from None


def write_overrules(batch: Batch, overrules: Overrules) -> None:
    atomic_write_text(batch.overrules, json.dumps(overrules, indent=2))


def screen(sheets: Sheets, batch: Batch, overrules: Overrules) -> Screening:
    if not (names := sorted(name for name in sheets if sheets[name])):
        return Screening({}, {}, [])
    items, numbers = [item for name in names for item in sheets[name]], dict[str, int]()
    responses = Responses(
        annotator=np.repeat(np.arange(len(names)), [len(sheets[name]) for name in names]),
        pair=np.array([numbers.setdefault(item, len(numbers)) for item in items]),
        yes=np.array([answer for name in names for answer in sheets[name].values()]) <= LENIENT,
        known=np.array([_KNOWN_SIGN.get(batch.items[item]["role"], 0) for item in items]),
    )
    found = assess(responses, np.array([overrules.get(name, np.nan) for name in names], float))
    is_known, is_right = responses.known != 0, responses.yes == (responses.known > 0)
    is_compared = ~is_known & (np.abs(found.reference - 0.5) >= _SETTLED_FROM - 0.5)
    counted = {
        "answers": np.ones(len(items), bool),
        "known_right": is_known & is_right,
        "known_wrong": is_known & ~is_right,
        "compared": is_compared,
        "agreed": is_compared & (responses.yes == (found.reference > 0.5)),
        "yeses": responses.yes,
    }
    totals = {name: responses.totals(values).astype(int).tolist() for name, values in counted.items()}
    records: dict[str, AnnotatorRecord] = {}
    for number, name in enumerate(names):
        own = {kind: counts[number] for kind, counts in totals.items()}
        status = _status(found.careful[number], found.evidence[number], own["known_right"], overrules.get(name))
        records[name] = AnnotatorRecord(
            annotator=name,
            status=status,
            trusted=status == "trusted",
            why=_why(own, status, bool(found.is_constant[number]), name in overrules),
            answers=own["answers"],
            known_right=own["known_right"],
            known_wrong=own["known_wrong"],
            compared=own["compared"],
            agreed=own["agreed"],
        )
    is_trusted = np.array([record["trusted"] for record in records.values()])[responses.annotator]
    against = np.bincount(responses.pair, (is_known & is_trusted) * np.where(is_right, -1, 1))
    arguable = [item for item, number in numbers.items() if against[number] >= 2]
    return Screening(records, dict(zip(names, found.evidence.tolist(), strict=True)), arguable)


def _status(
    careful: float, evidence: float, known_right: int, ruled: bool | None
) -> Literal["trusted", "unclear", "set aside"]:
    if ruled is not None:
        return "trusted" if ruled else "set aside"
    if careful >= _TRUSTED_FROM and (known_right or evidence >= CLEAR_EVIDENCE):
        return "trusted"
    return "set aside" if evidence <= -CLEAR_EVIDENCE else "unclear"


def _why(counts: Mapping[str, int], status: str, is_constant: bool, is_ruled: bool) -> str:
    answers, yeses, known = counts["answers"], counts["yeses"], counts["known_right"] + counts["known_wrong"]
    facts = [f"right on {counts['known_right']:,} of {known:,} known pairs"]
    if counts["compared"]:
        facts.append(f"agrees with others on {counts['agreed']:,} of {counts['compared']:,}")
    if is_constant:
        facts.insert(
            0, f"says {'yes' if 2 * yeses > answers else 'no'} to {max(yeses, answers - yeses):,} of {answers:,}"
        )
    verdict = {"trusted": "", "unclear": "too little to tell from guessing: ", "set aside": "no better than guessing: "}
    return ("your decision: " if is_ruled else "" if is_constant else verdict[status]) + "; ".join(facts)

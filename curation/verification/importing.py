"""`verify import`: add answers to those already in a folder, and write everything that follows from all of them."""

import json
from collections import Counter
from pathlib import Path
from typing import Literal

import pyarrow as pa

from pairsift.curation.io.files import atomic_write_text, remove_tree
from pairsift.curation.store.claims import claim_folder
from pairsift.curation.verification.answers import PAGE, Answers, read_answers, read_log
from pairsift.curation.verification.audit import precision_by_threshold
from pairsift.curation.verification.batch import CANDIDATE, Batch, read_rows, write_rows
from pairsift.curation.verification.expanding import proposer_bias, write_positives
from pairsift.curation.verification.handouts import write_handouts
from pairsift.curation.verification.packing import LABELS_FILE
from pairsift.curation.verification.screening import Screening, screen, submissions_of
from pairsift.curation.verification.voting import Votes, aggregate, agreement, votes_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import ANSWERS, ITEMS, LENIENT, STRICT, AnswerOptions
from pairsift.schemas.verification_rows import AnnotatorRecord, Audit, ImportReport, LabelledItem

_Level = Literal["strict", "lenient"]
_LABELS = pa.schema(
    [
        *(ITEMS.field(name) for name in ("image_id", "caption_id", "proposals")),
        ("answers", pa.list_(pa.int8())),
        ("lenient", pa.bool_()),
        ("strict", pa.bool_()),
    ]
)


def import_answers(batch: Batch, files: list[Path], output: Path, options: AnswerOptions) -> ImportReport:
    problems: list[str] = []
    given = _gathered(batch, files, problems)
    with claim_folder(output, batch=batch.record.batch):
        answers = _merged(given, output / "answers.parquet", problems)
        submissions = submissions_of(answers, batch)
        screening = screen(submissions, batch)
        votes, last_yes = votes_of(submissions, screening, batch), STRICT if options.strict else LENIENT
        candidates = _labelled(batch, votes, options.aggregate)
        write_rows(candidates, _LABELS, output / LABELS_FILE)
        done = screening.judgements(submissions)
        again = [items for task, items in batch.tasks.items() if done[task] < batch.record.judgements]
        remove_tree(output / "again")
        if again:
            write_handouts(again, output / "again", batch.record.image_url)
        level: _Level = "strict" if options.strict else "lenient"
        added = [item for item in candidates if item[level]]
        report: ImportReport = {
            "answers": len(answers),
            "candidates": len(candidates),
            "labelled": sum(item[level] is not None for item in candidates),
            "positive": len(added),
            "tasks_again": len(again),
            "agreement": agreement(votes, last_yes),
            "problems": problems,
            "annotators": _annotator_records(screening),
            "tasks_set_aside": len(screening.failed),
            "known_pairs_set_aside": len(screening.doubtful),
        }
        if batch.record.strata:
            report["audit"] = _audit(batch, candidates, level, options.precision, output)
        else:
            write_positives(batch, added, output)
            report["bias"] = proposer_bias(batch, added)
        atomic_write_text(output / "report.json", json.dumps(report, indent=2))
    return report


def _labelled(batch: Batch, votes: Votes, method: str) -> list[LabelledItem]:
    lenient, strict = (aggregate(votes, last_yes, method) for last_yes in (LENIENT, STRICT))
    return [
        {
            **item,
            "answers": list(votes.get(name, {}).values()),
            "lenient": lenient.get(name),
            "strict": False if lenient.get(name) is False else strict.get(name),
        }
        for name, item in batch.items.items()
        if item["role"] == CANDIDATE
    ]


def _gathered(batch: Batch, files: list[Path], problems: list[str]) -> Answers:
    answers = {key: answer for key, answer in read_log(batch.log).items() if key[1] in batch.items}
    clashes = set()
    for path in (path for path in files if path.resolve() != batch.log.resolve()):
        for key, answer in read_answers(path, batch.items, problems).items():
            if answers.setdefault(key, answer)[0] != answer[0]:
                clashes.add(key)
    if clashes:
        problems.append(
            f"{len(clashes):,} answers were left out: files disagree under one name, such as {min(clashes)[0]!r}."
        )
    if not answers:
        raise PairsiftError(
            f"There are no answers. Name their files, or answer with `pairsift verify serve {batch.root}`."
        )
    return {key: answer for key, answer in answers.items() if key not in clashes}


def _merged(given: Answers, path: Path, problems: list[str]) -> Answers:
    """The page's log is read whole each time, since an answer in it may have been taken back."""
    rows = read_rows(path) if path.exists() else []
    earlier = {(row["annotator"], row["item"]): (row["answer"], row["source"]) for row in rows if row["source"] != PAGE}
    if changed := sum(key in earlier and earlier[key][0] != answer for key, (answer, _) in given.items()):
        problems.append(f"{changed:,} answers replace what the same annotator had answered in an earlier import.")
    answers = earlier | given
    write_rows(
        [dict(zip(ANSWERS.names, (*key, *answer), strict=True)) for key, answer in sorted(answers.items())],
        ANSWERS,
        path,
    )
    return answers


def _annotator_records(screening: Screening) -> list[AnnotatorRecord]:
    passed, failed = (Counter(annotator for annotator, _ in work) for work in (screening.passed, screening.failed))
    return [
        {
            "annotator": name,
            "tasks_passed": passed[name],
            "tasks_set_aside": failed[name],
            "known_right": known_results[True],
            "known_wrong": known_results[False],
            "trusted": name not in screening.distrusted,
        }
        for name, known_results in sorted(screening.known_results.items())
    ]


def _audit(batch: Batch, candidates: list[LabelledItem], level: _Level, target: float, output: Path) -> Audit:
    from pairsift.curation.reports.plots import precision_curve

    labels: list[list[bool]] = [[] for _ in batch.record.strata]
    for item in candidates:
        if (label := item[level]) is not None:
            labels[item["stratum"]].append(label)
    points = precision_by_threshold(batch.record.strata, labels)
    threshold = next((point["threshold"] for point in points if point["low"] >= target), None)
    if points:
        atomic_write_text(output / "audit.svg", precision_curve(points, target, threshold))
    return {"target": target, "threshold": threshold, "points": points}

"""`verify import`: add answers to those already in a folder, and write everything that follows from all of them."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np

from pairsift.curation.io.atomic import atomic_write_text
from pairsift.curation.io.files import remove_tree
from pairsift.curation.sources.columns import listed
from pairsift.curation.store.claims import claim_folder
from pairsift.curation.verification.answers import PAGE, Answers, folded, read_answers, read_log
from pairsift.curation.verification.audit import precision_by_threshold
from pairsift.curation.verification.batch import CANDIDATE, Batch, read_rows, shown, write_rows
from pairsift.curation.verification.expanding import proposer_bias, write_positives
from pairsift.curation.verification.handouts import write_handouts
from pairsift.curation.verification.label_tables import write_labels
from pairsift.curation.verification.packing import into_tasks
from pairsift.curation.verification.screening import Overrules, Screening, Sheets, read_overrules, screen, sheets_of
from pairsift.curation.verification.voting import Votes, aggregate, agreement, margin_of, still_wanted, votes_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import ANSWERS, LENIENT, STRICT, AnswerOptions
from pairsift.schemas.verification_rows import Audit, ImportReport, LabelledItem


def import_answers(batch: Batch, files: list[Path], output: Path, options: AnswerOptions) -> ImportReport:
    problems: list[str] = []
    given = _gathered(batch, files, problems)
    with claim_folder(output, batch=batch.record.batch):
        answers = _merged(given, output / "answers.parquet", problems)
        sheets = sheets_of(answers, batch)
        screening = screen(sheets, batch, _overrules(batch, sheets, options))
        votes, records = votes_of(sheets, screening, batch), list(screening.records.values())
        wanted = _wanted(batch, votes, options.last_yes)
        candidates = _labelled(batch, votes, wanted, options)
        added, labelled = (
            [item for item in candidates if item["label"]],
            [own for own in candidates if own["label"] is not None],
        )
        report: ImportReport = {
            "answers": len(answers),
            "candidates": len(candidates),
            "labelled": len(labelled),
            "positive": len(added),
            "in_doubt": sum(not item["settled"] for item in candidates),
            "tied": sum(bool(item["answers"]) and item["label"] is None for item in candidates),
            "tasks_again": _write_again(batch, wanted, sheets, screening, output / "again"),
            "agreement": agreement(votes, options.last_yes),
            "problems": problems,
            "annotators": records,
            "answers_set_aside": sum(record["answers"] for record in records if not record["trusted"]),
            "known_pairs_set_aside": len(screening.arguable),
            "arguable": [shown(batch.items[name]) for name in screening.arguable],
        }
        if not any(record["trusted"] for record in records):
            problems.append("No annotator could be told from one who answers without looking, so there are no labels.")
        write_labels(batch, candidates, output)
        if batch.record.strata:
            report["audit"] = _audit(batch, labelled, options.precision, output)
        else:
            write_positives(batch, added, output, has_labels=bool(labelled))
            report["bias"] = proposer_bias(batch, added)
        atomic_write_text(output / "report.json", json.dumps(report, indent=2))
    return report


def _overrules(batch: Batch, sheets: Sheets, options: AnswerOptions) -> Overrules:
    """Those made on the progress page, and then the options."""
    trusted, distrusted = (
        dict.fromkeys(map(folded, names), rule) for names, rule in ((options.trust, True), (options.distrust, False))
    )
    if both := trusted.keys() & distrusted.keys():
        raise PairsiftError(f"{min(both)!r} is given to both --trust and --distrust. Choose one.")
    by_folded = {folded(name): name for name in sheets}
    if unknown := (trusted | distrusted).keys() - by_folded.keys():
        raise PairsiftError(
            f"Nobody called {min(unknown)!r} has answered. The annotators are {listed(sorted(sheets))}."
        )
    return read_overrules(batch) | {by_folded[name]: rule for name, rule in (trusted | distrusted).items()}


def _wanted(batch: Batch, votes: Votes, last_yes: int) -> dict[str, int]:
    """For each distinct candidate, the further judgements that it needs."""
    answers = {
        item["item"]: votes.get(item["item"], {}).values() for item in batch.distinct if item["role"] == CANDIDATE
    }
    margins, counts = np.array([(margin_of(own, last_yes), len(own)) for own in answers.values()]).T
    return dict(zip(answers, still_wanted(margins, counts, batch.record.judgements).tolist(), strict=True))


def _write_again(batch: Batch, wanted: dict[str, int], sheets: Sheets, screening: Screening, folder: Path) -> int:
    """Hand out the pairs in doubt, with the known pairs that fewest have seen. Returns the number of tasks."""
    remove_tree(folder)
    if not (people := {name: count for name, count in wanted.items() if count}):
        return 0
    seen = Counter(item for sheet in sheets.values() for item in sheet)
    items = [own for own in batch.distinct if wanted.get(own["item"], 1) and own["item"] not in screening.arguable]
    items.sort(key=lambda item: seen[item["item"]])
    write_handouts(tasks := into_tasks(items, random.Random(batch.record.batch)), folder, people)
    return len(tasks)


def _labelled(batch: Batch, votes: Votes, wanted: dict[str, int], options: AnswerOptions) -> list[LabelledItem]:
    lenient, strict = (aggregate(votes, last_yes, options.aggregate) for last_yes in (LENIENT, STRICT))
    strict |= {name: False for name, label in lenient.items() if not label}
    return [
        {
            **batch.items[own],
            "answers": list(votes.get(name, {}).values()),
            "lenient": lenient.get(name),
            "strict": strict.get(name),
            "label": (strict if options.strict else lenient).get(name),
            "settled": not wanted[name],
        }
        for own, name in batch.asked_as.items()
        if name in wanted
    ]


def _gathered(batch: Batch, files: list[Path], problems: list[str]) -> Answers:
    answers = {key: answer for key, answer in read_log(batch.log).items() if key[1] in batch.items}
    clashes, repeats = set(), Counter[str]()
    for path in (path for path in files if path.resolve() != batch.log.resolve()):
        for key, answer in read_answers(path, batch.items, problems).items():
            repeats[key[0]] += key in answers and batch.items[key[1]]["role"] == CANDIDATE
            if answers.setdefault(key, answer)[0] != answer[0]:
                clashes.add(key)
    if clashes:
        problems.append(
            f"{len(clashes):,} answers were left out: files disagree under one name, such as {min(clashes)[0]!r}."
        )
    if repeated := +repeats:
        problems.append(
            f"{repeated.total():,} pairs were answered again under one name, such as {min(repeated)!r}, and count "
            "once. Each person needs a name, or a Label Studio account, of their own."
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


def _audit(batch: Batch, labelled: list[LabelledItem], target: float, output: Path) -> Audit:
    from pairsift.curation.reports.plots import precision_curve

    labels: list[list[bool]] = [[] for _ in batch.record.strata]
    for item in labelled:
        labels[item["stratum"]].append(bool(item["label"]))
    points = precision_by_threshold(batch.record.strata, labels)
    threshold = next((point["threshold"] for point in points if point["low"] >= target), None)
    (output / "audit.svg").unlink(missing_ok=True)
    if points:
        atomic_write_text(output / "audit.svg", precision_curve(points, target, threshold))
    return {"by": batch.record.by, "target": target, "threshold": threshold, "points": points}

"""Reading answers: the built-in page's log, Label Studio's export and filled-in sheets."""

import re
import unicodedata
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from pairsift.curation.sources.sheets import find_records, read_lines
from pairsift.curation.verification.handouts import SHEET
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import SCALE

PAGE = "page"
_SPELLINGS = {
    spelling: number for number, words in SCALE.items() for spelling in (f"{number}", words, f"{number} {words}")
}
# What each annotator answered for each item, and through which source.
Answers = dict[tuple[str, str], tuple[int, str]]


class RawAnswer(NamedTuple):
    annotator: str
    item: str
    value: str


class LogEntry(BaseModel):
    annotator: str = Field(min_length=1, max_length=100, pattern=r"\S")
    item: str = Field(max_length=100)
    # Null takes an answer back.
    answer: int | None = Field(ge=1, le=4)
    # With no answer: the image could not be seen, or a participant was given the completion code.
    event: Literal["skipped", "finished"] | None = None
    # With no item: those that are now held for the annotator.
    round: list[str] | None = None


class _Annotation(BaseModel):
    completed_by: int | str | dict[str, Any] | None = None
    was_cancelled: bool = False
    result: list[dict[str, Any]] = []


class _StudioTask(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def folded(text: str) -> str:
    """A name or an answer, whatever its case, spacing and width."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _words(answer: str) -> str:
    """`1.0`, `1 - Fully yes` and `(1)` lose their punctuation."""
    return " ".join(re.findall(r"[^\s:()]+", re.sub(r"(?<=\d)([.,]0*|\s+-)(?=\s|$)", "", folded(answer))))


def log_entries(path: Path) -> Iterator[LogEntry]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValidationError):  # a line cut by a kill was never acknowledged
            yield LogEntry.model_validate_json(line)


def read_log(path: Path) -> Answers:
    answers: Answers = {}
    for entry in log_entries(path):
        answers.pop((folded(entry.annotator), entry.item), None)
        if entry.answer:
            answers[folded(entry.annotator), entry.item] = entry.answer, PAGE
    return answers


def read_answers(path: Path, items: Container[str], problems: list[str]) -> Answers:
    """What cannot be used is described in `problems`. A file with nothing usable is an error."""
    source, given = _open(path)
    answers: Answers = {}
    faults: dict[str, list[str]] = {}
    contradicted = set()
    for annotator, item, value in given:
        key, words = (annotator, item.lower()), _words(value)
        if not value:
            continue
        if key[1] not in items:
            faults.setdefault("are for items of another batch", []).append(item)
        elif words not in _SPELLINGS:
            faults.setdefault("are not 1, 2, 3 or 4", []).append(value)
        elif not annotator:
            faults.setdefault("name no annotator", []).append(item)
        elif answers.setdefault(key, (_SPELLINGS[words], source))[0] != _SPELLINGS[words]:
            faults.setdefault("contradict the same annotator's other answer", []).append(item)
            contradicted.add(key)
    found = [
        f"{path.name}: {len(cases):,} answers {fault}, such as {cases[0][:40]!r}." for fault, cases in faults.items()
    ]
    if len(answers) == len(contradicted):
        raise PairsiftError(f"Nothing in {path} can be imported. {' '.join(found) or 'It has no answers.'}")
    problems += found
    return {key: answer for key, answer in answers.items() if key not in contradicted}


def _open(path: Path) -> tuple[str, Iterator[RawAnswer]]:
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise PairsiftError(f"Cannot read {path}. Save it as CSV or .xlsx.")
    if path.suffix.lower() == ".jsonl" and path.is_file():
        return "log", (RawAnswer(*key, str(answer)) for key, (answer, _) in read_log(path).items())
    lines = read_lines(path)
    if path.suffix.lower() == ".json":
        return "label-studio", _from_label_studio("\n".join(lines), path)
    records = find_records(lines, ["item", "answer", "annotator"], path)
    if records and {"item", "answer"} <= records[0].keys():
        return "sheet", _from_sheet(records, path)
    raise PairsiftError(f"{path} has no rows under the headers item and answer. Give a sheet or Label Studio's JSON.")


def _from_label_studio(text: str, path: Path) -> Iterator[RawAnswer]:
    try:
        tasks = TypeAdapter(list[_StudioTask]).validate_json(text)
    except ValidationError as error:
        raise PairsiftError(
            f"{path} is not Label Studio's export ({error.errors()[0]['msg']}). Export as JSON, not JSON-MIN."
        ) from None
    for task in tasks:
        for annotation in (annotation for annotation in task.annotations if not annotation.was_cancelled):
            user = (
                annotation.completed_by.get("id")
                if isinstance(annotation.completed_by, dict)
                else annotation.completed_by
            )
            for result in annotation.result:
                if number := re.fullmatch(r"answer_(\d+)", str(result.get("from_name"))):
                    choices = result["value"].get("choices") if isinstance(result.get("value"), dict) else "?"
                    value = "+".join(map(str, choices)) if isinstance(choices, list) else str(choices)
                    yield RawAnswer(
                        "" if user is None else f"label-studio:{user}", str(task.data.get(f"item_{number[1]}")), value
                    )


def _from_sheet(records: list[dict[str, str]], path: Path) -> Iterator[RawAnswer]:
    """People write their name once, or put it in the file's name."""
    names = {folded(record.get("annotator", "")) for record in records} - {""}
    if not names and path.stem.lower() == Path(SHEET).stem and any(record["answer"] for record in records):
        raise PairsiftError(
            f"{path} does not say who answered. Write a name under annotator, or name the file after them."
        )
    usual = folded(path.stem) if not names else names.pop() if len(names) == 1 else ""
    return (
        RawAnswer(folded(record.get("annotator", "")) or usual, record["item"], record["answer"]) for record in records
    )

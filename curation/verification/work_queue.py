"""Handing pairs to annotators who work at the same time, for as long as each pair is in doubt."""

import math
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.verification.answers import LogEntry, folded, log_entries
from pairsift.curation.verification.batch import CANDIDATE, NEGATIVE, POSITIVE, Batch, shown
from pairsift.curation.verification.links import PARTICIPANT
from pairsift.curation.verification.screening import CLEAR_EVIDENCE, Screening, read_overrules, screen, write_overrules
from pairsift.curation.verification.voting import Tally
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.verification import AnnotationOptions
from pairsift.schemas.verification_rows import Work

# Pairs that have been left untouched for this long go to others.
HELD_SECONDS = 300
# A round has three known pairs while its annotator has yet to prove careful, and after that usually one.
_ROUND, _KNOWN_AT_FIRST, _CHANCE_OF_KNOWN, _MOST_TO_PROVE = 10, 3, 0.7, 30
# At most one careful annotator in 200 ever reaches these odds.
_STOPPING_EVIDENCE = -math.log(200)
# A large batch is screened less often, so that this takes at most a tenth of the time.
_REST_AFTER_SCREENING, _QUICK_SECONDS = 9, 0.1


@dataclass
class _Annotator:
    name: str
    # In the order in which they were given.
    answers: dict[str, int] = field(default_factory=dict)
    skipped: set[str] = field(default_factory=set)
    # The items that are held for them, and an estimate of how many they will get after those.
    round: list[str] = field(default_factory=list)
    later: int | None = None
    seen_at: float = -math.inf
    has_finished: bool = False


class WorkQueue:
    """Every change is on the disk before it is acknowledged, and a restart replays the log."""

    def __init__(
        self,
        batch: Batch,
        options: AnnotationOptions,
        clock: Callable[[], float] = time.monotonic,
        seed: int | None = None,
    ) -> None:
        self._batch, self._quota, self._clock, self._lock = batch, options.quota, clock, threading.RLock()
        candidates = [item["item"] for item in batch.distinct if item["role"] == CANDIDATE]
        self._known = {
            role: [own["item"] for own in batch.distinct if own["role"] == role] for role in (POSITIVE, NEGATIVE)
        }
        # `expected` also counts those who are still proving themselves, so that their pairs are not asked twice over.
        self._trusted, self._expected = (Tally(candidates, batch.record.judgements, options.last_yes) for _ in range(2))
        self._annotators: dict[str, _Annotator] = {}
        self._overrules, self._chance = read_overrules(batch), random.Random(seed)
        self._screening, self._is_stale, self._screen_after = Screening({}, {}, []), True, -math.inf
        self._missing: set[str] = set()
        for entry in log_entries(batch.log):
            self._apply(self._annotator(entry.annotator), entry)
        for person in self._annotators.values():
            person.seen_at = clock()

    def work(self, name: str, notice: str | None = None) -> Work:
        with self._lock:
            person = self._annotator(name)
            person.seen_at = self._clock()
            if not person.round and not person.has_finished:
                self._deal(person)
            # It is renewed only between rounds, or each answer's effect on it would give the known pairs away.
            later = person.later = self._estimate(person) if person.later is None else person.later
            status = self._status(person)
            if status != "working" and person.answers and self._is_participant(person) and not person.has_finished:
                self._log(person, event="finished")
            can_undo = status != "stopped" and not person.has_finished
            return Work(
                annotator=person.name.removeprefix(PARTICIPANT),
                status="done" if person.has_finished else status,
                items=[shown(self._batch.items[item]) for item in person.round],
                answered=len(person.answers),
                left=len(person.round) + later,
                last=next(reversed(person.answers), None) if can_undo else None,
                notice=notice,
            )

    def answer(self, name: str, item: str, answer: int) -> Work:
        """Sending an answer twice is harmless. Another answer to the same item, as from a stale tab, is not taken."""
        with self._lock:
            person, item = self._annotator(name), self._batch.asked_as[item]
            if item in person.answers:
                differs = person.answers[item] != answer
                return self.work(
                    name, "You had answered that pair in another tab. That answer stands." if differs else None
                )
            if item not in person.round and not self._may_take(person, item):
                return self.work(name, "That pair was no longer yours to judge, so your answer was not needed.")
            self._log(person, item, answer)
            return self.work(name)

    def undo(self, name: str, item: str) -> Work:
        with self._lock:
            if self.work(name)["last"] != item:
                return self.work(name, "That was no longer your last answer, so nothing was undone.")
            self._log(self._annotator(name), item)
            return self.work(name)

    def skip(self, name: str, item: str) -> Work:
        with self._lock:
            if (item := self._batch.asked_as[item]) not in (person := self._annotator(name)).answers:
                self._log(person, item, event="skipped")
            return self.work(name)

    def overrule(self, name: str, trusted: bool | None) -> None:
        with self._lock:
            if name not in self._annotators:
                raise PairsiftError("That annotator has not answered anything.")
            rules = self._overrules | {name: trusted}
            write_overrules(self._batch, overrules := {own: rule for own, rule in rules.items() if rule is not None})
            self._overrules, self._is_stale, self._screen_after = overrules, True, -math.inf
            self._update()

    def progress(self) -> dict[str, Any]:
        with self._lock:
            self._update()
            records = [
                record | {"is_active": self._is_active(self._annotators[name]), "overruled": self._overrules.get(name)}
                for name, record in self._screening.records.items()
            ]
            return {
                "candidates": len(wanted := self._trusted.wanted()),
                "settled": int((wanted == 0).sum()),
                "judgements_wanted": int(wanted.sum()),
                "without_image": len(self._missing.union(*(person.skipped for person in self._annotators.values()))),
                "annotators": records,
            }

    def has_finished(self, name: str) -> bool:
        return self._annotator(name).has_finished

    def _annotator(self, name: str) -> _Annotator:
        return self._annotators.setdefault(folded(name), _Annotator(folded(name)))

    def _log(self, person: _Annotator, item: str = "", answer: int | None = None, **more: Any) -> None:
        entry = LogEntry(annotator=person.name, item=item, answer=answer, **more)
        with self._batch.log.open("ab") as log:
            # The break comes first, to end a line that was cut.
            log.write(b"\n" + entry.model_dump_json(exclude_defaults=True).encode())
            log.flush()
            os.fsync(log.fileno())
        self._apply(person, entry)

    def _apply(self, person: _Annotator, entry: LogEntry) -> None:
        person.has_finished |= entry.event == "finished"
        if entry.round is not None:
            person.round = [item for item in entry.round if item in self._batch.items]
        if (item := self._batch.asked_as.get(entry.item)) is None:
            return
        for tally in self._trusted, self._expected:
            tally.change(person.name, item, person.answers.get(item), entry.answer)
        person.answers.pop(item, None)
        person.round, self._is_stale = [other for other in person.round if other != item], True
        if entry.answer:
            person.answers[item] = entry.answer
        elif entry.event == "skipped":
            person.skipped.add(item)
        else:
            person.round.insert(0, item)

    def _update(self) -> None:
        """Screen the annotators again, and free what is held by those who have left or been stopped."""
        if self._is_stale and (started := time.monotonic()) >= self._screen_after:
            sheets = {name: person.answers for name, person in self._annotators.items()}
            self._screening, self._is_stale = screen(sheets, self._batch, self._overrules), False
            spent = time.monotonic() - started
            self._screen_after = time.monotonic() + _REST_AFTER_SCREENING * spent * (spent > _QUICK_SECONDS)
        for name, person in self._annotators.items():
            status = self._screening.records[name]["status"] if name in self._screening.records else "unclear"
            if person.round and (not self._is_active(person) or self._is_stopped(person)):
                self._log(person, round=[])
            is_proving = status == "unclear" and self._is_active(person) and bool(person.round or self._tests(person))
            self._trusted.count(name, person.answers, status == "trusted")
            self._expected.count(name, person.answers, status == "trusted" or is_proving)

    def _deal(self, person: _Annotator) -> None:
        self._update()
        person.later = None
        if self._is_stopped(person) or not (room := self._room(person)):
            return
        available, size = self._available(person), min(room, _ROUND)
        known = (
            self._tests(person)[:_KNOWN_AT_FIRST]
            or self._unseen_known(person)[: self._chance.random() < _CHANCE_OF_KNOWN]
        )
        known = known[: size // 3] if size < _ROUND else known
        names = (self._trusted.items[position] for position in available)
        candidates = list(islice(filter(self._has_image, names), size - len(known)))
        if not candidates:  # known pairs alone are worth asking only to decide about answers that were given
            known = self._tests(person)[:_KNOWN_AT_FIRST][:size] if person.answers else []
        if dealt := [*candidates, *known]:
            self._log(person, round=self._chance.sample(dealt, len(dealt)))

    def _estimate(self, person: _Annotator) -> int:
        """How many more items someone may get after their round."""
        if not person.round:
            return 0
        self._update()
        candidates = len(np.setdiff1d(self._available(person), self._expected.positions(person.round)))
        return max(
            0, min(self._room(person) - len(person.round), round(candidates * _ROUND / (_ROUND - _CHANCE_OF_KNOWN)))
        )

    def _available(self, person: _Annotator) -> NDArray[np.intp]:
        """The positions of the candidates that need a judgement, beyond those which others hold."""
        wanted = self._expected.wanted()
        np.subtract.at(
            wanted, self._expected.positions(item for other in self._annotators.values() for item in other.round), 1
        )
        return self._unseen(person, wanted)

    def _unseen(self, person: _Annotator, wanted: NDArray[np.int64]) -> NDArray[np.intp]:
        wanted[self._expected.positions([*person.answers, *person.skipped, *self._missing])] = 0
        return np.flatnonzero(wanted > 0)

    def _may_take(self, person: _Annotator, item: str) -> bool:
        """After a pause, the pair on someone's screen is no longer held for them."""
        self._update()
        if person.has_finished or self._is_stopped(person) or not self._room(person):
            return False
        return bool(np.isin(self._expected.positions([item]), self._available(person)).all())

    def _tests(self, person: _Annotator) -> list[str]:
        """The known pairs with which someone could still prove careful, if they need to."""
        record, evidence = self._screening.records.get(person.name), self._screening.evidence.get(person.name, 0)
        is_proven = record and record["trusted"] and evidence >= CLEAR_EVIDENCE
        has_had_enough = record and record["known_right"] + record["known_wrong"] >= _MOST_TO_PROVE
        if is_proven or has_had_enough or person.name in self._overrules or person.has_finished:
            return []
        return self._unseen_known(person)

    def _unseen_known(self, person: _Annotator) -> list[str]:
        """A few, of each kind in turn, starting with the kind that they have had less of."""
        kinds = []
        for items in self._known.values():
            unseen = [item for item in items if item not in person.answers and item not in person.skipped]
            self._chance.shuffle(unseen)
            usable = (item for item in unseen if item not in self._screening.arguable and self._has_image(item))
            kinds.append((len(items) - len(unseen), self._chance.random(), list(islice(usable, _KNOWN_AT_FIRST))))
        return [item for turn in zip_longest(*(items for *_, items in sorted(kinds))) for item in turn if item]

    def _has_image(self, item: str) -> bool:
        if (self._batch.public / self._batch.items[item]["image"]).is_file():
            return True
        self._missing.add(item)
        return False

    def _status(self, person: _Annotator) -> Literal["working", "waiting", "done", "stopped"]:
        if person.round:
            return "working"
        if self._is_stopped(person):
            return "stopped"
        return "waiting" if self._room(person) and len(self._unseen(person, self._trusted.wanted())) else "done"

    def _room(self, person: _Annotator) -> int:
        return max(0, self._quota - len(person.answers)) if self._is_participant(person) else len(self._batch.items)

    def _is_stopped(self, person: _Annotator) -> bool:
        return not self._overrules.get(person.name, self._screening.evidence.get(person.name, 0) > _STOPPING_EVIDENCE)

    def _is_active(self, person: _Annotator) -> bool:
        return not person.has_finished and self._clock() < person.seen_at + HELD_SECONDS

    @staticmethod
    def _is_participant(person: _Annotator) -> bool:
        return person.name.startswith(PARTICIPANT)

"""Handing tasks to annotators who work at the same time, and getting each answer onto the disk."""

import os
import threading
import time
from collections import Counter

from pairsift.curation.verification.answers import LogEntry, folded, read_log
from pairsift.curation.verification.batch import Batch
from pairsift.curation.verification.screening import screen, submissions_of
from pairsift.schemas.verification import TASK_SIZE
from pairsift.schemas.verification_rows import ShownTask

# A task left untouched for this long is offered to others too.
HELD_SECONDS = 900


class TaskQueue:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._submissions = batch, submissions_of(read_log(batch.log), batch)
        self._touched = dict.fromkeys(self._submissions, time.monotonic())
        self._working = threading.Lock()

    def next_task(self, name: str) -> ShownTask:
        """The annotator's unfinished task, or else one that still lacks judgements that count."""
        annotator, record = folded(name), self._batch.record
        with self._working:
            done = screen(self._submissions, self._batch).judgements(self._submissions)
            unfinished = [work for work, submission in self._submissions.items() if len(submission) < TASK_SIZE]
            held = Counter(work[1] for work in unfinished if time.monotonic() < self._touched[work] + HELD_SECONDS)
            fresh = (
                task
                for task in self._batch.tasks
                if (annotator, task) not in self._submissions and done[task] + held[task] < record.judgements
            )
            task = next((task for owner, task in unfinished if owner == annotator), None) or next(fresh, None)
            submission = self._submission(annotator, task) if task else {}
            return {
                "items": [
                    {
                        "item": item["item"],
                        "image": item["image"],
                        "caption": item["caption"],
                        "answer": submission.get(item["item"]),
                    }
                    for item in (self._batch.tasks[task] if task else ())
                ],
                # Every finished task, passed or not: a count of those that passed would give the known answers away.
                "finished": sum(len(submission) == TASK_SIZE for submission in self._submissions.values()),
                "wanted": record.tasks * record.judgements,
            }

    def record(self, entry: LogEntry) -> None:
        task = self._batch.items[entry.item]["task"]
        with self._working:
            with self._batch.log.open("ab") as log:
                log.write(b"\n" + entry.model_dump_json().encode())  # the break comes first, to end a line that was cut
                log.flush()
                os.fsync(log.fileno())
            submission = self._submission(folded(entry.annotator), task)
            submission.pop(entry.item, None)
            if entry.answer:
                submission[entry.item] = entry.answer

    def _submission(self, annotator: str, task: str) -> dict[str, int]:
        self._touched[annotator, task] = time.monotonic()
        return self._submissions.setdefault((annotator, task), {})

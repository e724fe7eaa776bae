"""How right the labels are, and how many judgements they take, with simulated annotators who work through the queue."""

import numpy as np

import pairsift
from benchmarks.harness import arguments, fresh, report
from pairsift.curation.verification.batch import Batch
from pairsift.curation.verification.work_queue import WorkQueue
from pairsift.schemas.verification import AnnotationOptions
from tests.support.annotators import Crowd, accuracy_of, copy_to_serve, simulated_proposers

_CROWDS = {
    "10 at 90%": [0.9] * 10,
    "30 at 90%": [0.9] * 30,
    "10 at 97%": [0.97] * 10,
    "10 at 90%, 10 always yes": [0.9] * 10 + ["yes"] * 10,
    "10 at 90%, 10 random": [0.9] * 10 + ["random"] * 10,
    "8 at 90%, 24 of every other kind": [0.9] * 8 + ["yes", "no", "random", "copier"] * 6,
    "nobody honest, 20": ["yes", "no", "random", "random", "copier"] * 4,
    "nobody honest, 3 random": ["random"] * 3,
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    folder = fresh(options.work / "annotation")
    pairsift.verify_export(simulated_proposers(folder), folder / "batch", queries=50)
    original = Batch(folder / "batch")
    report("batch", candidates=original.record.candidates, fixed_three=(fixed := 3 * len(original.items)))
    for name, members in _CROWDS.items():
        runs = []
        for seed in range(options.seeds):
            batch, crowd = copy_to_serve(original, fresh(folder / "copy")), Crowd(members, seed)
            crowd.work_through(batch, WorkQueue(batch, AnnotationOptions(), seed=seed))
            found = pairsift.verify_import(batch.root, output=fresh(folder / "labels"))
            trusted = {row["annotator"] for row in found["annotators"] if row["trusted"]}
            honest = sum(row["answers"] for row in found["annotators"] if row["annotator"] in crowd.honest)
            counts = found["answers"], honest, len(trusted - crowd.honest), len(crowd.honest - trusted)
            runs.append((*accuracy_of(folder / "labels"), *counts))
        accuracy, labelled, answers, honest, believed, doubted = np.array(runs).T
        report(
            name,
            right=round(accuracy.mean(), 4),
            worst_run=round(accuracy.min(), 4),
            labelled=round(labelled.mean() / original.record.candidates, 3),
            fewer_answers=round(1 - answers.mean() / fixed, 3),
            fewer_from_the_honest=round(1 - honest.mean() / fixed, 3),
            dishonest_trusted=believed.sum(),
            honest_not_trusted=doubted.sum(),
        )


if __name__ == "__main__":
    main()

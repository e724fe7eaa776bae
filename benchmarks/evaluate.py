"""`pairsift eval` at COCO 5K's size, beside ranking with NumPy and calling the eccv-caption package."""

import json
import pickle
import sys

from benchmarks.harness import PAIRSIFT, arguments, fresh, report, timed
from tests.support.eccv import ECCV_LABELS, largest_difference
from tests.support.embeddings import coco_like

_PEER = """import json, pickle, sys
from tests.support.eccv import by_eccv_caption
with open(sys.argv[1], "rb") as file:
    print(json.dumps(by_eccv_caption(*pickle.load(file), depth=int(sys.argv[2]) or None)))"""


def main():
    options = arguments(__doc__).parse_args()
    folder, log = fresh(options.work / "coco-5k"), options.work / "log"
    dataset, *vectors = coco_like(folder, ECCV_LABELS)
    (folder / "vectors").write_bytes(pickle.dumps(vectors))
    timing = timed([PAIRSIFT, "eval", dataset, "--positives", ECCV_LABELS, "--json"], log=log)
    ours = json.loads(log.read_text())
    report("pairsift eval", **timing._asdict())
    for depth in () if options.only_ours else (0, 300):
        theirs = timed([sys.executable, "-W", "ignore", "-c", _PEER, folder / "vectors", depth], log=log)
        report(
            f"NumPy and eccv-caption, {f'top {depth}' if depth else 'whole rankings'}",
            **theirs._asdict(),
            ratio=round(theirs.seconds / timing.seconds, 1),
            largest_difference=largest_difference(ours, json.loads(log.read_text().splitlines()[-1])),
        )


if __name__ == "__main__":
    main()

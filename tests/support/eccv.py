"""The eccv-caption package as an oracle."""

from pathlib import Path

import eccv_caption
import numpy as np

ECCV_LABELS = Path(eccv_caption.__file__).with_name("data")


def by_eccv_caption(images, captions, depth=None):
    """Rank with NumPy and score with the package, as its README does. `images` and `captions` are (ids, vectors)."""

    def ranked(queries, gallery):
        scores = queries[1] @ gallery[1].T
        return {
            int(query): gallery[0][np.argsort(-row)[:depth]].tolist()
            for query, row in zip(queries[0], scores, strict=True)
        }

    wanted = ("coco_1k_recalls", "coco_5k_recalls", "cxc_recalls", "eccv_r1", "eccv_map_at_r", "eccv_rprecision")
    return eccv_caption.Metrics().compute_all_metrics(ranked(images, captions), ranked(captions, images), wanted)


def largest_difference(ours, theirs):
    """Between `pairsift.eval` and the package, over every figure of the package's, as fractions."""
    names = {"r1": "r@1", "r5": "r@5", "r10": "r@10", "map_at_r": "map@r", "rprecision": "r_precision"}
    differences = [
        abs(result[way][name] / 100 - theirs[f"{labels}_{ending}"][way])
        for labels, result in ours["benchmarks"].items()
        for ending, name in names.items()
        for way in theirs.get(f"{labels}_{ending}", ())
    ]
    assert len(differences) == 2 * len(theirs) == 24
    return max(differences)

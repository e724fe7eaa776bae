"""When two images are near-copies. Embeddings alone confuse a recompressed photo with another of the same subject."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pairsift.curation.index.exact import Floats
from pairsift.curation.index.items import Positions
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import StoredImage, decode_stored

# Measured for the default model: see docs/benchmarks.md.
_CERTAIN_COSINE, _POSSIBLE_COSINE, _SAME_OUTLINES = 0.96, 0.86, 0.85
_SIDE, _CROPPED_SIDES, _MARGIN = 48, (48, 46, 44, 42, 40, 38), 5
_PAIRS_AT_A_TIME = 10_000


class NearCopyRule(NamedTuple):
    """Cosines. Between the two, the stored images decide."""

    possible: float
    certain: float

    @classmethod
    def of(cls, cosine: float | None, *datasets: Snapshot) -> "NearCopyRule":
        if cosine is None and all(dataset.has_images for dataset in datasets):
            return cls(_POSSIBLE_COSINE, _CERTAIN_COSINE)
        return cls(cosine or _CERTAIN_COSINE, cosine or _CERTAIN_COSINE)

    def holds(self, cosines: Floats, *sides: tuple[Snapshot, Positions]) -> NDArray[np.bool_]:
        """For pairs of images, with the dataset and the row ids of each side."""
        alike = cosines >= self.certain
        doubtful = np.flatnonzero(~alike & (cosines >= self.possible))
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(doubtful), _PAIRS_AT_A_TIME):
                rows = doubtful[start : start + _PAIRS_AT_A_TIME]
                alike[rows] = list(
                    pool.map(_same_picture, *(own.stored_images(row_ids[rows]) for own, row_ids in sides))
                )
        return alike


def _same_picture(*stored: StoredImage) -> bool:
    """Whether the middle of either image, at some scale, lies somewhere in the other."""
    one, other = (decode_stored(image.read(), ("L", 2 * _SIDE)).convert("L") for image in stored)
    for whole, part in ((one, other), (other, one)):
        outlines = _outlines(whole, _SIDE)
        for side in _CROPPED_SIDES:
            middle = _outlines(part, side)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
            # A blank template matches anything.
            if middle.std() > 0.5 and cv2.matchTemplate(outlines, middle, cv2.TM_CCOEFF_NORMED).max() >= _SAME_OUTLINES:
                return True
    return False


def _outlines(image: Image.Image, side: int) -> Floats:
    """Less the broad light and shade, which any two photos of sky over ground share."""
    small = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), np.float32)
    return np.asarray(cv2.GaussianBlur(small, (0, 0), 0.6) - cv2.GaussianBlur(small, (0, 0), 3), np.float32)

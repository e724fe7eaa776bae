"""A 256-bit perceptual hash: the signs of the low frequencies of the grey picture."""

import cv2
import numpy as np
from PIL import Image

HASH_NAME, HASH_FINGERPRINT, HASH_BYTES = "phash", "phash 1", 32
# Mirroring a picture flips the signs of its odd horizontal frequencies.
MIRROR = np.packbits(np.tile([1, 0], 128))
_SIDE = 64


def perceptual_hash(image: Image.Image) -> bytes | None:
    """None for a picture with so little detail that noise would decide the bits."""
    grey = cv2.resize(np.asarray(image.convert("L"), np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    frequencies = np.asarray(cv2.dct(grey), np.float32)[1:17, 1:17]
    return np.packbits(frequencies > 0).tobytes() if np.median(np.abs(frequencies)) > 0.5 else None

"""Colour profiles. A stored copy has none, so its pixels must be sRGB."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

# By the colour space in a profile's header: its Pillow mode, and the modes of images that it can describe.
_SPACES = {b"RGB ": ("RGB", ("RGB", "RGBA", "P")), b"GRAY": ("L", ("L", "LA", "I;16")), b"CMYK": ("CMYK", ("CMYK",))}
_SPACE = slice(16, 20)
_LARGEST_PROFILE = 4_000_000


def profile_of(image: Image.Image) -> bytes | None:
    """Like a browser, this ignores a profile that does not fit the image."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or len(profile) > _LARGEST_PROFILE or profile[_SPACE] not in _SPACES:
        return None
    return profile if image.mode in _SPACES[profile[_SPACE]][1] else None


@lru_cache(maxsize=16)
def to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a damaged profile, and for the many that are sRGB under another name."""
    mode = _SPACES[profile[_SPACE]][0]
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = Image.fromarray(np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)).convert(mode)
    change = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None

"""When and with what a photo was taken. Where it was taken is never read."""

import warnings
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from pairsift.curation.images.formats import open_image
from pairsift.curation.io.files import open_file
from pairsift.schemas.errors import is_storage_error


def date_and_camera(path: Path) -> tuple[datetime | None, str | None]:
    """The date is the camera's local time."""
    with open_file(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            image = open_image(file)
            exif = Image.Image.getexif(image)  # PNG's own would decode all the pixels first
            stated = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
            make, model = (_text(exif.get(tag)) for tag in (ExifTags.Base.Make, ExifTags.Base.Model))
        except Exception as error:  # damaged files raise nearly any type inside Pillow
            is_pillows = type(error) in (OSError, UnidentifiedImageError) and not getattr(error, "errno", None)
            if is_storage_error(error) and not is_pillows:
                raise
            return None, None
    taken = None
    with suppress(ValueError):
        taken = datetime.strptime(_text(stated)[:19], "%Y:%m:%d %H:%M:%S")
    has_make = model.lower().startswith(make.lower().partition(" ")[0])  # as in "Canon" and "Canon EOS R5"
    return taken, (model if has_make else f"{make} {model}").strip() or None


def _text(value: object) -> str:
    return value.partition("\0")[0].strip()[:100] if isinstance(value, str) else ""

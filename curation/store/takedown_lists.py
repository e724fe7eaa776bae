"""From a takedown list as someone wrote it to the entries that a dataset keeps."""

import re
from contextlib import suppress
from pathlib import Path

from pairsift.curation.fetch.guards import domain_of
from pairsift.curation.io.files import checksum
from pairsift.curation.sources.columns import PATH_NAMES, URL_NAMES, plain_name
from pairsift.curation.sources.file_kinds import IMAGE_SUFFIXES
from pairsift.curation.sources.sheets import read_listed
from pairsift.curation.store.takedowns import DOMAIN, UID, digest_of, spellings
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.tables import HASHES

_DOMAIN_COLUMNS = {"domain", "host"}
# `entry` is the column of a dataset's own takedowns.parquet.
_ITEM_COLUMNS = {
    plain_name(name)
    for name in ("uid", "url", "image_url", "path", "hash", "entry", *HASHES, *(f"url_{name}" for name in HASHES))
}
# These are not read, but show that a row may be about one image and not its whole domain.
_LOOK_LIKE_ITEMS = {plain_name(name) for name in ("image_id", "key", *URL_NAMES, *PATH_NAMES)} - _ITEM_COLUMNS
_DIGEST = re.compile(r"(?:(?:md5|sha-?1|sha-?256):)?([0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64})")


def read_takedown_list(path: Path) -> dict[str, list[str]]:
    """Each thing listed, with the entries that stand for it."""
    listed: dict[str, list[str]] = {}
    for row in read_listed(path, _ITEM_COLUMNS | _DOMAIN_COLUMNS, also=_LOOK_LIKE_ITEMS):
        cells = {name: text for name, text in row.items() if name in _ITEM_COLUMNS or not name}
        if not cells:  # beside a URL, an id or a hash, a domain only says where that image was
            cells = {name: row[name] for name in _DOMAIN_COLUMNS & row.keys()}
            if cells and (unread := _LOOK_LIKE_ITEMS & row.keys()):
                raise PairsiftError(
                    f"{path} gives a domain beside the column {min(unread)}, so it may mean one image or the whole "
                    "domain. Rename that column to url or uid, or delete it."
                )
        for column, text in cells.items():
            listed.setdefault(text, []).extend(_entries(text, column, path))
    return listed


def _entries(text: str, column: str, path: Path) -> list[str]:
    lower = text.lower()
    if digest := _DIGEST.fullmatch(lower):
        return [digest[1]]
    if column == "entry":
        return [text]
    if column == "uid":
        return [UID + lower, *(_of_url(text) if "/" in text else ())]
    if "://" not in text and (lower.endswith(tuple(IMAGE_SUFFIXES)) or "/" in text.rstrip("/")):
        # A local path, or a URL typed without its scheme.
        return [*(entry for start in ("", "http://", "https://") for entry in _of_url(start + text)), *_of_file(text)]
    if "/" in text.rstrip("/").partition("://")[2] or "?" in text or column == "path":
        return _of_url(text)
    if "." not in text:
        return [UID + lower]
    if domain := domain_of(text):
        return [DOMAIN + domain, UID + lower]
    raise PairsiftError(f"{path}: {text[:100]!r} is not a uid, URL, domain or hash. Write one on each line.")


def _of_url(url: str) -> list[str]:
    return list(map(digest_of, spellings(url)))


def _of_file(text: str) -> list[str]:
    """A dataset knows a photo by its path from the input's folder, so any other path is matched by its content."""
    with suppress(OSError, ValueError, RuntimeError):
        if (file := Path(text).expanduser()).is_absolute() and file.suffix.lower() in IMAGE_SUFFIXES and file.is_file():
            return [checksum(file)]
    return []

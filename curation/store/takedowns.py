"""What a dataset must never hold again. URLs are kept only as hashes."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.fetch.guards import domain_of, parent_domains, parse_url
from pairsift.curation.files import drafting, readable
from pairsift.curation.sources.discovery import reading
from pairsift.curation.sources.sheets import read_entries
from pairsift.curation.sources.source import IMAGE_SUFFIXES
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Rejected
from pairsift.schemas.tables import HASHES

_COLUMNS = ("uid", "url", "image_url", "path", "domain", "host", "hash", *HASHES, *(f"url_{name}" for name in HASHES))
_DIGEST = re.compile(r"(?:(?:md5|sha-?1|sha-?256):)?([0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64})")
_AUTHORITY = re.compile(r"[A-Za-z]+://[^/?#]*")
_UID, _DOMAIN = "uid:", "domain:"


@dataclass(frozen=True)
class Takedowns:
    """Each entry is a hex digest, `uid:ID` or `domain:NAME`."""

    entries: frozenset[str] = frozenset()

    @classmethod
    def from_list(cls, path: Path) -> "Takedowns":
        return cls(frozenset(entry for text in read_entries(path, _COLUMNS) for entry in _entries(text, path)))

    @classmethod
    def of(cls, folder: OutputFolder) -> "Takedowns":
        path = folder.state / "takedowns.parquet"
        with reading(path):
            return cls(frozenset(pq.read_table(readable(path))["entry"].to_pylist() if path.exists() else ()))

    def save(self, folder: OutputFolder) -> None:
        if self.entries:
            with drafting(folder.state / "takedowns.parquet") as draft:
                pq.write_table(pa.table({"entry": sorted(self.entries)}), draft)

    def plus(self, entries: Iterable[str]) -> "Takedowns":
        return Takedowns(self.entries.union(entries))

    def covers_image(self, facts: dict[str, object]) -> bool:
        return any(facts.get(name) in self.entries for name in HASHES)

    def covers(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Which rows are listed, by their uid, their URL, or the hashes of their image where they have those."""
        covered = np.zeros(len(rows), bool)
        if not self.entries or not len(rows):
            return covered
        for name in {*HASHES} & {*rows.column_names}:
            covered |= [digest in self.entries for digest in rows[name].to_pylist()]
        covered |= [f"{_UID}{uid}".lower() in self.entries for uid in rows["uid"].to_pylist()]
        urls = rows["url"].fill_null("").to_pylist()
        covered |= [bool(url) and any(url_digest(url, name) in self.entries for name in HASHES) for url in urls]
        origins = [found[0] if (found := _AUTHORITY.match(url)) else "" for url in urls]
        blocked = {origin for origin in set(origins) if self._covers_host(origin)}
        return covered | [origin in blocked for origin in origins]

    def _covers_host(self, origin: str) -> bool:
        try:
            return any(f"{_DOMAIN}{domain}" in self.entries for domain in parent_domains(parse_url(origin)))
        except Rejected:
            return False


def url_digest(url: str, algorithm: str = "sha256") -> str:
    return hashlib.new(algorithm, url.encode(), usedforsecurity=False).hexdigest()


def _entries(text: str, path: Path) -> list[str]:
    if digest := _DIGEST.fullmatch(text.lower()):
        return [digest[1], _UID + digest[1]]
    if text.lower().endswith(tuple(IMAGE_SUFFIXES)) or "/" in text.rstrip("/").partition("://")[2]:
        return [url_digest(text)]
    if "://" not in text and "/" in text.rstrip("/"):  # a local path, or a URL typed without its scheme
        return [url_digest(prefix + text) for prefix in ("", "http://", "https://")]
    if "?" in text:
        return [url_digest(text)]
    if "." not in text:
        return [_UID + text.lower()]
    if domain := domain_of(text):
        return [_DOMAIN + domain, _UID + text.lower()]
    raise PairsiftError(f"{path}: {text[:100]!r} is not a uid, URL, domain or hash. Write one on each line.")

"""What a dataset must never hold again. URLs and paths are kept only as hashes."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pairsift.curation.fetch.guards import parent_domains, parse_url
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.errors import reading
from pairsift.curation.io.files import arrow_input, remove_tree
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.reasons import Reason, Rejected
from pairsift.schemas.tables import HASHES

UID, DOMAIN, _MARK = "uid:", "domain:", "mark:"
_AUTHORITY = re.compile(r"[A-Za-z]+://[^/?#]*")


@dataclass(frozen=True)
class Takedowns:
    """Each entry is a hex digest, `uid:ID`, `domain:NAME` or `mark:MARK`."""

    entries: frozenset[str] = frozenset()

    @classmethod
    def of(cls, folder: OutputFolder) -> Takedowns:
        path = folder.state / "takedowns.parquet"
        with reading(path):
            return cls(frozenset(pq.read_table(arrow_input(path))["entry"].to_numpy() if path.exists() else ()))

    def save(self, folder: OutputFolder) -> None:
        if self.entries:
            remove_tree(folder.keys_folder)  # it holds hashes of captions, and the next append makes it again
            with atomic_write(folder.state / "takedowns.parquet") as temporary:
                pq.write_table(pa.table({"entry": list(self.entries)}).sort_by("entry"), temporary)

    def close(self) -> None:
        """A worker closes what its tasks have shared."""

    def plus(self, entries: Iterable[str]) -> Takedowns:
        """The same object, if they are all here already."""
        return Takedowns(self.entries | new) if (new := set(entries) - self.entries) else self

    def covers_image(self, facts: Mapping[str, object]) -> bool:
        return any(facts.get(name) in self.entries for name in HASHES)

    def covers(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Which rows are listed, by their uid, their URL, or their file's hashes or mark where they have those."""
        covered = np.zeros(len(rows), bool)
        covered[[position for position, _ in self.matches(rows)]] = True
        return covered

    def matches(self, rows: pa.Table) -> Iterator[tuple[int, str]]:
        """The position of each row that is listed, with each entry that lists it."""
        if not self.entries:
            return
        own = [*{*HASHES} & {*rows.column_names}]
        marks = rows["file_mark"].to_pylist() if "file_mark" in rows.column_names else [None] * len(rows)
        inputs = rows["input_file"].to_pylist() if "input_file" in rows.column_names else [""] * len(rows)
        domains: dict[str, list[str]] = {}
        columns = (rows[name].to_pylist() for name in ("uid", "image_id", "url", *own))
        for position, (mark, uid, image_id, url, *names) in enumerate(zip(marks, *columns, strict=True)):
            if mark and not any(names):  # a mark only samples a file, so a real hash overrules it
                names.append(_MARK + mark)
            names += [uid := str(uid).lower(), UID + uid]
            if url:
                names += [digest_of(spelling, name) for spelling in spellings(url) for name in HASHES]
                if origin := _AUTHORITY.match(url):
                    if origin[0] not in domains:
                        domains[origin[0]] = _domain_entries(origin[0])
                    names += domains[origin[0]]
                else:
                    names.append(_path_entry(url, image_id))
                    if inputs[position].endswith("/"):  # with its folder's name, as a search shows it
                        names += map(digest_of, spellings(inputs[position] + url))
            yield from ((position, entry) for entry in self.entries.intersection(names))


def digest_of(text: str, algorithm: str = "sha256") -> str:
    return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()


def spellings(url: str) -> set[str]:
    """As written, and in one form for all the ways in which browsers and file systems write the same letters."""
    return {url} if url.isascii() and "%" not in url else {url, unicodedata.normalize("NFC", unquote(url))}


def same_image_entries(row: Mapping[str, Any]) -> list[str]:
    """Entries for the other rows with this row's image. Those rejected before it was read have no hash to go by."""
    entries = []
    if url := row["url"]:
        entries.append(digest_of(url) if _AUTHORITY.match(url) else _path_entry(url, row["image_id"]))
    if row.get("reason") not in (Reason.PLACEHOLDER, Reason.NOT_AN_IMAGE):
        entries += filter(None, [row.get("sha256"), row.get("file_mark") and _MARK + row["file_mark"]])
    return entries


def _path_entry(path: str, image_id: str | None) -> str:
    """Two folders can each have a 1.jpg."""
    return digest_of(f"{path}\n{image_id}")


def _domain_entries(origin: str) -> list[str]:
    try:
        return [DOMAIN + domain for domain in parent_domains(parse_url(origin))]
    except Rejected:
        return []

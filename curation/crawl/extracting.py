"""The work on one crawl file: its pages' images become filtered pairs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import can_ada
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fastwarc.warc import WarcRecordType

from pairsift.curation.crawl.crawl_files import CrawlFile, fetched
from pairsift.curation.crawl.markup import response_page
from pairsift.curation.crawl.pages import DamagedPage, Page
from pairsift.curation.crawl.records import DamagedFile, Record, read_records, salvage_records
from pairsift.curation.crawl.wat import wat_page
from pairsift.curation.fetch.guards import MAX_URL_LENGTH
from pairsift.curation.filters.rows import RowFilter, apply_filters, caption_filters
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.files import arrow_input
from pairsift.curation.io.tables import with_columns
from pairsift.schemas.crawl import LIST, Counts, ExtractOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import ID_COLUMNS, SOURCE_PREFIX

_ROWS_AT_A_TIME = 10_000


class _Pairs(NamedTuple):
    """The columns of `LIST`."""

    urls: list[str]
    captions: list[str]
    page_urls: list[str]


def pairs_path(folder: Path, file: CrawlFile) -> Path:
    return folder / f"{file.id}.parquet"


def extract_files(folder: Path, options: ExtractOptions, files: list[CrawlFile]) -> None:
    filters = caption_filters(options)
    for file in files:
        if not (target := pairs_path(folder, file)).exists():
            with fetched(file.address) as path, atomic_write(target) as temporary:
                try:
                    _extract(file, read_records(path), temporary, filters)
                except DamagedFile:
                    _extract(file, salvage_records(path), temporary, filters)


def counts_of(path: Path) -> Counts:
    return Counts.model_validate_json(pq.read_metadata(arrow_input(path)).metadata[b"counts"])


def check_filters(options: ExtractOptions) -> None:
    """So that a mistyped condition does not claim the output folder."""
    for rule in caption_filters(options):
        _filtered(_Pairs(["http://a.test/a.jpg"], ["a"], ["http://a.test/"]), [rule], Counts())


def _extract(file: CrawlFile, records: Iterable[Record | None], target: Path, filters: Sequence[RowFilter]) -> None:
    counts, pairs = Counts(files=1), _Pairs([], [], [])
    with pq.ParquetWriter(target, LIST, use_dictionary=["page_url"], write_statistics=False) as writer:
        for page in _pages(records, counts):
            _add_pairs(page, pairs, counts)
            if len(pairs.urls) >= _ROWS_AT_A_TIME:
                writer.write_table(_filtered(pairs, filters, counts))
                pairs = _Pairs([], [], [])
        if pairs.urls:
            writer.write_table(_filtered(pairs, filters, counts))
        if counts.records == counts.damaged_records:
            raise PairsiftError(f"{file.name} has no WARC or WAT record that can be read. Replace it, or leave it out.")
        counts.damaged_files = [file.name] if counts.damaged_records else []
        writer.add_key_value_metadata({"counts": counts.model_dump_json()})


def _pages(records: Iterable[Record | None], counts: Counts) -> Iterator[Page]:
    seen = damaged = 0
    for record in records:
        seen += 1
        try:
            if record is None:
                raise DamagedPage
            if record.kind == WarcRecordType.metadata:
                page = wat_page(record.block)
            else:
                page = response_page(record.url, record.block) if record.kind == WarcRecordType.response else None
        except DamagedPage:
            damaged += 1
        else:
            if page:
                yield page
    counts.records, counts.damaged_records = seen, damaged


def _add_pairs(page: Page, pairs: _Pairs, counts: Counts) -> None:
    if page.has_opted_out:
        counts.rejects[Reason.OPTED_OUT] += len(page.images)
        return
    base, uncaptioned, (urls, captions, page_urls) = None, 0, pairs
    with suppress(ValueError):
        base = can_ada.parse(page.url)
        base = base + page.base if page.base else base
    for written, text in page.images:
        if not text or not (caption := single_spaced(text)):
            uncaptioned += 1
        elif url := _resolved(base, written):
            urls.append(url)
            captions.append(caption)
            page_urls.append(page.url)
        else:
            counts.rejects[Reason.BAD_URL] += 1
    counts.rejects[Reason.NO_CAPTION] += uncaptioned


def single_spaced(text: str) -> str:
    """Most captions need no splitting: the space is the only white space that is printable."""
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())


def _resolved(base: can_ada.URL | None, written: str) -> str | None:
    """The URL that a browser would request."""
    if not written.strip() or len(written) > MAX_URL_LENGTH:
        return None
    try:
        url = (base + written if base else can_ada.parse(written)).href
    except ValueError:
        return None
    return url.partition("#")[0] if url.startswith(("https://", "http://")) else None


def _filtered(pairs: _Pairs, filters: Sequence[RowFilter], counts: Counts) -> pa.Table:
    table = pa.table(list(pairs), schema=LIST)
    others = dict.fromkeys(ID_COLUMNS, pa.nulls(len(table), pa.string())) | {
        f"{SOURCE_PREFIX}page_url": table["page_url"]
    }
    stays = np.ones(len(table), bool)
    for position, rejected in apply_filters(filters, with_columns(table, **others), list(range(len(table)))):
        stays[position] = False
        counts.rejects[rejected.reason] += 1
    counts.kept += int(stays.sum())
    return table if stays.all() else table.filter(stays)

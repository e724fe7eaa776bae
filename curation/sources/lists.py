"""Lists of URLs or paths: Parquet, delimited text and JSON records."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.files import location, stamp_of
from pairsift.curation.io.tables import with_columns
from pairsift.curation.sources.columns import PROBLEM, URL_NAMES, Columns, find_column, listed, source_name
from pairsift.curation.sources.dialect import NUMBERED_IMAGE, is_locator, is_url
from pairsift.curation.sources.file_kinds import storable
from pairsift.curation.sources.local_files import FileReader, is_file_within, mark_of
from pairsift.curation.sources.numbers import holds_numbers
from pairsift.curation.sources.source import NotAList, Source
from pairsift.schemas.options import InputOptions

_PATHS_TRIED = 30


class ListSource(Source):
    def __init__(
        self, path: Path, name: str, read: Callable[[], Iterator[pa.Table]], options: InputOptions, need_caption: bool
    ) -> None:
        super().__init__(path, name)
        self._read, self._root = read, options.root
        first = next(read(), None)
        if first is None or not len(first):
            raise NotAList(f"{path} has no rows. Give a list with a URL or path and a caption in each row.")
        self._columns = Columns.find(first.column_names, options, str(path), True, need_caption)
        self.columns = {"url": self._columns.url, "caption": self._columns.caption}
        self.named_roles = [role for role, own in (("url", options.url_col), ("caption", options.caption_col)) if own]
        self.has_captions = self._columns.caption is not None
        self._first_urls = self._columns.rows(first[:1000])["url"].drop_null().to_pylist()
        self.kind = "files" if _are_paths(self._first_urls, self._columns.url or "") else "urls"
        if self.kind == "urls":  # a job may have thousands of lists open
            self._first_urls = []
        self.numeric_text_columns = [
            source_name(field.name)
            for field in first.schema
            if field.name != PROBLEM and field.type == pa.string() and holds_numbers(first[field.name])
        ]
        if not self.has_captions and not options.caption_col and len(set(first.column_names) - {PROBLEM}) > 1:
            self.notes.append(
                f"No column of {name} was recognised as captions. Its columns are {listed(first.column_names)}. "
                "Name one with --caption-col."
            )

    @cached_property
    def location(self) -> Path:
        folder = (location(self._root) if self._root else self.path.parent).resolve()
        if self._root or self.kind == "urls":
            return folder
        below = (child for child in sorted(folder.iterdir()) if child.is_dir() and not child.is_symlink())
        paths = with_relative_paths(pa.table({"url": pa.array(self._first_urls, pa.string())}), folder)["url"]
        return find_start(paths.to_pylist(), ([folder], below), is_file_within, self.path) or folder

    @cached_property
    def stamp(self) -> str | None:
        return stamp_of(self.path)

    def rows(self) -> Iterator[pa.Table]:
        """Under the plan's names, with no file looked at."""
        return map(self._columns.rows, self._read())

    def tables(self) -> Iterator[pa.Table]:
        if self.kind == "urls":
            yield from self.rows()
            return
        with closing(FileReader(partial(mark_of, self.location))) as marks_of:
            for rows in (with_relative_paths(rows, self.location) for rows in self.rows()):
                distinct = pc.unique(rows["url"])
                marks = pa.array(marks_of(distinct.to_pylist()), pa.string())
                yield rows.append_column("mark", marks.take(pc.index_in(rows["url"], distinct)))


def with_relative_paths(rows: pa.Table, root: Path) -> pa.Table:
    paths = pc.replace_substring(rows["url"], "\\", "/")
    prefix = f"{storable(root.as_posix())}/"
    paths = pc.if_else(pc.starts_with(paths, prefix), pc.utf8_slice_codeunits(paths, len(prefix)), paths)
    paths = pc.replace_substring_regex(pc.replace_substring_regex(paths, r"^(\./)+", ""), NUMBERED_IMAGE, r"\1")
    return with_columns(rows, url=paths)


def find_start[Start](
    paths: Sequence[str | None], groups: Iterable[Iterable[Start]], holds: Callable[[Start, str], bool], label: Path
) -> Start | None:
    """The folder that a list's paths start from: the one with most of its files, in the first group that has any."""
    distinct = list(dict.fromkeys(filter(None, paths)))
    tried = distinct[:: max(1, len(distinct) // _PATHS_TRIED)]
    for group in map(list, groups):
        if len(group) == 1 and any(holds(group[0], path) for path in distinct):
            return group[0]
        counts = Counter(start for start in group for path in tried if holds(start, path)).most_common(2)
        if len(counts) > 1 and counts[0][1] == counts[1][1]:
            raise NotAList(f"The images of {label} could be in {counts[0][0]} or {counts[1][0]}. Name one with --root.")
        if counts:
            return counts[0][0]
    return None


def _are_paths(cells: list[str], name: str) -> bool:
    if find_column([name], URL_NAMES):
        return bool(cells) and all(is_locator(cell) and ":" not in cell and cell[:2] != "//" for cell in cells)
    return 2 * sum(map(is_url, cells)) <= len(cells)

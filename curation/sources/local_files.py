"""Paths that come from a list, which is a stranger's file."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.files import is_remote
from pairsift.curation.sources.source import sampled_digest
from pairsift.schemas.reasons import Reason, Rejected


def file_within(root: Path, relative: str) -> Path:
    """The file at `relative`, unless that leaves `root` (by a link too). `root` is already resolved."""
    try:
        if is_remote(root) and "://" in relative:  # joining would switch to that address
            raise ValueError
        path = (root / relative).resolve()
        if not path.is_relative_to(root):
            raise Rejected(Reason.OUTSIDE_ROOT, "the path leaves the input's folder; --root widens it")
        if path.is_file():
            return path
    except (OSError, ValueError, RuntimeError):  # a name too long, a NUL, a loop of links
        pass
    raise Rejected(Reason.FILE_MISSING, "no such file")


def with_marks(rows: pa.Table, root: Path) -> pa.Table:
    """Make paths relative, and add the `mark` that tells apart two folders' files of the same name."""
    paths = pc.replace_substring(rows["url"], "\\", "/")
    prefix = f"{root.as_posix()}/"
    paths = pc.if_else(pc.starts_with(paths, prefix), pc.utf8_slice_codeunits(paths, len(prefix)), paths)
    paths = pc.replace_substring_regex(paths, r"^(\./)+", "")
    marks = {path: mark_of(root, path) for path in pc.unique(paths).to_pylist()}
    rows = rows.set_column(rows.schema.get_field_index("url"), "url", paths)
    return rows.append_column("mark", pa.array([marks[path] for path in paths.to_pylist()], pa.string()))


def mark_of(root: Path, relative: str | None) -> str | None:
    try:
        return sampled_digest(file_within(root, relative or ""), block=4096)[:16]
    except (Rejected, OSError):
        return None

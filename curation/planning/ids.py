"""How rows are identified. These expressions are part of the stored format: see docs/format.md."""

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.sql import connect_sealed

_IMAGE = "concat(url, chr(10) || mark)"
# The suffix that settles a collision depends on the other inputs, and a `uid` must not.
SUFFIX_DIGITS = 12
_SUFFIX = f"~[0-9a-f]{{{SUFFIX_DIGITS}}}$"
_OWN_IDS = ", ".join(
    f"chr(10) || '{name}=' || regexp_replace({name}, '{_SUFFIX}', '')" for name in ("image_id", "caption_id")
)
_PAIR = f"concat({_IMAGE}, chr(10), caption, {_OWN_IDS})"

# Rows with equal text are repeats. Rows with different ids of their own never are.
REPEAT_TEXT = {"pair": f"coalesce(uid, {_PAIR})", "url": f"coalesce(uid, concat({_IMAGE}, {_OWN_IDS}))"}


def with_ids(rows: pa.Table) -> pa.Table:
    """Planned rows, with an id wherever the input had none."""
    inputs = rows.select(["uid", "image_id", "caption_id", "url", "mark", "caption"])
    with connect_sealed() as connection:
        ids = (
            connection.from_arrow(inputs)
            .project(
                f"coalesce(uid, md5({_PAIR})), coalesce(image_id, md5({_IMAGE})), coalesce(caption_id, md5(caption))"
            )
            .to_arrow_table()
        )
    for name, column in zip(("uid", "image_id", "caption_id"), ids.columns, strict=True):
        rows = rows.set_column(rows.schema.get_field_index(name), name, column)
    return rows


def without_suffix(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(ids, _SUFFIX, "")

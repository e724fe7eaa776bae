"""Small operations on Arrow tables."""

import json
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def distinct_names(names: Iterable[str]) -> list[str]:
    """Names that stay apart in lower case, with none empty."""
    result: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        name = name.strip() or f"column_{position}"
        while name.lower() in result:
            name = f"{name}_{position}"
        result[name.lower()] = name
    return list(result.values())


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # nested values, or bytes that are not text
        return pa.chunked_array([[json_text(value) for value in column.to_pylist()]], pa.string())


def json_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return value.hex() if isinstance(value, bytes) else json.dumps(value, default=str, ensure_ascii=False)


def first_occurrences(column: pa.ChunkedArray) -> NDArray[np.intp]:
    """The first row of each distinct value, in order."""
    codes = column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    return np.unique(codes, return_index=True)[1]


def with_columns(table: pa.Table, /, **columns: Any) -> pa.Table:
    """Replace columns, or add them."""
    return pa.table({name: table[name] for name in table.column_names} | columns)


def widen(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """A schema that holds both. Where two types have nothing in common, that is text."""
    types = dict(zip(schema.names, schema.types, strict=True))
    for field in other:
        pair = [pa.schema([("", kind)]) for kind in (types.get(field.name, field.type), field.type)]
        try:
            types[field.name] = pa.unify_schemas(pair, promote_options="permissive").types[0]
        except pa.ArrowException:
            types[field.name] = pa.string()
    return pa.schema(types)


def conform(table: pa.Table, schema: pa.Schema, safe: bool = True) -> pa.Table:
    """Exactly the columns of `schema`, null where the table lacks one."""
    columns = []
    for field in schema:
        if field.name not in table.column_names:
            columns.append(pa.nulls(len(table), field.type))
        elif field.type == pa.string():
            columns.append(as_text(table[field.name]))
        else:
            columns.append(table[field.name].cast(field.type, safe))
    return pa.table(columns, schema=schema)


def plain_table(rows: pa.RecordBatch | pa.Table) -> pa.Table:
    """With distinct names, and without the dictionaries and views that many of Arrow's functions refuse."""
    columns = [_plain_column(column) for column in rows.columns]
    return pa.table(columns, names=distinct_names(rows.schema.names))


def _plain_column(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(column.type.index_type, _plain_type(column.type)))
    return column.cast(_plain_type(column.type))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if "_view" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if hasattr(kind, "value_type"):
        return pa.list_(_plain_type(kind.value_type))
    return pa.string() if kind == pa.string_view() else pa.large_binary()


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables whose columns and types may differ, as JSON can bring new ones at any row."""
    schema = reduce(widen, (table.schema for table in tables))
    return pa.concat_tables([conform(table, schema, safe=False) for table in tables])


def matrix_column(matrix: NDArray[Any]) -> pa.Array:
    """Each row as one value, which Arrow moves about much faster than a list."""
    kind = pa.binary(matrix.shape[1] * matrix.itemsize)
    return pa.Array.from_buffers(kind, len(matrix), [None, pa.py_buffer(np.ascontiguousarray(matrix))])


def matrix_of(column: pa.ChunkedArray | pa.Array, kind: type[np.generic]) -> NDArray[Any]:
    """The inverse of `matrix_column`."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    width = column.type.byte_width // np.dtype(kind).itemsize
    values = np.frombuffer(
        column.buffers()[1] or b"", kind, len(column) * width, column.offset * column.type.byte_width
    )
    return values.reshape(-1, width)

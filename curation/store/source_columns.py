"""One schema for the `source_` columns of all inputs, so that every shard's files agree."""

import base64

import pyarrow as pa

from pairsift.schemas.manifest import Manifest

_TEXT = pa.string()


def stored_schema(manifest: Manifest) -> pa.Schema:
    if not manifest.source_schema:
        return pa.schema([])
    return decode_schema(manifest.source_schema)


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def encode_schema(schema: pa.Schema, empty_as: pa.DataType = _TEXT) -> str:
    """`empty_as` is the type of a column that has had no value yet."""
    fields = [field.with_type(empty_as) if field.type == pa.null() else field for field in schema]
    return base64.b64encode(pa.schema(fields).serialize()).decode()

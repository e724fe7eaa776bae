"""One schema for the `source_` columns of all inputs, so that every shard's files agree."""

import base64

import pyarrow as pa

from pairsift.curation.sources.columns import as_text
from pairsift.schemas.manifest import Manifest


def stored_schema(manifest: Manifest) -> pa.Schema:
    if not manifest.source_schema:
        return pa.schema([])
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(manifest.source_schema)))


def encode_schema(schema: pa.Schema) -> str:
    fields = [field.with_type(pa.string()) if field.type == pa.null() else field for field in schema]
    return base64.b64encode(pa.schema(fields).serialize()).decode()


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

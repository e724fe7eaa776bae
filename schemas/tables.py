"""The Arrow schemas of stored tables. docs/format.md describes each column."""

import pyarrow as pa

SOURCE_PREFIX = "source_"
EMBEDDINGS = ("image_embedding", "text_embedding")
HASHES = ("md5", "sha1", "sha256")

ID_COLUMNS = ("uid", "image_id", "caption_id")
_PAIR = [(name, pa.string()) for name in (*ID_COLUMNS, "url", "caption")]

# A row as read from an input. Ids are null unless the input has its own.
PLAN = pa.schema(
    [
        *_PAIR,
        ("input_row", pa.int64()),
        ("mark", pa.string()),
        ("stamp", pa.string()),
        ("member", pa.string()),
        ("offset", pa.int64()),
        ("length", pa.int64()),
        ("provenance", pa.string()),
        ("reason", pa.string()),
        ("detail", pa.string()),
    ]
)

# Which row this is: the same in every output, whatever became of it.
ROW = pa.schema([*_PAIR, ("key", pa.string()), ("input_file", pa.string()), ("input_row", pa.int64())])

# What was learnt from the image's bytes.
IMAGE_FACTS = pa.schema(
    [
        ("scored_on", pa.string()),
        ("original_width", pa.int32()),
        ("original_height", pa.int32()),
        ("md5", pa.string()),
        ("sha1", pa.string()),
        ("sha256", pa.string()),
        ("flat", pa.bool_()),
    ]
)

VERDICT = pa.schema([("reason", pa.string()), ("detail", pa.string())])
SIMILARITY = pa.field("similarity", pa.float32())
STORED_SIZE = pa.schema([("width", pa.int32()), ("height", pa.int32())])

REJECT_RESULTS = pa.schema([*VERDICT, SIMILARITY, *IMAGE_FACTS])

PAIR_RESULTS = pa.schema(
    [
        SIMILARITY,
        *IMAGE_FACTS,
        *STORED_SIZE,
        ("image_tar", pa.string()),
        ("image_offset", pa.int64()),
        ("image_length", pa.int64()),
        ("image_crc32", pa.int64()),
        ("image_embedding", pa.list_(pa.float16())),
        ("text_embedding", pa.list_(pa.float16())),
    ]
)

DOWNLOAD_RESULTS = pa.schema(
    [
        ("status", pa.string()),
        ("error_message", pa.string()),
        *STORED_SIZE,
        ("exif", pa.string()),
        *VERDICT,
        *(field for field in IMAGE_FACTS if field.name != "scored_on"),
    ]
)

from itertools import islice
from typing import Annotated, Any

import typer

from pairsift.calls import showing_progress
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.commands.printing import print_json, print_table
from pairsift.curation.io.files import location
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.subsets.querying import run_query, save
from pairsift.schemas.gallery_options import QueryModelOptions

_ROWS_SHOWN, _CHARACTERS_SHOWN = 100, 120


@flags_from(QueryModelOptions)
def command(
    dataset: DatasetFolder,
    query: Annotated[
        str,
        typer.Argument(
            metavar="QUERY", help="SQL on `pairs` and `rejects`. score(image_embedding, 'a cat') is a CLIP score."
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE", help="Write all rows to a new .parquet or .csv file."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    with (
        showing_progress("Querying"),
        run_query(Snapshot(location(dataset)), query, QueryModelOptions.parse(options)) as batches,
    ):
        count, names = save(batches, location(output)) if output else 0, batches.schema.names
        parts = (batch[start : start + _ROWS_SHOWN] for batch in batches for start in range(0, len(batch), _ROWS_SHOWN))
        every = (row for part in parts for row in zip(*(column.to_pylist() for column in part.columns), strict=True))
        rows = [] if output else list(islice(every, None if as_json else _ROWS_SHOWN + 1))
    if as_json:
        print_json(
            {"output": output, "rows": count} if output else [dict(zip(names, row, strict=True)) for row in rows]
        )
    elif output:
        print(f"Wrote {count:,} rows to {output}.")
    else:
        print_table(names, (map(_shown, row) for row in rows[:_ROWS_SHOWN]))
        if len(rows) > _ROWS_SHOWN:
            print(f"Those are the first {_ROWS_SHOWN} rows. Use -o or --json for all.")


def _shown(value: object) -> str | None:
    text = f"{value:.6g}" if isinstance(value, float) else None if value is None else str(value)
    return text if text is None or len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"

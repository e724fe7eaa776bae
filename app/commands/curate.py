from typing import Any

from pairsift.api import ingest
from pairsift.commands.flags import Destination, InputFiles, Json, flags_from
from pairsift.commands.summary import finish_after_fetching
from pairsift.schemas.options import CurateOptions


@flags_from(CurateOptions)
def command(
    inputs: InputFiles,
    output: Destination,
    as_json: Json = False,
    **options: Any,
) -> None:
    finish_after_fetching(ingest.curate(inputs, output, **options), as_json)

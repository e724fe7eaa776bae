from typing import Any

from pairsift.api import ingest
from pairsift.commands.flags import Inputs, Json, Output, flags_from
from pairsift.commands.summary import finish_after_fetching
from pairsift.schemas.options import CurateOptions


@flags_from(CurateOptions)
def command(
    inputs: Inputs,
    output: Output,
    as_json: Json = False,
    **options: Any,
) -> None:
    finish_after_fetching(ingest.curate(inputs, output, **options), as_json)

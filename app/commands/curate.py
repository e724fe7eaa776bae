from typing import Any

from pairsift.api import collecting
from pairsift.commands.closing import close_after_fetching
from pairsift.commands.flags import Inputs, Json, Output, flags_from
from pairsift.schemas.options import CurateOptions


@flags_from(CurateOptions)
def command(
    inputs: Inputs,
    output: Output,
    as_json: Json = False,
    **options: Any,
) -> None:
    close_after_fetching(collecting.curate(inputs, output, **options), as_json)

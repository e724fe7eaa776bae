from typing import Annotated, Any

from pairsift.api import datasets
from pairsift.commands.flags import OUTPUT, DatasetFolder, Json, flags_from
from pairsift.commands.printing import print_json, print_table
from pairsift.commands.summary import finish_with
from pairsift.schemas.dataset_options import SelectionPreview, SelectOptions


@flags_from(SelectOptions)
def command(
    dataset: DatasetFolder, output: Annotated[str | None, OUTPUT] = None, as_json: Json = False, **options: Any
) -> None:
    result = datasets.select(dataset, output, **options)
    if not isinstance(result, SelectionPreview):
        finish_with(result, as_json)
    elif as_json:
        print_json(result)
    else:
        rows = (
            [each.rule, *(f"{count:,}" for count in (each.alone, each.in_turn, each.left))] for each in result.rules
        )
        print_table(("rule", "drops alone", "drops in turn", "left"), rows)
        print(f"{result.kept:,} of {result.pairs:,} pairs would be kept. Nothing was written.")

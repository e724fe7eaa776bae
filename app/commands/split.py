from typing import Any

from pairsift.api import datasets
from pairsift.commands.flags import DatasetFolder, Destination, Json, flags_from
from pairsift.commands.printing import print_json, print_table
from pairsift.schemas.dataset_options import SplitOptions


@flags_from(SplitOptions)
def command(dataset: DatasetFolder, output: Destination, as_json: Json = False, **options: Any) -> None:
    parts = datasets.split(dataset, output, **options)
    if as_json:
        print_json(parts)
    else:
        print_table(("part", "pairs", "dataset"), ([name, f"{own.kept:,}", own.output] for name, own in parts.items()))

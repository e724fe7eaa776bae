from typing import Any

from pairsift.api import datasets
from pairsift.commands.flags import DatasetFolder, Destination, Json, flags_from
from pairsift.commands.printing import print_json
from pairsift.schemas.dataset_options import ExportOptions


@flags_from(ExportOptions)
def command(dataset: DatasetFolder, output: Destination, as_json: Json = False, **options: Any) -> None:
    exported = datasets.export(dataset, output, **options)
    if as_json:
        print_json(exported)
    else:
        print(f"Wrote {exported.pairs:,} pairs to {exported.pattern}")
        if exported.original_captions:
            print(f"{exported.original_captions:,} of them have no new caption, and keep their original one.")
        if names := ", ".join(exported.incomplete_columns):
            print(f"Some pairs have no value yet, and so a null, for: {names}. Add those columns again to fill them.")

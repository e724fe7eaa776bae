from typing import Any

from pairsift.api import evaluation
from pairsift.commands.flags import DatasetFolder, Destination, Json, flags_from
from pairsift.commands.printing import print_json
from pairsift.schemas.evaluation import AdaptOptions


@flags_from(AdaptOptions)
def command(dataset: DatasetFolder, output: Destination, as_json: Json = False, **options: Any) -> None:
    record = evaluation.adapt(dataset, output, **options)
    if as_json:
        print_json(record)
        return
    print(f"Mean reciprocal rank on {record.held_out_images:,} held-out images went from {record.before:.1f}", end=" ")
    print(f"to {record.after:.1f} (± {record.gain_error:.1f}).\nUse it in search, serve or eval with --rerank {output}")

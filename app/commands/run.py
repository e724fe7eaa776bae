from typing import Annotated

import typer

from pairsift.api import recipes
from pairsift.api.recipes import RecipeStep
from pairsift.cli_text import printable
from pairsift.commands.column_summary import print_columns
from pairsift.commands.flags import Json
from pairsift.commands.printing import print_json
from pairsift.commands.summary import print_summary
from pairsift.schemas.columns import ColumnSummary
from pairsift.schemas.summary import Summary


def command(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A file of pairsift commands, such as a dataset card.")
    ],
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FOLDER", help="What the word DATASET stands for.")
    ] = "DATASET",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the commands, and show them.")] = False,
    as_json: Json = False,
) -> None:
    steps = recipes.run(recipe, output, dry_run, None if as_json else _print_step)
    if as_json:
        print_json([step._asdict() for step in steps])


def _print_step(step: RecipeStep) -> None:
    print(printable(step.command))
    if isinstance(step.result, Summary):
        print_summary(step.result)
    elif isinstance(step.result, ColumnSummary):
        print_columns(step.result, as_json=False)

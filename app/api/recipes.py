"""Running a recipe file."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from pairsift.api import columns, crawls, datasets, galleries, ingest
from pairsift.curation.io.files import location
from pairsift.recipe_files import keywords_for, read_commands
from pairsift.runners.dask_session import dask_session
from pairsift.schemas.base import PathLike
from pairsift.schemas.crawl import ExtractSummary
from pairsift.schemas.dataset_options import CheckReport, RemovalSummary
from pairsift.schemas.errors import OptionError, PairsiftError
from pairsift.schemas.summary import Summary, nothing_fetched

_PLACEHOLDER = re.compile(r"^((?:--[\w-]+=)?)DATASET(?=/|$)")
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "extract": crawls.extract,
    "curate": ingest.curate,
    "import": ingest.import_embeddings,
    "score": columns.score,
    "join": columns.join,
    "index": galleries.index,
    **{
        name: getattr(datasets, name)
        for name in ("select", "split", "merge", "embed", "remove", "export", "check", "report")
    },
}


class RecipeStep(NamedTuple):
    command: str
    # What its function returned. None in a dry run.
    result: object


def run(
    recipe: PathLike,
    output: PathLike = "DATASET",
    dry_run: bool = False,
    on_step: Callable[[RecipeStep], object] | None = None,
) -> list[RecipeStep]:
    """Run the pairsift commands in a file, in order, after checking all of them. Calling it again resumes.

    A recipe can name a Python file to run, so read one that you did not write before you run it.

    Args:
        recipe: A text file with a command on each line, or Markdown with them in code blocks, such as a dataset card.
        output: The folder that the word DATASET stands for.
        dry_run: Only check the commands.
        on_step: Is called after each command.

    Returns:
        Each `command`, with the `result` of its function.

    Example:
        >>> pairsift.run("pool-card.md", "pool-again")
    """
    calls, steps = [], []
    for words in read_commands(location(recipe)):
        words = [_PLACEHOLDER.sub(lambda match: f"{match[1]}{output}", word) for word in words]
        command = shlex.join(["pairsift", *words])
        with _naming(command):
            if not words or words[0] not in _FUNCTIONS:
                raise PairsiftError(f"A recipe can use only {', '.join(_FUNCTIONS)}.")
            calls.append((command, partial(_FUNCTIONS[words[0]], **keywords_for(_FUNCTIONS[words[0]], words[1:]))))
    with dask_session():
        for command, call in calls:
            with _naming(command):
                steps.append(RecipeStep(command, None if dry_run else call()))
                if on_step:
                    on_step(steps[-1])
                _require_done(call.func, steps[-1].result)
    return steps


@contextmanager
def _naming(command: str) -> Iterator[None]:
    try:
        yield
    except PairsiftError as error:
        message = error.with_flags if isinstance(error, OptionError) else error
        raise PairsiftError(f"In `{command[:200]}`: {message}") from error


def _require_done(function: object, result: object) -> None:
    """Where the command would have exited with an error."""
    if function is ingest.curate and isinstance(result, Summary) and (problem := nothing_fetched(result)):
        raise PairsiftError(problem)
    if isinstance(result, ExtractSummary) and result.problem:
        raise PairsiftError(result.problem)
    if isinstance(result, CheckReport) and not result.ok:
        raise PairsiftError(f"problems found: {len(result.problems):,}. {' '.join(result.remedies)}")
    if isinstance(result, RemovalSummary) and not result.applied:
        raise PairsiftError("Nothing was removed. In a recipe, `remove` needs --yes.")

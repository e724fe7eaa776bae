from typing import Annotated, Any

import typer

from pairsift.api import galleries
from pairsift.cli_text import printable
from pairsift.commands.flags import DatasetFolder, Json, flags_from
from pairsift.commands.printing import print_json
from pairsift.schemas.gallery_options import SearchOptions


@flags_from(SearchOptions)
def command(
    dataset: DatasetFolder,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="What to look for.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="The number of hits for each query.")] = 10,
    as_json: Json = False,
    **options: Any,
) -> None:
    hits = galleries.search(dataset, text, k, **options)
    if as_json:
        print_json(hits)
        return
    for hit in hits:
        if "query" in hit and hit["rank"] == 1:
            print(f"\n{printable(hit['query'])}")
        print(f"{hit['score']:.3f}  {printable(hit['path'])}  {printable((hit['caption'] or '')[:200])}".rstrip())
    if not hits:
        print("Nothing matches.")

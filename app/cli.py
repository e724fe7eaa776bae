"""The `pairsift` command."""

import atexit
import gc
import io
import json
import sys
from importlib import import_module

import typer

from pairsift.cli_text import printable
from pairsift.commands.repeats import StrictCommand
from pairsift.schemas.errors import PairsiftError

COMMANDS = {
    "curate": "Download, score and filter image-text pairs into a dataset.",
    "download": "Download images into img2dataset's layout, with no model.",
    "import": "Make a dataset from clip-retrieval's or DataComp's embeddings.",
    "index": "Build nearest-neighbour indices with a measured recall.",
    "search": "Find a dataset's images or captions by text or by image.",
    "serve": "Explore a dataset in a browser, or through clip-retrieval's client.",
    "sql": "Query a dataset's pairs and rejects with DuckDB.",
    "select": "Make a subset by condition, score, sample or deduplication.",
    "remove": "Apply a takedown list.",
    "export": "Write training shards, a DataComp subset, embeddings or hard negatives.",
    "check": "Verify a dataset's files and its row accounting.",
    "report": "Write a page and a card about a dataset.",
    "embed": "Give a dataset's pairs under another model.",
    "eval": "Measure retrieval in both directions.",
    "adapt": "Fit a small reranker to a dataset's pairs.",
    "verify": "Have people judge pairs: export, serve and import.",
    "demo": "Curate a small sample and show what happened to each row.",
}
_MODULES = {"import": "import_embeddings"}


def _application(chosen: str | None) -> typer.Typer:
    application = typer.Typer(
        help="Turn web image-text pairs into data people can trust.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for name, summary in COMMANDS.items():
        # Only the chosen command is imported, so that `--help` is quick.
        module = import_module(f"pairsift.commands.{_MODULES.get(name, name)}") if name == chosen else None
        if group := getattr(module, "group", None):
            application.add_typer(group, name=name, help=summary)
            continue
        register = application.command(
            name, cls=StrictCommand, help=summary, context_settings=getattr(module, "SETTINGS", None)
        )
        register(module.command if module else lambda: None)
    return application


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a caption may hold what the terminal's encoding cannot
    gc.set_threshold(20_000)  # by default the collector keeps walking the large heap of our imports
    atexit.register(gc.freeze)  # and it walks that heap several more times at exit
    try:
        _application(next((word for word in arguments if word in COMMANDS), None))(arguments, prog_name="pairsift")
    except PairsiftError as error:
        if "--json" in arguments:
            print(json.dumps({"error": str(error)}))
        sys.exit(f"Error: {printable(str(error))}")

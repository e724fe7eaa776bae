"""The `pairsift` command."""

import atexit
import gc
import io
import json
import sys
from importlib import import_module
from typing import Annotated

import typer

from pairsift.cli_text import printable
from pairsift.commands.parsing import with_example
from pairsift.schemas.errors import OptionError, PairsiftError

# Each with its summary and an example of its arguments.
COMMANDS = {
    "curate": ("Download image-text pairs, score them with CLIP and filter them.", "pairs.csv -o dataset"),
    "extract": ("Make lists of image URLs and captions from a web crawl.", "wat.paths.gz -o lists"),
    "download": ("Download images as img2dataset does, without scoring them.", "urls.txt -o images"),
    "import": ("Make a dataset from existing embeddings.", "embeddings/ -o gallery --model ViT-B-32/openai"),
    "index": ("Build nearest-neighbour indices, for fast search in a large dataset.", "gallery --recall 0.99"),
    "search": ("Find a dataset's images or captions by text or by image.", 'gallery "a dog on a beach" -k 5'),
    "serve": ("Serve a search page and an HTTP API for a dataset.", "gallery --port 8000"),
    "sql": ("Query a dataset's pairs and rejects with DuckDB.", 'dataset "SELECT avg(similarity) FROM pairs"'),
    "score": ("Add a column: a built-in signal, a model's score or your own.", "dataset contrast"),
    "join": ("Add the columns of a table to the pairs that it matches.", "dataset licences.csv --on url"),
    "select": ("Write a filtered, deduplicated or sampled subset.", "dataset -o best --top-fraction 0.3 --dedup"),
    "split": ("Split a dataset into train, val and test, with no image in two.", "dataset -o parts --val 0.05"),
    "merge": ("Write several datasets as one, with nothing embedded again.", "first second -o both"),
    "remove": ("Remove the rows on a takedown list for good.", "dataset takedowns.txt"),
    "export": ("Write a dataset as training shards, or in another tool's format.", "dataset -o shards"),
    "check": ("Verify a dataset's files, and that every input row is accounted for.", "dataset"),
    "report": ("Write an HTML report and a dataset card.", "dataset --thumbnails"),
    "embed": ("Embed a dataset again with another model.", "dataset -o siglip --model hf-hub:timm/ViT-B-16-SigLIP"),
    "eval": ("Measure text-to-image and image-to-text retrieval.", "dataset --positives labels"),
    "adapt": ("Train a small reranker on a dataset's pairs.", "dataset -o adapter"),
    "verify": ("Have people judge pairs, and turn their answers into labels.", ""),
    "run": ("Run the commands in a recipe file or a dataset card.", "pool-card.md -o pool"),
    "demo": ("Curate a small sample, and show what happened to each row.", "-o pairsift-demo"),
}
_MODULES = {"import": "import_embeddings"}


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"pairsift {version('pairsift')}")
        raise typer.Exit


def _main_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _application(chosen: str | None) -> typer.Typer:
    application = typer.Typer(
        help="Turn web image-text pairs into data people can trust.",
        epilog="`pairsift COMMAND --help` shows a command's options. To see it at work, run `pairsift demo`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    application.callback()(_main_options)
    for name, (summary, example) in COMMANDS.items():
        # Only the chosen command is imported, so that `--help` is quick.
        module = import_module(f"pairsift.commands.{_MODULES.get(name, name)}") if name == chosen else None
        if group := getattr(module, "group", None):
            application.add_typer(group, name=name, help=summary)
            continue
        settings = with_example(summary, f"{name} {example}")
        register = application.command(name, context_settings=getattr(module, "SETTINGS", None), **settings)
        register(module.command if module else lambda: None)
    return application


def _skip_last_collections() -> None:
    """They walk the whole heap several times. Without them Triton, which timm imports, prints a list of "leaks"."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a caption may hold what the terminal's encoding cannot
    gc.set_threshold(20_000)  # by default the collector keeps walking the large heap of our imports
    atexit.register(_skip_last_collections)
    try:
        _application(next((word for word in arguments if word in COMMANDS), None))(arguments, prog_name="pairsift")
    except PairsiftError as error:
        message = error.with_flags if isinstance(error, OptionError) else str(error)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        sys.exit(f"Error: {printable(message)}")

"""Turn web image-text pairs into data people can trust.

Each command is a function here, and its flags are keywords. `open` returns a `Dataset` to read, and a `Gallery`
keeps one open for search.

Example:
    >>> import pairsift
    >>> pairsift.curate("pairs.parquet", "dataset", threshold=0.3)
    >>> pairsift.search("dataset", "a dog on a beach")
"""

from importlib import import_module

# Names are imported on first use, which keeps start-up short. Editors read them from __init__.pyi.
_MODULES = {
    "api.columns": ("join", "score"),
    "api.crawls": ("extract",),
    "api.datasets": ("check", "embed", "export", "merge", "open", "remove", "report", "select", "split", "sql"),
    "api.evaluation": ("adapt", "eval"),
    "api.galleries": ("index", "search", "serve"),
    "api.ingest": ("curate", "demo", "download", "import_embeddings"),
    "api.recipes": ("run",),
    "api.verification": ("verify_export", "verify_import", "verify_serve"),
    "dataset": ("Dataset",),
    "gallery": ("Gallery",),
    "schemas.errors": ("PairsiftError",),
    "schemas.hits": ("Hit",),
    "schemas.signals": ("Signal",),
    "schemas.summary": ("Summary",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
# A star import must not replace Python's own `open`.
__all__ = sorted(_HOMES.keys() - {"open"})


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairsift' has no attribute {name!r}")
    return getattr(import_module(f"pairsift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)

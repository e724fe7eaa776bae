"""Turn web image-text pairs into data people can trust. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pairsift.api.datasets import check, embed, export, remove, report, select, sql
    from pairsift.api.evaluation import adapt, eval
    from pairsift.api.galleries import index, search, serve
    from pairsift.api.ingest import curate, demo, download, import_embeddings
    from pairsift.api.verification import verify_export, verify_import, verify_serve
    from pairsift.gallery import Gallery
    from pairsift.schemas.errors import PairsiftError
    from pairsift.schemas.summary import Summary

__all__ = [
    "Gallery",
    "PairsiftError",
    "Summary",
    "adapt",
    "check",
    "curate",
    "demo",
    "download",
    "embed",
    "eval",
    "export",
    "import_embeddings",
    "index",
    "remove",
    "report",
    "search",
    "select",
    "serve",
    "sql",
    "verify_export",
    "verify_import",
    "verify_serve",
]

_HOMES = (
    "schemas.errors",
    "schemas.summary",
    "api.ingest",
    "api.galleries",
    "api.evaluation",
    "api.verification",
    "api.datasets",
    "gallery",
)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'pairsift' has no attribute {name!r}")
    homes = (import_module(f"pairsift.{home}") for home in _HOMES)  # the lightest first
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def __dir__() -> list[str]:
    return list(__all__)

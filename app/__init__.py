"""Turn web image-text pairs into data people can trust. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pairsift.api import curate, demo, download, import_embeddings, index, search, serve
    from pairsift.gallery import Gallery
    from pairsift.schemas.errors import PairsiftError
    from pairsift.schemas.summary import Summary

__all__ = [
    "Gallery",
    "PairsiftError",
    "Summary",
    "curate",
    "demo",
    "download",
    "import_embeddings",
    "index",
    "search",
    "serve",
]

_HOMES = {"Gallery": "gallery", "PairsiftError": "schemas.errors", "Summary": "schemas.summary"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'pairsift' has no attribute {name!r}")
    return getattr(import_module(f"pairsift.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return list(__all__)

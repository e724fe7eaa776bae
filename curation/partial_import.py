"""Import one module of a package without running the package's `__init__`.

open_clip and img2dataset load wandb, timm, transformers and albumentations (which calls home) on import: about
ten seconds, for a tokenizer and three writers that need none of it. The copies live under private names, so a
program that imports those packages itself is not affected.
"""

import importlib
import importlib.util
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any

_importing = threading.Lock()


def import_alone(package: str, module: str) -> Any:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        raise ModuleNotFoundError(package)
    shell = ModuleType(f"_pairsift_{package}")
    shell.__path__ = list(spec.submodule_search_locations)
    sys.modules.setdefault(shell.__name__, shell)
    return importlib.import_module(f"{shell.__name__}.{module}")


@cache
def img2dataset_writers() -> Any:
    """They import webdataset, and so PyTorch, for its TarWriter alone. They get just that module."""
    with _importing:
        if "webdataset" in sys.modules:
            return import_alone("img2dataset", "writer")
        sys.modules["webdataset"] = import_alone("webdataset", "writer")
        try:
            return import_alone("img2dataset", "writer")
        finally:
            del sys.modules["webdataset"]

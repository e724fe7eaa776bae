"""Import one module of a package without running the package's `__init__`.

open_clip and img2dataset load wandb, timm, transformers and more on import: about ten seconds, for a
tokenizer, a resizer and three writers that need none of it. The copies live under private names, so a
program that imports those packages itself is not affected.
"""

import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


def import_alone(package: str, module: str) -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or albumentations calls home on import
    spec = importlib.util.find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        raise ModuleNotFoundError(package)
    shell = ModuleType(f"_pairsift_{package}")
    shell.__path__ = list(spec.submodule_search_locations)
    sys.modules.setdefault(shell.__name__, shell)
    return importlib.import_module(f"{shell.__name__}.{module}")

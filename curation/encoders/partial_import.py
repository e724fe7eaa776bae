"""Import one module of a package without running the package's `__init__`.

open_clip loads PyTorch, timm and transformers on import: several seconds, for a tokenizer that needs none of it.
The copy lives under a private name, so a program that imports the package itself is not affected.
"""

import builtins
import importlib.util
import sys
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any


def import_alone(package: str, module: str, **stand_ins: object) -> Any:
    """A private copy of a module. It alone gets `stand_ins` when it imports packages of those names."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        raise ModuleNotFoundError(package)
    shell = ModuleType(f"_pairsift_{package}")
    shell.__path__ = list(spec.submodule_search_locations)
    sys.modules.setdefault(shell.__name__, shell)

    def importing(name: str, *arguments: Any, **options: Any) -> object:
        return stand_ins[name] if name in stand_ins else builtins.__import__(name, *arguments, **options)

    spec = importlib.util.find_spec(f"{shell.__name__}.{module}")
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"{package}.{module}")
    copy = importlib.util.module_from_spec(spec)
    vars(copy)["__builtins__"] = vars(builtins) | {"__import__": importing}
    spec.loader.exec_module(copy)
    return copy


@cache
def open_clip_tokenizers() -> Any:
    """Without PyTorch, which cleaning and `encode` do not use and decoder processes should not load."""
    return import_alone("open_clip", "tokenizer", torch=SimpleNamespace(Tensor=object, LongTensor=object))

"""A user's function of one pair as a signal."""

import hashlib
import inspect
import io
import pickle
import re
import runpy
import sys
import sysconfig
from annotationlib import Format, get_annotations
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from pairsift.curation.signals.computing import input_batches
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import decode_stored
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.signals import IMAGE, Signal
from pairsift.schemas.tables import EMBEDDINGS

_TRIAL_ROWS = 16
_ANNOTATIONS = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_(), "str": pa.string()}


class RowFunction(Signal):
    """The function's parameters name the columns that it reads. It is not called for a row in which one is null."""

    def __init__(self, function: Callable[..., object], name: str, dataset: Snapshot) -> None:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        self._function, self._name, parameters = function, name, signature.parameters.values()
        self._parameters = [
            each.name
            for each in parameters
            if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        self.reads = list(dict.fromkeys([*self._parameters, "key"]))
        self.fingerprint = hashlib.sha256(_description(function, set()).encode()).hexdigest()
        shard, size = next(iter(dataset.sizes.items()))
        trial = self._results(next(input_batches(dataset, shard, np.arange(min(size, _TRIAL_ROWS)), self.reads)))
        stated = _ANNOTATIONS.get(str(signature.return_annotation).strip("'"))
        self.writes = pa.schema({name: stated or _widest(self._array(values).type) for name, values in trial.items()})

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        results = self._results(batch)
        others = results.keys() - set(self.writes.names)
        if extra := [name for name in others if any(value is not None for value in results[name])]:
            raise PairsiftError(f"The function returned {min(extra)} for some rows only. Return the same keys for all.")
        return pa.record_batch(
            {name: self._array(results.get(name, [None] * len(batch))) for name in self.writes.names}
        )

    def _results(self, batch: pa.RecordBatch) -> dict[str, list[object]]:
        results: list[Any] = []
        for row, key in enumerate(batch["key"].to_pylist()):
            arguments = {name: _as_argument(name, batch[name][row]) for name in self._parameters}
            try:
                results.append(
                    None if any(each is None for each in arguments.values()) else self._function(**arguments)
                )
            except Exception as error:
                raise PairsiftError(
                    f"The function failed on the pair {key}: {type(error).__name__}: {first_line(error)}"
                ) from error
        if keys := dict.fromkeys(key for result in results if isinstance(result, dict) for key in result):
            if not all(isinstance(result, dict | None) for result in results):
                raise PairsiftError("The function returned a dict for some rows only. Return the same keys for all.")
            return {f"{self._name}_{key}": [(result or {}).get(key) for result in results] for key in keys}
        return {self._name: results}

    @staticmethod
    def _array(values: list[object]) -> pa.Array:
        try:
            return pa.array([value.tolist() if hasattr(value, "tolist") else value for value in values])
        except (pa.ArrowException, OverflowError) as error:
            raise PairsiftError(
                f"The function's results cannot be stored as one column: {first_line(error)}."
            ) from None


def _as_argument(name: str, cell: pa.Scalar) -> object:
    if cell.is_valid and name == IMAGE:
        return decode_stored(cell.as_py())
    return cell.values.to_numpy().astype(np.float32) if cell.is_valid and name in EMBEDDINGS else cell.as_py()


def _widest(kind: pa.DataType) -> pa.DataType:
    """A function that has returned whole numbers so far may yet return others."""
    return pa.float64() if pa.types.is_integer(kind) or kind == pa.null() else kind


def _description(value: Any, seen: set[int]) -> str:
    """The same in a new session, unlike a pickle: a function's code, and the values and functions that it names."""
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if isinstance(value, Path | re.Pattern):
        return repr(value) if isinstance(value, Path) else repr((value.pattern, value.flags))
    if hasattr(type(value), "__array__"):  # also a DataFrame, an Arrow array or a tensor
        array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
        content = _description(array.tolist(), seen).encode() if array.dtype.hasobject else array.tobytes()
        return hashlib.sha256(content).hexdigest()
    if id(value) in seen:
        return "again"
    inner = partial(_description, seen=seen | {id(value)})
    if isinstance(value, list | tuple):
        return repr(list(map(inner, value)))
    if isinstance(value, dict | set | frozenset):
        return repr(sorted(map(inner, value.items() if isinstance(value, dict) else value)))
    if isinstance(value, CodeType):
        return inner((value.co_code, value.co_consts, value.co_names, value.co_varnames))
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if inspect.ismethod(value):
        return inner((value.__func__, value.__self__))
    if inspect.isclass(value) and _is_own(value):
        return inner([each for base in value.__mro__ if _is_own(base) for each in _attributes(base)])
    if _is_own(type(value)):
        return inner((type(value), getattr(value, "__dict__", None)))
    if inspect.isfunction(value) and not _is_installed(value):
        named = {name: value.__globals__.get(name) for name in _names_in(value.__code__)}
        closed = [cell.cell_contents for cell in value.__closure__ or ()]
        return inner((value.__code__, value.__defaults__, value.__kwdefaults__, named, closed))
    return str(getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or type(value).__qualname__)


def _is_own(kind: type) -> bool:
    return kind.__module__ not in sys.stdlib_module_names and not _is_installed(kind)


def _attributes(kind: type) -> list[tuple[str, object]]:
    return [(name, each) for name, each in vars(kind).items() if callable(each) or not name.startswith("_")]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_installed(value: object) -> bool:
    file = getattr(sys.modules.get(getattr(value, "__module__", "")), "__file__", None) or ""
    return "site-packages" in file or file.startswith(sysconfig.get_path("stdlib"))


def load_function(given: str) -> Any:
    """From FILE.py:NAME. A Signal's class is made an instance."""
    file, _, name = given.rpartition(":")
    if not Path(file).expanduser().is_file():
        raise PairsiftError(f"--function {given} names no file. Write it as FILE.py:NAME.")
    try:
        found = runpy.run_path(str(Path(file).expanduser())).get(name)
        found = found() if inspect.isclass(found) else found
    except Exception as error:
        raise PairsiftError(f"{file} fails: {type(error).__name__}: {first_line(error)}") from error
    if not callable(found):
        raise PairsiftError(f"{file} defines no function {name!r}.")
    return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """cloudpickle evaluates a function's annotations, which may name what only a type checker imports."""
        if inspect.isfunction(value):
            try:
                get_annotations(value)
            except NameError:
                value.__annotations__ = get_annotations(value, format=Format.STRING)
        return super().reducer_override(value)


def pickled(signal: Signal, own_code: object) -> bytes:
    """Workers need not be able to import the module in which the user wrote `own_code`."""
    module = sys.modules.get(getattr(own_code, "__module__", ""))
    is_own = (
        module is not None
        and not _is_installed(own_code)
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    )
    if is_own:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(signal)
        return file.getvalue()
    except (pickle.PicklingError, TypeError) as error:
        raise PairsiftError(
            f"The function cannot be sent to workers ({first_line(error)}). Make that object in a Signal's `setup`."
        ) from None
    finally:
        if is_own:
            cloudpickle.unregister_pickle_by_value(module)

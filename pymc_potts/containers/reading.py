"""Choose the adapter of a container, and read it. The default one reads arrays and lists."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pymc_potts.containers.labelled import Labelled, naming_errors

_FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
_ADAPTERS: dict[str, "Adapter"] = {}


class Adapter:
    """Reads one kind of container, and puts results back into one like it.

    A subclass that is declared with ``name=`` is used from then on. It recognises a type by its
    attributes, so that a package that the user has not loaded is never imported.
    """

    name = "numpy"
    is_graph = False  # whether it reads a matrix of edge weights that can stand for a ``Graph``

    def __init_subclass__(cls, name: str, **keywords: Any) -> None:
        """Register an adapter under its name."""
        super().__init_subclass__(**keywords)
        cls.name, _ADAPTERS[name] = name, cls()

    def recognises(self, kind: type) -> bool:
        """Say whether this adapter reads containers of some type."""
        return False

    def read(self, container: Any, name: str) -> Labelled:
        """Read a container. ``name`` is what error messages call it."""
        if hasattr(container, "dtype") and isinstance(container.dtype, np.dtype):
            return Labelled(container, fills=declared_fills(container))
        with naming_errors(name):
            if is_list(container) and _hides_gaps(container):
                items = (read(item, name).without_fills().floats(name) for item in container)
                return Labelled(np.array(list(items)))
            return Labelled(np.asarray(container))

    def wrap(self, result: Labelled) -> Any:
        """Put a result into this kind of container."""
        return result.values


_DEFAULT = Adapter()


@cache
def _import_every_file() -> None:
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{file.name}")


def adapter_named(name: str) -> Adapter:
    """Give the adapter that has some name."""
    _import_every_file()
    return _ADAPTERS.get(name, _DEFAULT)


def adapter_for(kind: type) -> Adapter:
    """Give the adapter that reads some type."""
    if kind in (np.ndarray, float, int):  # Checks of single numbers lie in hot loops.
        return _DEFAULT
    _import_every_file()
    return next((adapter for adapter in _ADAPTERS.values() if adapter.recognises(kind)), _DEFAULT)


def read(container: Any, name: str) -> Labelled:
    """Read any container. ``name`` is what error messages call it."""
    if isinstance(container, Labelled):
        return container
    if is_tensor(container):
        with naming_errors(name):
            raise TypeError("got a PyTensor variable, but it must be known in advance")
    return adapter_for(type(container)).read(container, name)


def is_tensor(value: Any) -> bool:
    """Recognise a PyTensor variable, without loading PyTensor."""
    return type(value).__module__.startswith(("pytensor", "pymc.")) and hasattr(value, "owner")


def is_list(value: Any) -> bool:
    """Recognise a list or a tuple."""
    return isinstance(value, list | tuple)


def lists_arrays(value: Any) -> bool:
    """Recognise a list of arrays or images, as opposed to nested lists of numbers."""
    return is_list(value) and bool(value) and all(getattr(item, "shape", ()) for item in value)


def declared_fills(container: Any) -> tuple[float, ...]:
    """Collect the values that a container's attributes say are missing."""
    attrs = getattr(container, "attrs", {})
    declared = [attrs.get(name) for name in _FILL_ATTRIBUTES]
    if hasattr(type(container), "nodata"):
        declared.insert(0, container.nodata)
    with naming_errors("nodata"):
        arrays = [np.asarray(value, float).ravel() for value in declared if value is not None]
    return tuple(fill for array in arrays for fill in array.tolist())


def _hides_gaps(items: Any) -> bool:
    """Say whether nested lists hold a container whose missing values NumPy would overlook."""
    kinds = set(map(type, items))
    for kind in kinds:
        if issubclass(kind, np.ma.MaskedArray) or adapter_for(kind) is not _DEFAULT:
            return True
    return bool(kinds & {list, tuple}) and any(map(_hides_gaps, filter(is_list, items)))

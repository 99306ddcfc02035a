"""Find the families, by name or by the PyMC variables that they match."""

import importlib
import inspect
import pkgutil
from functools import cache
from pathlib import Path
from typing import Any

from pymc_potts.checks import check_choice
from pymc_potts.data.observations import Data
from pymc_potts.families.base import BuiltIn, Family
from pymc_potts.families.custom import Custom, Emission


@cache
def families() -> dict[str, type[BuiltIn]]:
    """Give the built-in families by name. Files that start with ``_`` are left unloaded."""
    found = {}
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not file.name.startswith("_"):
            module = importlib.import_module(f"{__package__}.{file.name}")
            for _, member in inspect.getmembers(module, inspect.isclass):
                if issubclass(member, BuiltIn) and not inspect.isabstract(member):
                    found[member.name] = member
    return dict(sorted(found.items()))


def check_options(emission: Any, covariance: Any, data: Data) -> None:
    """Check an emission, and that it takes the options that were given."""
    if not isinstance(emission, Emission):
        check_choice(emission, "emission", families())
    check_choice(covariance, "covariance", ("full", "diagonal", "tied"))
    given = {"covariance": covariance != "full", "exposure": data.exposure is not None}
    for option, is_given in given.items():
        takers = [name for name, family in families().items() if option in family.options]
        if is_given and emission not in takers:
            raise ValueError(f"{option} applies only to emission={' or '.join(map(repr, takers))}.")


def bind(emission: str | Emission, data: Data, n_classes: int, covariance: str) -> Family:
    """Bind a checked emission to its data."""
    if isinstance(emission, str):
        return families()[emission](data, n_classes, covariance)
    return Custom(data, n_classes, emission)

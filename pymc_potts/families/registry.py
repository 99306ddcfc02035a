"""Find the families, by name or by the PyMC variables that they match."""

import importlib
import inspect
import pkgutil
from functools import cache
from pathlib import Path
from typing import Any

from pymc_potts.checks import check_choice
from pymc_potts.data.observations import Data
from pymc_potts.data.sparse import MOST_DENSE_CHANNELS, SparseData
from pymc_potts.families.base import Family, Matchable
from pymc_potts.families.components import Components
from pymc_potts.families.custom import Custom, Emission
from pymc_potts.families.regression import Regression


@cache
def families() -> dict[str, type[Matchable]]:
    """Give the built-in families by name. Files that start with ``_`` are left unloaded."""
    found = {}
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not file.name.startswith("_"):
            module = importlib.import_module(f"{__package__}.{file.name}")
            for _, member in inspect.getmembers(module, inspect.isclass):
                if (
                    issubclass(member, Matchable)
                    and not inspect.isabstract(member)
                    and "name" in vars(member)
                ):
                    found[member.name] = member
    return dict(sorted(found.items()))


def family_of(emission: Any) -> type[Family]:
    """Check an emission, and give its kind of family."""
    if isinstance(emission, Emission):
        return Custom
    check_choice(emission, "emission", families())
    return families()[emission]


def check_options(emission: Any, covariance: Any, data: Data, n_components: Any, bias: Any) -> None:
    """Check that an emission takes the options that were given."""
    check_choice(covariance, "covariance", ("full", "diagonal", "tied"))
    given = {
        "covariance": covariance != "full",
        "exposure": data.exposure is not None,
        "covariates": data.covariates is not None,
        "n_components": n_components is not None,
    }
    if bias is not None:
        check_choice(bias, "bias", ("additive", "multiplicative"))
        given[bias] = True
    for option in (name for name, is_given in given.items() if is_given):
        if option not in family_of(emission).options:
            takers = " or ".join(
                repr(name) for name, family in families().items() if option in family.options
            )
            raise ValueError(
                f"{f'bias={bias!r}' if option == bias else option} applies only to "
                f"emission={takers}."
            )
    if given["covariates"] and given["n_components"]:
        raise NotImplementedError("covariates and n_components cannot be combined.")
    if isinstance(data, SparseData) and (bias or given["covariates"]):
        raise NotImplementedError(
            f"Counts with over {MOST_DENSE_CHANNELS} channels take no bias or covariates. Pass "
            "each site's size as exposure."
        )


def bind(
    emission: Any, data: Data, n_classes: int, covariance: str, n_components: int | None
) -> Family:
    """Bind a checked emission to its data."""
    if not isinstance(emission, str):
        return Custom(data, n_classes, emission)
    kind: Any = families()[emission]
    if n_components:
        return Components(kind(data, n_components, covariance), n_classes)
    family = kind(data, n_classes, covariance)
    return family if data.covariates is None else Regression(family)

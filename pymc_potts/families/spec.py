"""One description of an emission, which holds no data and can be saved."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self, cast

from pymc_potts.aliases import Array
from pymc_potts.checks import check_choice
from pymc_potts.data.observations import Data
from pymc_potts.families.base import FAMILIES, Family, OutlierScale, Traits
from pymc_potts.families.blurred import Blurred
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.components import Components
from pymc_potts.families.contaminated import Contaminated
from pymc_potts.families.custom import Custom, Emission
from pymc_potts.families.elliptical import Elliptical
from pymc_potts.families.parameters import Params, without
from pymc_potts.families.supervised import Discounted, Supervised
from pymc_potts.families.wrapper import OPTIONS, Option

OWN_EMISSION = "your own"  # what a saved fit calls an ``Emission``, which it cannot hold


@cache
def _import_every_file() -> None:
    """Let each family and option register itself. Files that start with ``_`` need PyMC."""
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not file.name.startswith("_"):
            importlib.import_module(f"{__package__}.{file.name}")


def families() -> dict[str, type[Family]]:
    """Give the built-in families by name."""
    _import_every_file()
    return dict(sorted(FAMILIES.items()))


def options() -> dict[str, type[Option]]:
    """Give the options by keyword, from the innermost wrapper to the outermost."""
    _import_every_file()
    return dict(sorted(OPTIONS.items(), key=lambda item: item[1].layer))


def family_matching(op: Any) -> type[BuiltIn] | None:
    """Find the family of a PyMC distribution, given its operation."""
    for family in families().values():
        if issubclass(family, BuiltIn) and type(op) in family.distributions():
            return family
    return None


@dataclass(frozen=True)
class EmissionSpec:
    """A family with its options, and the parts that a fit may add for what instruments do."""

    family: str | Emission
    covariance: str = "full"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of options, by keyword
    has_outliers: bool = False  # see ``Contaminated``
    is_blurred: bool = False  # see ``Blurred``
    data_weight: float = 1.0  # see ``Discounted``
    unlabelled_weight: float = 1.0  # see ``Supervised``

    @classmethod
    def checked(
        cls, family: Any, covariance: Any, has_exposure: bool, values: Mapping[str, Any]
    ) -> Self:
        """Check that a family takes the user's options. A value of None leaves an option out."""
        if unknown := sorted(values.keys() - options().keys()):
            raise TypeError(f"Got an unexpected keyword argument {unknown[0]!r}.")
        if not isinstance(family, Emission):
            check_choice(family, "emission", families())
        covariance = "diagonal" if covariance == "diag" else covariance
        check_choice(covariance, "covariance", ("full", "diagonal", "tied"))
        traits, settings = cls(family).traits, {}
        if covariance != "full":
            _require(traits, "covariance", lambda traits: traits.takes_covariance)
        if has_exposure:
            _require(traits, "exposure", lambda traits: traits.takes_exposure)
        for keyword, option in options().items():
            if values.get(keyword) is not None:
                settings[keyword] = setting = option.read_setting(values[keyword])
                label = f"{keyword}={setting!r}" if isinstance(setting, str) else keyword
                _require(traits, label, partial(option.applies_to, setting=setting))
        return cls(family, covariance, settings)

    @classmethod
    def of_matched(cls, family: Family) -> Self:
        """Describe a family that a hand-written model was matched to, with the cheapest spread."""
        if isinstance(family, Components):
            settings = {Components.keyword: family.n_components}
            return cls(family.components.name, "diagonal", settings)
        return cls(family.name, "diagonal")

    def check_data(self, data: Data) -> None:
        """Refuse data that an option cannot be fitted to."""
        for keyword, setting in self.settings.items():
            options()[keyword].check_against(data, self.traits, setting)

    @cached_property
    def traits(self) -> Traits:
        """The traits of the family, as its options change them."""
        traits = families()[self.family].traits if isinstance(self.family, str) else Custom.traits
        for keyword, setting in self.settings.items():
            traits = options()[keyword].wrapped_traits(traits, setting)
        return traits

    def bind(self, data: Data, n_classes: int) -> Family:
        """Give the emission of the classes themselves, bound to some data."""
        if self.settings:
            *_, (keyword, setting) = self.settings.items()
            return options()[keyword].wrap(self.without(keyword).bind, data, n_classes, setting)
        if not isinstance(self.family, str):
            return Custom(data, n_classes, self.family)
        family: Any = families()[self.family]
        return family(data, n_classes, self.covariance)

    def blend(self, classes: Family, known_labels: Array | None) -> Family:
        """Add any mixed sites, outliers, discount and known labels to what :meth:`bind` gave."""
        family = Blurred(cast(Elliptical, classes)) if self.is_blurred else classes
        if self.has_outliers:
            family = Contaminated(family, cast(OutlierScale, classes.outlier_scale()))
        if self.data_weight < 1:
            family = Discounted(family, self.data_weight)
        if known_labels is not None:
            family = Supervised(family, known_labels, self.unlabelled_weight)
        return family

    def used(self, params: Params) -> Params:
        """Leave out the parameters of mixed sites or outliers, if this emission has none."""
        if not self.is_blurred:
            params = without(params, *Blurred.added)
        return params if self.has_outliers else without(params, *Contaminated.added)

    def without(self, keyword: str) -> Self:
        """Drop one option."""
        return replace(self, settings=without(self.settings, keyword))

    def simplified(self) -> Self:
        """Give an emission with about the same means, whose classes are no mixtures."""
        spec = replace(self, family=self.traits.simpler_family or self.family)
        return spec.without(Components.keyword)

    def n_distributions(self, n_classes: int) -> int:
        """Count the separate distributions that the data come from."""
        return self.settings.get(Components.keyword, n_classes)

    def has_same_parameters(self, other: "EmissionSpec") -> bool:
        """Say whether another emission's estimates can serve as a start for this one's."""
        return (self.family, self.n_distributions(0)) == (other.family, other.n_distributions(0))

    def to_attrs(self) -> dict[str, Any]:
        """Give the attributes of a saved fit."""
        return {
            "emission": self.family if isinstance(self.family, str) else OWN_EMISSION,
            "covariance": self.covariance,
            "has_outliers": int(self.has_outliers),
            "is_blurred": int(self.is_blurred),
            "data_weight": self.data_weight,
            "unlabelled_weight": self.unlabelled_weight,
            **self.settings,
        }

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any], family: Any = None) -> Self:
        """Undo :meth:`to_attrs`. ``family`` is the user's own emission, if the fit had one."""
        if family is None and attrs["emission"] == OWN_EMISSION:
            raise ValueError(
                "The fit had your own emission, which a file cannot hold. Pass it as emission=."
            )
        values = {keyword: attrs.get(keyword) for keyword in options()}
        family = attrs["emission"] if family is None else family
        return replace(
            cls.checked(family, attrs["covariance"], has_exposure=False, values=values),
            has_outliers=bool(attrs["has_outliers"]),
            is_blurred=bool(attrs["is_blurred"]),
            data_weight=float(attrs["data_weight"]),
            unlabelled_weight=float(attrs["unlabelled_weight"]),
        )


def _require(traits: Traits, option: str, applies: Callable[[Traits], bool]) -> None:
    """Refuse an option that does not apply to a family, and name the families that take it."""
    if not applies(traits):
        takers = [repr(name) for name, family in families().items() if applies(family.traits)]
        raise ValueError(f"{option} applies only to emission={' or '.join(takers)}.")

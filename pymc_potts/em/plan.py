"""Check how the user wants a model to be fitted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_count, as_floats, as_indices, check_choice
from pymc_potts.data.inputs import DataForm
from pymc_potts.em.bias.field import BiasField
from pymc_potts.em.loop import METHODS
from pymc_potts.em.model import FIRST_STRENGTH, HiddenPotts
from pymc_potts.em.result import EMFit
from pymc_potts.em.start import GivenValues, are_classes_named
from pymc_potts.families.parameters import without
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.prior.coordinates import COORDINATES, Coordinates, Strength
from pymc_potts.prior.interaction import Interaction, critical_scale


@dataclass(frozen=True)
class FitPlan:
    """A checked call of ``fit_em``."""

    model: HiddenPotts
    method: str
    coordinates: Coordinates  # whose ``rest`` is where the interaction starts, or is held
    learns_interaction: bool
    may_learn_pairs: bool  # if nothing says what interaction to learn
    may_blur: bool  # whether boundaries may hold mixed sites
    may_weigh: bool  # whether the data and the unlabelled sites may be weighed down
    given: GivenValues
    start_labels: Array | None  # with -1 where there is none
    search: bool
    n_init: int
    n_jobs: int | None
    max_iter: int
    tol: float | None
    progressbar: bool
    # These two describe the user's data and emission, even after ``bias`` has been removed.
    form: DataForm
    spec: EmissionSpec
    bias: BiasField | None = None

    @property
    def names_classes(self) -> bool:
        """Whether the user's input tells the classes apart."""
        is_named = are_classes_named(self.model, self.given, self.coordinates.rest.costs)
        return is_named or self.start_labels is not None

    def corrected(self, bias: BiasField) -> "FitPlan":
        """Plan the fit of the data without a bias field."""
        return replace(self, model=bias.corrected(self.model), bias=bias)


def read_plan(
    model: HiddenPotts,
    *,
    method: str = "auto",
    beta: Any = None,
    costs: Any = None,
    interaction: str | None = None,
    boundaries: str = "auto",
    fixed: Mapping[str, Any] | None = None,
    start: Any = None,
    search: bool = True,
    n_init: int = 1,
    max_iter: int = 3000,
    tol: float | None = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    nodata: Any = None,
) -> FitPlan:
    """Check these arguments of ``fit_em`` against the model and each other."""
    check_choice(method, "method", METHODS)
    check_choice(boundaries, "boundaries", ("auto", "sharp"))
    if tol is not None and not as_floats(tol, "tol") > 0:
        raise ValueError(f"tol must be positive, got {tol!r}.")
    fixed = dict(fixed or {})
    beta = fixed.pop("beta", None) if beta is None else beta
    costs = fixed.pop("costs", None) if costs is None else costs
    start_values, start_labels = _read_start(start, model, fixed)
    if method == "independent":
        if np.any(beta) or costs is not None or interaction not in (None, "potts"):
            raise ValueError(
                "method='independent' has no interaction, so it takes no beta or costs."
            )
        beta = 0.0
    if method in ("vem", "exact"):
        model.transfer  # noqa: B018  (refuses a wide graph before any work)
    first_beta = start_values.pop("beta", None)
    coordinates = _read_interaction(model, interaction, beta, costs, first_beta)
    return FitPlan(
        model=model,
        method=method,
        coordinates=coordinates,
        learns_interaction=beta is None,
        may_learn_pairs=interaction is None and costs is None and isinstance(coordinates, Strength),
        may_blur=boundaries == "auto",
        may_weigh=method == "auto" and isinstance(coordinates, Strength),
        given=GivenValues.read(model, fixed, start_values, has_weights=method == "independent"),
        start_labels=start_labels,
        search=bool(search),
        n_init=as_count(n_init, "n_init"),
        n_jobs=n_jobs,
        max_iter=as_count(max_iter, "max_iter"),
        tol=tol,
        progressbar=progressbar,
        form=replace(DataForm.of(model.data), nodata=nodata),
        spec=model.spec,
    )


def _read_interaction(
    model: HiddenPotts, kind: str | None, beta: Any, costs: Any, first_beta: Any
) -> Coordinates:
    """Check what is held and what is learnt. The result's ``rest`` has the first values."""
    graph, k = model.graph, model.n_classes
    if beta is not None and first_beta is not None:
        raise ValueError("beta is both held fixed and given a start.")
    kind = kind or ("directions" if np.ndim(first_beta) else "potts")
    check_choice(kind, "interaction", COORDINATES)
    if beta is not None:
        if kind == "pairs":
            raise ValueError(
                "interaction='pairs' learns beta with the costs, so beta cannot be held."
            )
        return Strength(graph, k, Interaction.checked(graph, k, beta, costs))
    if not graph.n_edges:
        raise ValueError("beta cannot be estimated on a graph with no edges; pass beta=0.")
    rest = Interaction.checked(graph, k, 1.0 if first_beta is None else first_beta, costs)
    if rest.factors is not None and kind != "directions":
        raise ValueError(f"interaction={kind!r} has one beta, but start['beta'] is a vector.")
    if first_beta is None:
        rest = rest.at(FIRST_STRENGTH * critical_scale(graph, k) / rest.unit)
    return COORDINATES[kind](graph, k, rest)


def _read_start(
    start: Any, model: HiddenPotts, held: Collection[str]
) -> tuple[dict[str, Any], Array | None]:
    """Give the starting values, and any starting labels."""
    if start is None or isinstance(start, Mapping):
        if both := dict(start or {}).keys() & set(held):
            raise ValueError(f"{both.pop()} is both held fixed and given a start.")
        return dict(start or {}), None
    if isinstance(start, EMFit):
        spec = start.estimates.spec
        if start.n_classes != model.n_classes or not spec.has_same_parameters(model.spec):
            raise ValueError(
                "start must be a fit of the same numbers of classes and components, and the same "
                "emission."
            )
        earlier = start.segmentation
        has_same_data = earlier is not None and earlier.model.data.is_same(model.data)
        labels = start.labels_by_site.astype(int) if has_same_data else None
        return without(start.estimates.params, *held), labels
    values = model.data.at_sites(start, "start")
    labels = as_indices(np.where(values >= 0, values, 0), "Starting labels", model.n_classes)
    labels[~(values >= 0)] = -1
    missing = np.setdiff1d(np.arange(model.n_classes), labels[model.data.observed])
    if missing.size:
        raise ValueError(f"The starting labels have no site with data in class {missing[0]}.")
    return {}, labels

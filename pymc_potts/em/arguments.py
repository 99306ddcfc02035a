"""Check how the user wants a model to be fitted."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pymc_potts.checks import Array, as_count, as_floats, as_indices, check_choice
from pymc_potts.em.loop import METHODS
from pymc_potts.em.model import HiddenPotts, read_interaction
from pymc_potts.em.request import Request
from pymc_potts.em.result import EMFit
from pymc_potts.prior.coordinates import Strength


def read_request(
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
) -> Request:
    """Check these arguments of ``fit_em`` against the model and each other."""
    check_choice(method, "method", METHODS)
    check_choice(boundaries, "boundaries", ("auto", "sharp"))
    if tol is not None and not as_floats(tol, "tol") > 0:
        raise ValueError(f"tol must be positive, got {tol!r}.")
    fixed = dict(fixed or {})
    beta = fixed.pop("beta", None) if beta is None else beta
    costs = fixed.pop("costs", None) if costs is None else costs
    values, labels = _read_start(start, model, fixed)
    if method == "independent":
        if np.any(beta) or costs is not None or interaction not in (None, "potts"):
            raise ValueError(
                "method='independent' has no interaction, so it takes no beta or costs."
            )
        beta = 0.0
    if method in ("vem", "exact"):
        model.transfer  # noqa: B018  (refuses a wide graph before any work)
    coordinates, learns = read_interaction(
        model, interaction, beta, costs, values.pop("beta", None)
    )
    return Request(
        model=model,
        method=method,
        coordinates=coordinates,
        learns_interaction=learns,
        may_learn_pairs=interaction is None and costs is None and isinstance(coordinates, Strength),
        may_blur=boundaries == "auto",
        fixed=fixed,
        start=values,
        start_labels=labels,
        search=bool(search),
        n_init=as_count(n_init, "n_init"),
        n_jobs=n_jobs,
        max_iter=as_count(max_iter, "max_iter"),
        tol=tol,
        progressbar=progressbar,
    )


def _read_start(
    start: Any, model: HiddenPotts, held: Collection[str]
) -> tuple[dict[str, Any], Array | None]:
    """Give the starting values, and any starting labels."""
    if start is None or isinstance(start, Mapping):
        if both := dict(start or {}).keys() & set(held):
            raise ValueError(f"{both.pop()} is both held fixed and given a start.")
        return dict(start or {}), None
    if isinstance(start, EMFit):
        if (
            len({(each.n_classes, each.n_components) for each in (start.model, model)}) > 1
            or start.model.emission != model.emission
        ):
            raise ValueError(
                "start must be a fit of the same numbers of classes and components, and the same "
                "emission."
            )
        params = {
            name: value for name, value in start.params.items() if name not in {*held, "weights"}
        }
        same_data = start.model.data.is_same(model.data)
        return params, start.labels_by_site.astype(int) if same_data else None
    values = model.data.at_sites(start, "start")
    labels = as_indices(np.where(values >= 0, values, 0), "Starting labels", model.n_classes)
    labels[~(values >= 0)] = -1
    if missing := set(range(model.n_classes)) - set(
        np.unique(labels[model.data.observed]).tolist()
    ):
        raise ValueError(f"The starting labels have no site with data in class {min(missing)}.")
    return {}, labels

"""A checked call of ``fit_em``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pymc_potts.checks import Array
from pymc_potts.em.model import HiddenPotts
from pymc_potts.prior.coordinates import Coordinates


@dataclass(frozen=True)
class Request:
    """All that a worker needs."""

    model: HiddenPotts
    method: str
    coordinates: Coordinates  # whose ``rest`` is where the interaction starts, or is held
    learns_interaction: bool
    may_learn_pairs: bool  # if nothing says what interaction to learn
    may_blur: bool  # whether boundaries may hold mixed sites
    fixed: Mapping[str, Any]
    start: Mapping[str, Any]
    start_labels: Array | None  # with -1 where there is none
    search: bool
    n_init: int
    n_jobs: int | None
    max_iter: int
    tol: float | None
    progressbar: bool

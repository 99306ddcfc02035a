"""What a fit keeps of the run that made it."""

from dataclasses import dataclass
from typing import NamedTuple

from pymc_potts.aliases import Array


@dataclass(frozen=True, eq=False)
class RunRecord:
    """The fields are described with :class:`EMFit`."""

    history: dict[str, Array]
    converged: bool
    sigma_at_floor: Array
    beta_at_bound: bool
    smoothing: str
    n_parameters: int
    n_sites: int
    seconds: float
    to_warn_of: tuple[Warning, ...] = ()


class Evidence(NamedTuple):
    """How well the estimates explain their data."""

    log_likelihood: float
    log_likelihood_error: float
    bic: float

"""The step method that ``pm.sample`` assigns."""

import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pymc as pm
from pymc.step_methods.compound import Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_potts.aliases import Tensor
from pymc_potts.bayes.compat import StatefulStep, arguments_of_sample, model_being_sampled
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.roles import is_claimed, is_potts
from pymc_potts.bayes.schedule import Progress, Schedule
from pymc_potts.bayes.symbolic import Point
from pymc_potts.graph.graph import digest
from pymc_potts.jit import interruptible
from pymc_potts.progress import log

# Past this many labels in a trace, PyMC's checks take minutes and the labels gigabytes.
_MANY_LABELS = 5 * 10**7
_DEFAULT_TUNE = 1000  # as in pm.sample


def _data_digests(model: pm.Model) -> list[str]:
    """Hash each piece of data, in the fixed order of the model's graph."""
    graph = ancestors(model.basic_RVs + model.potentials + list(model.rvs_to_values.values()))
    shared = (variable for variable in graph if isinstance(variable, TensorSharedVariable))
    return [digest(variable.get_value(borrow=True)) for variable in shared]


def _n_tune(tune: int | None) -> int:
    return _DEFAULT_TUNE if tune is None else tune


def runs_in_parallel(arguments: Mapping[str, Any]) -> bool:
    """Say whether these arguments of ``pm.sample`` may give each chain its own process."""
    return 1 not in (arguments.get("cores"), arguments.get("chains"))


class PottsGibbs(StatefulStep):
    """Sample Potts labels, and the continuous variables around them.

    ``pm.sample`` assigns this step by itself. Labels get Gibbs sweeps and cluster updates from a
    table that is read off the model's graph. Continuous variables get NUTS, on sufficient
    statistics where the likelihood is a common one, or the exchange algorithm where the
    normaliser is unknown. Print the step to see which route each variable got, and why.

    Parameters
    ----------
    vars : list of variables, optional
        By default, the model's Potts variables.
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block.
    **nuts
        These options of ``pymc.NUTS``: ``target_accept``, ``max_treedepth``,
        ``early_max_treedepth``, ``Emax``, ``step_scale``, ``adapt_step_size``, ``gamma``, ``k`` and
        ``t0``.
    """

    name = "nuts"  # This makes pm.sample pass on target_accept= and nuts={...}.

    def __new__(cls, vars: Any = None, **kwargs: Any) -> Any:
        """Default to the Potts variables, where PyMC would default to all of them."""
        if vars is None:
            vars = list(filter(is_potts, pm.modelcontext(kwargs.get("model")).free_RVs))
        return super().__new__(cls, vars, **kwargs)

    def __init__(
        self,
        vars: Sequence[Tensor] | None = None,
        *,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
        blocked: bool = True,
        **nuts: Any,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(
            vars or list(filter(is_potts, model.free_RVs)), model
        )
        self.rng = get_random_generator(rng)
        self.tune = True
        self.progress = Progress()
        self._model = model
        self._read(Reading(model, self.vars, initial_point, compile_kwargs or {}, nuts))
        self.stats_dtypes_shapes: dict[str, tuple[Any, list[int]]] = {}
        for move in self.schedule.moves:
            self.stats_dtypes_shapes |= move.stat_types()
        self.stats_dtypes = [{name: dtype for name, (dtype, _) in self.stats_dtypes_shapes.items()}]
        if arguments := arguments_of_sample():
            self._warn_of_many_labels(arguments)
            if runs_in_parallel(arguments):
                self.rehearse(self.schedule.reading.point, arguments["tune"])

    def _warn_of_many_labels(self, arguments: Mapping[str, Any]) -> None:
        n_sites = sum(potts.graph.n_sites for potts in self.schedule.reading.sampled)
        n_labels = arguments["chains"] * (arguments["draws"] + _n_tune(arguments["tune"])) * n_sites
        if arguments["var_names"] is None and n_labels > _MANY_LABELS:
            log.info(
                "pm.sample will hold %.1f GB of labels and check every site; pp.sample takes the "
                "same arguments and does neither.", 8e-9 * n_labels,
            )  # fmt: skip

    def rehearse(self, point: Point, tune: int | None) -> None:
        """Start a chain and discard it, before chains run in parallel.

        That compiles, searches and tabulates once, where each process would otherwise do the same.
        The chains' draws do not depend on it.
        """
        # A real chain meets any error again, and PyMC then reports it in its usual way.
        with suppress(Exception), interruptible():
            self.schedule.approach(point, _n_tune(tune))

    def _read(self, reading: Reading) -> None:
        with reading.model:
            self.schedule = Schedule(reading)
        self._data = _data_digests(self._model)

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        """Claim Potts variables, and any others of their model that this step samples better."""
        model = model_being_sampled(var, warn=is_potts(var))
        claimed = is_potts(var) if model is None else is_claimed(model, var, has_grad)
        return Competence.IDEAL if claimed else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the previous chain, and read the model again if ``pm.set_data`` has changed it."""
        super().setup_chain(rng, tune, draws)
        old = self.schedule.reading
        if _data_digests(self._model) != self._data:
            self._read(Reading(self._model, self.vars, None, old.options, old.nuts_options))
        self.progress, self.tune = Progress(n_tune=tune), True

    @interruptible()
    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Give the next draw and its statistics."""
        point, self.progress, stats = self.schedule.draw(point, self.progress, self.tune, self.rng)
        return point, [stats]

    def __str__(self) -> str:
        """Say which route each variable got and, for a slow one, which expression caused it."""
        return f"PottsGibbs\n{textwrap.indent(str(self.schedule), '  ')}"

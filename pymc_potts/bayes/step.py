"""The step method that ``pm.sample`` assigns."""

import inspect
from collections.abc import Sequence
from typing import Any

import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_potts.bayes.plan import Plan
from pymc_potts.bayes.roles import is_claimed, is_potts
from pymc_potts.bayes.run import Run, stat_dtypes
from pymc_potts.bayes.symbolic import Point, Tensor
from pymc_potts.graph.graph import digest
from pymc_potts.jit import interruptible
from pymc_potts.progress import log

# Past this many labels in a trace, PyMC's checks take minutes and the labels gigabytes.
_MANY_LABELS = 5 * 10**7


def _locals_of_pymc(function: str) -> dict[str, Any]:
    """Look into a calling function of PyMC's sampler, for what it does not pass to a step."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (
            "pymc.sampling.mcmc",
            function,
        ):
            return dict(frame.f_locals)
    return {}


def _data_digest(model: pm.Model) -> str:
    shared = [
        each
        for each in ancestors(
            model.basic_RVs + model.potentials + list(model.rvs_to_values.values())
        )
        if isinstance(each, TensorSharedVariable)
    ]
    return digest(*sorted(digest(each.get_value(borrow=True)) for each in shared))


class PottsGibbs(BlockedStep):
    """Sample Potts labels, and the continuous variables around them.

    ``pm.sample`` assigns this step by itself. Labels get Gibbs sweeps and cluster updates from a
    table that is read off the model's graph. Continuous variables get PyMC's NUTS, on sufficient
    statistics where the likelihood is a common one, or the exchange algorithm where the
    normaliser is unknown.

    Parameters
    ----------
    vars : list of variables, optional
        By default, the model's Potts variables.
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block.
    **nuts
        Options of ``pymc.NUTS``, such as ``target_accept``.
    """

    name = "nuts"  # so that pm.sample hands it target_accept= and nuts={...}
    _state_class = StepMethodState  # setup_chain replaces all the rest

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
        self._nuts = nuts
        self._options = compile_kwargs or {}
        self._read(model, model.initial_point() if initial_point is None else initial_point)
        self._run: Run | None = None
        self._n_tune = 0
        shapes = dict(pm.NUTS.stats_dtypes_shapes) if self.plan.density else {}
        shapes.pop("model_logp", None)
        self.stats_dtypes_shapes: dict[str, Any] = shapes | {
            name: (dtype, []) for name, dtype in stat_dtypes(self.plan).items()
        }
        self.stats_dtypes = [{name: dtype for name, (dtype, _) in self.stats_dtypes_shapes.items()}]
        _suggest_sample(sum(each.graph.n_sites for each in self.plan.sampled))

    def _read(self, model: pm.Model, point: Point) -> None:
        with model:
            self.plan = Plan(model, self.vars, point, self._options)
        self._data = _data_digest(model)

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        """Claim Potts variables, and the others of their model that this step does better."""
        if is_potts(var):
            return Competence.IDEAL
        model = _locals_of_pymc("assign_step_methods").get("model")
        claimed = model is not None and is_claimed(model, var, has_grad)
        return Competence.IDEAL if claimed else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the previous chain, and read the model again if ``pm.set_data`` has changed it."""
        super().setup_chain(rng, tune, draws)
        if _data_digest(model := self.plan.model) != self._data:
            self._read(model, model.initial_point())
        self._run, self._n_tune, self.tune = None, tune, True

    @interruptible()
    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Give the next draw and its statistics."""
        self._run = self._run or Run(self.plan, self._n_tune, self._nuts, self.rng)
        point, stats = self._run.step(point, self.tune)
        return point, [stats]

    def _progressbar_config(self, n_chains: int = 1) -> Any:
        return (pm.NUTS if self.plan.density else BlockedStep)._progressbar_config(n_chains)

    def _make_progressbar_update_functions(self) -> Any:
        return (
            pm.NUTS._make_progressbar_update_functions() if self.plan.density else (lambda _: {},)
        )


def _suggest_sample(n_sites: int) -> None:
    """Name ``pp.sample`` if the calling ``pm.sample`` is about to store a great many labels."""
    given = _locals_of_pymc("sample")
    if given and given.get("var_names") is None:
        n_labels = n_sites * given["chains"] * (given["draws"] + (given["tune"] or 1000))
        if n_labels > _MANY_LABELS:
            log.info(
                "pm.sample will hold %.1f GB of labels and check every site; pp.sample takes the "
                "same arguments and does neither.", 8e-9 * n_labels,
            )  # fmt: skip

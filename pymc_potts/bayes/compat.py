"""Everything that reaches past PyMC's public interface, and why no public interface serves.

A private name that is gone fails on import, and a hook that could fail silently checks itself.
``tests/test_compat.py`` covers each hook.
"""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.backends.ndarray import NDArray
from pymc.logprob.abstract import _logprob
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import BlockedStep, CompoundStep, StepMethodState

from pymc_potts.aliases import Tensor
from pymc_potts.bayes.symbolic import Options, Point

# The public ``Distribution.logp`` is not given the Op, which holds a Potts variable's graph.
register_logp = _logprob.register

PLACEHOLDER = "placeholder for the labels"


def _calling_frames() -> Iterator[FrameType]:
    """Yield PyMC's frames on the call stack, the innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("pymc."):
            yield frame
        frame = frame.f_back


def model_being_sampled(rv: Tensor, warn: bool) -> pm.Model | None:
    """Find a variable's model in PyMC's frames.

    ``competence`` is given only the variable, and ``pm.sample(model=...)`` calls it outside the
    model's context.
    """
    for frame in _calling_frames():
        for value in frame.f_locals.values():
            if isinstance(value, pm.Model) and rv in value.free_RVs:
                return value
    if warn:
        warnings.warn(
            f"pymc-potts cannot see the model that PyMC {pm.__version__} is sampling, so only the "
            "labels get its step, and sampling may be 100 times slower. pp.sample is not affected.",
            stacklevel=2,
        )
    return None


def is_maximising() -> bool:
    """Say whether ``pm.find_MAP`` is the caller. PyMC does not tell a density what it is for."""
    return any(frame.f_code.co_name == "find_MAP" for frame in _calling_frames())


def arguments_of_sample() -> Mapping[str, Any]:
    """Give the arguments of a calling ``pm.sample``, or nothing if there is none.

    PyMC never tells a step the number of chains or of cores, or which variables are stored.
    """
    for frame in _calling_frames():
        if {"chains", "cores", "draws", "tune", "var_names"} <= frame.f_locals.keys():
            return dict(frame.f_locals)
    return {}


def copy_without_initvals(model: pm.Model) -> pm.Model:
    """Copy a model, leaving out its starting values.

    Every public way to copy a model, ``copy.copy`` included, refuses one that has starting values.
    Clearing them with ``set_initval`` would change the user's model, if only for a while.
    """
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.free_RVs))
    return bare.copy()


def stock_choices(model: pm.Model, steps: Any = None) -> dict[type, list[Tensor]]:
    """Give the step that PyMC alone would choose for each value variable that ``steps`` lack.

    PyMC documents no way to ask this short of sampling.
    """
    methods = [step for step in pm.step_methods.STEP_METHODS if not issubclass(step, StatefulStep)]
    _, choices = assign_step_methods(model, steps, methods=methods)
    return dict(choices)


def build_stock_steps(
    model: pm.Model, choices: Mapping[type, list[Tensor]], point: Point, options: Options
) -> CompoundStep:
    """Build the steps that :func:`stock_choices` chose, as ``pm.sample`` would."""
    steps = instantiate_steppers(
        model, [], choices, initial_point=point, compile_kwargs=dict(options)
    )
    return CompoundStep(steps if isinstance(steps, list) else [steps])


@dataclass(kw_only=True)
class _SamplingState(StepMethodState):
    tune: bool
    progress: Any


class StatefulStep(BlockedStep):
    """A step whose ``sampling_state`` holds ``progress``, and that may show NUTS's progress bar.

    PyMC's own steps declare both by overriding these private names, which have no public
    equivalent.
    """

    _state_class = _SamplingState

    def _progress_source(self) -> Any:
        return pm.NUTS if "diverging" in self.stats_dtypes_shapes else None

    def _progressbar_config(self, n_chains: int = 1) -> Any:
        return (self._progress_source() or BlockedStep)._progressbar_config(n_chains)

    def _make_progressbar_update_functions(self) -> Any:
        source = self._progress_source()
        return source._make_progressbar_update_functions() if source else (lambda _: {},)


class PlaceholderTrace(NDArray):
    """Records a constant, because PyMC takes a trace with no variables to have no draws.

    ``pm.sample`` has no option to store nothing.
    """

    def __init__(self, model: pm.Model) -> None:
        super().__init__(model=model, vars=[pt.constant(0, name=PLACEHOLDER)])

    def __copy__(self) -> NDArray:
        """Give each chain its own storage."""
        return NDArray(model=self.model, vars=self.vars)


def chain_number(rng: np.random.Generator) -> int:
    """Give a number that rises by one from chain to chain.

    PyMC tells a step only its generator, so this relies on the generators being spawned in turn.
    """
    return sum(getattr(rng.bit_generator.seed_seq, "spawn_key", ()))

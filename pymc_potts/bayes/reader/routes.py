"""Give a factor that reads the labels the fastest route that it allows."""

from collections.abc import Callable
from contextlib import suppress

import pymc as pm

from pymc_potts.aliases import Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise
from pymc_potts.bayes.reader.collapsed import match_family, observations
from pymc_potts.bayes.reader.linear import LinearMean
from pymc_potts.bayes.reader.recorded import RecordedFamily
from pymc_potts.bayes.reader.reduced import Reduced
from pymc_potts.bayes.reader.roles import Prior, is_potts
from pymc_potts.bayes.reader.scored import ScoredRegression
from pymc_potts.bayes.reader.tabulated import Interpolated
from pymc_potts.bayes.symbolic import Options, Point, name_of, reads


def reduce_likelihood(
    model: pm.Model, rv: Tensor, factor: Tensor, prior: Prior, point: Point, options: Options
) -> Reduced:
    """Try a family, a linear mean and interpolation, or raise the reason why no family matches."""
    if rv in model.free_RVs:
        raise NotClasswise("it is not an observed variable")
    all_labels = {model.rvs_to_values[potts] for potts in filter(is_potts, model.free_RVs)}
    if reads(factor, all_labels - {prior.value}):
        raise NotClasswise("it reads another Potts variable too")

    def interpolated() -> Reduced:
        y = observations(model, rv) if rv in model.observed_RVs else None
        return Interpolated(name_of(rv), factor, y, prior, point, options)

    try:
        return _first_match(model, rv, prior, point, interpolated)
    except IndexError as error:  # The general route finds out whether the model is at fault.
        raise NotClasswise(f"it cannot be evaluated for every class: {error}") from None


def _first_match(
    model: pm.Model, rv: Tensor, prior: Prior, point: Point, interpolated: Callable[[], Reduced]
) -> Reduced:
    if hasattr(rv.owner.op, "recorded"):
        return RecordedFamily(model, rv, prior, point)
    try:
        matched = match_family(model, rv, prior, point)
    except NotClasswise:
        for regression in LinearMean, ScoredRegression:
            with suppress(NotClasswise):
                return regression(model, rv, prior, point)
        with suppress(NotClasswise):
            return interpolated()
        raise
    if matched.family.is_slow and matched.family.data.n_channels == 1:
        with suppress(NotClasswise):
            return interpolated()
    return matched

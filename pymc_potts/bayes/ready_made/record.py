"""What the ready-made model knows from its first fit, and how it takes another image's classes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import cast

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.distribution import PottsRV
from pymc_potts.bayes.ready_made.emission import DATA_WEIGHT
from pymc_potts.bayes.ready_made.first_fit import tables_under
from pymc_potts.bayes.spec import ModelRecord
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.parameters import average_mean
from pymc_potts.families.symbolic import Declarable, MeanChange, NewImage
from pymc_potts.prior.interaction import Interaction


@dataclass(frozen=True, eq=False)
class ReadyMadeRecord(ModelRecord):
    """The record of one call of ``hidden_potts_model``."""

    problem: HiddenPotts
    estimates: Estimates | None  # of the first fit, if there was one
    holds_classes: bool  # at that fit's estimates
    reports_beta: bool
    costs: Array | None  # the user's own, which the trace may lack

    @property
    def _classes(self) -> Declarable:
        return cast(Declarable, self.problem.without_buffers().classes)

    @property
    def maps(self) -> Collection[str]:
        return self.problem.traits.maps.keys()

    def image_variables(self) -> tuple[str, ...]:
        return () if self.holds_classes else self._classes.image_variables

    def interaction_variables(self, posterior: xr.Dataset) -> list[str]:
        if not (self.reports_beta and "beta" in posterior):
            return []
        return [name for name in ("beta", "costs") if name in posterior]

    def check_posterior(self, posterior: xr.Dataset) -> None:
        has_parameters = bool(self.problem.without_buffers().classes.parameters)
        if has_parameters and (self.holds_classes or DATA_WEIGHT in posterior):
            raise NotImplementedError(
                "Known labels chose how this model weighs its data, so its classes are held and "
                "cannot be carried over as draws. Use fit_em, and predict_proba for the new data."
            )
        levels = self.problem.data.levels
        categories = [] if levels is None else list(levels)
        if "category" in posterior.coords and list(posterior["category"].values) != categories:
            raise ValueError(
                "The posterior and the model have different categories. Build the model with "
                "categories=idata.posterior['category']."
            )

    def with_interaction(self, model: pm.Model, inputs: Mapping[str, Tensor]) -> pm.Model:
        """Rebuild the prior, since each ready-made model chose its own kind of interaction."""
        if not (self.reports_beta and "beta" in inputs):
            return model
        graph, copies = fgraph_from_model(model)
        old = copies[model["z"]].owner.inputs[0]
        rng, _, _, field, costs = old.owner.inputs
        if "costs" in inputs:
            costs = copies[inputs["costs"]]
        elif "costs" in model:
            costs = pt.constant(
                Interaction(1.0, costs=self.costs).cost_matrix(self.problem.n_classes)
            )
        op = PottsRV(replace(old.owner.op.spec, normalizer="auto"), inputs["beta"].ndim > 0)
        _, new = op(copies[inputs["beta"]], field, costs, rng=rng, return_next_rng=True)
        graph.replace(old, new, import_missing=True)
        return model_from_fgraph(graph)

    def for_new_image(self, model: pm.Model, given: xr.Dataset) -> NewImage:
        if self.estimates is None or self.holds_classes:
            return NewImage({}, {})
        classes, fitted = self._classes, self.estimates.params
        means = {name: given[name].values.mean(axis=(0, 1)) for name in fitted if name in given}
        old, new = (average_mean(params, classes.parameters) for params in (means, fitted))
        change = None if old is None or new is None else MeanChange(old, new)
        image = classes.for_new_image(model, self.starts, change)
        # The tables came from this image's own fit, whose classes may differ from the given ones.
        tables = tables_under(self.problem, replace(self.estimates, params=fitted | means))
        return image._replace(data=image.data | tables)

"""The ready-made model's β and costs: held, or with a prior."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Tensor
from pymc_potts.data.stored_names import held_name
from pymc_potts.em.result import EMFit
from pymc_potts.families.parameters import CLASS_AXES
from pymc_potts.graph import Graph
from pymc_potts.prior.coordinates import Coordinates, Directions, Strength
from pymc_potts.prior.interaction import Interaction


def interaction_prior(coordinates: Coordinates, start: EMFit | None) -> tuple[Any, Any]:
    """Give β and the costs, with each learnt coordinate uniform up to three critical values."""
    model, rest, highest = pm.modelcontext(None), coordinates.rest, 3 * coordinates.scale
    if isinstance(coordinates, Strength):
        first = np.clip(np.mean(start.beta), 0.01 * highest, 0.99 * highest) if start else None
        return pm.Uniform("beta", 0, highest, initval=first), rest.costs
    if isinstance(coordinates, Directions):
        model.add_coord("edge_type", np.arange(coordinates.graph.n_edge_types))
        return pm.Uniform("beta", 0, highest, dims="edge_type"), rest.costs

    n_classes, n_pairs = coordinates.n_classes, coordinates.read(rest).size
    model.add_coord("class_2", np.arange(n_classes))
    # This matrix holds each learnt pair's number, 0 on the diagonal, and any infinite costs.
    numbers = coordinates.interaction(np.arange(1.0, n_pairs + 1)).cost_matrix(n_classes)
    values = pt.concatenate([pt.zeros(1), pm.Uniform("pair_costs", 0, highest, shape=n_pairs)])
    finite_costs = values[np.nan_to_num(numbers, posinf=0).astype(int)]
    return 1.0, finite_costs + np.where(np.isinf(numbers), np.inf, 0)


def report_pairs(graph: Graph, z: Tensor, products: Tensor) -> None:
    """Split β × C as ``fit_em`` does, so that each draw's boundaries cost 1 on average."""
    first, second = (z.ravel()[pt.constant(ends)] for ends in graph.edges.T)
    weights = pt.neq(first, second) * graph.weights.copy()
    mean = (weights * products[first, second]).sum() / pt.maximum(weights.sum(), 1e-300)
    beta = pm.Deterministic("beta", pt.switch(mean > 0, mean, 1.0))
    pm.Deterministic("costs", products / beta, dims=CLASS_AXES)


def held_interaction(chosen: Interaction) -> tuple[Any, Any]:
    """Hold β and the costs. The prior reads the reported variables, so ``pm.do`` acts on it."""
    beta = pm.Deterministic("beta", pm.Data(held_name("beta"), chosen.beta).copy())
    if chosen.costs is None:
        return beta, None
    pm.modelcontext(None).add_coord("class_2", np.arange(len(chosen.costs)))
    costs = pm.Data(held_name("costs"), chosen.costs)
    return beta, pm.Deterministic("costs", costs.copy(), dims=CLASS_AXES)

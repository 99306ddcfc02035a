"""Rewrite a model that has ``pymc.dims`` variables as one of plain tensors."""

from itertools import filterfalse
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.xtensor.type import XTensorType, as_xtensor

from pymc_potts.bayes.reader.roles import is_potts
from pymc_potts.bayes.symbolic import Point, as_plain


def without_dims(model: pm.Model, point: Point) -> pm.Model:
    """Give a model with the same point and density, made of flat variables and potentials."""
    rvs = model.basic_RVs + model.potentials
    if not any(isinstance(variable.type, XTensorType) for variable in ancestors(rvs)):
        return model
    replacements: dict[Any, Any] = {}

    def lowered(expression: Any) -> Any:
        swapped = graph_replace(as_plain(expression), replacements, strict=False)
        return rewrite_graph(swapped, include=("lower_xtensor",), clone=False)

    with pm.Model(model=None) as plain:
        for rv in filterfalse(is_potts, model.free_RVs):
            value = model.rvs_to_values[rv]
            if value.dtype not in pm.vartypes.float_types:
                raise NotImplementedError(
                    "A model with pymc.dims variables may have no discrete one but Potts, got "
                    f"{rv.name}."
                )
            flat = pm.Flat(value.name, shape=point[value.name].shape)
            if isinstance(value, TensorVariable):
                replacements[value] = value.type.filter_variable(flat)
            else:
                replacements[value] = as_xtensor(flat, dims=value.dims)
        for rv in filter(is_potts, model.basic_RVs):
            op, value = rv.owner.op, model.rvs_to_values[rv]
            parameters = map(lowered, model.replace_rvs_by_values(list(op.dist_params(rv.owner))))
            _, labels = op(*parameters, rng=pt.random.shared_rng(seed=0), return_next_rng=True)
            observed = value if rv in model.observed_RVs else None
            plain.register_rv(labels, rv.name, observed=observed)
            if observed is None:
                replacements[value] = labels
        others = [rv for rv in rvs if not is_potts(rv)]
        for rv, factor in zip(others, model.logp(others, sum=False), strict=True):
            pm.Potential(f"density of {rv.name}", lowered(factor))
        for deterministic in model.deterministics:
            pm.Deterministic(
                deterministic.name, lowered(*model.replace_rvs_by_values([deterministic]))
            )
    return plain

"""The Potts distribution."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims, shape_from_dims
from pytensor.graph.basic import Apply, Variable
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.compat import is_maximising, register_logp
from pymc_potts.bayes.normalizers import NORMALIZERS, PottsParameters, choose_normalizer
from pymc_potts.bayes.spec import ModelRecord, PottsSpec
from pymc_potts.bayes.symbolic import as_plain, evaluate, is_random
from pymc_potts.bayes.widening import mark_as_labels
from pymc_potts.checks import as_floats, as_indices, as_n_classes, check_choice
from pymc_potts.containers.reading import is_tensor
from pymc_potts.graph.graph import Graph, as_graph
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.field import as_field
from pymc_potts.prior.interaction import Interaction, as_beta, as_costs, check_beta_shape
from pymc_potts.prior.simulation import simulate

_NO_BATCH = (
    "Potts does not support a batch size or a batched field. Join the images with Graph.union, "
    "or declare one variable for each; they can share beta."
)


class PottsRV(RandomVariable):
    """Labels, given β, a field of shape (1, K) or (n_sites, K), and the costs."""

    __props__ = (*RandomVariable.__props__, "spec")  # type: ignore[assignment]
    _print_name = ("Potts", "\\operatorname{Potts}")

    def __init__(self, spec: PottsSpec, vector_beta: bool = False, **options: Any) -> None:
        self.spec = spec
        beta_axes = "t" if vector_beta else ""
        site_axes = ",".join(map(str, spec.graph.shape))
        signature = f"({beta_axes}),(r,k),(k,k)->({site_axes})"
        # The labels are int64 because narrower ones would wrap in a user's arithmetic.
        defaults = {"name": "potts", "signature": signature, "dtype": "int64"}
        super().__init__(**defaults | options)

    def make_node(self, *inputs: Any) -> Apply:
        """Refuse batches, and mark the labels so that stored draws of them are widened."""
        node = super().make_node(*inputs)
        if self.batch_ndim(node):
            raise NotImplementedError(_NO_BATCH)
        mark_as_labels(node.outputs[-1])
        return node

    def draw(self, seed: int, beta: Array, field: Array, costs: Array) -> Array:
        """Draw labels from the Potts distribution at equilibrium."""
        graph, n_classes = self.spec.graph, self.spec.n_classes
        return simulate(
            graph, n_classes, beta, field=field.squeeze(), costs=costs, random_seed=seed
        )

    def rng_fn(
        self, rng: np.random.Generator, beta: Array, field: Array, costs: Array, size: Any
    ) -> Array:
        """Draw for PyTensor's Python and C backends."""
        return self.draw(int(rng.integers(0, 2**62)), beta, field, costs)


@numba_core_rv_funcify.register(PottsRV)
def _draw_from_numba(op: PottsRV, node: Apply) -> tuple[Any, None]:
    result_type = numba.types.Array(numba.int64, op.ndim_supp, "C")

    def draw(seed: int, beta: Array, field: Array, costs: Array) -> Array:
        return op.draw(seed, beta, field, costs)

    @numba_njit
    def random(rng: np.random.Generator, beta: Array, field: Array, costs: Array) -> Array:
        seed, rows, matrix = int(rng.integers(0, 2**62)), field.copy(), costs.copy()
        strengths = np.asarray(beta).copy()
        with numba.objmode(labels=result_type):
            labels = draw(seed, strengths, rows, matrix)
        return labels

    return random, None


@register_logp(PottsRV)
def _logp(
    op: PottsRV,
    values: list[Tensor],
    rng: Tensor,
    size: Tensor,
    *tensors: Tensor,
    **_: Any,
) -> Tensor:
    (value,) = values
    if is_random(value) and is_maximising():
        raise NotImplementedError(
            "find_MAP cannot optimise the labels of a Potts variable, and their joint mode with "
            "the parameters is a poor estimate. Use pp.fit_em for a point estimate, or pp.sample."
        )
    spec, graph = op.spec, op.spec.graph
    if value.ndim != len(graph.shape):
        raise NotImplementedError(f"Labels must have shape {graph.shape}. {_NO_BATCH}")
    unchecked = pt.specify_shape(value, graph.shape).ravel()
    z = unchecked.clip(0, spec.n_classes - 1).astype("int64")
    valid = pt.eq(z, unchecked)
    if spec.known is not None:
        valid &= pt.eq(z, spec.known) | (spec.known < 0)
    parameters = PottsParameters(*tensors)
    logp = choose_normalizer(spec, parameters).log_density(z, parameters)
    return pt.switch(valid.all(), logp, -np.inf)


class Potts(pm.Discrete):
    r"""Labels on a graph, of which neighbours tend to agree.

    .. math::

        p(z) = \exp\Big(\sum_{(i,j)} \beta_{t(i,j)} w_{ij} (1 - C_{z_i z_j})
            + \sum_i h_{i, z_i}\Big) \Big/ Z(\beta, C, h)

    Parameters
    ----------
    name : str
        The variable's name.
    beta : float, array_like or tensor
        The interaction strength, of either sign: one for all edges, or one for each edge type t.
    n_classes : int
        The number of classes K, from 2 to 64.
    graph : Graph, optional
        By default, the first-order lattice of ``shape``, ``dims`` or ``observed``.
    field : array_like or tensor of shape (K,) or sites + (K,), optional
        The external field h. It may depend on random variables. ``-inf`` forbids a class.
    normalizer : {"auto", "exact", "mc", "pseudo", "exchange"} or LogNormalizer
        How to handle Z. ``"auto"`` never picks the approximation ``"pseudo"``.
    costs : array_like or tensor of shape (K, K), optional
        The cost C of a boundary between each two classes: symmetric, with a zero diagonal. It may
        be random. ``inf`` forbids a boundary. By default each costs 1.
    **kwargs
        ``dims``, ``shape``, ``initval`` and ``observed``, as for any distribution. With NaN in
        ``observed``, the variable is sampled with its other labels held.

    Examples
    --------
    .. code-block:: python

        with pm.Model():
            beta = pm.Uniform("beta", 0, 3)
            z = pp.Potts("z", beta=beta, n_classes=3, graph=pp.Graph.lattice(y.shape))
            mu = pm.Normal("mu", [0, 1, 2], 5, transform=pm.distributions.transforms.ordered)
            sigma = pm.HalfNormal("sigma", 2, shape=3)
            pm.Normal("y", mu[z], sigma[z], observed=y)
            idata = pm.sample()
    """

    rv_type = PottsRV

    @staticmethod
    def support_point(
        rv: Tensor, size: Tensor, beta: Tensor, field: Tensor, costs: Tensor
    ) -> Tensor:
        """Start each site in its known class, or else in the one that the field favours most."""
        spec = rv.owner.op.spec
        labels = pt.broadcast_to(field.argmax(axis=1), (spec.graph.n_sites,))
        if spec.known is not None:
            labels = pt.switch(spec.known < 0, labels, spec.known)
        return labels.reshape(spec.graph.shape)

    def __new__(
        cls,
        name: str,
        beta: Any,
        n_classes: int,
        graph: Graph | None = None,
        field: Any = None,
        normalizer: str | LogNormalizer = "auto",
        *,
        costs: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Check the labels that were given, and add the variable to the model."""
        n_classes = _as_fixed_n_classes(n_classes)
        observed, dims = kwargs.pop("observed", None), convert_dims(kwargs.get("dims"))
        model = pm.modelcontext(None)
        if kwargs.get("shape") is None and dims and all(dim in model.dim_lengths for dim in dims):
            kwargs["shape"] = shape_from_dims(dims, model)
        graph, labels = None if graph is None else as_graph(graph), None
        if observed is not None:
            read_labels = as_floats if graph is None else graph.aligned
            labels = read_labels(_value(observed), "observed")
        if graph is None and labels is not None and kwargs.get("shape") is None:
            kwargs["shape"] = labels.shape
        graph = _resolve_graph(graph, kwargs.pop("shape", None))
        known = None
        if labels is not None:
            sites = graph.at_sites(labels, "observed")
            missing = np.isnan(sites)
            sites = as_indices(np.where(missing, 0, sites), "Observed labels", n_classes)
            if missing.any():
                known = np.where(missing, -1, sites)
            elif not isinstance(observed, TensorVariable):
                kwargs["observed"] = sites.reshape(graph.shape)
            elif labels.shape == graph.shape:
                kwargs["observed"] = observed
            else:
                kwargs["observed"] = _at_sites(graph, observed, n_trailing=0).reshape(graph.shape)
        if not isinstance(kwargs.get("initval"), str | Variable | None):
            start = graph.aligned(kwargs["initval"], "initval")
            start = graph.at_sites(start, "initval")
            kwargs["initval"] = as_indices(start, "Starting labels", n_classes).reshape(graph.shape)
        options = {"shape": graph.shape, "known": known, "costs": costs, **kwargs}
        return super().__new__(cls, name, beta, n_classes, graph, field, normalizer, **options)

    @classmethod
    def dist(
        cls,
        beta: Any,
        n_classes: int,
        graph: Graph | None = None,
        field: Any = None,
        normalizer: str | LogNormalizer = "auto",
        *,
        costs: Any = None,
        shape: Any = None,
        size: Any = None,
        known: Array | None = None,
        record: ModelRecord | None = None,
        rng: Any = None,
    ) -> Tensor:
        """Create the distribution outside a model."""
        if size is not None and np.size(size):
            raise NotImplementedError(_NO_BATCH)
        graph, n_classes = _resolve_graph(graph, shape), _as_fixed_n_classes(n_classes)
        if not isinstance(normalizer, LogNormalizer):
            check_choice(normalizer, "normalizer", NORMALIZERS)
        elif (normalizer.graph.fingerprint, normalizer.n_classes) != (graph.fingerprint, n_classes):
            raise ValueError("normalizer was built for a different graph or number of classes.")
        spec = PottsSpec(graph, n_classes, normalizer, known, record)
        parameters = PottsParameters(
            _as_beta(beta, graph), _as_field(field, graph, n_classes), _as_costs(costs, n_classes)
        )
        chosen = choose_normalizer(spec, parameters)
        if normalizer != "auto" and not chosen.beyond_a_table:
            # Asking for the table now raises any error here, and not when sampling starts.
            direction = _value(parameters.beta) if parameters.beta.ndim else 1.0
            chosen.table(
                _value(parameters.field), Interaction.of(direction, _value(parameters.costs))
            )
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        op = PottsRV(spec, vector_beta=parameters.beta.ndim > 0)
        _, labels = op(*parameters, rng=rng, return_next_rng=True)
        return labels


def _value(argument: Any) -> Any:
    """Evaluate a tensor, and pass anything else through."""
    return evaluate([argument])[0] if isinstance(argument, Variable) else argument


def _resolve_graph(graph: Graph | None, shape: Any) -> Graph:
    if shape is not None:
        sizes = shape if isinstance(shape, tuple | list) else np.atleast_1d(_value(shape))
        shape = tuple(int(_value(size)) for size in sizes)
    if graph is None:
        if shape is None:
            raise ValueError("Potts needs a graph, or else a shape, dims or observed labels.")
        return Graph.lattice(shape)
    graph = as_graph(graph)
    if shape is not None and shape != graph.shape:
        if shape[-len(graph.shape) :] == graph.shape:
            raise NotImplementedError(_NO_BATCH)
        raise ValueError(
            f"The variable's shape or dims give {shape}, but the graph has shape {graph.shape}."
        )
    return graph


def _stacked(value: Any) -> Any:
    """Stack nested lists into one tensor if they hold any tensor."""
    if not isinstance(value, list | tuple):
        return as_plain(value)
    parts = [_stacked(item) for item in value]
    return pt.stack(list(map(pt.as_tensor, parts))) if any(map(is_tensor, parts)) else value


def _as_beta(beta: Any, graph: Graph) -> Tensor:
    beta = _stacked(beta)
    if not isinstance(beta, TensorVariable):
        return pt.constant(as_beta(graph, beta))
    check_beta_shape(graph, beta.type.shape)
    if not is_random(beta):
        as_beta(graph, _value(beta))
    elif not graph.n_edges:
        raise ValueError("beta cannot be estimated on a graph with no edges.")
    elif beta.ndim:
        check_beta_shape(graph, tuple(_value(beta.shape).tolist()))
    return pt.specify_shape(beta, graph.n_edge_types) if beta.ndim else beta


def _as_fixed_n_classes(n_classes: Any) -> int:
    if isinstance(n_classes, Variable) and is_random(n_classes):
        raise TypeError(
            "n_classes cannot be random. To infer it, pass an upper bound K and sparse class "
            "weights, such as field=pm.math.log(pm.Dirichlet('w', np.full(K, 0.3))). pp.summary "
            "and pp.plot_occupancy then give the number of occupied classes. See 'An unknown "
            "number of classes' in docs/recipes-selection.md."
        )
    return as_n_classes(n_classes)


def _as_costs(costs: Any, n_classes: int) -> Tensor:
    costs = _stacked(costs)
    if not isinstance(costs, TensorVariable):
        return pt.constant(
            Interaction(1.0, None, as_costs(n_classes, costs)).cost_matrix(n_classes)
        )
    # One draw shows an asymmetry that a support point would hide. Improper priors have no draws.
    with suppress(NotImplementedError):
        as_costs(n_classes, _value(costs))
    return pt.specify_shape(costs, (n_classes, n_classes))


def _as_field(field: Any, graph: Graph, n_classes: int) -> Tensor:
    field = _stacked(field)
    if not isinstance(field, TensorVariable):
        return pt.constant(as_field(graph, field, n_classes))
    if not is_random(field):
        as_field(graph, _value(field), n_classes)
    if field.ndim == 0 or field.type.shape[-1] not in (None, n_classes):
        raise ValueError(
            f"field has shape {field.type.shape}, but its last axis must have {n_classes} classes."
        )
    rows = field[None] if field.ndim == 1 else _at_sites(graph, field, n_trailing=1)
    return pt.specify_shape(rows, (1 if field.ndim == 1 else graph.n_sites, n_classes))


def _at_sites(graph: Graph, values: Tensor, n_trailing: int) -> Tensor:
    """Do for a tensor what ``Graph.at_sites`` does for an array."""
    n_leading = values.ndim - n_trailing
    leading, trailing = values.type.shape[:n_leading], values.type.shape[n_leading:]
    for shape in (graph.n_sites,), graph.full_shape:
        if len(shape) != n_leading:
            continue
        if all(size in (None, wanted) for size, wanted in zip(leading, shape, strict=True)):
            values = pt.specify_shape(values, (*shape, *trailing))
            if graph.mask is not None and shape != graph.shape:
                return values[graph.mask.nonzero()]
            return values.reshape((graph.n_sites, *values.shape[n_leading:]))
    raise ValueError(
        f"A tensor has shape {values.type.shape}, but the graph's sites have shape {graph.shape}."
    )

"""The probability of intervals under normal or Student-t noise, as a PyTensor operation."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from scipy.special import digamma

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.families.symbolic import Tensors
from pymc_potts.kernels.elliptical import ClassDistributions
from pymc_potts.kernels.intervals import integrate
from pymc_potts.prior.ops import PythonOp


class IntervalLogProbability(PythonOp):
    """Takes rows of ``low``, ``high``, ``mu``, ``cov`` and ``nu``, which is infinite for a normal.

    It gives each row's log-probability, and its gradients in the last three.
    """

    __props__ = ()

    def batch_ndim(self, node: Apply) -> int:
        """Count the leading axes along which rows do not affect each other."""
        return 1

    def make_node(self, *inputs: Any) -> Apply:
        """Work in float64."""
        tensors = [pt.as_tensor(value).astype("float64") for value in inputs]
        return Apply(self, tensors, [pt.dvector(), pt.dmatrix(), pt.dtensor3(), pt.dvector()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        """Give each gradient the shape of its input."""
        _, _, mu, cov, nu = arguments[-1]
        return [nu, mu, cov, nu]

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Take the gradients of the true values' density, in expectation (Fisher's identity)."""
        low, high, mu, cov, nu = map(np.array, inputs)
        rows, is_normal = np.arange(len(mu)), np.isinf(nu).all()
        shapes = ClassDistributions(mu, cov, np.empty(0) if is_normal else nu)
        logs, moments, precision = integrate(low, high, shapes, rows, rows, np.ones(rows.size))
        by_mu = (precision @ moments.first[..., None])[..., 0]
        by_cov = (precision @ moments.second @ precision - precision) / 2
        by_nu = np.zeros(rows.size)
        if not is_normal:
            expected = digamma((nu + mu.shape[1]) / 2) - digamma(nu / 2) + 1
            by_nu = (expected - moments.log_kernel - moments.weight) / 2
        return logs, np.ascontiguousarray(by_mu), by_cov, by_nu

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say that the limits are data."""
        return [[number >= 2] * 4 for number in range(5)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Use the gradients that came with the value."""
        gradients = [(value.T * cotangents[0]).T for value in outputs[1:]]
        return [DisconnectedType()(), DisconnectedType()(), *gradients]


def with_intervals(logs: Tensor, arguments: Tensors, data: Data, group: Group) -> Tensor:
    """Replace the log-densities of the sites that have intervals by their log-probabilities.

    ``arguments`` are those of a normal or Student-t distribution by site, or of a mixture of them.
    """
    inexact = np.flatnonzero(data.is_inexact[group.sites])
    if not inexact.size:
        return logs
    n_channels = group.channels.size
    components = (arguments["w"].shape[-1],) if "w" in arguments else ()

    def rows(value: Any, *core: int) -> Tensor:
        """List an argument for each inexact site, and for each component of a mixture."""
        whole = pt.broadcast_to(value, (*group.sites.shape, *components, *core))
        return whole.reshape((group.sites.size, -1))[pt.constant(inexact)].reshape((-1, *core))

    def by_channel(name: str) -> Tensor:
        return rows(
            arguments[name] if data.has_channels else arguments[name][..., None], n_channels
        )

    if "cov" in arguments:
        cov = rows(arguments["cov"], n_channels, n_channels)
    else:
        cov = by_channel("sigma")[..., None] ** 2 * np.eye(n_channels)
    limits: list[Any] = [
        ends[group.channels].T for ends in data.limits(group.sites.ravel()[inexact])
    ]
    if components:
        limits = [pt.repeat(ends, *components, axis=0) for ends in limits]
    nu = rows(arguments.get("nu", np.inf))
    interval_logs = (
        IntervalLogProbability().make_node(*limits, by_channel("mu"), cov, nu).outputs[0]
    )
    if components:
        weighted = interval_logs + pt.log(rows(arguments["w"]))
        interval_logs = pt.logsumexp(weighted.reshape((inexact.size, -1)), axis=1)
    return logs.ravel()[pt.constant(inexact)].set(interval_logs).reshape(group.sites.shape)

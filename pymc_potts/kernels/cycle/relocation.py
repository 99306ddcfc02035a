"""Move a nearly empty class past others in an ordering. See ``bayes/moves/relocation.py``."""

import math

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import routine, run
from pymc_potts.kernels.cycle.scalars import acceptance, uniform
from pymc_potts.kernels.cycle.vectors import assign, dot

_MOST_MEMBERS = 2  # A class with more sites has data that hold it in place.
_LONGEST = 2.0  # step, as a multiple of the usual range of the ordered values
_LEARNING_RATE = 0.01


@inlined
def _decode(values: Array, ordered: Array, is_positive: bool) -> float:
    """Undo PyMC's ordered transform, and give its log Jacobian."""
    values[0] = math.exp(ordered[0]) if is_positive else ordered[0]
    log_jacobian = ordered[0] if is_positive else 0.0
    for k in range(1, values.size):
        values[k] = values[k - 1] + math.exp(ordered[k])
        log_jacobian += ordered[k]
    return log_jacobian


@inlined
def _encode(ordered: Array, values: Array, is_positive: bool) -> None:
    ordered[0] = math.log(values[0]) if is_positive else values[0]
    for k in range(1, values.size):
        ordered[k] = math.log(values[k] - values[k - 1])


@inlined
def _exchange(labels: Array, position: Array, low: int, renaming: Array, scratch: Array) -> None:
    """Exchange the names of a class and the next, in the labels and the parameters."""
    for slot in range(labels.size):
        if low <= labels[slot] <= low + 1:
            labels[slot] = 2 * low + 1 - labels[slot]
    assign(scratch, position)
    for row in range(position.size):
        position[row] = dot(renaming[row], scratch)


@routine
def relocate(
    position: Array,
    ordered: Array,
    is_positive: bool,
    labels: Array,
    renamings: Array,
    log_density: int,
    count: int,
    sizes: Array,
    usual_range: Array,
    is_tuning: bool,
    seed: Array,
    values: Array,
    old_labels: Array,
    scratch: Array,
) -> None:
    """Do one Metropolis step. ``ordered`` is a part of ``position``. ``scratch`` has two rows."""
    log_jacobian = _decode(values, ordered, is_positive)
    if is_tuning:
        usual_range[0] += _LEARNING_RATE * (values[-1] - values[0] - usual_range[0])
    k = int(uniform(seed) * values.size)
    run(count)
    if sizes[k] > _MOST_MEMBERS:
        return
    before = run(log_density) - log_jacobian
    assign(scratch[0], position)
    assign(old_labels, labels)
    values[k] += _LONGEST * usual_range[0] * (2 * uniform(seed) - 1)
    while True:
        low = k - 1 if k > 0 and values[k] < values[k - 1] else k
        if low == values.size - 1 or not values[low] > values[low + 1]:
            break
        values[low], values[low + 1] = values[low + 1], values[low]
        _exchange(labels, position, low, renamings[low], scratch[1])
        k = 2 * low + 1 - k
    _encode(ordered, values, is_positive)
    log_jacobian = _decode(values, ordered, is_positive)
    after = run(log_density) - log_jacobian if math.isfinite(log_jacobian) else -math.inf
    if uniform(seed) >= acceptance(after - before):
        assign(position, scratch[0])
        assign(labels, old_labels)

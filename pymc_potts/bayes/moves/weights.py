"""Steps that change the weight of one class, or one coupling, and leave the rest of the prior.

A large class pins its log weight, an empty one hardly bounds it, and log Z has a kink wherever
another class takes the lead. No normal approximation fits that, so steps of all the parameters at
once stay short. These steps take their length from the class's size, which they do not change.
"""

from collections.abc import Callable

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.moves.auxiliary import ExchangePriors
from pymc_potts.bayes.reader.reading import Reading

_NUDGE = 1e-4  # of a finite difference


def has_class_weights(reading: Reading, priors: ExchangePriors) -> bool:
    """Say whether the one unknown normaliser has random weights, and few natural parameters."""
    if len(priors.potts) != 1 or reading.tables or not priors.can_store:
        return False
    return priors.potts[0].fixed_field is None


def natural_axes(natural: Callable[[Array], Array], q: Array, n_classes: int) -> Array:
    """Give, for each natural parameter, the step of ``q`` that comes closest to raising it alone.

    The last ``n_classes`` are log weights, to all of which a constant may be added.
    """
    changes = np.array([natural(q + nudge) - natural(q) for nudge in _NUDGE * np.eye(q.size)])
    changes[:, -n_classes:] -= changes[:, -n_classes:].mean(axis=1, keepdims=True)
    return np.ascontiguousarray(np.linalg.pinv(changes / _NUDGE, rcond=_NUDGE))

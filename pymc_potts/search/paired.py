"""The one test by which two fits are compared."""

import math

from pymc_potts.aliases import Array
from pymc_potts.checks import CLEAR


def is_clearly_better(scores: Array, than: Array, n_errors: float = CLEAR) -> bool:
    """Say whether one fit predicts the same held-out sites better than chance would explain."""
    gains = scores - than
    return bool(gains.size and gains.mean() > n_errors * gains.std() / math.sqrt(gains.size))

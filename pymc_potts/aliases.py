"""The names of types that the whole package uses, and the range of a label."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

type Array = NDArray[Any]
type Tensor = TensorVariable[Any, Any]  # evaluated lazily, so PyTensor is not loaded
type Seed = int | np.random.Generator | np.random.SeedSequence | None

MAX_CLASSES = 64

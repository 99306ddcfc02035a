"""Redraw the variables that are summed out."""

import numpy as np
import pytensor.tensor as pt

from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, name_of


class Imputation(Move):
    """Draws imputed variables from their distribution, given the labels that will be stored."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        model, self._names = reading.model, list(map(name_of, reading.imputed))
        rng_input = pt.random.rng("generator")
        rng = rng_input
        draws = []
        for variable, name in zip(reading.imputed, self._names, strict=True):
            rv = model.values_to_rvs[variable]
            op, inputs = rv.owner.op, model.replace_rvs_by_values(rv.owner.inputs[2:])
            size = reading.point[name].shape[: op.batch_ndim(rv.owner)]
            rng, draw = op(*inputs, size=size, rng=rng, return_next_rng=True)
            transform = model.rvs_to_transforms[rv]
            draws.append(transform.forward(draw, *draw.owner.inputs) if transform else draw)
        self._draw = Compiled(draws, reading.options, [rng_input])

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.imputed)

    def finish(self, state: State) -> State:
        rng = np.random.default_rng(state.rng.integers(2**63))
        return state.moved(dict(zip(self._names, self._draw(state.value, rng), strict=True)))

    def routes(self) -> list[str]:
        return [f"{self.reading.names(self.reading.imputed)}: summed out, and redrawn"]

"""PyMC's own steps, for variables with no gradient in a model whose log Z is unknown."""

from pymc_potts.bayes.compat import build_stock_steps, copy_without_initvals, stock_choices
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.normalizers import exchange_is_handled
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of


class StockSteps(Move):
    """Runs PyMC's steps on a copy of the model whose density leaves log Z out."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._names = set(map(name_of, reading.stock))
        with exchange_is_handled(), copy_without_initvals(reading.model) as model:
            choices = {
                method: [variable for variable in variables if variable.name in self._names]
                for method, variables in stock_choices(model).items()
            }
            self._steps = build_stock_steps(model, choices, reading.point, reading.options)
        self._untuned = self._steps.sampling_state

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.stock)

    def finish(self, state: State) -> State:
        steps = self._steps
        steps.sampling_state = state.memory.get(StockSteps, self._untuned)
        if state.clock.is_first_draw:
            steps.setup_chain(state.rng.spawn(1)[0], tune=state.clock.warm_up.n_tune, draws=0)
        if not state.clock.tuning:
            steps.stop_tuning()
        point, _ = steps.step(state.values(list(self.reading.point)))
        state.memory[StockSteps] = steps.sampling_state
        return state.moved({name: point[name] for name in self._names})

    def routes(self) -> list[str]:
        return [f"{self.reading.names(self.reading.stock)}: PyMC's own steps"]

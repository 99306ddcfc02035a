"""One chain: its start, its tuning schedule, and what one stored draw consists of."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_potts.bayes.exchange import Exchange
from pymc_potts.bayes.parameters import LARGEST_DENSE, ParameterMoves, adaptation_times
from pymc_potts.bayes.plan import Plan
from pymc_potts.bayes.start import starting_labels
from pymc_potts.bayes.symbolic import Point, inputs_of
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.normalizer import pseudo

# With statistics in place of the labels, a cycle costs far less than PyMC's work for a draw.
_CYCLES = 5
_SWEEPS = 3  # for each table, which costs as much as several
_COSTLY_EVERY = 6  # draws, for cluster updates and NUTS where the cycles do the work
_LARGEST_OPTIMISED = 50  # values of one variable, for each class
_EXCHANGE_CYCLES_PER_DRAW = 40
_HOLD = 50  # draws
# A draw without NUTS repeats the statistics of the last one, except for these.
_NO_TRAJECTORY = {
    "tree_size": 0,
    "depth": 0,
    "diverging": False,
    "reached_max_treedepth": False,
    "warning": None,
}


def stat_dtypes(plan: Plan) -> dict[str, Any]:
    """Name the statistics that a draw records, besides those of NUTS."""
    dtypes: dict[str, Any] = {}
    for each in plan.sampled:
        dtypes |= {f"{each.name}_agreement": np.float64, f"{each.name}_identified": np.uint64}
        dtypes |= {f"{each.name}_size_{k}": np.int64 for k in range(each.spec.n_classes)}
    if plan.exchange:
        dtypes |= {"exchange_acceptance": np.float64, "exchange_cycles": np.int64}
    return dtypes


class Run:
    """Everything that changes as a chain runs."""

    def __init__(
        self, plan: Plan, tune: int, nuts: Mapping[str, Any], rng: np.random.Generator
    ) -> None:
        self._plan, self._tune, self._rng = plan, tune, rng
        self._draw = 0
        self._held: set[str] = set()  # labels that wait for another step to fit their parameters
        self._nuts_stats: dict[str, Any] = {}
        # Until this draw the moves only approach the posterior, and build no normaliser.
        self._settled = min(tune // 4, 40 if plan.exchange else 20)
        self._adaptations = adaptation_times(self._settled, tune)
        self._moves = plan.density and ParameterMoves(plan.density, plan.model, nuts, rng)
        self._exchange = plan.exchange and Exchange(*plan.exchange, plan.exchanged, rng)
        self._identified = {
            each.name: np.uint64(each.identified_classes()) for each in plan.sampled
        }
        small = (
            plan.density is None or sum(info[2] for info in plan.density.map_info) <= LARGEST_DENSE
        )
        repeats = plan.is_collapsed and small and plan.sampled and (self._moves or self._exchange)
        self._n_cycles = _CYCLES if repeats else 1
        if plan.others:
            plan.others.setup_chain(rng.spawn(1)[0], tune, 0)
            plan.others.reset_tuning()

    def step(self, point: Point, tuning: bool) -> tuple[Point, dict[str, Any]]:
        """Do the updates of one draw."""
        plan, values = self._plan, dict(point)
        for each in plan.labels:
            each.begin(values, self._rng)
        if self._draw == 0 and self._tune:
            self._start(values)
        self._follow_schedule(values, tuning)
        costly = self._n_cycles == 1 or self._draw % _COSTLY_EVERY == 0
        for cycle in range(self._n_cycles):
            last = cycle == self._n_cycles - 1
            self._update_labels(
                values, costly and cycle == 0, publish=last or not plan.is_collapsed
            )
            if self._exchange:
                self._update_exchange(self._exchange, values, cycle)
            if self._moves and last and (costly or not self._moves.is_nearly_normal):
                self._nuts_stats = self._moves.nuts(values)
            elif self._moves:
                self._moves.reflect(values)
                self._nuts_stats |= _NO_TRAJECTORY
        names, redraw = plan.imputed
        if redraw:
            values.update(zip(names, redraw(values, self._rng.spawn(1)[0]), strict=True))
        new = {name: values[name] for name in point}
        if plan.others:
            if not tuning:
                plan.others.stop_tuning()
            new = plan.others.step(new)[0]
        self._draw += 1
        return new, self._nuts_stats | self._stats(values)

    def _update_labels(self, values: Point, clusters: bool, publish: bool) -> None:
        for each in self._plan.labels:
            held = each.name in self._held and self._draw < min(_HOLD, self._tune // 4)
            sampled = each in self._plan.sampled and not held
            if sampled:
                each.update(values, _SWEEPS, clusters)
                if publish:
                    each.publish_labels(values)
            each.publish(values, fresh=sampled)

    def _update_exchange(self, exchange: Exchange, values: Point, cycle: int) -> None:
        if self._draw < self._settled:
            if cycle == 0:
                exchange.approach(values)
            return
        n_moves = int(np.clip(_EXCHANGE_CYCLES_PER_DRAW // exchange.n_cycles, 1, _CYCLES))
        for _ in range(cycle, n_moves, self._n_cycles):
            exchange.move(values)

    def _start(self, values: Point) -> None:
        """Start the labels from the data, and the parameters at their mode given those labels."""
        plan = self._plan
        chosen = {
            k
            for k, v in values.items()
            if not np.allclose(v, plan.default_point[k], equal_nan=True)
        }
        for name in plan.density.slices if plan.density else ():
            # An ordered transform of equal starting values is infinite.
            values[name] = np.asarray(np.nan_to_num(values[name], posinf=0, neginf=0))
        for each in plan.sampled:
            if plan.parents[each.name] - {*(plan.density.slices if plan.density else ())}:
                self._held.add(each.name)
            if each.name not in chosen:
                known = plan.features[each.name], values, plan.parents[each.name], chosen
                values[each.name] = starting_labels(each, *known, self._rng).reshape(
                    each.graph.shape
                )
                each.begin(values, self._rng)
        if not self._moves:
            return
        most = _LARGEST_OPTIMISED * max(each.spec.n_classes for each in plan.labels)
        names = {name for parents in plan.parents.values() for name in parents}
        names |= {each.name for each in inputs_of(table.beta for table in plan.tables)}
        for _ in range(2):  # the statistics are most accurate about means that fit
            for each in plan.labels:
                each.publish(values)
            self._place_stand_ins(values, highest=0.7)
            self._moves.optimise(values, [name for name in names if values[name].size <= most])

    def _place_stand_ins(self, values: Point, highest: float) -> None:
        """Draw each β to its pseudo-likelihood estimate, which is far too high on real images."""
        by_name = {each.name: each for each in self._plan.labels}
        for table in self._plan.tables:
            each, scale = by_name[table.name], table.normalizer.scale
            beta = pseudo.maximise(each.graph, each.chain.state, each.fixed_table, highest * scale)
            table.stand_in(beta, each.chain.agreement())

    def _follow_schedule(self, values: Point, tuning: bool) -> None:
        plan, draw = self._plan, self._draw
        adapts = tuning and draw in self._adaptations
        if draw <= self._settled or adapts:
            for each in plan.labels:
                each.publish(values)
        if draw < self._settled:
            self._place_stand_ins(values, highest=1.1)
        betas = {each.name: each for each in plan.labels}
        for table in plan.tables:
            if draw == self._settled:
                table.open(max(betas[table.name].read(values)[0], 0.0))
            if not tuning and draw % 50 == 0:
                table.check_accuracy(betas[table.name].read(values)[0])
        if self._exchange:
            self._exchange.tuning = tuning
            if draw == self._settled or adapts:
                self._exchange.calibrate(values, may_shorten=draw < self._tune // 3)
        if self._moves:
            self._moves.tuning = tuning
            if draw in (0, self._settled) or adapts:
                self._moves.adapt(values, from_curvature=not adapts)

    def _stats(self, values: Point) -> dict[str, Any]:
        stats: dict[str, Any] = {}
        for each in self._plan.sampled:
            stats[f"{each.name}_agreement"] = float(values[each.prior.agreement.name])
            stats[f"{each.name}_identified"] = self._identified[each.name]
            sizes = class_sizes(each.graph.layout, each.chain.state, each.spec.n_classes)
            stats |= {f"{each.name}_size_{k}": int(size) for k, size in enumerate(sizes)}
        if self._exchange:
            stats |= {
                "exchange_acceptance": self._exchange.accepted,
                "exchange_cycles": self._exchange.n_cycles,
            }
        return stats

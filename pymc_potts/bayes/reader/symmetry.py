"""Which classes a model treats alike, and what follows them when they are renamed.

A graph's form cannot tell, since equal priors may be written in any way. So the density is tested
at random points, where smooth terms are never equal by accident.
"""

from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from pymc_potts.bayes.reader.joint import INVALID_POINT, Joint, Renaming, has_same_prior
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, inputs_of, name_of
from pymc_potts.checks import Array
from pymc_potts.data.class_axes import STALE, UNCHANGED, class_code, possible_codes, renamed
from pymc_potts.kernels.chain import Chain

_TINY_GRAPH = 200  # sites, on which one labelling may be symmetric by chance


class _Probe(NamedTuple):
    state: State
    priors: Array
    readers: Array


class _Trial(NamedTuple):
    """The Deterministics at one point, and after each of some renamings of it."""

    before: Point
    changes: list[tuple[Array, Point]]

    def fits(self, name: str, code: int) -> bool:
        value = self.before[name]
        return all(are_equal(renamed(value, code, old), new[name]) for old, new in self.changes)


def transposition(n_classes: int, first: int, second: int) -> Array:
    """Give the permutation that exchanges two classes."""
    result = np.arange(n_classes)
    result[[first, second]] = second, first
    return result


def are_equal(first: Array, second: Array) -> bool:
    """Compare two evaluations that may have added the same numbers in another order."""
    return first.shape == second.shape and np.allclose(
        first, second, rtol=1e-9, atol=1e-9, equal_nan=True
    )


def _likeliest(options: dict[str, list[int]], n_plans: int) -> list[Renaming]:
    """Combine each variable's codes, with the least departures from their first ones."""
    ranks = islice(product(*(range(len(codes)) for codes in options.values())), 10**4)
    return [
        {
            name: codes[at]
            for (name, codes), at in zip(options.items(), rank, strict=True)
            if codes[at]
        }
        for rank in sorted(ranks, key=sum)[:n_plans]
    ]


class Symmetry:
    """The symmetry of a model under renaming the classes of one Potts variable."""

    def __init__(self, joint: Joint, variable: PottsVariable) -> None:
        self._joint, self._variable, self._k = joint, variable, variable.spec.n_classes
        self.ordered = [
            name
            for name in joint.movable
            if joint.is_ordered(name) and joint.shapes[name][-1:] == (self._k,)
        ]

    def _random_state(self, seed: int, spread: float) -> State:
        reading, rng = self._joint.reading, np.random.default_rng(seed)
        chains = {
            each.name: Chain(
                each.graph, rng.integers(each.spec.n_classes, size=each.graph.n_sites), rng
            )
            if each.is_sampled
            else each.chain(reading.point, rng)
            for each in reading.potts
        }
        point = {name: value for name, value in reading.default_point.items() if name not in chains}
        for name, value in point.items():
            if value.dtype.kind == "f":
                centre = np.nan_to_num(value, posinf=0, neginf=0)
                point[name] = np.asarray(rng.normal(centre, spread), value.dtype)
            elif self._k in value.shape:  # equal whole numbers would pass under any renaming
                steps = (-1) ** seed * (np.indices(value.shape).sum(axis=0) % 2)
                point[name] = (value + steps).astype(value.dtype)
        for name in map(self._joint.value_name, self.ordered):
            point[name][..., 1:] = -40  # equal values need no renaming, which would unsort them
        return State.detached(point, chains, rng)

    def _readers(self, state: State) -> Array:
        return self._joint.readers(state._replace(rng=np.random.default_rng(0), memory={}))

    @cached_property
    def _probes(self) -> list[_Probe]:
        states = (self._random_state(seed, 0.4 * 0.6**seed) for seed in range(10))
        probes = (_Probe(each, self._joint.priors(each), self._readers(each)) for each in states)
        finite = (each for each in probes if np.isfinite([*each.priors, *each.readers]).all())
        return list(islice(finite, 4 if self._variable.graph.n_sites < _TINY_GRAPH else 1))

    def _keeps(self, plan: Renaming, old_class: Array, priors_too: bool) -> bool:
        """Say whether a renaming leaves the likelihood as it is, and perhaps every prior too."""
        joint = self._joint
        for state, priors, readers in self._probes:
            moved, rise = joint.renamed(state, plan, old_class)
            if priors_too and (abs(rise) > 1e-9 or not are_equal(priors, joint.priors(moved))):
                return False
            for each in joint.reading.potts:
                own = old_class if each.name in plan else np.arange(each.spec.n_classes)
                is_checked = priors_too or (each.fixed_field is None or each.has_random_costs)
                if is_checked and not has_same_prior(each, state, moved, own):
                    return False
            if not are_equal(readers, self._readers(moved)):
                return False
        return bool(self._probes)

    @cached_property
    def plan(self) -> Renaming:
        """What must be renamed with the labels to keep the likelihood, or else a guess at it."""
        joint, k, own = self._joint, self._k, self._variable
        read = {name for each in joint.reading.potts for name in each.parents}
        read |= {name for name, value in joint.reading.point.items() if value.dtype.kind != "f"}
        read |= {
            name_of(v) for each in joint.reading.potts for v in inputs_of(each.prior.parameters)
        }
        options, remote = dict[str, list[int]](), dict[str, list[int]]()
        for name in set(joint.movable).difference(self.ordered):
            codes = list(possible_codes(joint.shapes[name], k))
            (options if joint.value_name(name) in read else remote)[name] = codes
        for other in joint.reading.sampled:
            if other is not own and other.spec.n_classes == k:
                options[other.name] = [UNCHANGED, class_code(0)]
        plans = _likeliest(
            dict(sorted(options.items())), max(48, min(10**6 // own.graph.n_sites, 300))
        )
        plans = [plan | {own.name: class_code(0)} for plan in plans]
        swaps = [transposition(k, first, first + 1) for first in {0, k - 2}]
        kept = (plan for plan in plans if any(self._keeps(plan, each, False) for each in swaps))
        plan = plans[0] if len(plans) == 1 else next(kept, plans[0])
        # Variables further up follow the classes only if that keeps more of the priors.
        extras = sorted(_likeliest(dict(sorted(remote.items())), 48), key=len)
        if len(extras) == 1:
            return plan
        return max(
            (plan | extra for extra in extras),
            key=lambda each: sum(self._priors_kept(each, swap) for swap in swaps),
        )

    def _priors_kept(self, plan: Renaming, old_class: Array) -> int:
        """Count the priors that a renaming keeps."""
        moved = (self._joint.renamed(each.state, plan, old_class)[0] for each in self._probes[:1])
        priors = map(self._joint.priors, moved)
        return sum(
            int(np.isclose(each, self._probes[0].priors, 1e-9, 1e-9).sum()) for each in priors
        )

    @cached_property
    def twins(self) -> Array:
        """For each class, the lowest one that the model cannot tell from it."""
        k, table = self._k, self._variable.fixed_table
        lowest = np.arange(k)
        if self.ordered:
            return lowest
        for second in range(k):
            for first in np.unique(lowest[:second]):
                is_alike = np.array_equal(table[first], table[second])
                if is_alike and self._keeps(self.plan, transposition(k, first, second), True):
                    lowest[second] = first
                    break
        return lowest

    @property
    def is_named_by_order(self) -> bool:
        """Whether an ordering is all that stands between the likelihood and a renaming."""
        table, cycle = self._variable.fixed_table, np.roll(np.arange(self._k), 1)
        return (
            bool(self.ordered)
            and (table == table[0]).all()
            and self._keeps(self.plan, cycle, False)
        )

    def codes(self) -> dict[str, int]:
        """Say how each variable of the trace that could change does, under a renaming of twins."""
        joint, k = self._joint, self._k
        codes = {name: UNCHANGED for name, shape in joint.shapes.items() if k in shape}
        codes |= self.plan | {
            name: class_code(len(joint.shapes[name]) - 1) for name in self.ordered
        }
        del codes[self._variable.name]
        if not joint.reading.model.deterministics:
            return codes
        try:
            return self._with_deterministics(codes)
        except INVALID_POINT:
            renamed_names = {self._variable.name, *(name for name, code in codes.items() if code)}
            names = map(name_of, joint.reading.model.deterministics)
            return codes | {name: STALE for name in names if joint.reads(name, renamed_names)}

    def _with_deterministics(self, codes: dict[str, int]) -> dict[str, int]:
        joint, k, codes = self._joint, self._k, dict(codes)
        trials = [self._trial(0, codes)]
        n_values = sum(value.size for value in trials[0].before.values())
        # A comparison or a threshold can pass one trial by chance.
        trials += [self._trial(seed, codes) for seed in range(1, 12 if n_values < 10**4 else 2)]
        renamed_names = {self._variable.name, *(name for name, code in codes.items() if code)}
        for name, value in trials[0].before.items():
            fitting = (
                code
                for code in [UNCHANGED, *possible_codes(value.shape, k)]
                if all(each.fits(name, code) for each in trials)
            )
            code = next(fitting, STALE)
            is_untested = all(are_equal(value, each.before[name]) for each in trials)
            if is_untested and joint.reads(name, renamed_names):
                code = STALE
            if code or k in value.shape:
                codes[name] = code
        return codes

    def _trial(self, seed: int, codes: dict[str, int]) -> _Trial:
        joint, k = self._joint, self._k
        before = joint.natural(self._random_state(seed, 0.4))
        for name in self.ordered:
            before[name] = before[name] + np.linspace(0, 0.3, k, dtype=before[name].dtype)
        changes = []
        for old_class in self._generators():
            after = {
                name: renamed(value, codes.get(name, UNCHANGED), old_class)
                for name, value in before.items()
            }
            for each in joint.reading.sampled:
                if each.name in self.plan:
                    after[each.name] = np.argsort(old_class)[before[each.name]]
            changes.append((old_class, joint.derived(after)))
        return _Trial(joint.derived(before), changes)

    def _generators(self) -> list[Array]:
        """Give a cycle and a swap of each set of twins or, if there are none, of all classes."""
        k = self._k
        groups = [np.flatnonzero(self.twins == each) for each in np.unique(self.twins)]
        result = []
        for group in [each for each in groups if each.size > 1] or [np.arange(k)]:
            cycle = np.arange(k)
            cycle[group] = np.roll(group, 1)
            result += [cycle, transposition(k, *group[:2])]
        return result

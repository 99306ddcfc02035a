"""Find which classes a model treats alike, and which variables follow them when they are renamed.

The form of the model's graph cannot tell, since equal priors may be written in any way. So the
density is tested at random points, where smooth terms are never equal by accident.
"""

from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.reader.joint import INVALID_POINT, JointDensity, Renaming, has_same_prior
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, inputs_of, name_of
from pymc_potts.data.class_axes import UNCHANGED, ClassAxes, possible_axes, renamed
from pymc_potts.data.symmetry import Symmetry
from pymc_potts.kernels.chain import Chain

_TINY_GRAPH = 200  # sites, on which one labelling may be symmetric by chance
LABELS = ClassAxes(classes=(0,))  # In a renaming, this marks a Potts variable that follows it.


class _Probe(NamedTuple):
    """A random state, with its terms of the density that do not and that do read the labels."""

    state: State
    priors: Array
    likelihoods: Array


class _Trial(NamedTuple):
    """The Deterministics at one point, and after each of some renamings of it."""

    before: Point
    changes: list[tuple[Array, Point]]

    def fits(self, name: str, axes: ClassAxes) -> bool:
        """Say whether permuting some axes of a Deterministic reproduces every change in it."""
        return all(
            are_equal(renamed(self.before[name], axes, old_class), after[name])
            for old_class, after in self.changes
        )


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


def _likeliest(options: dict[str, list[ClassAxes]], n_plans: int) -> list[Renaming]:
    """Combine the variables' possible axes, with the fewest departures from the first choices."""
    names = sorted(options)
    all_ranks = islice(product(*(range(len(options[name])) for name in names)), 10**4)
    plans = []
    for ranks in sorted(all_ranks, key=sum)[:n_plans]:
        chosen = {name: options[name][rank] for name, rank in zip(names, ranks, strict=True)}
        plans.append({name: axes for name, axes in chosen.items() if axes != UNCHANGED})
    return plans


class SymmetryFinder:
    """Tests a model under renamings of the classes of one Potts variable.

    Attributes
    ----------
    ordered
        The variables that have an ordered transform over the classes.
    """

    def __init__(self, joint: JointDensity, variable: PottsVariable) -> None:
        self._joint, self._variable = joint, variable
        self._n_classes = variable.spec.n_classes
        self.ordered = [
            name
            for name in joint.movable
            if joint.is_ordered(name) and joint.shapes[name][-1:] == (self._n_classes,)
        ]

    def symmetry(self) -> Symmetry:
        """Decide which classes the priors or the data name, and what a renaming changes."""
        twins = () if self.ordered else self._twins()
        cycle = np.roll(np.arange(self._n_classes), 1)
        is_named_by_order = bool(self.ordered) and self._is_symmetry(cycle, priors_too=False)
        axes = self._free_axes()
        derived_axes, stale = self._deterministic_axes(axes, twins)
        return Symmetry(
            n_classes=self._n_classes,
            twins=twins,
            is_named_by_order=is_named_by_order,
            axes=axes | derived_axes,
            stale=frozenset(stale),
        )

    def _twins(self) -> tuple[tuple[int, ...], ...]:
        """Group the classes that can be exchanged without changing any term of the density."""
        groups: list[list[int]] = []
        for k in range(self._n_classes):
            for group in groups:
                if self._is_symmetry(transposition(self._n_classes, group[0], k), priors_too=True):
                    group.append(k)
                    break
            else:
                groups.append([k])
        return tuple(tuple(group) for group in groups if len(group) > 1)

    def _is_symmetry(self, old_class: Array, priors_too: bool) -> bool:
        """Say whether a renaming keeps the known labels, any fixed field, and the density."""
        table = self._variable.fixed_table
        if not all(np.array_equal(table[new], table[old]) for new, old in enumerate(old_class)):
            return False
        return self._keeps(self.plan, old_class, priors_too)

    def _random_state(self, seed: int, spread: float) -> State:
        """Draw random labels, and parameters around their default start."""
        reading, rng = self._joint.reading, np.random.default_rng(seed)
        chains = {}
        for potts in reading.potts:
            if potts.is_sampled:
                labels = rng.integers(potts.spec.n_classes, size=potts.graph.n_sites)
                chains[potts.name] = Chain(potts.graph, labels, rng)
            else:
                chains[potts.name] = potts.chain(reading.point, rng)
        point = {name: value for name, value in reading.default_point.items() if name not in chains}
        for name, value in point.items():
            if value.dtype.kind == "f":
                centre = np.nan_to_num(value, posinf=0, neginf=0)
                point[name] = np.asarray(rng.normal(centre, spread), value.dtype)
            elif self._n_classes in value.shape:
                # Equal integers would pass under any renaming, so every other one is changed.
                steps = (-1) ** seed * (np.indices(value.shape).sum(axis=0) % 2)
                point[name] = (value + steps).astype(value.dtype)
        for name in map(self._joint.value_name, self.ordered):
            # Tiny log gaps make the values equal, so that they need no renaming and stay sorted.
            point[name][..., 1:] = -40
        return State.detached(point, chains, rng)

    def _likelihoods(self, state: State) -> Array:
        """Evaluate the terms that read the labels, with the same random numbers every time."""
        return self._joint.likelihoods(state._replace(rng=np.random.default_rng(0), memory={}))

    @cached_property
    def _probes(self) -> list[_Probe]:
        """Random states of finite density. Each attempt stays closer to the default start."""
        n_wanted = 4 if self._variable.graph.n_sites < _TINY_GRAPH else 1
        probes = []
        for seed in range(10):
            state = self._random_state(seed, spread=0.4 * 0.6**seed)
            probe = _Probe(state, self._joint.priors(state), self._likelihoods(state))
            if np.isfinite(probe.priors).all() and np.isfinite(probe.likelihoods).all():
                probes.append(probe)
            if len(probes) == n_wanted:
                break
        return probes

    def _keeps(self, plan: Renaming, old_class: Array, priors_too: bool) -> bool:
        """Say whether a renaming leaves the likelihood as it is, and perhaps every prior too."""
        joint = self._joint
        for state, priors, likelihoods in self._probes:
            moved, jacobian = joint.renamed(state, plan, old_class)
            if priors_too and (abs(jacobian) > 1e-9 or not are_equal(priors, joint.priors(moved))):
                return False
            for potts in joint.reading.potts:
                order = old_class if potts.name in plan else np.arange(potts.spec.n_classes)
                is_checked = priors_too or potts.fixed_field is None or potts.has_random_costs
                if is_checked and not has_same_prior(potts, state, moved, order):
                    return False
            if not are_equal(likelihoods, self._likelihoods(moved)):
                return False
        return bool(self._probes)

    @cached_property
    def plan(self) -> Renaming:
        """What must be renamed with the labels to keep the likelihood, or else a guess at it."""
        n_classes, variable = self._n_classes, self._variable
        direct, remote = self._options()
        n_plans = max(48, min(10**6 // variable.graph.n_sites, 300))
        plans = [plan | {variable.name: LABELS} for plan in _likeliest(direct, n_plans)]
        swaps = [transposition(n_classes, first, first + 1) for first in {0, n_classes - 2}]

        def keeps_likelihood(plan: Renaming) -> bool:
            return any(self._keeps(plan, swap, priors_too=False) for swap in swaps)

        def n_priors_kept(plan: Renaming) -> int:
            return sum(self._n_priors_kept(plan, swap) for swap in swaps)

        best = plans[0] if len(plans) == 1 else next(filter(keeps_likelihood, plans), plans[0])
        # A hyperparameter follows the classes only if that keeps more of the priors.
        extras = sorted(_likeliest(remote, n_plans=48), key=len)
        if len(extras) == 1:
            return best
        return max((best | extra for extra in extras), key=n_priors_kept)

    def _options(self) -> tuple[dict[str, list[ClassAxes]], dict[str, list[ClassAxes]]]:
        """List the possible axes of the variables that meet the labels, and of hyperparameters."""
        joint, reading = self._joint, self._joint.reading
        meets_labels = {name for name, value in reading.point.items() if value.dtype.kind != "f"}
        for potts in reading.potts:
            meets_labels |= potts.parents
            meets_labels.update(map(name_of, inputs_of(potts.prior.parameters)))
        direct, remote = {}, {}
        for name in set(joint.movable).difference(self.ordered):
            options = list(possible_axes(joint.shapes[name], self._n_classes))
            if joint.value_name(name) in meets_labels:
                direct[name] = options
            else:
                remote[name] = options
        for other in reading.sampled:
            if other is not self._variable and other.spec.n_classes == self._n_classes:
                direct[other.name] = [UNCHANGED, LABELS]
        return direct, remote

    def _n_priors_kept(self, plan: Renaming, old_class: Array) -> int:
        """Count the priors that a renaming leaves as they are."""
        if not self._probes:
            return 0
        probe = self._probes[0]
        moved, _ = self._joint.renamed(probe.state, plan, old_class)
        return int(np.isclose(self._joint.priors(moved), probe.priors, rtol=1e-9, atol=1e-9).sum())

    def _free_axes(self) -> dict[str, ClassAxes]:
        """Give the axes of every other free variable that a renaming could change."""
        shapes = self._joint.shapes
        axes = {name: UNCHANGED for name, shape in shapes.items() if self._n_classes in shape}
        axes |= self.plan
        axes |= {name: ClassAxes(classes=(len(shapes[name]) - 1,)) for name in self.ordered}
        del axes[self._variable.name]
        return axes

    def _deterministic_axes(
        self, free_axes: dict[str, ClassAxes], twins: tuple[tuple[int, ...], ...]
    ) -> tuple[dict[str, ClassAxes], list[str]]:
        """Give the axes of the Deterministics, and name those that no permutation reproduces."""
        joint = self._joint
        names = list(map(name_of, joint.reading.model.deterministics))
        if not names:
            return {}, []
        changed = {name for name, axes in free_axes.items() if axes != UNCHANGED}
        changed.add(self._variable.name)
        try:
            trials = self._trials(free_axes, self._generators(twins))
        except INVALID_POINT:
            return {}, [name for name in names if joint.reads(name, changed)]
        derived_axes, stale = {}, []
        for name, value in trials[0].before.items():
            options = [UNCHANGED, *possible_axes(value.shape, self._n_classes)]
            fitting = (axes for axes in options if all(trial.fits(name, axes) for trial in trials))
            axes = next(fitting, None)
            never_varied = all(are_equal(value, trial.before[name]) for trial in trials)
            if axes is None or (never_varied and joint.reads(name, changed)):
                stale.append(name)
            elif axes != UNCHANGED or self._n_classes in value.shape:
                derived_axes[name] = axes
        return derived_axes, stale

    def _trials(self, free_axes: dict[str, ClassAxes], renamings: list[Array]) -> list[_Trial]:
        """Make several trials, since a comparison or a threshold can pass one by chance."""
        first = self._trial(0, free_axes, renamings)
        n_values = sum(value.size for value in first.before.values())
        n_trials = 12 if n_values < 10**4 else 2
        return [first, *(self._trial(seed, free_axes, renamings) for seed in range(1, n_trials))]

    def _trial(self, seed: int, free_axes: dict[str, ClassAxes], renamings: list[Array]) -> _Trial:
        joint = self._joint
        before = joint.natural(self._random_state(seed, spread=0.4))
        for name in self.ordered:  # Equal values would hide a permutation.
            steps = np.linspace(0, 0.3, self._n_classes, dtype=before[name].dtype)
            before[name] = before[name] + steps
        changes = []
        for old_class in renamings:
            after = {
                name: renamed(value, free_axes.get(name, UNCHANGED), old_class)
                for name, value in before.items()
            }
            for potts in joint.reading.sampled:
                if potts.name in self.plan:
                    after[potts.name] = np.argsort(old_class)[before[potts.name]]
            changes.append((old_class, joint.derived(after)))
        return _Trial(joint.derived(before), changes)

    def _generators(self, twins: tuple[tuple[int, ...], ...]) -> list[Array]:
        """Give a cycle and a swap of each set of twins or, if there are none, of all classes."""
        renamings = []
        for group in twins or [tuple(range(self._n_classes))]:
            cycle = np.arange(self._n_classes)
            cycle[list(group)] = np.roll(group, 1)
            renamings += [cycle, transposition(self._n_classes, *group[:2])]
        return renamings

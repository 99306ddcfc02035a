"""The phases of warm-up, and the clock that tells a move which one a chain is in.

1. The *approach* brings the chain near the posterior. Its moves need not leave the posterior
   invariant, and log Z is replaced by a stand-in, so that no table is built along the way.
2. *Adaptation* is cut into windows that double in length. Metrics and proposals are fitted at its
   start, and again at the end of each window.
3. *Final tuning*, the last sixth of warm-up, changes only step sizes.
"""

from functools import cache
from typing import NamedTuple

# These are lengths in draws.
_LONGEST_APPROACH = 20
_LONGEST_APPROACH_WITH_EXCHANGE = 40
_LONGEST_HOLD = 50
_RECENTRING_PERIOD = 4
_FIRST_WINDOW = 12

_DAMPING_DECAY = 0.8  # for each draw


class WarmUp(NamedTuple):
    """The numbers of the draws that belong to each phase."""

    n_tune: int
    approach: range
    early_approach: range
    recentring: range  # the draws of the approach that estimate β afresh, which include its last
    label_hold: range  # labels stay at their start while another step fits their parameters
    adaptation: range
    window_ends: tuple[int, ...]


@cache
def build_warm_up(n_tune: int, uses_exchange: bool = False) -> WarmUp:
    """Divide ``n_tune`` draws into phases."""
    longest = _LONGEST_APPROACH_WITH_EXCHANGE if uses_exchange else _LONGEST_APPROACH
    n_approach = min(n_tune // 4, longest)
    adaptation = range(n_approach, n_tune - n_tune // 6)
    return WarmUp(
        n_tune=n_tune,
        approach=range(n_approach),
        early_approach=range(n_approach // 3),
        recentring=range(n_approach - 1, -1, -_RECENTRING_PERIOD),
        label_hold=range(min(n_tune // 4, _LONGEST_HOLD)),
        adaptation=adaptation,
        window_ends=_window_ends(adaptation),
    )


def _window_ends(adaptation: range) -> tuple[int, ...]:
    """End a window each time that the number of draws spent adapting has doubled.

    A window is extended to the end of the phase if less than a third of the phase would follow it.
    """
    if len(adaptation) < _FIRST_WINDOW:
        return ()
    ends = []
    elapsed = _FIRST_WINDOW
    while 1.5 * elapsed <= len(adaptation):
        ends.append(adaptation.start + elapsed)
        elapsed *= 2
    return (*ends, adaptation.stop)


class Clock(NamedTuple):
    """Where a chain is in its run."""

    warm_up: WarmUp
    draw: int = 0
    tuning: bool = False  # PyMC's flag, which is set until it calls ``stop_tuning``

    @property
    def is_first_draw(self) -> bool:
        """Whether the chain has only just started."""
        return self.draw == 0

    @property
    def starts_warm_up(self) -> bool:
        """Whether this is the first draw of a chain that has a warm-up."""
        return self.draw == 0 and self.warm_up.n_tune > 0

    @property
    def holds_labels(self) -> bool:
        """Whether labels should still wait for another step to fit their parameters."""
        return self.draw in self.warm_up.label_hold

    @property
    def is_approaching(self) -> bool:
        """Whether the chain is in the approach."""
        return self.draw in self.warm_up.approach

    @property
    def is_early_in_approach(self) -> bool:
        """Whether the chain is in the first third of the approach."""
        return self.draw in self.warm_up.early_approach

    @property
    def recentres(self) -> bool:
        """Whether this draw of the approach should make a new, costly estimate of β."""
        return self.draw in self.warm_up.recentring

    @property
    def damping(self) -> float:
        """The weight of the damping in the approach's Newton steps, which decays from 1."""
        return _DAMPING_DECAY**self.draw

    @property
    def starts_adaptation(self) -> bool:
        """Whether this is the first draw with exact moves. Every chain has one, even untuned."""
        return self.draw == self.warm_up.adaptation.start

    @property
    def ends_window(self) -> bool:
        """Whether an adaptation window has just been completed."""
        return self.tuning and self.draw in self.warm_up.window_ends

    @property
    def refits(self) -> bool:
        """Whether to fit metrics and proposals now."""
        return self.starts_adaptation or self.ends_window

    @property
    def is_exploring(self) -> bool:
        """Whether the chain is tuning and has not yet reached the end of adaptation."""
        return self.tuning and self.draw < self.warm_up.adaptation.stop

    @property
    def is_final_tuning(self) -> bool:
        """Whether only step sizes are still being tuned."""
        return self.tuning and not self.is_exploring

    @property
    def follows_warm_up(self) -> bool:
        """Whether this is the first draw after warm-up, or the second of a chain that has none."""
        return self.draw == max(self.warm_up.n_tune, 1)

    def every(self, period: int, offset: int = 0) -> bool:
        """Say whether a task that is done once in ``period`` draws is due."""
        return self.draw % period == offset

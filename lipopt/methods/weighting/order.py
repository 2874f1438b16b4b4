"""What a log shows of the order and the choice of its rows, on which predictable weights rest."""

import math
from functools import cached_property

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.rows import equal_rows
from lipopt.data import Transitions
from lipopt.data.random_noise import RandomNoise
from lipopt.data.steps import LOG_STOPS, MISPLACED_FLAG, NO_NEXT_STATE, POSSIBLE_RESET, UNKNOWN_ENDING
from lipopt.errors import InputError

_COINCIDENCE = math.log(1e-6)
# A log can hold a stray cycle. More links than this that point back, and a tenth of all, show a shuffle.
_STRAY_LINKS = 2
_BEYOND_CHANCE = 8
# The planned size is the count of rows rounded down to a round number, by at most this part.
_COARSENESS = 1 / 15
_KEEP_ALL = "Keep whole episodes, or cut every episode at one step, without regard to what happened in them."


class LogOrder:
    """The links between a log's rows."""

    def __init__(self, data: Transitions) -> None:
        self._data = data

    @cached_property
    def _beginnings(self) -> Indices:
        return np.flatnonzero(np.diff(self._data.episodes, prepend=-1))

    @cached_property
    def _links(self) -> tuple[Indices, Indices]:
        """Pairs of rows in which the second starts where the first ended, at a state that the log visits only once."""
        data = self._data
        going_on = np.flatnonzero(~data.terminated)
        firsts, groups = equal_rows(np.concatenate([data.states, data.next_states[going_on]]))
        starts, ends = np.split(groups, [len(data)])
        visits = [np.bincount(each, minlength=len(firsts)) for each in (starts, ends)]
        linked = ((visits[0] == 1) & (visits[1] == 1))[ends]
        # Among few or rounded states, two starts are about as often equal as an end and a start are by chance.
        coincidences = sum(np.count_nonzero(each > 1) for each in visits)
        if np.count_nonzero(linked) <= _BEYOND_CHANCE * (coincidences + 1):
            linked[:] = False
        return going_on[linked], firsts[ends[linked]]

    @cached_property
    def has_trajectories(self) -> bool:
        """Whether some rows start from the outcomes of others."""
        data = self._data
        following = np.count_nonzero(np.diff(data.episodes) == 0)
        return bool(following > np.count_nonzero(~data.terminated) / 3 or len(self._links[0]) > _STRAY_LINKS)

    def require_usable(self, noise: RandomNoise, gamma: float, needs_order: bool) -> None:
        """Refuse a log whose rows were plainly copied, chosen or ordered by what happened."""
        self._refuse_selection()
        if needs_order:
            self._refuse_shuffle()
            self._refuse_sorting(gamma)
        if noise.independent and self.has_trajectories and not noise.deterministic_dynamics:
            raise InputError(
                "independent=True says that no logged state depends on another row's noise, but this log has episodes "
                "of several steps. Leave it out, or give next_state=0 if the dynamics are deterministic."
            )

    def planned_rows(self) -> int:
        """A size that owes next to nothing to the noise, which can decide how long episodes are."""
        count = len(self._data)
        if not self._data.terminated.any() or not self.has_trajectories:
            return count
        steps = (digit * 10**power for power in range(len(str(count))) for digit in (1, 2, 5))
        step = max((step for step in steps if step <= _COARSENESS * count), default=1)
        return count // step * step

    def seen_at(self, starts: Floats) -> Indices:
        """How many rows it takes to see each of `starts` (k, ds), or 0 for one that was not taken from the log."""
        data = self._data
        for rows in (np.arange(len(data)), self._beginnings):
            if len(rows) == len(starts) and np.array_equal(starts, data.states[rows]):
                return rows + 1
        both = np.stack([data.states, data.next_states], axis=1).reshape(-1, starts.shape[1])
        # Only a state that shares its first coordinate with a start can be one.
        rows = np.flatnonzero(np.isin(both[:, 0], starts[:, 0]))
        firsts, groups = equal_rows(np.concatenate([both[rows], starts]))
        own = groups[len(rows) :]
        # A state that the log keeps coming back to is one that a user can name without it.
        taken = (firsts[own] < len(rows)) & (np.bincount(groups[: len(rows)], minlength=len(firsts))[own] <= 2)
        return np.where(taken, np.append(rows, 0)[np.minimum(firsts[own], len(rows))] // 2 + 1, 0)

    def _refuse_selection(self) -> None:
        data = self._data
        if data.selected_by:
            raise InputError(f"These rows were selected by their {data.selected_by}, which biases them. {_KEEP_ALL}")
        if not np.diff(np.sort(data.places)).all():
            raise InputError("Some rows are copies of others, as after resampling, and their noise cannot average out.")
        dropped = data.dropped
        if count := dropped.get(UNKNOWN_ENDING, 0) + dropped.get(LOG_STOPS, 0) // 2 + dropped.get(MISPLACED_FLAG, 0):
            raise InputError(
                f"{count:,} rows were dropped for how their episodes ended, which biases the rest. Load the log with "
                'flags for termination and truncation, or with endings="truncated" or "terminated".'
            )
        if count := dropped.get(POSSIBLE_RESET, 0):
            raise InputError(
                f"{count:,} rows were dropped because they arrive where a reset could, which biases the rest. Load the "
                'log with step_limit=, or with autoreset="disabled" if its episodes had no time limit.'
            )
        if dropped.get(NO_NEXT_STATE) and self._keeps_only_terminated_at_limit():
            raise InputError(
                "At the last step, rows without a next state were dropped but terminated ones were kept, which biases "
                "them. Log each episode's final state, or leave out that step of every episode."
            )

    def _keeps_only_terminated_at_limit(self) -> bool:
        data = self._data
        lengths = np.bincount(data.episodes)[data.episodes[np.diff(data.episodes, append=-1) != 0]]
        ended = data.terminated[np.diff(data.episodes, append=-1) != 0]
        cut = lengths[~ended]
        return len(cut) > 1 and bool((lengths[ended] == cut.max() + 1).any())

    def _refuse_shuffle(self) -> None:
        data = self._data
        earlier, later = self._links
        backward = np.count_nonzero(later < earlier)
        # The source's own order shows a shuffle even among few states.
        order = np.argsort(data.places)
        same_episode = (data.states[order[1:]] == data.next_states[order[:-1]]).all(axis=1) & ~data.terminated[
            order[:-1]
        ]
        swapped = np.count_nonzero(same_episode & (np.diff(order) < 0) & (np.diff(data.places[order]) == 1))
        if backward > max(_STRAY_LINKS, len(later) / 10) or swapped > max(_STRAY_LINKS, len(data) / 10):
            raise InputError(
                "These rows are shuffled: many end at the state where an earlier one starts. A random system needs "
                "them in the order in which they happened. Sort them by episode and step."
            )

    def _refuse_sorting(self, gamma: float) -> None:
        data = self._data
        beginnings = self._beginnings
        lengths = np.diff(beginnings, append=len(data))
        steps = np.arange(len(data)) - np.repeat(beginnings, lengths)
        outcomes = {
            "return": np.add.reduceat(data.rewards, beginnings),
            "discounted return": np.add.reduceat(data.rewards * gamma**steps, beginnings),
            "length": lengths.astype(np.float64),
        }
        for name, values in outcomes.items():
            if _is_sorted(values):
                raise InputError(
                    f"The episodes are sorted by their {name}, so the early ones are unlike the later. A random system "
                    "needs them in the order in which they happened, or in any order that ignores outcomes."
                )


def _is_sorted(values: Floats) -> bool:
    """Whether `values` only rise or only fall, and chance would not order them so."""
    changes = np.diff(values)
    changes[np.abs(changes) <= 1e-9 * np.abs(values).max()] = 0.0
    if (changes > 0).any() and (changes < 0).any():
        return False
    ties = np.diff(np.flatnonzero(np.concatenate([[True], changes != 0, [True]])))
    return sum(math.lgamma(count + 1) for count in ties[ties > 1]) - math.lgamma(len(values) + 1) < _COINCIDENCE

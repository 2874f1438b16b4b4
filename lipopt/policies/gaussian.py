"""Gaussian policies, replaced by atoms whose error is carried as slack."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, times
from lipopt._utils.validation import as_constants, as_count, assign, per_coordinate
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.geometry.metrics import Euclidean, Norm, PerAction, WeightedNorm, total
from lipopt.geometry.points import Displacement
from lipopt.policies.base import Policy, Queries, Usage, as_box, call_repeatably
from lipopt.policies.possible import PossibleActions
from lipopt.policies.quantizer import Cells, normal_cells

Atoms = int | Sequence[int] | None

ALWAYS_AFFORDABLE = 8
"""The default atoms for each row, however large the log."""

# By default the atoms' error is at most this part of the distance from a query to the data.
_SLACK_SHARE = 0.05
_MOST_DEFAULT_QUERIES = 4_000_000
_MOST_CELLS = 4096
_PROBE_STATES = 24
# A standard normal draw has a mean size of 0.8.
_TYPICAL_DRAWS = (-1.0, 0.0, 1.0)


class Resolution(NamedTuple):
    """A policy with some number of atoms, their mean `error`, and whether that `suffices` beside the log's gaps."""

    policy: "Gaussian"
    error: float
    suffices: bool


@dataclass(frozen=True, eq=False)
class Gaussian(Policy):
    """Independent normal noise around a mean action.

    Parameters
    ----------
    mean
        A function from states (m, ds) to means (m, da).
    std : float, (da,) or function of states
    clip : (low, high), optional
        The action is clipped to this box.
    squash : (low, high), optional
        The action is tanh of the normal draw, stretched from (−1, 1) to this box.
    atoms : int or (da,), optional
        At most this many atoms at each state, or exactly this many along each coordinate. By default,
        enough to make their slack a small part of the width, within limits that keep the solve quick.
    lipschitz
        The policy's constant in the Wasserstein-1 distance. With a fixed `std` and no squashing, the
        mean's constant will do.
    """

    mean: Callable[[Floats], Any]
    std: ArrayLike | Callable[[Floats], Any]
    clip: tuple[ArrayLike, ArrayLike] | None = None
    squash: tuple[ArrayLike, ArrayLike] | None = None
    atoms: Atoms = None
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        self._check(mean=self.mean)
        if not callable(self.std):
            assign(self, std=as_constants("std", self.std))
        for name in ("clip", "squash"):
            if getattr(self, name) is not None:
                assign(self, **{name: as_box(name, getattr(self, name))})
        if self.squash is not None and not all(np.isfinite(side).all() for side in self.squash):
            raise InputError("squash must be a finite box.")
        if self.atoms is not None:
            counts = tuple(as_count("atoms", count) for count in np.ravel(self.atoms))
            if max(counts, default=0) not in range(1, _MOST_CELLS + 1):
                raise InputError(f"atoms must be between 1 and {_MOST_CELLS}, not {self.atoms}.")
            assign(self, atoms=counts if np.ndim(self.atoms) else counts[0])

    @property
    def atoms_per_state(self) -> int:
        return math.prod(self.atoms) if isinstance(self.atoms, Sequence) else self.atoms or 1

    def prepared(self, usage: Usage) -> Policy:
        if isinstance(self.atoms, Sequence) or usage.data.terminated.all():
            return self
        if self.atoms is not None:
            return replace(self, atoms=_allocate(self.atoms, self._spread(usage)))
        most = max(_MOST_DEFAULT_QUERIES // usage.states, ALWAYS_AFFORDABLE)
        policy = self
        for resolution in self.resolutions(usage):
            if resolution.policy.atoms_per_state > most:
                break
            policy = resolution.policy
            if resolution.suffices:
                break
        return policy

    def resolutions(self, usage: Usage) -> Iterator[Resolution]:
        """This policy with more and more atoms."""
        probes = _typical(usage.data)
        metric = _norm_of(usage)
        spread = self._spread(usage)
        action_dims = len(spread)

        def mean_gap() -> float:
            coarse = replace(self, atoms=_allocate(4, spread)).queries(probes, action_dims)
            nearest = [metric.distances(coarse.points[k : k + 1], usage.anchors).min() for k in range(len(coarse))]
            return float(coarse.average(np.array(nearest)).mean())

        gap = usage.anchors.remember(("gap", self, metric), mean_gap)
        # In three coordinates or more, doubling the atoms takes at most a fifth off their error.
        most = 1024 if np.count_nonzero(spread) < 3 else 128
        for atoms, _ in groupby(_allocate(2**power, spread) for power in range(most.bit_length())):
            policy = replace(self, atoms=atoms)
            queries = policy.queries(probes, action_dims)
            assert queries.displacement is not None
            displacement = queries.displacement.repeated(len(queries))
            error = float(queries.average(total(metric.displaced_lengths(queries.points, displacement))).mean())
            yield Resolution(policy, error, suffices=error <= _SLACK_SHARE * gap)

    def _spread(self, usage: Usage) -> Floats:
        """The typical deviation of each action coordinate, (da,), in the metric's units."""
        action_dims = usage.data.actions.shape[1]
        deviations = self._std(_typical(usage.data), action_dims).mean(axis=0)
        return times(deviations, _norm_of(usage).scales(usage.anchors)[-action_dims:])

    def queries(self, states: Floats, action_dims: int) -> Queries:
        mean = call_repeatably("the policy's mean", self.mean, states, action_dims)[:, None]
        std = self._std(states, action_dims)[:, None]
        counts = self.atoms if isinstance(self.atoms, Sequence) else _allocate(self.atoms or 16, std.mean((0, 1)))
        if len(counts) != action_dims:
            raise InputError(f"atoms has {len(counts)} values for {action_dims} action coordinates.")
        cells = _grid(counts)

        actions = self._limit(mean + std * cells.atom)
        # Without a box, the atoms' errors do not depend on the mean, and one state's can serve for all.
        unlimited = self.clip is None and self.squash is None
        displacement = self._errors(np.zeros_like(std) if unlimited else mean, std, cells, states.shape[1])
        return Queries.evenly(states, actions, cells.chance.prod(axis=1), replace(displacement, centred=unlimited))

    def _errors(self, mean: Floats, std: Floats, cells: Cells, state_dims: int) -> Displacement:
        """How far the action can be from each atom, for a `mean` and a `std` of shape (states or 1, 1, da)."""
        low, high = mean + times(std, cells.low), mean + times(std, cells.high)
        actions = self._limit(mean + std * cells.atom)
        reach = np.maximum(self._limit(high) - actions, actions - self._limit(low))
        stretch = std * self._steepest(low, high)
        offsets = np.zeros((3, *actions.shape[:2], state_dims + actions.shape[2]))
        offsets[0, ..., state_dims:] = np.minimum(stretch * cells.mean, reach)
        offsets[1, ..., state_dims:] = np.minimum(stretch * cells.rms, reach)
        offsets[2, ..., state_dims:] = reach
        return Displacement(*offsets.reshape(3, -1, offsets.shape[-1]))

    def turn_from(self, states: Floats, action_dims: int) -> Callable[[Floats], Floats]:
        def quantiles(at: Floats) -> Floats:
            mean = call_repeatably("the policy's mean", self.mean, at, action_dims)
            return self._limit(mean + np.multiply.outer(_TYPICAL_DRAWS, self._std(at, action_dims)))

        here = quantiles(states)
        return lambda moved: np.abs(quantiles(moved) - here).max(axis=0)

    def possible_actions(self, low: Floats, high: Floats, action_dims: int) -> PossibleActions:
        """The whole of its box, wherever the state is."""
        ends = self._limit(np.broadcast_to([[[-np.inf]], [[np.inf]]], (2, len(low), action_dims)))
        if not np.isfinite(ends).all():
            self._refuse_boxes("Its actions have no limits: give it a finite clip= or squash=.")
        return PossibleActions.within(*ends)

    def sample(self, states: Floats, action_dims: int, rng: np.random.Generator) -> Floats:
        mean = call_repeatably("the policy's mean", self.mean, states, action_dims)
        return self._limit(rng.normal(mean, self._std(states, action_dims)))

    def _std(self, states: Floats, action_dims: int) -> Floats:
        if not callable(self.std):
            return per_coordinate("std", np.asarray(self.std, dtype=np.float64), action_dims)[None]
        std = call_repeatably("the policy's std", self.std, states, None)
        if std.shape[1] not in (1, action_dims) or (std < 0).any():
            raise InputError(f"The policy's std must have shape ({len(states)}, {action_dims}), with none negative.")
        return np.broadcast_to(std, (len(states), action_dims))

    def _box(self, name: str, action_dims: int) -> tuple[Floats, Floats]:
        low, high = getattr(self, name)
        return per_coordinate(name, low, action_dims), per_coordinate(name, high, action_dims)

    def _limit(self, draws: Floats) -> Floats:
        """The action that a normal draw becomes. It never falls as the draw rises."""
        if self.squash is not None:
            low, high = self._box("squash", draws.shape[-1])
            draws = low + (high - low) * (np.tanh(draws) + 1) / 2
        return draws if self.clip is None else np.clip(draws, *self._box("clip", draws.shape[-1]))

    def _steepest(self, low: Floats, high: Floats) -> Floats | float:
        """The largest slope of `_limit` between two draws."""
        if self.squash is None:
            return 1.0
        least, most = self._box("squash", low.shape[-1])
        slope: Floats = (most - least) / 2 / np.cosh(np.clip(np.clip(0.0, low, high), -300, 300)) ** 2
        return slope


def _norm_of(usage: Usage) -> Norm:
    """The problem's metric if it weighs each coordinate, and otherwise the Euclidean one."""
    metric = usage.metric
    return metric if isinstance(metric, WeightedNorm) and not isinstance(metric, PerAction) else Euclidean()


def _typical(data: Transitions) -> Floats:
    """A few of the states at which the policy acts, by quantile and not by position, so that order changes nothing."""
    states = data.next_states[~data.terminated]
    ranks = np.linspace(0, len(states) - 1, _PROBE_STATES + 2)[1:-1].astype(np.intp)
    # Along an irrational direction, states on a grid do not tie.
    return states[np.argpartition(states @ np.cos(np.arange(states.shape[1])), ranks)[ranks]]


def _allocate(budget: int, spread: Floats) -> tuple[int, ...]:
    """Share at most `budget` atoms among the coordinates, refining the coarsest that still fits."""
    counts = [1] * len(spread)
    while True:
        size = math.prod(counts)
        fitting = [c for c, count in enumerate(counts) if spread[c] > 0 and size // count * (count + 1) <= budget]
        if not fitting:
            return tuple(counts)
        counts[max(fitting, key=lambda c: spread[c] / counts[c])] += 1


def _grid(counts: Sequence[int]) -> Cells:
    """The product of one partition for each coordinate. Every field has shape (atoms, da)."""
    atoms = np.arange(math.prod(counts))
    picks = [(normal_cells(count), atoms // math.prod(counts[c + 1 :]) % count) for c, count in enumerate(counts)]
    return Cells(*(np.stack([getattr(cells, f.name)[pick] for cells, pick in picks], axis=1) for f in fields(Cells)))

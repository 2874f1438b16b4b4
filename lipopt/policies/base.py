"""What every policy gives the Bellman system: weighted queries at a batch of states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.validation import as_constant, as_floats, assign, require_finite
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric
from lipopt.geometry.points import Displacement, Points
from lipopt.policies.possible import PossibleActions

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_REPEATED_STATES = 1024
# Single-precision networks answer a little differently in a batch of another size.
_BATCH_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class Queries:
    """The (state, action) pairs at which Q is needed, each serving one owner: a row or an initial state.

    Attributes
    ----------
    points : m points
    owners : (m,)
        In ascending order. A terminated row owns no query.
    weights : (m,)
        Positive, and summing to 1 for each owner.
    count
        The number of owners, with or without queries.
    displacement
        How far the policy's true action can be from each query's, or None where the queries are exact.
    share
        The part of Q's variation over that displacement that becomes slack.
    """

    points: Points
    owners: Indices
    weights: Floats
    count: int
    displacement: Displacement | None = None
    share: float = 1.0

    @staticmethod
    def evenly(
        states: Floats,
        actions: Floats,
        weights: Floats,
        displacement: Displacement | None = None,
        share: float = 1.0,
    ) -> "Queries":
        """Queries from actions (states, atoms, da), with the same weights (atoms,) at every state."""
        count, atoms, action_dims = actions.shape
        state_dims = states.shape[1]
        joined = np.empty((count, atoms, state_dims + action_dims))
        joined[..., :state_dims] = states[:, None]
        joined[..., state_dims:] = actions
        points = Points(joined.reshape(count * atoms, state_dims + action_dims), state_dims)
        owners = np.arange(count).repeat(atoms)
        # A broadcast takes no memory, which counts when every step of a long horizon has its own queries.
        each = np.broadcast_to(weights, count) if atoms == 1 else np.tile(weights, count)
        return Queries(points, owners, each, count, displacement, share)

    @staticmethod
    def at(points: Points) -> "Queries":
        """Each of `points` as the one query of its own owner."""
        return Queries(points, np.arange(len(points)), np.ones(len(points)), len(points))

    @staticmethod
    def gathered(parts: Sequence[tuple[Indices, "Queries"]]) -> "Queries":
        """Sets of atoms as one. Each part has the owners that it serves, and their queries."""
        sets = [queries for _, queries in parts]
        owners = np.concatenate([served.take(queries.owners) for served, queries in parts])
        order = np.argsort(owners, kind="stable")
        joined = np.concatenate([each.points.joined for each in sets]).take(order, axis=0)
        points = Points(joined, sets[0].points.state_dims)
        weights = np.concatenate([each.weights for each in sets]).take(order)
        displacements = [(each.displacement, len(each)) for each in sets if each.displacement]
        count = sum(each.count for each in sets)
        return Queries(points, owners.take(order), weights, count, Displacement.gathered(displacements, order))

    @cached_property
    def most(self) -> int:
        """The most queries that one owner has."""
        return int(np.diff(self.edges).max(initial=0))

    @property
    def single(self) -> bool:
        """Whether no owner has more than one query."""
        return self.most <= 1

    def average(self, values: Floats) -> Floats:
        """Each owner's weighted mean of `values` (m,), and 0 for an owner without queries."""
        if self.single:
            if len(self) == self.count:
                return values
            return np.bincount(self.owners, self.weights * values, self.count).astype(np.float64, copy=False)
        means: Floats = self.matrix @ values
        return means

    def mean_actions(self) -> Floats:
        """Each owner's mean action, (count, da)."""
        return np.stack([self.average(column) for column in self.points.actions.T], axis=1)

    @cached_property
    def matrix(self) -> "csr_array":
        """The weight of each query for each owner, (count, m)."""
        from scipy.sparse import csr_array

        return csr_array((self.weights, np.arange(len(self)), self.edges), (self.count, len(self)))

    @cached_property
    def edges(self) -> Indices:
        """Where each owner's queries begin, and where the last end, (count + 1,)."""
        return frozen(np.append(0, np.cumsum(np.bincount(self.owners, minlength=self.count))))

    @property
    def firsts(self) -> Indices:
        """The first query of each owner that has any."""
        firsts: Indices = self.edges[:-1][np.diff(self.edges) > 0]
        return firsts

    def __len__(self) -> int:
        return len(self.owners)


@dataclass(frozen=True)
class Usage:
    """What a policy is about to be used for. `states` counts every state at every step."""

    data: Transitions
    anchors: Points
    metric: Metric
    states: int


class Policy(ABC):
    """A rule for choosing actions.

    Attributes
    ----------
    lipschitz
        The policy's constant in the state, in the Wasserstein-1 distance if it is stochastic. System
        constants and noise on next states need it.
    """

    lipschitz: float | None

    @abstractmethod
    def queries(self, states: Floats, action_dims: int) -> Queries:
        """The weighted queries that stand for the policy at each of `states` (m, ds), with m ≥ 1."""

    def successors(self, next_states: Floats, action_dims: int) -> Queries:
        """The queries at the next states of the log's rows."""
        return self.queries(next_states, action_dims)

    def turn_from(self, states: Floats, action_dims: int) -> Callable[[Floats], Floats]:
        """A function from other states (m, ds) to about how far the action moves on average, (m, da)."""
        means = self.queries(states, action_dims).mean_actions()
        return lambda moved: np.abs(self.queries(moved, action_dims).mean_actions() - means)

    def possible_actions(self, low: Floats, high: Floats, action_dims: int) -> PossibleActions:
        """All that the policy can do in each box of states with corners `low` and `high` (m, ds), with m ≥ 1.

        The `Reach` solver needs it. The answer must hold at every state of a box, and should shrink with the box.
        """
        self._refuse_boxes(
            "Give it as Deterministic, Greedy or Categorical, each with lipschitz=, or as Sampled with "
            "action_bounds=, or write its method possible_actions."
        )

    def _refuse_boxes(self, advice: str) -> NoReturn:
        raise InputError(f"This {type(self).__name__} policy cannot be bounded on a box of states. {advice}")

    def sample(self, states: Floats, action_dims: int, rng: np.random.Generator) -> Floats:
        """One draw of the action at each of `states` (m, ds), shape (m, da)."""
        queries = self.queries(states, action_dims)
        if queries.displacement is not None:
            raise InputError(f"{type(self).__name__}'s queries only approximate it, so it must define sample.")
        # With Gumbel noise, each query scores highest with the chance of its weight.
        scores = np.log(queries.weights) + rng.gumbel(size=len(queries))
        order = np.lexsort((-scores, queries.owners))
        return queries.points.actions[order[np.searchsorted(queries.owners, np.arange(len(states)))]]

    def at(self, time: int) -> "Policy":
        """The policy at one step. A stationary policy returns itself."""
        return self

    def prepared(self, usage: Usage) -> "Policy":
        """This policy, with whatever depends on the problem settled."""
        return self

    @property
    def atoms_per_state(self) -> int:
        """The queries at each state, as far as that is known before the policy is called."""
        return 1

    @property
    def deterministic(self) -> bool:
        return False

    @property
    def risk(self) -> float:
        """The chance that the policy's slack fails to hold."""
        return 0.0

    def _check(self, **functions: object) -> None:
        for name, function in functions.items():
            if not callable(function):
                raise InputError(f"{type(self).__name__}'s {name} must be a function, not {function!r}.")
        if self.lipschitz is not None:
            assign(self, lipschitz=as_constant("the policy's lipschitz constant", self.lipschitz))


def as_slopes(name: str, value: Any) -> float | Floats:
    """One constant, or a matrix of the largest size of each output's slope along each state coordinate."""
    if isinstance(value, str) or not (array := as_floats(name, value)).ndim:
        return as_constant(name, value)
    if array.ndim > 2 or not array.size or not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"{name} must be one number or a matrix, finite and not negative, not {value!r}.")
    return frozen(np.atleast_2d(array))


def column_actions(policy: Policy, listed: Any, columns: int, action_dims: int) -> Floats:
    """The action (columns, da) that each column of a policy's output stands for: those `listed`, or 0, 1, ..."""
    actions = np.arange(columns, dtype=np.float64)[:, None] if listed is None else np.asarray(listed, np.float64)
    if actions.shape[1] != action_dims:
        raise InputError(
            f"Logged actions have {action_dims} coordinates, but the policy's have {actions.shape[1]}. "
            f"Give {type(policy).__name__} the action of each column, with actions=."
        )
    return actions


def checked_output(name: str, output: Any, states: Floats, columns: int | None) -> Floats:
    """A policy function's `output` as finite floats with one row for each state."""
    name = f"the output of {name}"
    array = as_floats(name, output)
    shape = array.shape
    if array.ndim < 2:
        # For one state, a policy that squeezes its output returns a bare row.
        array = array.reshape((1, -1) if len(states) == 1 else (-1, 1))
    if array.ndim != 2 or len(array) != len(states) or columns not in (None, array.shape[1]):
        raise InputError(
            f"{name} has shape {shape} for states of shape {states.shape}. "
            f"It must have shape ({len(states)}, {columns or 'columns'}): one row for each state."
        )
    return require_finite(name, array)


def call_repeatably(name: str, function: Callable[[Floats], Any], states: Floats, columns: int | None) -> Floats:
    """Call a function of states, and refuse it if it gives two answers for one state."""

    def call(batch: Floats) -> Floats:
        try:
            output = function(batch.copy())
        except Exception as error:
            error.add_note(f"lipopt called {name} with a batch of states, an array of shape {batch.shape}.")
            raise
        return checked_output(name, output, batch, columns)

    answers = call(states)
    # Another batch in another order also catches a function that reseeds at every call, or that mixes its rows.
    count = min(max(len(states), 64), _REPEATED_STATES)
    last = len(states) - 1
    rows = last - np.arange(count) * (last - len(states) // 8) // (count - 1)
    again, before = call(states.take(rows, axis=0)), answers.take(rows, axis=0)
    if again.shape != before.shape:
        raise InputError(f"{name} gave {answers.shape[1]} columns in one call and {again.shape[1]} in the next.")
    if not np.count_nonzero(again != before):
        return answers
    change = np.abs(again - before).max(axis=1)
    if change.max() <= _BATCH_ROUNDING * np.abs(answers).max():
        change = np.abs(call(states[rows]) - again).max(axis=1)
    if change.any():
        raise InputError(
            f"{name} gave two different answers for the state {states[rows[change.argmax()]]}. If the policy is "
            "stochastic, say so with Categorical, Gaussian or Sampled. Otherwise switch off its sampling, and check "
            "that it treats each row of a batch on its own."
        )
    return answers


def as_box(name: str, box: Any) -> tuple[Floats, Floats]:
    """Check a pair (low, high) of numbers or arrays."""
    try:
        low, high = (np.atleast_1d(as_floats(name, side)) for side in box)
        ordered = low.ndim == high.ndim == 1 and ((low <= high) & (low < np.inf) & (high > -np.inf)).all()
    except (TypeError, ValueError):
        ordered = False
    if not ordered:
        raise InputError(f"{name} must be a pair (low, high) of numbers or arrays, low ≤ high, not {box!r}.")
    return frozen(low), frozen(high)

"""A test of a function class against functions that are known to belong to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.validation import as_count, per_coordinate
from lipopt.api import solve, verify
from lipopt.classes import FunctionClass
from lipopt.data import Transitions
from lipopt.errors import AssumptionError, InputError, VerificationError
from lipopt.geometry.points import PointFunction, Points
from lipopt.methods.bellman.bounds import require_bellman
from lipopt.policies.base import as_box
from lipopt.problems import Discounted

QFunction = Callable[[Floats, Floats], Any]

# Few enough that the equality program of any class is quick.
_ROWS = 30
_STARTS = 3
# A few rows of each log terminate.
_TERMINATING = 0.1
# The rewards are differences of Q, so the true return carries their rounding.
_ROUNDING = 1e-9
# At 0 the rewards are Q itself, and the others test the Bellman rows.
_GAMMAS = (0.0, 0.5, 0.9)


@dataclass(frozen=True)
class _Domain:
    """A box of joined points, whose action is a whole number below `labels` if that is given."""

    low: Floats
    high: Floats
    state_dims: int
    labels: int | None

    def draw(self, rng: np.random.Generator, count: int) -> Points:
        joined = rng.uniform(self.low, self.high, (count, len(self.low)))
        if self.labels:
            joined[:, self.state_dims :] = rng.integers(self.labels, size=joined[:, self.state_dims :].shape)
        return Points(joined, self.state_dims)


def check_function_class(
    function_class: FunctionClass,
    members: Sequence[QFunction] | QFunction,
    outsiders: Sequence[QFunction] | QFunction = (),
    *,
    state_dims: int = 1,
    action_dims: int = 1,
    box: tuple[Any, Any] = (-1.0, 1.0),
    labels: int | None = None,
    trials: int = 3,
    seed: int = 0,
) -> None:
    """Test a class on random systems that are made to have a given Q.

    A member must never be refuted, its return must lie in the interval, and the interval must pass `verify`.
    An outsider must be refuted in at least one trial.

    Parameters
    ----------
    members, outsiders
        Functions from states (m, ds) and actions (m, da) to (m,), inside the class and well outside it.
    box : (low, high)
        Where the joined points are drawn: one number, or one for each coordinate.
    labels
        If given, actions are labels from 0 to `labels` − 1.

    Raises
    ------
    VerificationError
        The class failed. The message says for which function, and how.
    """
    inside, outside = ([each] if callable(each) else list(each) for each in (members, outsiders))
    if not inside:
        raise InputError("check_function_class needs at least one function in members.")
    dims = as_count("state_dims", state_dims) + as_count("action_dims", action_dims)
    low, high = (per_coordinate("box", end, dims) for end in as_box("box", box))
    domain = _Domain(low, high, state_dims, None if labels is None else as_count("labels", labels))
    rng = np.random.default_rng(seed)
    trials = as_count("trials", trials)
    for index, q in enumerate(inside):
        for gamma in _GAMMAS * trials:
            try:
                _check_member(*_problem_with(q, function_class, gamma, domain, rng))
            except (AssumptionError, VerificationError) as error:
                raise VerificationError(f"The class fails on member {index}, at γ = {gamma:g}. {error}") from error
    for index, q in enumerate(outside):
        if not any(_refuted(_problem_with(q, function_class, 0.0, domain, rng)[0]) for _ in range(trials)):
            raise VerificationError(f"The class admits outsider {index}: {trials} logs of it all fit.")


def _problem_with(
    q: QFunction, function_class: FunctionClass, gamma: float, domain: _Domain, rng: np.random.Generator
) -> tuple[Discounted, float]:
    """A problem whose rewards make `q` its policy's Q, and its true return."""
    anchors = domain.draw(rng, _ROWS)
    queries = domain.draw(rng, _ROWS + _STARTS)

    def policy(states: Floats) -> Floats:
        nearest: Indices = np.abs(states[:, None] - queries.states).sum(axis=2).argmin(axis=1)
        return queries.actions[nearest]

    value = PointFunction("a function given to check_function_class", q)
    ahead = value(Points.of(queries.states, policy(queries.states)))
    terminated = rng.random(_ROWS) < _TERMINATING
    rewards = value(anchors) - gamma * ahead[:_ROWS] * ~terminated
    columns = (anchors.states, anchors.actions, rewards, queries.states[:_ROWS], terminated)
    data = Transitions(*columns, discrete_actions=domain.labels is not None)
    problem = Discounted(data, policy, queries.states[_ROWS:], gamma=gamma, function_class=function_class)
    return problem, float(ahead[_ROWS:].mean())


def _check_member(problem: Discounted, truth: float) -> None:
    # The equality program is the sharper test, and the default solver is the one that users get.
    for each in (problem.replace(bellman="equality"), problem):
        bounds = require_bellman("The check", solve(each))
        rounding = _ROUNDING * bounds.system.tolerance_scale(truth)
        if not bounds.lower - rounding <= truth <= bounds.upper + rounding:
            raise VerificationError(f"The true return, {truth:.8g}, is outside {bounds!r}.")
    if bounds.sides[1].certificate is not None:
        verify(bounds)


def _refuted(problem: Discounted) -> bool:
    try:
        solve(problem.replace(bellman="equality"))
    except AssumptionError:
        return True
    return False

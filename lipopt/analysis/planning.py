"""Plans whose return has a guaranteed floor: the closing suggestion of Fonteneau, Murphy, Wehenkel and Ernst (2009).

Playing a row's own action costs nothing in the action, so the best plan is the lower side's best sequence in
a log whose actions have all been made equal.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_count
from lipopt.analysis.arguments import ProblemOrLog, assumptions, system_part, without_policy
from lipopt.certificates.certificate import CAP, Certificate
from lipopt.certificates.pricing import price_choice
from lipopt.errors import InputError
from lipopt.geometry.points import Points
from lipopt.policies import TimeVarying
from lipopt.problems import Problem, refuse_random
from lipopt.refutation.direct import refute_directly
from lipopt.results.report import Report, Table, coordinate_columns
from lipopt.results.summary import at_least
from lipopt.search.envelope import Envelope
from lipopt.solvers import MinPlus
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Report):
    """A sequence of logged actions for each initial state, to be played without looking at the state.

    Attributes
    ----------
    lower
        The mean return over the initial states is at least this.
    lowers : (k,)
        The same for each initial state.
    rows : (k, horizon)
        The rows whose actions are played.
    """

    problem: Problem
    lower: float
    lowers: Floats
    rows: Indices

    @property
    def actions(self) -> Floats:
        """The action for each initial state and step, (k, horizon, da)."""
        return self.problem.data.actions[self.rows]

    def policy(self, start: int = 0) -> TimeVarying:
        """The plan of initial state number `start`, as a policy."""
        if as_count("start", start, least=0) >= len(self.rows):
            raise InputError(f"start must number one of the {len(self.rows)} initial states, not {start}.")
        return TimeVarying(_Playback(self.problem.data.actions[self.rows[start]]), lipschitz=0.0)

    def _headline(self) -> str:
        count, horizon = self.rows.shape
        subject = "This plan earns" if count == 1 else f"On average, the plans from {count:,} initial states earn"
        return f"{subject} at least {at_least(self.lower)} in {horizon} steps (γ = {self.problem.gamma:g})."

    def _notes(self) -> list[str]:
        return [f"holds: guaranteed, assuming that {assumptions(self.problem)}"]

    def _columns(self) -> Table:
        start, step = np.divmod(np.arange(self.rows.size), self.rows.shape[1])
        rows = self.rows.ravel()
        data = self.problem.data
        actions = coordinate_columns("action", data.actions[rows])
        return {"start": start, "step": step, "row": rows, **actions, "logged_reward": data.rewards[rows]}


@dataclass(frozen=True, eq=False)
class _Playback:
    actions: Floats

    def __call__(self, time: int, states: Floats) -> Floats:
        return np.tile(self.actions[time], (len(states), 1))


def cautious_plan(problem: ProblemOrLog, initial_states: ArrayLike | None = None, **arguments: Any) -> Plan:
    """The sequence of logged actions with the highest guaranteed return, from each initial state.

    Parameters
    ----------
    problem
        A `FiniteHorizon` problem with a `LipschitzSystem`. Its policy plays no part, nor does any other class,
        which is a claim about that policy. Or a log, with the other arguments of `FiniteHorizon` given here.
    initial_states, **arguments
        Replace the problem's own.

    Raises
    ------
    AssumptionError
        The data refute the system constants.
    """
    problem = without_policy(problem, initial_states, arguments)
    refuse_random("cautious_plan", problem, "Use compare on the plans that you have.")
    if not problem.system_constants:
        raise InputError(
            "cautious_plan needs constants of the system, as in LipschitzSystem(dynamics=0.9, reward=0.6). "
            "A class for one policy's Q says nothing about other sequences of actions."
        )
    if problem.steps is None:
        raise InputError("A plan has a fixed number of steps. Give cautious_plan a FiniteHorizon problem, or horizon=.")
    problem = system_part(problem)
    system = build_system(problem)
    refute_directly(problem, system)

    # The policy of `problem` always takes the first row's action. The slack stays that of the log as it is.
    first_action = np.broadcast_to(problem.data.actions[0], problem.data.actions.shape)
    system = replace(system, anchors=Points.of(problem.data.states, first_action)).mirrored()
    side = MinPlus().solve(system)
    assert side.certificate is not None
    priced = price_choice(system.layers[0], system.anchors, system.starts.points, side.certificate.starts)
    lowers = -np.minimum(priced.values(side.certificate.q[0]), system.layers[0].high)
    return Plan(problem, -side.bound, frozen(lowers), frozen(_sequences(system, side.certificate)))


def _sequences(system: BellmanSystem, certificate: Certificate) -> Indices:
    """The rows that `certificate` chooses from each initial state, (k, horizon).

    Where it falls back on the reward range, any action keeps the bound, and the best row is taken all the same.
    """
    rows = np.zeros((system.starts.count, len(system.layers)), np.intp)
    queries = system.starts
    choice = certificate.starts
    at = np.arange(system.starts.count)
    with Runtime(progress=False) as runtime:
        for time, layer in enumerate(system.layers):
            rows[:, time] = choice.anchors[at]
            if (capped := np.flatnonzero(rows[:, time] == CAP)).size:
                envelope = Envelope(system.anchors, runtime, len(capped) * len(system.anchors))
                best = envelope(replace(layer, high=math.inf), queries.points[at[capped]], certificate.q[time])[1]
                rows[capped, time] = np.where(best.anchors == CAP, system.rewards.argmin(), best.anchors)
            queries = layer.successors
            choice = certificate.successors[time]
            at = rows[:, time]
            if not len(queries):
                break
    return rows

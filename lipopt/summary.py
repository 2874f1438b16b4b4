"""What a result guarantees, and under what assumptions, in words."""

import decimal
import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from lipopt.curvature import ASSUMED_SLOPE, assumes_slope
from lipopt.metrics import PerAction
from lipopt.problems import Problem

if TYPE_CHECKING:
    from lipopt.bounds import Bounds


def outward(lower: float, upper: float) -> str:
    """An interval as text, rounded outward, with enough digits to show its width."""
    width, size = upper - lower, max(abs(lower), abs(upper))
    digits = min(max(6, 2 + math.ceil(math.log10(size / width))), 12) if 0 < width < math.inf else 6
    ends = (
        float(decimal.Context(digits, direction).create_decimal(end + 0.0))
        for end, direction in ((lower, decimal.ROUND_FLOOR), (upper, decimal.ROUND_CEILING))
    )
    return f"[{', '.join(format(end, f'.{digits}g') for end in ends)}]"


def summarize(bounds: "Bounds") -> str:
    problem = bounds.problem
    kind = "discounted return" if problem.steps is None else f"{problem.steps}-step return"
    count = len(problem.initial_states)
    starts = f"{count:,} given initial state{'s' * (count != 1)}"
    if bounds.population_margin is not None:
        starts = f"the population behind {starts}, drawn independently"
    guarantee = "guaranteed" if bounds.confidence is None else f"with confidence {bounds.confidence:.6g}"
    interval = outward(bounds.lower, bounds.upper)
    lines = [
        f"The {kind} (γ = {problem.gamma:g}) lies in {interval}, of width {bounds.width:.4g}.",
        f"from: {starts}",
        f"holds: {guarantee}, assuming that {problem.function_class.describe(problem.setting())}",
        f"also assumed: {'; '.join(standing_assumptions(problem))}",
        f"solved: {type(bounds.solver).__name__} on {len(problem.data):,} rows, {bounds.relaxation} relaxation, "
        + ("converged" if bounds.converged else "not converged, so valid but wider than the optimum"),
        *(f"note: {note}" for note in _notes(bounds)),
    ]
    wrap = textwrap.TextWrapper(110, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join([lines[0], *map(wrap.fill, lines[1:])])


def standing_assumptions(problem: Problem) -> list[str]:
    """What every bound on `problem` assumes besides its function class, as phrases."""
    assumptions = ["the state is Markov, so nothing outside it affects what follows"]
    if problem.noise:
        assumptions.append(f"errors are within {problem.noise!r}")
    else:
        exact = "exact but for its rounding" if problem.data.rounding else "exact"
        assumptions.append(f"the system is deterministic and the log {exact}")
    if problem.reward_range is not None:
        assumptions.append("rewards lie in [{:g}, {:g}]".format(*problem.reward_range))
    if not problem.may_terminate:
        assumptions.append("no episode can terminate")
    if assumes_slope(problem.function_class.conditions(problem.setting())):
        assumptions.append(ASSUMED_SLOPE)
    return assumptions


def _notes(bounds: "Bounds") -> list[str]:
    notes = []
    if bounds.width == math.inf:
        notes.append(next((side.reason for side in bounds.sides if side.reason), None) or _why_infinite(bounds))
    notes += dict.fromkeys(note for side in bounds.sides for note in side.notes)
    if bounds.rounding:
        columns = f", by up to {rounding!r}" if (rounding := bounds.problem.data.rounding) else " in its last places"
        notes.append(f"the log is rounded{columns}; for that rounding, each row has slack {max(bounds.rounding):.2g}")
    if dropped := bounds.problem.data.dropped:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        notes.append(f"some rows of the source are not transitions, and were left out ({reasons})")
    if not bounds.checked:
        notes.append("the refutation test did not run to its end")
    return notes


def _why_infinite(bounds: "Bounds") -> str:
    problem, system = bounds.problem, bounds.system
    remedy = "A finite reward_range would make it finite"
    if isinstance(problem.metric, PerAction):
        taken = np.concatenate([system.starts.points.actions, system.layers[0].successors.points.actions])
        logged = set(map(tuple, np.unique(problem.data.actions, axis=0)))
        if unseen := [action for action in np.unique(taken, axis=0) if tuple(action) not in logged]:
            return (
                f"the bound is infinite because the policy takes the action {unseen[0]}, which was never logged, and "
                f"PerAction never compares two labels. {remedy}; if actions are numbers, give the data "
                "discrete_actions=False"
            )
    return (
        "the bound is infinite because the policy reaches a point at no finite cost from any usable row: another "
        f"action label, beyond a radius, out of monotone order, or under constants that overflow. {remedy}"
    )

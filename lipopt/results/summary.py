"""What a result guarantees, and under what assumptions, in words."""

import decimal
import math
import textwrap
from collections.abc import Iterable

import numpy as np

from lipopt.data.random_noise import RandomNoise
from lipopt.problems import Problem
from lipopt.rules.smooth import ASSUMED_SLOPE, assumes_slope

# Fits a window of 120 columns, with room for a prompt.
_LINE = 110


def outward(lower: float, upper: float) -> str:
    """An interval as text, rounded outward, with enough digits to show its width."""
    width = upper - lower
    size = max(abs(lower), abs(upper))
    digits = min(max(6, 2 + math.ceil(math.log10(size / width))), 12) if 0 < width < math.inf else 6
    ends = (
        float(decimal.Context(digits, direction).create_decimal(end + 0.0))
        for end, direction in ((lower, decimal.ROUND_FLOOR), (upper, decimal.ROUND_CEILING))
    )
    return f"[{', '.join(format(end, f'.{digits}g') for end in ends)}]"


def at_least(value: float, digits: int = 6) -> str:
    """A lower bound as text, rounded down."""
    return f"{float(decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(repr(float(value)))):.{digits}g}"


def at_most(value: float, digits: int = 6) -> str:
    """An upper bound as text, rounded up."""
    return f"{float(decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(repr(float(value)))):.{digits}g}"


def guarantee(confidence: float | None, estimated: bool) -> str:
    """How surely a result holds."""
    if confidence is None:
        return "as an estimate" if estimated else "guaranteed"
    return f"{'approximately, ' * estimated}with confidence {confidence:.6g}"


def paragraph(headline: str, notes: Iterable[str]) -> str:
    """A headline with indented notes."""
    wrap = textwrap.TextWrapper(_LINE, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join([textwrap.fill(headline, _LINE), *map(wrap.fill, notes)])


def standing_assumptions(problem: Problem) -> list[str]:
    """What every bound on `problem` assumes besides its function class, as phrases."""
    assumptions = ["the state is Markov, so nothing outside it affects what follows"]
    if problem.random_noise:
        assumptions += _of_random_systems(problem.random_noise)
    elif problem.noise:
        assumptions.append(f"errors are within {problem.noise!r}")
    else:
        exact = "exact but for its rounding" if problem.data.rounding else "exact"
        assumptions.append(f"the system is deterministic and the log {exact}")
    if problem.reward_range is not None:
        assumptions.append("rewards lie in [{:g}, {:g}]".format(*problem.reward_range))
    if problem.value_range is not None:
        assumptions.append("returns lie in [{:g}, {:g}]".format(*problem.value_range))
    if not problem.may_terminate:
        assumptions.append("no episode can terminate")
    if assumes_slope(problem.function_class.conditions(problem.setting())):
        assumptions.append(ASSUMED_SLOPE)
    return assumptions


def _of_random_systems(noise: RandomNoise) -> list[str]:
    phrases = [
        "the logger used nothing unlogged that affects outcomes",
        "no row is a copy, or was kept for its outcome",
        "no logged state or action depends on another row's noise" if noise.independent else "rows are in time order",
        "the policy and the class were fixed without this log (data.split keeps a part for that)",
    ]
    if noise.reward is not None:
        phrases.append(f"rewards are sub-Gaussian with scale {noise.reward:g}")
    if noise.deterministic_dynamics:
        phrases.append("the state and action decide what follows")
    elif noise.next_state is not None:
        largest = np.max(noise.next_state)
        phrases.append(f"next states have Gaussian noise of deviation up to {largest:g}, which never decides an ending")
    return phrases

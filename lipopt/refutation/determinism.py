"""The direct test of determinism: two rows with one state and action must have one outcome."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.data.noise import Noise
from lipopt.errors import AssumptionError
from lipopt.geometry.points import Points
from lipopt.problems import Problem
from lipopt.system.bellman import BellmanSystem

# Rounded pairs that look alike can differ. Their outcomes may then differ this many times more, each against its range.
_MAGNIFICATION = 100

_REMEDIES = (
    "No constant fits. If the system is random, say so with noise=RandomNoise(...). If the log has errors, declare "
    "them with noise=Noise(...). If the state leaves out something that matters, such as a velocity or the time, it "
    "is not Markov: add what is missing."
)


def refute_determinism(problem: Problem, system: BellmanSystem) -> None:
    """Raise if two rows repeat a state and action, and their outcomes differ by more than the log's errors allow."""
    data = problem.data
    noise = problem.bounded_noise
    if noise.state.any() or noise.action.any():
        return
    rows, firsts = system.anchors.repeats()
    if not len(rows):
        return
    rounding = data.generous_rounding
    errors = rounding + noise
    leeway = twins_leeway(system.anchors, rounding)
    outcomes = [("rewards", data.rewards, errors.reward)]
    if not problem.one_step:
        outcomes.append(("flags for termination", data.terminated.astype(np.float64), 0.0))
        # Nothing follows a terminated row, so its next state can be anything.
        ahead = np.where(data.terminated[:, None], np.nan, data.next_states)
        outcomes += [(f"next states (coordinate {c})", ahead[:, c], error) for c, error in enumerate(errors.next_state)]
    for name, column, error in outcomes:
        extent = np.fmax.reduce(column) - np.fmin.reduce(column)
        allowed = 2 * (error + leeway * extent)
        values = column[rows]
        spreads = np.fmax.reduceat(values, firsts) - np.fmin.reduceat(values, firsts)
        if (broken := np.flatnonzero(spreads > allowed)).size:
            edges = np.append(firsts, len(rows))
            group = slice(edges[broken[0]], edges[broken[0] + 1])
            raise _refutation(name, rows[group], values[group], bool(noise))


def twins_leeway(anchors: Points, rounding: Noise) -> float:
    """The part of its own range by which an outcome can move, between points that only rounding has made equal."""
    errors = np.append(rounding.state, rounding.action)
    ranges = np.ptp(anchors.joined, axis=0)
    return _MAGNIFICATION * float(np.divide(errors, ranges, out=np.zeros_like(errors), where=ranges > 2 * errors).sum())


def _refutation(name: str, rows: Indices, values: Floats, noisy: bool) -> AssumptionError:
    first, second = sorted((np.nanargmin(values), np.nanargmax(values)), key=lambda place: rows[place])
    claim = "the declared noise" if noisy else "that the system is deterministic"
    return AssumptionError(
        f"The data refute {claim}. Rows {rows[first]} and {rows[second]} have the same state and action, but their "
        f"{name} are {float(values[first])} and {float(values[second])}. {_REMEDIES}",
        (rows[first], rows[second]),
    )

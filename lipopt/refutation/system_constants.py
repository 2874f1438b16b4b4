"""The direct test of system constants: two nearby rows must have nearby outcomes."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices, times
from lipopt.classes import LipschitzSystem
from lipopt.data.noise import Noise
from lipopt.errors import AssumptionError
from lipopt.geometry.metrics import PerAction
from lipopt.geometry.neighbors import near_order
from lipopt.geometry.points import Points
from lipopt.problems import Problem
from lipopt.system.bellman import BellmanSystem

# Up to here every pair is compared, about 45,000 in all.
_ALL_PAIRS_ROWS = 300
# Small leaves keep rows that are adjacent in the tree's order near each other.
_LEAF = 8
# Pairs compared at once, so that memory does not grow with the log.
_CHUNK = 1 << 16
# Distances are rounded, and a constant that holds exactly must pass.
_ROUND_UP = 1 + 1e-9
# Policies often compute in single precision.
_POLICY_ROUNDING = 1e-6


def refute_system_constants(problem: Problem, system: BellmanSystem) -> None:
    """Raise if two neighbouring rows, or the policy at two neighbouring states, break a stated constant."""
    if not problem.system_constants:
        return
    rounding = problem.data.generous_rounding
    noise = rounding + problem.bounded_noise
    first, second = neighbouring_pairs(system.anchors)
    for constants in problem.system_constants:
        for start in range(0, len(first), _CHUNK):
            rows = first[start : start + _CHUNK], second[start : start + _CHUNK]
            _compare_rows(problem, constants, rows, noise)
    _compare_actions(problem, system, first, second)


def neighbouring_pairs(anchors: Points) -> tuple[Indices, Indices]:
    """Every pair of a small log; otherwise the pairs that are close in the order of a k-d tree."""
    if len(anchors) <= _ALL_PAIRS_ROWS:
        first, second = np.triu_indices(len(anchors), 1)
        return first, second
    order = near_order(anchors.joined, _LEAF)
    affordable = min(len(order), _ALL_PAIRS_ROWS**2 // len(order))
    gaps = range(1, max(4, affordable))
    return np.concatenate([order[:-gap] for gap in gaps]), np.concatenate([order[gap:] for gap in gaps])


def _apart(values: Floats, rows: tuple[Indices, Indices]) -> Floats:
    offsets = values.take(rows[0], axis=0) - values.take(rows[1], axis=0)
    # Squares would leave the range of floats for very small or large units.
    exponent = np.frexp(np.abs(offsets).max(initial=0.0))[1]
    offsets = np.ldexp(offsets, -exponent)
    lengths: Floats = np.ldexp(np.sqrt(np.einsum("kc,kc->k", offsets, offsets)), exponent)
    return lengths


def _pair_error(error: Floats) -> float:
    """How much a distance between two rows can be off, if each coordinate of each is off by `error`."""
    return 2 * float(np.hypot.reduce(error))


def _compare_rows(
    problem: Problem,
    constants: LipschitzSystem,
    rows: tuple[Indices, Indices],
    noise: Noise,
) -> None:
    data = problem.data
    states, actions = _apart(data.states, rows), _apart(data.actions, rows)
    comparable = actions == 0 if isinstance(constants.metric_for(problem.setting()), PerAction) else True
    for name, outcome, values, (by_state, by_action), error in (
        ("dynamics", "next_state", data.next_states, constants.dynamics_pair, _pair_error(noise.next_state)),
        ("reward", "reward", data.rewards[:, None], constants.reward_pair, 2 * noise.reward),
    ):
        with np.errstate(over="ignore"):
            from_states = times(by_state, states + _pair_error(noise.state))
            from_actions = times(by_action, actions + _pair_error(noise.action))
            allowed = (from_states + from_actions + error) * _ROUND_UP
        found = _apart(values, rows)
        excess = np.where(comparable, found - allowed, 0.0)
        k = excess.argmax()
        if excess[k] > 0:
            pair = sorted(int(side[k]) for side in rows)
            raise AssumptionError.with_causes(
                f"The data refute the {name} constant {getattr(constants, name)}. Rows {pair[0]} and {pair[1]} are "
                f"{states[k]:.6g} apart in state and {actions[k]:.6g} in action, so their {outcome.replace('_', ' ')}s "
                f"can differ by {allowed[k]:.6g}, but they differ by {found[k]:.6g}.",
                pair,
            )


def _compare_actions(problem: Problem, system: BellmanSystem, first: Indices, second: Indices) -> None:
    queries = system.layers[0].successors
    constant = problem.policy.lipschitz
    if not problem.policy.deterministic or constant is None or not len(queries) or not len(first):
        return
    rows = first[:_CHUNK], second[:_CHUNK]
    points = queries.points
    states, actions = _apart(points.states, rows), _apart(points.actions, rows)
    size = np.abs(points.actions).max() + constant * np.abs(points.states).max()
    rounding = _POLICY_ROUNDING * size * np.sqrt(points.dims)
    excess = actions - constant * states - rounding
    k = excess.argmax()
    if excess[k] > 0:
        pair = sorted(int(side[k]) for side in rows)
        raise AssumptionError(
            f"The policy's Lipschitz constant {constant:g} is too small. The next states of rows {pair[0]} and "
            f"{pair[1]} are {states[k]:.6g} apart, and its actions there differ by {actions[k]:.6g}. "
            "Try a larger constant.",
            pair,
        )

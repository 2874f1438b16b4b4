"""How many atoms stand for the policy after each row.

A row's slack widens the interval in proportion to the flow through that row, and most rows of a large log get almost
none. So walkers follow the policy from one nearest row to the next, and the rows that they visit get most of the atoms.
Any such grades give a valid interval: poor ones only cost width.
"""

import itertools
import math

import numpy as np

from lipopt._utils.arrays import Floats, Indices, geometric_sum
from lipopt.geometry.neighbors import nearest
from lipopt.geometry.points import Points
from lipopt.policies.base import Policy, Usage
from lipopt.policies.gaussian import ALWAYS_AFFORDABLE, Gaussian
from lipopt.policies.graded import GradedGaussian, Grades
from lipopt.problems import Problem
from lipopt.system.bellman import BellmanSystem

# Fewer queries than this are solved in under a second in any case.
_WORTH_GRADING = 400_000
# The walkers' steps, for each row of the log and at the least.
_STEPS_PER_ROW = 2
_LEAST_STEPS = 50_000
# Over a longer horizon there would be too few walkers to find every place where the policy can settle.
_LONGEST_WALK = 1000
# Over a shorter one, the few rows that a bound leans on do not average out the walkers' errors.
_SHORTEST_WALK = 4
# This part of the walkers starts from the log's own states, so that rows off the starts' flow are not all coarse.
_FROM_THE_LOG = 0.1
# The walk ends when this part of the walkers is left.
_LAST_WALKERS = 0.05
# A bound does not always lean on the nearest row, so each step counts for this many.
_NEIGHBOURS = 2
# Over 27 trial problems, grades cost 1% at most where the interval had this part of the width that was foreseen.
_AS_FORESEEN = 0.91
# The coarsest resolution has two atoms. One would have nearly twice their slack, and save little.
_COARSEST = 1


def graded_by_flow(problem: Problem, even: Policy, usage: Usage) -> Policy:
    """The prepared policy `even`, with a number of atoms for each row if that gives as little slack with fewer."""
    stated = problem.policy
    if not isinstance(stated, Gaussian) or stated.atoms is not None:
        return even
    continuing = np.flatnonzero(~problem.data.terminated)
    even_queries = even.atoms_per_state * len(continuing)
    if even_queries < _WORTH_GRADING or not _follows_nearest_rows(problem):
        return even
    resolutions = list(stated.resolutions(usage))[_COARSEST:]
    ladder = [each.policy for each in resolutions]
    atoms = np.array([each.atoms_per_state for each in ladder])
    if even.atoms_per_state not in atoms[1:]:
        return even
    errors = np.array([each.error for each in resolutions])
    flow, gap = _walk(problem, usage.anchors, even)
    flow = flow.take(continuing)
    steps = 1 + flow.sum()
    flow /= flow.sum()

    own = atoms.tolist().index(even.atoms_per_state)
    levels = _levels(flow, atoms, errors, errors[own], even_queries)
    if flow @ errors[levels] > errors[own]:
        return even
    # On a large log, the even atoms were held back by their cost.
    sufficient = next((each.error for each in resolutions if each.suffices), 0.0)
    affordable = _levels(flow, atoms, errors, sufficient, ALWAYS_AFFORDABLE * len(continuing))
    states = problem.data.next_states[continuing]
    detour = steps * (gap + errors[own])
    grades = Grades.of(tuple(each.atoms for each in ladder), states, np.maximum(levels, affordable), detour)
    return GradedGaussian.of(stated, ladder[own].atoms, grades)


def graded_like(problem: Problem, known: Policy) -> Problem:
    """`problem`, with the numbers of atoms of the policy `known` if that has grades."""
    if isinstance(known, GradedGaussian) and isinstance(problem.policy, Gaussian):
        return problem.replace(policy=GradedGaussian.of(problem.policy, known.atoms, known.grades))
    return problem


def grades_may_cost_width(system: BellmanSystem, width: float) -> bool:
    """Whether the same atoms at every row may narrow an interval of this `width`.

    One that is narrower than the nearest rows alone would give leans on rows that the walkers do not visit.
    """
    if not isinstance(system.policy, GradedGaussian):
        return False
    slope = np.mean([layer.conditions[0].rule.plain_slope or 0.0 for layer in system.layers])
    return bool(width < _AS_FORESEEN * 2 * slope * system.policy.grades.detour)


def _follows_nearest_rows(problem: Problem) -> bool:
    """Whether a bound can lean on the rows nearest to its queries, for a number of steps that walkers can follow."""
    first, *others = problem.function_class.conditions(problem.setting())
    by_distance = first.rule.plain_slope is not None and not first.baselines and not others
    return by_distance and _SHORTEST_WALK <= _mean_steps(problem) <= _LONGEST_WALK


def _mean_steps(problem: Problem) -> float:
    """Σ γ^t over the steps that have a successor."""
    gamma = problem.gamma
    return gamma / (1 - gamma) if problem.steps is None else gamma * float(geometric_sum(gamma, problem.steps - 1))


def _walk(problem: Problem, anchors: Points, policy: Policy) -> tuple[Floats, float]:
    """Estimates of the discounted visits to each row, (n,) and never 0, and of the mean distance to the nearest."""
    data = problem.data
    rng = np.random.default_rng(0)
    walkers = math.ceil(max(_STEPS_PER_ROW * len(data), _LEAST_STEPS) / (1 + _mean_steps(problem)))
    states = rng.choice(problem.initial_states, walkers, p=problem.start_weights)
    logged = rng.random(walkers) < _FROM_THE_LOG
    states[logged] = rng.choice(data.states, np.count_nonzero(logged))

    visited = []
    gaps = []
    alive = float(walkers)
    for _ in range(problem.steps - 1) if problem.steps else itertools.count():
        queries = Points.of(states, policy.sample(states, data.actions.shape[1], rng))
        near, distances = nearest(problem.metric, queries, anchors, _NEIGHBOURS)
        visited.append(near.ravel())
        gaps.append(distances[:, 0])
        # Discounting ends a part of the walks at each step, so that every visit counts alike.
        alive *= problem.gamma
        rows = near[np.arange(len(near)), rng.integers(_NEIGHBOURS, size=len(near))]
        rows = rows[rng.random(len(rows)) < problem.gamma]
        states = data.next_states[rows[~data.terminated[rows]]]
        if not len(states) or alive < _LAST_WALKERS * walkers:
            break
    visits = np.bincount(np.concatenate(visited), minlength=len(data)).astype(np.float64)
    # The rows that were missed have about as much flow as those that were met once (Good, 1953).
    missed = visits == 0
    visits[missed] = min(1.0, (1 + np.sum(visits == 1)) / (1 + missed.sum()))
    return visits / (_NEIGHBOURS * walkers), float(np.concatenate(gaps).mean())


def _levels(flow: Floats, atoms: Indices, errors: Floats, aim: float, budget: int) -> Indices:
    """Each row's resolution: the fewest `atoms` that bring the flow's mean error to `aim`, or the best within `budget`.

    Rows take finer levels in the order of the error that each further atom removes.
    """
    values, kinds, counts = np.unique(flow, return_inverse=True, return_counts=True)
    # Were a later step to gain more for its atoms than an earlier one, it would be taken out of turn.
    rates = np.minimum.accumulate(-np.diff(errors) / np.diff(atoms))
    order = np.argsort(-np.outer(values, rates), axis=None, kind="stable")
    kind, step = np.divmod(order, len(rates))
    spent = len(flow) * atoms[0] + np.cumsum(counts[kind] * np.diff(atoms)[step])
    error = errors[0] + np.cumsum(counts[kind] * values[kind] * np.diff(errors)[step])
    taken = min(np.count_nonzero(error > aim) + 1, np.count_nonzero(spent <= budget))
    return np.bincount(kind[:taken], minlength=len(values))[kinds]

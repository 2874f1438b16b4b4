"""From the proof that a program is infeasible to a few transitions that are in conflict."""

from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.errors import AssumptionError, SolverError
from lipopt.formulations.point_value import point_values
from lipopt.policies.base import Queries
from lipopt.rules.constraints import Spanned
from lipopt.solvers.lp.backends.base import Status
from lipopt.solvers.lp.row_generation import Generation
from lipopt.system.bellman import BellmanSystem
from lipopt.system.subset import deletion_filter, subsystem

_MOST_NAMED = 12
_MOST_TRIED = 256
_TOLERANCE = 1e-7
_FEATURES = " Powers of a coordinate that is far from 0 can round to the same feature, so centre it first."


def refutation(system: BellmanSystem, weights: Floats, runtime: Runtime) -> AssumptionError:
    """The error for an infeasible system. `weights` (layers, n) is each Bellman row's part in the proof."""
    transitions = _trimmed(system, ranked_rows(weights), runtime)
    rules = (condition.rule for condition in system.layers[0].conditions)
    has_features = any(isinstance(rule, Spanned) and not rule.in_ball for rule in rules)
    has_facts = any(each.rule.is_fact for each in system.layers[0].conditions)
    return AssumptionError(
        f"The data refute the function class: no function in it meets the Bellman equation at rows "
        f"{listing(transitions)}. Try a wider class (smallest_consistent_constant gives the least constant that "
        "could fit), declare the log's errors with noise=Noise(...), or check that these rows are real transitions."
        + _FEATURES * has_features
        + " Check Known too." * has_facts,
        transitions,
    )


def ranked_rows(weights: Floats) -> Indices:
    """The transitions that have a part in a proof, heaviest first, or all of them if the solver gave none."""
    totals = weights.sum(axis=0)
    return np.argsort(-totals, kind="stable")[: np.count_nonzero(totals > 1e-12 * totals.max()) or len(totals)]


def listing(transitions: Indices) -> str:
    more = f" and {len(transitions) - _MOST_NAMED:,} more" if len(transitions) > _MOST_NAMED else ""
    return f"{transitions[:_MOST_NAMED].tolist()}{more}"


def _trimmed(system: BellmanSystem, ranked: Indices, runtime: Runtime) -> Indices:
    """A part of `ranked` that is still in conflict: the shortest of a few prefixes, less every one not needed."""
    count = 2
    while count < min(len(ranked), _MOST_TRIED + 1) and not _conflict(system, ranked[:count], runtime):
        count *= 2
    transitions = ranked[:count] if count <= _MOST_TRIED else ranked
    return deletion_filter(transitions, lambda others: _conflict(system, others, runtime))


def _conflict(system: BellmanSystem, transitions: Indices, runtime: Runtime) -> bool:
    if runtime.expired():
        return False
    formulation = point_values(_restricted(system, np.sort(transitions)))
    generation = Generation(formulation, formulation.seed())
    try:
        for _ in generation.solutions(np.zeros(len(formulation.columns)), _TOLERANCE, runtime):
            pass
    except SolverError:
        return False
    return generation.status is Status.INFEASIBLE


def _restricted(system: BellmanSystem, transitions: Indices) -> BellmanSystem:
    """The system of these transitions alone, which ascend, and of one start query."""
    starts = Queries.at(system.starts.points[:1])
    return replace(subsystem(system, transitions), starts=starts, start_weights=np.ones(1))

"""The best weights for independent anchors, from the cone program itself, where that is small enough to write out.

The least of sup ⟨m, Q⟩ + sup ⟨−m, Q⟩ + 2 k ‖σ w‖ over w is, by duality, the most that two functions of the class can
differ in return while their Bellman residuals differ by at most 2 k σ in norm. The multipliers of those residuals are
the weights. This is Donoho's modulus of continuity.
"""

import warnings
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.geometry.points import Points
from lipopt.methods.weighting.imbalance.measure import Measure
from lipopt.methods.weighting.imbalance.programs import imbalance_system
from lipopt.system.bellman import BellmanSystem

# Clarabel takes a few seconds for so many rows on pairs of points, or so many values in a span.
_MOST_PAIRS = 50_000
_MOST_SPANNED = 2000


def is_small(system: BellmanSystem) -> bool:
    counts = [len(_layer_points(system, time)[0]) for time in range(len(system.layers)) if _may_be_small(system)]
    if all(each.rule.is_span for each in system.layers[0].conditions):
        return 0 < sum(counts) <= _MOST_SPANNED
    return 0 < sum(count**2 for count in counts) <= _MOST_PAIRS


def _may_be_small(system: BellmanSystem) -> bool:
    return len(system.anchors) * len(system.layers) <= _MOST_SPANNED


def cone_weights(system: BellmanSystem, scales: Floats, quantile: float) -> Floats | None:
    """The weights (layers, n) that minimise the width if the noise term is `quantile` ‖σ w‖, if there are any."""
    import cvxpy

    unit = float(scales.max())
    constraints: list[Any] = []
    at_anchors = []
    at_queries: dict[int, Any] = {}
    for time in range(len(system.layers)):
        points, places = _layer_points(system, time)
        first, second = (_member(system, time, points, constraints) for _ in range(2))
        difference = (first - second) / (2 * unit)
        at_anchors.append(difference[places[0]])
        own = [index for index, (layer, _) in enumerate(system.query_sets()) if layer == time]
        at_queries |= {index: difference[place] for index, place in zip(own, places[1:], strict=True) if len(place)}
    sizes = cvxpy.Variable(len(system.anchors))
    residuals = cvxpy.Variable((len(system.layers), len(system.anchors)))
    definitions = []
    for time, values in enumerate(at_anchors):
        ahead = system.gamma * (system.transition_matrix(time) @ at_queries[time + 1]) if time + 1 in at_queries else 0
        definitions.append(values - ahead == residuals[time])
        constraints.append(cvxpy.abs(residuals[time]) <= scales[time] / unit * sizes)
    constraints += [*definitions, cvxpy.norm(sizes) <= quantile]
    program = cvxpy.Problem(cvxpy.Maximize(system.mu @ at_queries[0]), constraints)
    try:
        with warnings.catch_warnings(action="ignore"):
            program.solve(cvxpy.CLARABEL, max_threads=1)
    except cvxpy.SolverError:
        return None
    if program.status not in cvxpy.settings.SOLUTION_PRESENT:
        return None
    weights = np.array([definition.dual_value for definition in definitions])
    # An interior point leaves a trace of weight on every row.
    return np.where(np.abs(weights) > 1e-7 * np.abs(weights).max(), weights, 0.0)


def _layer_points(system: BellmanSystem, time: int) -> tuple[Points, list[Indices]]:
    """The distinct points of one layer, and the places among them of its anchors and of each of its sets of queries."""
    from lipopt.formulations.point_value import distinct_points

    queried = (queries.points for layer, queries in system.query_sets() if layer == time)
    return distinct_points((system.anchors, *queried))


def _member(system: BellmanSystem, time: int, points: Points, constraints: list[Any]) -> Any:
    """A cvxpy variable for a function of the class at `points`, whose constraints are added to `constraints`."""
    from lipopt.formulations.export.forms import full_program

    measure = Measure(points, np.ones(len(points)), 1.0)
    program = full_program(imbalance_system(system, system.layers[time], measure), "points").to_cvxpy()
    constraints += program.constraints
    return program.var_dict["Q"][: len(points)]

"""The reduced program: one variable for each query, and the anchors eliminated.

    maximise μ·v   subject to   v_k ≤ high,   v_k ≤ c(z_k, x_j) + r_j + slack_j + γ P_j v   for all k and j.

A smooth class adds a gradient g_k at each query, and the rows of the second-order envelope:

    v_k + g_k·(x_j − z_k) − M/2 ‖x_j − z_k‖² ≤ r_j + slack_j + γ P_j v.
"""

import numpy as np

from lipopt.formulations.building.formulation import Formulation, UnsupportedFormError
from lipopt.formulations.building.rows import Values
from lipopt.formulations.separation.families import CostRows, TangentRows
from lipopt.rules.base import Condition
from lipopt.rules.smooth import smooth_conditions
from lipopt.system.bellman import BellmanSystem


def reduced(system: BellmanSystem, present_values: bool = False) -> Formulation:
    """The reduced program of `system`. With `present_values`, the variables of step t are γ^t v."""
    if system.equality:
        raise UnsupportedFormError(
            'The reduced and path forms hold the Bellman rows from one side, so they cannot take bellman="equality" '
            'or a class without an envelope. Use form="points".'
        )
    formulation = Formulation(system)
    sets = system.query_sets()
    names = []
    for index, (time, queries) in enumerate(sets):
        worth = system.gamma**time if present_values and len(queries) else 1.0
        names.append(formulation.name("v", time) if index else "v_start")
        columns = formulation.columns.add(names[-1], len(queries), upper=worth * system.layers[time].high)
        formulation.queries.append(Values.plain(queries.points, columns, 1 / worth))
        if len(queries):
            formulation.columns.points[names[-1]] = queries.points.joined
    for index, ((time, _), heads) in enumerate(zip(sets, formulation.queries, strict=True)):
        if len(heads):
            _add_envelopes(formulation, time, heads, "" if index else "start_")
    return formulation


def _backups(formulation: Formulation, time: int) -> Values:
    """r + slack + γ P v at the anchors of layer `time`."""
    system = formulation.system
    ahead = formulation.queries[time + 1]
    layer = system.layers[time]
    count = len(system.anchors)
    weights = system.gamma * layer.successors.weights * ahead.weights
    sources = time * count + np.arange(count)
    return Values(
        system.anchors, layer.successors.owners, ahead.columns, weights, system.rewards + layer.slack, sources, count
    )


def _add_envelopes(formulation: Formulation, time: int, queries: Values, prefix: str) -> None:
    layer = formulation.system.layers[time]
    if not all(condition.rule.has_envelope for condition in layer.conditions):
        raise UnsupportedFormError('This function class has no envelope, and so no reduced form. Use form="points".')
    backups = _backups(formulation, time)

    def residuals(condition: Condition) -> tuple[Values, Values]:
        return queries.less(condition.offset(queries.points)), backups.less(condition.offset(backups.points))

    for condition, cost in layer.costs:
        family = CostRows(cost, *residuals(condition), formulation.kept_pairs)
        formulation.families[formulation.name(f"{prefix}envelope", time)] = family
    for condition, rule, limit in smooth_conditions(layer.conditions):
        name = formulation.name(f"{prefix}gradient", time)
        bends = -np.inf, rule.constant / 2
        tangents = TangentRows(name, formulation.columns, *residuals(condition), rule.metric, *bends, limit=limit)
        formulation.families[formulation.name(f"{prefix}smooth", time)] = tangents

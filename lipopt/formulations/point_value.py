"""The point-value program: one variable for Q at each distinct anchor or query, in each layer.

    maximise μ·Q   subject to the class's rows,   Q ≤ high,   Q(x_i) ≤ r_i + slack_i + γ P_i Q.

With equality, the Bellman rows and the range also bind from below.
"""

from dataclasses import dataclass
from functools import partial, singledispatch
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices, times
from lipopt._utils.rows import equal_rows
from lipopt.errors import InputError, SolverError
from lipopt.formulations.building.basis_rounding import allow_for_basis_rounding
from lipopt.formulations.building.cone_rows import Nonlinear, natural_units, perspective
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import Batch, Terms, Values, single_columns
from lipopt.formulations.separation.families import CostRows, Listed, SpanRows, TangentRows
from lipopt.geometry.metrics import Norm
from lipopt.geometry.neighbors import nearest
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition, Cost, Rule
from lipopt.rules.constraints import Constrained, Constraints, Convexity, Pinned, Spanned
from lipopt.rules.smooth import Curvature, gradient_limit
from lipopt.system.bellman import BellmanSystem

# The faster ways load numba, which a program below these sizes is spared.
_SIFTED_ROWS = 1000
_BLENDED_CONVEX_POINTS = 200
_BLENDED_SMOOTH_POINTS = 1000
# Anchors nearer than this share of the log's range fix a slope between them, which blends lose in rounding.
_TWIN_GAP = 1e-4
# Chance gives fewer anchors than this a twin, and so few do no harm.
_TWIN_SHARE = 0.01


def point_values(system: BellmanSystem, free_scale: bool = False, *, sifted: bool = True) -> Formulation:
    """The point-value program of `system`. With `free_scale`, one more variable multiplies the class's constants.

    If `sifted`, a solver may be spared the values that do not matter to the optimum, and a smooth class's gradients.
    """
    formulation = _blank(system) if sifted else Formulation(system)
    formulation.may_blend_smooth = sifted and not free_scale
    if free_scale:
        formulation.scale = int(formulation.columns.add("scale", 1, lower=0.0)[0])
    times, sets = zip(*system.query_sets(), strict=True)
    query_columns: dict[int, Indices] = {}
    for time, layer in enumerate(system.layers):
        own = [index for index, at in enumerate(times) if at == time]
        points, places = layer_points(system, time)
        name = formulation.name("Q", time)
        columns = formulation.columns.add(name, len(points), layer.low if system.equality else -np.inf, layer.high)
        formulation.columns.points[name] = points.joined
        formulation.anchors.append(columns[places[0]])
        query_columns |= {index: columns[place] for index, place in zip(own, places[1:], strict=False)}
        for condition in layer.conditions:
            add_condition(formulation, time, condition, Values.plain(points, columns, anchors=int(places[0].max()) + 1))
    formulation.queries = [Values.plain(queries.points, query_columns[index]) for index, queries in enumerate(sets)]
    for time, columns in enumerate(formulation.anchors):
        formulation.families[formulation.name("bellman", time)] = Listed(_bellman_rows(formulation, time, columns))
    if not free_scale:
        allow_for_basis_rounding(formulation)
    return formulation


def layer_points(system: BellmanSystem, time: int) -> tuple[Points, list[Indices]]:
    """The distinct points of one layer, and where among them its anchors, its sets of queries and its facts are."""
    arriving = (system.starts,) * (time == 0) + tuple(
        system.layers[earlier].successors
        for earlier in (time - 1, time)
        if earlier >= 0 and system.following(earlier) == time
    )
    known = (each.rule.points for each in system.layers[time].conditions if isinstance(each.rule, Pinned))
    members = (system.anchors, *(queries.points for queries in arriving), *filter(len, known))
    # Layers and sides that share their points also share the features and constraints computed there.
    return system.starts.points.remember(members, partial(distinct_points, members))


def refuse_void_constraints(system: BellmanSystem) -> None:
    """Raise if a user's constraint is about no point of the program, at any step."""
    void: dict[object, frozenset[str]] = {}
    for time, layer in enumerate(system.layers):
        points = layer_points(system, time)[0]
        for rule in (each.rule for each in layer.conditions if isinstance(each.rule, Constrained)):
            # Constraints between points have nothing to say about a single one.
            names = _constraints_at(rule, points).void if len(points) > 1 else frozenset()
            void[rule.constraints] = names & void.get(rule.constraints, names)
    if names := frozenset().union(*void.values()):
        raise InputError(
            f"{min(names)} is about none of the program's points, and so would change nothing. Those are the log's "
            "pairs and the policy's queries. To speak of another, add it with `& Known(states, actions, lower, upper)`."
        )


def _constraints_at(rule: Constrained, points: Points) -> Constraints:
    return points.remember(rule.constraints, lambda: rule.constraints(points))


def _blank(system: BellmanSystem) -> Formulation:
    spans = all(each.rule.is_span for layer in system.layers for each in layer.conditions)
    if not spans or len(system.anchors) * len(system.layers) < _SIFTED_ROWS:
        return Formulation(system)
    from lipopt.formulations.separation.spans import Sifted

    return Sifted(system)


def distinct_points(members: tuple[Points, ...]) -> tuple[Points, list[Indices]]:
    """The distinct points of several sets, in order of first appearance, and where each set's points are."""
    joined = np.concatenate([each.joined for each in members])
    firsts, places = equal_rows(joined)
    points = Points(joined[firsts], members[0].state_dims)
    return points, np.split(places, np.cumsum([len(each) for each in members[:-1]]))


def _bellman_rows(formulation: Formulation, time: int, anchors: Indices) -> Batch:
    system = formulation.system
    layer = system.layers[time]
    each = np.arange(len(anchors))
    ahead = Terms(layer.successors.owners, formulation.queries[time + 1].columns, layer.successors.weights)
    terms = [Terms(each, anchors, np.ones(len(each))), ahead.times(-system.gamma)]
    lower = -layer.slack if system.equality else -np.inf
    return Batch.of(terms, each, lower, layer.slack, system.rewards, time * len(each) + each)


def add_condition(formulation: Formulation, time: int, condition: Condition, q: Values) -> None:
    """Add the rows, and any variables, by which one condition limits the values `q` of layer `time`."""
    _add_rule(condition.rule, formulation, time, q.less(condition.offset(q.points)), condition)


@singledispatch
def _add_rule(rule: Rule, formulation: Formulation, time: int, values: Values, condition: Condition) -> None:
    """The rows of each kind of rule are registered below, since rules must not import the programs."""
    raise SolverError(f"No program is known for a class whose rule is a {type(rule).__name__}.")


@_add_rule.register
def _add_pairs(rule: Cost, formulation: Formulation, time: int, values: Values, condition: Condition) -> None:
    formulation.families[formulation.name("pairs", time)] = CostRows(rule, values, values, formulation.kept_pairs)
    if formulation.system.equality and rule.is_local:
        negated = values.negated()
        falls = CostRows(rule.mirrored(), negated, negated, formulation.kept_pairs)
        formulation.families[formulation.name("pairs", time)] = falls


@_add_rule.register
def _add_smooth(rule: Curvature, formulation: Formulation, time: int, values: Values, condition: Condition) -> None:
    name = formulation.name("gradient", time)
    bends = -rule.constant / 2, rule.constant / 2
    limit = gradient_limit(condition, rule, formulation.system.layers[time].conditions)
    large = len(values) * len(formulation.system.layers) >= _BLENDED_SMOOTH_POINTS
    # With slack, as on a rounded log, blends can take far longer than gradients to reach a finite bound.
    exact = not formulation.system.layers[time].slack.any()
    suits = formulation.may_blend_smooth and large and exact
    blended = suits and not _is_crowded(formulation.system.anchors, rule.metric)
    if blended:
        formulation.fallback = partial(point_values, formulation.system, sifted=False)
    family = _tangent_rows(blended)(name, formulation.columns, values, values, rule.metric, *bends, limit=limit)
    formulation.families[formulation.name("smooth", time)] = family


def _is_crowded(anchors: Points, metric: Norm) -> bool:
    """Whether many anchors nearly coincide, as where episodes settle."""
    scales = metric.scales(anchors)
    spans = times(np.where(scales < np.inf, scales, 0.0), np.ptp(metric.coordinates(anchors), axis=0))
    gaps = nearest(metric, anchors, anchors, min(2, len(anchors)))[1][:, -1]
    return bool(((gaps > 0) & (gaps < _TWIN_GAP * spans.max())).mean() > _TWIN_SHARE)


@_add_rule.register
def _add_tangents(rule: Convexity, formulation: Formulation, time: int, values: Values, condition: Condition) -> None:
    name = formulation.name("gradient", time)
    bends = (-np.inf, 0.0) if rule.convex else (0.0, np.inf)
    blended = len(values) >= _BLENDED_CONVEX_POINTS
    family = _tangent_rows(blended)(name, formulation.columns, values, values, rule.metric, *bends)
    formulation.families[formulation.name("tangents", time)] = family


def _tangent_rows(blended: bool) -> type[TangentRows]:
    if not blended:
        return TangentRows
    from lipopt.formulations.separation.blends import BlendRows

    return BlendRows


@_add_rule.register
def _add_span(rule: Spanned, formulation: Formulation, time: int, values: Values, condition: Condition) -> None:
    basis = values.points.remember(rule.basis, lambda: rule.basis(values.points))
    basis = basis._replace(tolerance=rule.factor * basis.tolerance)
    if rule.in_ball and rule.factor == 0:
        basis = basis._replace(values=basis.values[:, :0])
    family = SpanRows(formulation.name(f"{rule.name}_own", time), formulation.columns, values, basis)
    formulation.families[formulation.name(rule.name, time)] = family
    if rule.in_ball and basis.values.size:
        columns = formulation.columns
        # A cone's rows share one scale, so its variables must too.
        columns.units[family.weights] = columns.units[family.weights].min()
        if formulation.scale is None:
            # The ball implies these limits, at which a proof can charge its residuals.
            columns.lower[family.weights] = -rule.factor
            columns.upper[family.weights] = rule.factor
        formulation.nonlinear.append(_Placed(_unit_ball, family.weights, 0.0, 1.0, rule.factor, formulation.scale))


def _unit_ball(weights: Any) -> list[Any]:
    import cvxpy

    return [cvxpy.norm(weights) <= 1]


@_add_rule.register
def _add_facts(rule: Pinned, formulation: Formulation, time: int, values: Values, condition: Condition) -> None:
    places = equal_rows(np.concatenate([values.points.joined, rule.points.joined]))[1][len(values) :]
    rows = single_columns(values.columns[places], rule.lower, rule.upper, -values.constant[places])
    formulation.families[formulation.name("known", time)] = Listed(rows.standing(np.ones(len(rows), bool)))


@_add_rule.register
def _add_constraints(
    rule: Constrained, formulation: Formulation, time: int, values: Values, condition: Condition
) -> None:
    given = _constraints_at(rule, values.points)
    matrix = given.matrix.tocoo()
    count = len(values)
    known = np.append(np.ones(count), np.zeros(matrix.shape[1] - count))
    units = natural_units(given.matrix, known)[count:]
    own = formulation.columns.add(formulation.name(f"{rule.name}_own", time), len(units), units=units)
    columns = np.append(values.columns, own)
    shift = np.append(values.constant, np.zeros(len(own)))
    # The value that a row limits most from above comes first, where a table of origins looks for it.
    order = np.lexsort((-rule.sign * matrix.data, matrix.row))
    terms = Terms(matrix.row[order].astype(np.intp), columns[matrix.col[order]], rule.sign * matrix.data[order])
    lower, upper = (
        np.multiply(limit, rule.factor, out=limit.copy(), where=~given.facts & np.isfinite(limit))
        for limit in (given.lower, given.upper)
    )
    rows = Batch.of([terms], np.arange(len(lower)), lower, upper, -rule.sign * (given.matrix @ shift))
    formulation.families[formulation.name(rule.name, time)] = Listed(rows.standing(given.facts), lazy=True)
    if given.nonlinear is not None:
        formulation.nonlinear.append(
            _Placed(given.nonlinear, columns, shift, rule.sign, rule.factor, formulation.scale)
        )
    if given.nonlinear_facts is not None:
        formulation.nonlinear.append(_Placed(given.nonlinear_facts, columns, shift, rule.sign))


@dataclass(frozen=True, eq=False)
class _Placed:
    """A class's nonlinear constraints on the program's columns, scaled by `factor` and by the column `scale`."""

    constraints: Nonlinear
    columns: Indices
    shift: Floats | float
    sign: float
    factor: float = 1.0
    scale: int | None = None

    def __call__(self, x: Any) -> list[Any]:
        values = self.sign * (x[self.columns] + self.shift)
        if self.scale is None and self.factor > 0:
            return self.constraints(values / self.factor)
        return perspective(self.constraints, values, self.factor * (1.0 if self.scale is None else x[self.scale]))

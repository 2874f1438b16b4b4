"""The result of solving a Bellman system from both sides."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.runtime import Runtime
from lipopt.certificates.check import average_rounding, opposite_values
from lipopt.certificates.pricing import price_choice
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.geometry.metrics import PerAction
from lipopt.geometry.points import Points
from lipopt.methods.bellman.sequences import follow_certificate
from lipopt.policies.base import Queries
from lipopt.policies.graded import GradedGaussian
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds, Certificates, Interval, Side, side_index
from lipopt.results.dual_table import DualTable
from lipopt.results.extremal import Extremal
from lipopt.results.system_bounds import SystemBounds
from lipopt.search.envelope import Envelope
from lipopt.solvers.base import SideResult, Sides, Solver
from lipopt.solvers.lp.solver import LP, require_room
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system, sparing_last_places, variation
from lipopt.system.facts import with_fact_rows

# An interval that keeps this part of the range says next to nothing.
_NO_BETTER = 0.9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BellmanBounds(SystemBounds):
    """Bounds from a class for Q, on a log that is exact or has errors of known size.

    Attributes
    ----------
    sides
        The solver's results. The first is for the mirrored system, so its bound is minus `lower`.
    """

    solver: Solver
    sides: Sides

    @classmethod
    def of(cls, problem: Problem, system: BellmanSystem, sides: Sides, **fields: Any) -> Self:
        """The result that a solver's two `sides` give."""
        for side in sides:
            if side.certificate is not None:
                side.certificate.freeze()
        converged = all(side.converged for side in sides)
        mirrored, upper = (side.bound for side in sides)
        return cls.from_sides(problem, mirrored, upper, system=system, sides=sides, converged=converged, **fields)

    @property
    def rounding(self) -> tuple[float, ...]:
        """The slack that each layer's rows have for the log's rounding. It is empty if the log counts as exact."""
        return self.system.rounding

    @property
    def certificate(self) -> Certificates:
        return Certificates(*(side.certificate or side.dual_certificate for side in self.sides))

    @property
    def relaxation(self) -> str:
        return self.sides[1].relaxation

    @property
    def statistics(self) -> Mapping[str, float]:
        names = dict.fromkeys(name for side in self.sides for name in side.statistics)
        counts = {name: sum(side.statistics.get(name, 0) for side in self.sides) for name in names}
        return {**counts, **super().statistics}

    @property
    def history(self) -> Interval:
        """The bounds after each iteration. A side that finished first repeats its last."""
        runs = [np.array(side.history or (side.bound,)) for side in self.sides]
        longest = max(map(len, runs))
        mirrored, upper = (np.pad(run, (0, longest - len(run)), mode="edge") for run in runs)
        return Interval(-mirrored, upper)

    @property
    def duals(self) -> Interval:
        """The derivative of each bound by each row's reward, (n,) each, from a solver that has them."""
        lower, upper = (side.duals for side in self.sides)
        if lower is None or upper is None:
            raise InputError('This solver gave no duals. Use solver="lp", or influence(bounds).')
        return Interval(*(each.sum(axis=0)[: self.system.logged] for each in (lower, upper)))

    def extremal(self, side: Side = "upper") -> Extremal:
        from lipopt.formulations.point_value import layer_points
        from lipopt.solvers.lp.witness import optimal_values

        system, result = self._side(side)
        if result.bound == math.inf or not result.converged:
            state = "infinite" if result.bound == math.inf else "not converged"
            raise InputError(f"The {side} bound is {state}, so no Q attains it.")
        if self.population_margin is not None:
            raise InputError("extremal needs the bounds from before for_population, whose margin no Q attains.")
        layers = [layer_points(system, time) for time in range(len(system.layers))]
        if result.certificate is None:
            require_room(system)
            with self.solver.runtime() as runtime:
                values = optimal_values(system, self._backend, runtime)
        else:
            values = [self._envelope_at(system, result, points, time) for time, (points, _) in enumerate(layers)]
        rules = [each.rule for each in system.layers[0].conditions]
        sign = 1.0 if side_index(side) else -1.0
        joined = Points(np.concatenate([points.joined for points, _ in layers]), system.anchors.state_dims)
        start_places = layers[0][1][1]
        return Extremal(
            side=side,
            value=sign * min(system.objective(values[0][start_places]), system.layers[0].high),
            states=joined.states,
            actions=joined.actions,
            steps=frozen(np.repeat(np.arange(len(layers)), [len(each) for each in values])),
            values=frozen(sign * np.concatenate(values)),
            in_class=result.certificate is None or (len(rules) == 1 and rules[0].obeys_triangle),
            _evaluate=partial(self._extremal_at, side, values),
        )

    def _extremal_at(
        self, side: Side, values: list[Floats], states: ArrayLike, actions: ArrayLike, time: int
    ) -> Floats:
        """The envelope anywhere, or else an extension of each layer's optimal `values`."""
        from lipopt.solvers.lp.witness import extended

        system, result = self._side(side)
        points = Points.of(*self._as_pairs(states, actions))
        step = self._step(time)
        sign = 1.0 if side_index(side) else -1.0
        if result.certificate is not None:
            return sign * self._envelope_at(system, result, points, step)
        with self.solver.runtime() as runtime:
            return sign * extended(system, values[step], step, points, self._backend, runtime)

    def _envelope_at(self, system: BellmanSystem, side: SideResult, points: Points, time: int) -> Floats:
        return np.minimum(self._upper_bounds(system, side, Queries.at(points), time), system.layers[time].high)

    @property
    def _backend(self) -> str | None:
        return self.solver.backend if isinstance(self.solver, LP) else None

    def dual_table(self, side: Side = "upper") -> DualTable:
        from lipopt.solvers.lp.dual_proofs import traced_rows

        system, result = self._side(side)
        multipliers = result.dual_certificate or result.multipliers
        if multipliers is None or result.bound == math.inf:
            raise InputError(
                f'The {side} bound has no duals. They come with a finite, converged result of solver="lp". '
                "influence(bounds) shows which rows of the log matter to any other."
            )
        return DualTable(side, traced_rows(system, multipliers))

    def _side(self, side: Side) -> tuple[BellmanSystem, SideResult]:
        """The system that was bounded from above for one side, and its result."""
        return (self.system, self.sides[1]) if side_index(side) else (self.system.mirrored(), self.sides[0])

    def best_sequence(self, side: Side = "lower", start: int = 0) -> Indices:
        return follow_certificate(self.system, self.sides[side_index(side)].certificate, start)

    def _bounds_at(self, queries: Queries, time: int) -> Interval:
        own = self._bounds_by_sides(queries, time)
        if not isinstance(self.system.policy, GradedGaussian):
            return own
        # Graded atoms suit the flow from the initial states, and other points can lean on other rows.
        even = self._with_even_atoms._bounds_by_sides(queries, time)
        return Interval(np.maximum(own.lower, even.lower), np.minimum(own.upper, even.upper))

    @cached_property
    def _with_even_atoms(self) -> "BellmanBounds":
        def attempt(system: BellmanSystem) -> BellmanBounds:
            return replace(self, system=system, sides=self.solver.solve_sides(system))

        return sparing_last_places(attempt, self.problem, build_system(self.problem, generous=self.system.generous))

    def _bounds_by_sides(self, queries: Queries, time: int) -> Interval:
        def attempt(system: BellmanSystem) -> Interval:
            if self.system.stated is not self.system:
                system = with_fact_rows(system)
            sides = self.sides if system is self.system else self.solver.solve_sides(system, self.sides)
            slack = variation(system.layers[time]).of_policy(queries)
            mirrored, upper = (
                np.minimum(self._upper_bounds(each, side, queries, time) + slack, each.layers[time].high)
                for each, side in zip((system.mirrored(), system), sides, strict=True)
            )
            if (crossed := np.flatnonzero(-mirrored > upper)).size:
                raise AssumptionError.with_causes(
                    f"The data refute the function class: at point {crossed[0]} the lower bound, "
                    f"{-mirrored[crossed[0]]:.6g}, is above the upper, {upper[crossed[0]]:.6g}."
                )
            return Interval(-mirrored, upper)

        # Extrapolation can magnify the last places of a log into a conflict that the solve did not meet.
        return sparing_last_places(attempt, self.problem, self.system)

    def _upper_bounds(self, system: BellmanSystem, side: SideResult, queries: Queries, time: int) -> Floats:
        """An upper bound on the mean of Q over each owner's queries."""
        if side.certificate is None:
            return np.array([self._solve_from(system, queries, owner, time) for owner in range(queries.count)])
        layer = system.layers[time]
        points = queries.points
        q = side.certificate.q[time]
        opposite = opposite_values(system, side.certificate.opposite, time)
        with Runtime(self.solver.workers, search=self.solver.search) as runtime:
            envelope = Envelope(system.anchors, runtime, 5 * len(q) * len(points))
            _, choice = envelope(layer, points, q, opposite=opposite)
        values = price_choice(layer, system.anchors, points, choice).values(q, opposite)
        return queries.average(values) + average_rounding(queries) * queries.average(np.abs(values))

    def _solve_from(self, system: BellmanSystem, queries: Queries, owner: int, time: int) -> float:
        """Without a certificate there is no envelope, and each point takes a program of its own."""
        own = np.flatnonzero(queries.owners == owner)
        points = Points(queries.points.joined[own], queries.points.state_dims)
        starts = Queries(points, np.zeros(len(own), np.intp), queries.weights[own], 1)
        alone = replace(system, layers=system.layers[time:], starts=starts, start_weights=np.ones(1), start_slack=0.0)
        return self.solver.solve(alone).bound

    def _record(self) -> dict[str, Any]:
        from lipopt.saving.bellman import bellman_record

        return bellman_record(self.problem, self.system, self.sides)

    def _details(self) -> list[str]:
        notes = list(dict.fromkeys(note for side in self.sides for note in side.notes))
        if self.width == math.inf:
            reasons = (side.reason for side in self.sides if side.reason)
            notes.insert(0, next(reasons, None) or _why_infinite(self.problem, self.system))
        low, high = self.problem.return_range()
        if self.problem.system_constants and self.width >= _NO_BETTER * (high - low):
            notes.append('this is no better than the range. solver="reach" uses the same constants with far less loss')
        if self.rounding:
            columns = f", by up to {rounding!r}" if (rounding := self.problem.data.rounding) else " in its last places"
            notes.append(f"the log is rounded{columns}; for that rounding, each row has slack {max(self.rounding):.2g}")
        return [f"note: {note}" for note in notes]


def require_well_formed(sides: Sides) -> None:
    """Refuse what a user's own solver must not return."""
    for side in sides:
        if not isinstance(side, SideResult) or not side.bound > -math.inf:
            raise SolverError(f"A solver must return a SideResult whose bound is a number or +inf, not {side!r}.")


def require_bellman(name: str, bounds: Bounds) -> BellmanBounds:
    """`bounds`, for a question called `name` that only a Bellman system can answer."""
    if not isinstance(bounds, BellmanBounds):
        raise InputError(
            f"{name} needs a class for Q and a log that is exact or has bounded Noise. "
            f"It does not apply to bounds by the {bounds.relaxation} relaxation."
        )
    return bounds


def _why_infinite(problem: Problem, system: BellmanSystem) -> str:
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

"""A confidence interval for the return of a random system."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.methods.weighting.arcs import cheapest_heads
from lipopt.methods.weighting.certificate import Terms, WeightCertificate
from lipopt.methods.weighting.corrections import corrected
from lipopt.methods.weighting.estimation import effective_count
from lipopt.methods.weighting.solver import WeightSolver
from lipopt.policies.base import Queries
from lipopt.results.bounds import Certificates, Interval
from lipopt.results.system_bounds import SystemBounds
from lipopt.system.bellman import Layer
from lipopt.system.build import variation

WEIGHTED = "weighted"
"""The relaxation in which the Bellman rows are added up with one set of weights."""

# Each point takes a solve. Past so many, the class carries their bounds to the rest.
_MOST_SOLVED_POINTS = 24


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RandomBounds(SystemBounds):
    """Bounds that hold the expected return of a random system with a stated confidence.

    Attributes
    ----------
    proof
        The weights and the plans, which serve both sides.
    terms
        The estimate, and what noise and missing data add to each side of it.
    """

    proof: WeightCertificate
    terms: Terms

    @property
    def certificate(self) -> Certificates:
        return Certificates(self.proof, self.proof)

    @property
    def relaxation(self) -> str:
        return WEIGHTED

    @cached_property
    def weights(self) -> Floats:
        """The weight of each row's reward in the estimate, (n,)."""
        weights: Floats = corrected(self.system, self.proof.weights, self.proof.coefficients).sum(axis=0)
        return frozen(weights)

    @property
    def duals(self) -> Interval:
        return Interval(self.weights, self.weights)

    @property
    def noise_width(self) -> float:
        """The part of the width that is for noise, before the range cuts it."""
        return 2 * self.terms.noise

    @property
    def missing_data_width(self) -> float:
        """The rest: what the class allows where rows stand in for the policy, and any slack."""
        return sum(self.terms.biases) + 2 * self.terms.slack

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would average out as much noise."""
        return effective_count(np.abs(self.weights))

    @property
    def statistics(self) -> Mapping[str, float]:
        parts = {"noise_width": self.noise_width, "missing_data_width": self.missing_data_width}
        return {**parts, "effective_rows": self.effective_rows, **super().statistics}

    def _bounds_at(self, queries: Queries, time: int) -> Interval:
        """Bounds for every owner of `queries`, which hold all at once with the problem's confidence."""
        layer = self.system.layers[time]
        firsts, groups = queries.points.equal_groups()
        points = queries.points[firsts]
        slack = variation(layer).of_policy(queries)
        ends = []
        with self.solver.runtime() as runtime:
            solved = _representatives(layer, points, runtime)
            sides = np.array([self._sides_at(points[k : k + 1], time, len(solved), runtime) for k in solved])
            for each, heights in zip((layer.mirrored(), layer), sides.T, strict=True):
                values = cheapest_heads(each, points, points[solved], runtime, heights)[1]
                values[solved] = np.minimum(values[solved], heights)
                ends.append(np.minimum(queries.average(np.minimum(values, each.high)[groups]) + slack, each.high))
        return Interval(-ends[0], ends[1])

    def _sides_at(self, point: Points, time: int, count: int, runtime: Runtime) -> tuple[float, float]:
        start = Queries.at(point)
        layers = self.system.layers[time:]
        system = replace(self.system, layers=layers, starts=start, start_weights=np.ones(1), start_slack=0.0)
        return WeightSolver.of(self.problem, system, self.solver, runtime).terms(share=1 / count).sides

    def _guarantee(self) -> str:
        if self.problem.estimated:
            return f"{super()._guarantee()}, since the size of the noise was estimated from the log"
        return f"{super()._guarantee()} at any number of rows"

    def _record(self) -> dict[str, Any]:
        from lipopt.methods.weighting.record import weights_record

        return weights_record(self.problem, self.system, self.proof)

    def _details(self) -> list[str]:
        noise = self.noise_width
        missing = self.missing_data_width
        lines = [
            f"width: {noise:.3g} from noise and {missing:.3g} from missing data, where the class stands in for rows"
            + "; the range of returns cuts it" * (self.width < (noise + missing) * (1 - 1e-9)),
            f"weights: like {self.effective_rows:,.0f} equal rows, for an estimate of {self.terms.estimate:.6g}",
        ]
        if self.width == math.inf:
            lines.append(
                "note: the bound is infinite because the policy reaches an action label or a point that no weighted "
                "row can stand for. A finite reward_range or value_range would make it finite"
            )
        return lines


def _representatives(layer: Layer, points: Points, runtime: Runtime) -> Indices:
    """Some of `points`, each the farthest from those before it, until the class ties every other to one of them."""
    costs = np.full(len(points), np.inf)
    chosen: list[int] = []
    while len(chosen) < min(_MOST_SOLVED_POINTS, len(points)) or costs.max() == np.inf:
        chosen.append(farthest := int(costs.argmax()))
        costs = np.minimum(costs, cheapest_heads(layer, points, points[farthest : farthest + 1], runtime)[1])
        costs[farthest] = -np.inf
    return np.sort(chosen)

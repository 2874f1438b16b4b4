"""Corrections that make weights balance exactly along the functions that a class leaves free.

A class limits differences, and not the level of Q under each label. Any imbalance along such a function φ costs the
whole range, and without a range it costs infinity. So w becomes w + Σ_b α_b |w| φ_b. The α see all the noise, but each
|w| φ_b is predictable, so each adds |α_b| times a noise term of its own.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.rows import equal_rows
from lipopt.geometry.points import Points
from lipopt.methods.weighting.concentration import untuned_bound
from lipopt.methods.weighting.imbalance.measure import inflows
from lipopt.rules.base import tightest
from lipopt.system.bellman import BellmanSystem, Layer

if TYPE_CHECKING:
    from scipy.sparse import csr_array

RISK_SHARE = 0.01
"""The part of the risk that the corrections take. It widens the main noise term by about a thousandth."""

# A sparse factorization of so many unknowns is quick even if it fills in completely.
_FACTORED = 1000
_REFINEMENTS = 3


class FreeFunctions(NamedTuple):
    """The free functions of one layer: a block of `count` for each label that the log has, in order of appearance."""

    layer: Layer
    anchors: Points

    def at(self, points: Points) -> "csr_array":
        """Their values at one or more points, (m, functions)."""
        from scipy.sparse import csr_array

        rule = tightest(self.layer.conditions, self.anchors[:1])
        labels = np.concatenate([rule.labels(self.anchors), rule.labels(points)])
        groups = equal_rows(labels)[1] if labels.size else np.zeros(len(labels), np.intp)
        logged = groups[: len(self.anchors)].max() + 1
        groups = groups[len(self.anchors) :]
        values = rule.free_functions(points, self.anchors.joined[0]) * (groups < logged)[:, None]
        count = values.shape[1]
        columns = np.minimum(groups, logged - 1)[:, None] * count + np.arange(count)
        edges = count * np.arange(len(points) + 1)
        return csr_array((values.ravel(), columns.ravel(), edges), shape=(len(points), logged * count))


def corrected(system: BellmanSystem, weights: Floats, coefficients: Floats) -> Floats:
    """`weights` (layers, n), after the corrections whose α are `coefficients` (layers, functions)."""
    if not coefficients.any():
        return weights
    values = FreeFunctions(system.layers[0], system.anchors).at(system.anchors)
    changed: Floats = weights + np.abs(weights) * (values @ coefficients.T).T
    return changed


def correction_noise(
    system: BellmanSystem, weights: Floats, coefficients: Floats, scales: Floats, risk: float
) -> float:
    """A bound on the noise of all the corrections together, which fails with chance `risk` at most."""
    if not coefficients.any():
        return 0.0
    values = FreeFunctions(system.layers[0], system.anchors).at(system.anchors).tocsc()
    layers, count = coefficients.shape
    # However many labels the log turns out to have, these risks add up to less than the whole.
    risks = risk / layers / ((np.arange(count) + 1.0) * (np.arange(count) + 2.0))
    functions = np.repeat(np.arange(count), np.diff(values.indptr))
    total = 0.0
    for own, alphas, scale in zip(weights, coefficients, scales, strict=True):
        terms = (own[values.indices] * values.data) ** 2
        used, firsts = np.unique(functions[terms > 0], return_index=True)
        bounds = untuned_bound(np.bincount(functions, terms, count)[used], terms[terms > 0][firsts], risks[used])
        total += scale * float(np.abs(alphas[used]) @ bounds)
    return total


def balancing_coefficients(system: BellmanSystem, weights: Floats) -> tuple[Floats, float]:
    """The α (layers, functions) that balance `weights` where they can, and how much imbalance they mend."""
    free = FreeFunctions(system.layers[0], system.anchors)
    values = free.at(system.anchors)
    known: dict[Points, csr_array] = {}

    def free_at(points: Points) -> "csr_array":
        if points not in known:
            known[points] = free.at(points)
        return known[points]

    coefficients = np.zeros((len(weights), values.shape[1]))
    current = weights.copy()
    mended = 0.0
    for time, layer in enumerate(system.layers if values.shape[1] else ()):
        moves = values.multiply(np.abs(weights[time])[:, None]).tocsr()
        taken = values
        if system.discounted and len(layer.successors):
            taken = values - system.gamma * (system.transition_matrix(time) @ free_at(layer.successors.points))
        solve = linear_solver((taken.T @ moves).tocsr())
        for refinement in range(_REFINEMENTS):
            arriving = sum(masses @ free_at(points) for points, masses in inflows(system, current, time) if len(points))
            excess = arriving - current[time] @ values
            mended += float(np.abs(excess).sum()) * (refinement == 0)
            coefficients[time] += solve(excess)
            current[time] = weights[time] + moves @ coefficients[time]
    return coefficients, mended


def linear_solver(matrix: "csr_array") -> Callable[[Floats], Floats]:
    """A function from b to the x with `matrix` x = b. An unknown whose diagonal entry is 0 stays 0."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import bicgstab, splu

    diagonal = np.abs(matrix.diagonal())
    used = np.flatnonzero(diagonal)
    units = diagonal[used] ** -0.5
    # Features can depend on each other, which a slight ridge makes harmless.
    scaled = diags_array(units) @ matrix[used][:, used] @ diags_array(units) + diags_array(np.full(len(used), 1e-13))
    factors = splu(scaled.tocsc()) if 0 < len(used) <= _FACTORED else None

    def solve(right: Floats) -> Floats:
        solution = np.zeros(len(right))
        if len(used):
            given = right[used] * units
            solution[used] = units * (factors.solve(given) if factors else bicgstab(scaled, given, rtol=1e-7)[0])
        return np.nan_to_num(solution, posinf=0.0, neginf=0.0)

    return solve

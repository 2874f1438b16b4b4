"""The dual checker, on plain arrays and against independent solvers."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from lipopt.certificates.duality.check import ConeProgram, dual_bound
from lipopt.certificates.duality.cones import Exponential, Power, SecondOrder, Semidefinite
from lipopt.certificates.duality.polish import polished

SEEDS = st.integers(0, 10**6)


def program_of(objective, matrix, upper, limit=np.inf, cones=()):
    matrix = np.array(matrix, float)
    limits = np.full(matrix.shape[1], limit)
    no_floor = np.full(len(matrix), -np.inf)
    units = np.ones(len(limits))
    return ConeProgram(
        np.array(objective, float), matrix, no_floor, np.array(upper, float), -limits, limits, units, cones
    )


def random_program(rng, limit):
    """A bounded linear program, its optimum and its duals."""
    matrix = rng.normal(size=(12, 4))
    program = program_of(rng.random(12) @ matrix, matrix, rng.random(12), limit)
    found = linprog(-program.objective, matrix, program.row_upper, bounds=(-limit, limit))
    return program, -found.fun, -found.ineqlin.marginals


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SEEDS, st.sampled_from([0, 1e-13, 1e-8, 1e-3, 10]), st.sampled_from([0.5, 50, np.inf]))
def test_no_multipliers_prove_less_than_the_optimum(seed, noise, limit):
    rng = np.random.default_rng(seed)
    program, optimum, duals = random_program(rng, limit)
    duals = duals + noise * rng.normal(size=12)
    sizes = np.full(4, 100.0)
    proof = dual_bound(program, duals, sizes)
    better = polished(program, duals, sizes)[1]
    assert optimum - 1e-13 <= better.bound <= proof.bound
    if noise <= 1e-8:
        assert better.bound == pytest.approx(optimum, abs=1e-4)
        assert (better.residual > 0) == (limit == np.inf)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(SEEDS)
def test_rounding_only_widens_the_bound(seed):
    program, _, duals = random_program(np.random.default_rng(seed), 50)
    exact = np.vectorize(Fraction, otypes=[object])
    y = exact(np.maximum(duals, 0))
    residual = exact(program.objective) - y @ exact(program.matrix)
    assert (
        Fraction(dual_bound(program, duals, np.ones(4)).bound)
        >= y @ exact(program.row_upper) + 50 * abs(residual).sum()
    )


def test_a_residual_on_a_free_variable_proves_nothing():
    program = program_of([1, 1e-9], [[1, 0]], [1])
    assert polished(program, np.ones(1), np.ones(2))[1].bound == np.inf


def test_huge_multipliers_that_cancel_hide_no_residual():
    program = program_of([0, 1], [[1, 0], [-1, 0]], [0, 0])
    assert dual_bound(program, np.full(2, 1e15), np.ones(2)).bound == np.inf


@pytest.mark.parametrize(("gap", "refuted"), [(1e-9, True), (1e-17, False), (-1e-9, False)])
def test_a_ray_must_beat_its_rounding(gap, refuted):
    program = program_of([0], [[1], [-1]], [1, -1 - gap])
    assert (dual_bound(program, np.ones(2), np.ones(1)).bound < 0) == refuted


def member(cone, rng):
    """A point on the edge of `cone`."""
    s = rng.normal(size=cone.size)
    match cone:
        case SecondOrder():
            return np.append(np.linalg.norm(s[1:]), s[1:])
        case Exponential():
            return np.array([s[0], 0.1 + abs(s[1]), (0.1 + abs(s[1])) * np.exp(s[0] / (0.1 + abs(s[1])))])
        case Power():
            return np.append(abs(s[:-1]), np.sign(s[-1]) * np.prod(abs(s[:-1]) ** cone.exponents))
    a, b, c = s[:3]
    return np.array([a * a, 2**0.5 * a * b, b * b, 2**0.5 * a * c, 2**0.5 * b * c, c * c])


@pytest.mark.parametrize(
    "cone", [SecondOrder(4), Semidefinite(6), Exponential(3), Power(3, (0.3, 0.7)), Power(4, (0.2, 0.3, 0.5))], ids=repr
)
def test_multipliers_are_moved_into_the_dual_cone(cone):
    rng = np.random.default_rng(0)
    members = np.array([member(cone, rng) for _ in range(500)])
    duals = np.array([cone.into_dual(y) for y in rng.normal(size=(500, cone.size))])
    cosines = (members @ duals.T) / (np.abs(members) @ np.abs(duals.T) + 1e-300)
    assert -1e-14 <= cosines.min() < 1e-2


def test_a_multiplier_outside_its_cone_is_not_believed():
    disc = program_of([3, 4], [[0, 0], [1, 0], [0, 1]], [1, 0, 0], cones=(SecondOrder(3),))
    assert dual_bound(disc, np.array([1.0, 3, 4]), np.ones(2)).bound == pytest.approx(5)
    assert dual_bound(replace(disc, cones=()), np.array([1.0, 3, 4]), np.ones(2)).bound == pytest.approx(1)

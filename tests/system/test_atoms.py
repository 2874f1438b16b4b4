"""A Gaussian policy's default atoms follow the flow on a large log, and keep the guarantee and the width."""

from dataclasses import replace

import numpy as np
import pytest
from support.systems import STARTS, changed, close, ends, holds

import lipopt
from lipopt.testing import Synthetic

SYSTEM = Synthetic(gamma=0.9, std=0.1)
POLICY = lipopt.Gaussian(SYSTEM.policy, 0.1)
LOG = SYSTEM.log(1700)
LOOSE = lipopt.Discounted(LOG, POLICY, STARTS, gamma=0.9, function_class=lipopt.Lipschitz(8.0))


def atoms_of_rows(bounds):
    return np.bincount(bounds.system.layers[0].successors.owners, minlength=len(bounds.problem.data))


def with_even_atoms(bounds):
    problem = bounds.problem
    return lipopt.solve(problem.replace(policy=replace(problem.policy, atoms=bounds.system.policy.atoms)))


@pytest.fixture(scope="module")
def graded():
    return lipopt.solve(LOOSE)


def test_fewer_queries_give_no_wider_an_interval(graded):
    even = with_even_atoms(graded)
    assert atoms_of_rows(graded).sum() < atoms_of_rows(even).sum() / 2
    assert graded.width <= 1.01 * even.width
    assert holds(graded, SYSTEM.value(STARTS).mean())


def test_every_row_has_slack_for_its_own_atoms(graded):
    layer = graded.system.layers[0]
    queries = layer.successors.points
    at_atoms = layer.successors.average(SYSTEM.q(queries.states, queries.actions))
    assert (0.9 * np.abs(at_atoms - SYSTEM.value(LOG.next_states)) <= layer.slack).all()
    counts = atoms_of_rows(graded)
    for count in (counts.min(), counts.max()):
        few = lipopt.solve(LOOSE.replace(data=LOG[:20], policy=replace(POLICY, atoms=int(count))))
        assert layer.slack[counts == count] == pytest.approx(few.system.layers[0].slack[0])


def test_the_result_verifies_saves_and_shrinks(graded, tmp_path):
    lipopt.verify(graded, "certificate")
    graded.save(tmp_path / "graded.proof")
    assert ends(lipopt.load_bounds(tmp_path / "graded.proof")) == close(ends(graded))
    assert ends(lipopt.influence(graded).concise()) == close(ends(graded))


def test_verification_calls_the_problem_s_own_policy(graded):
    other = LOOSE.replace(policy=replace(POLICY, std=0.5))
    with pytest.raises(lipopt.VerificationError):
        lipopt.verify(replace(graded, problem=other), "certificate")


def test_values_hold_and_are_no_wider_away_from_the_flow(graded):
    states = np.linspace(-3, 3, 25)[:, None]
    lower, upper = graded.value_bounds(states)
    assert (lower <= SYSTEM.value(states)).all()
    assert (SYSTEM.value(states) <= upper).all()
    even = with_even_atoms(graded).value_bounds(states)
    assert (upper - lower <= even.upper - even.lower).all()


def test_a_bound_that_leans_on_far_rows_gets_even_atoms():
    bounds = lipopt.solve(LOOSE.replace(function_class=lipopt.Lipschitz(1.6)))
    assert len(np.unique(atoms_of_rows(bounds))) == 1
    lipopt.verify(bounds, "certificate")


@pytest.mark.parametrize("horizon", [None, 6])
def test_terminated_rows_have_no_atoms(horizon):
    data = SYSTEM.log(4000)
    data = changed(data, terminated=data.states[:, 0] < np.quantile(data.states, 0.02))
    stated = {"function_class": lipopt.Lipschitz(1e5)}
    if horizon:
        problem = lipopt.FiniteHorizon(data, POLICY, STARTS, horizon=horizon, **stated)
    else:
        problem = lipopt.Discounted(data, POLICY, STARTS, gamma=0.9, **stated)
    bounds = lipopt.solve(problem)
    counts = atoms_of_rows(bounds)
    assert np.array_equal(counts == 0, data.terminated)
    assert len(np.unique(counts)) > 2
    lipopt.verify(bounds, "certificate")

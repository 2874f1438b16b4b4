"""The reach solver's options, its stops, and what its results answer."""

import pickle

import numpy as np
import pytest
from support.stepping import random_world, spring, spring_reward, spring_slopes, spring_values

import lipopt
from lipopt import Deterministic, FiniteHorizon, InputError, LipschitzSystem, Reach, SolverError, TimeVarying, solve


def holds(bounds, problem=None):
    problem = problem or bounds.problem
    return bounds.lower <= spring_values(problem, problem.initial_states).mean() <= bounds.upper


@pytest.fixture(scope="module")
def bounds():
    return solve(spring())


def test_it_is_the_default_for_slopes_and_converges(bounds):
    assert isinstance(bounds.solver, Reach)
    assert holds(bounds)
    assert bounds.width < 0.3
    assert bounds.converged
    assert "More data" in " ".join(str(bounds).split())
    assert bounds.history.lower[-1] == bounds.lower
    assert (np.diff(bounds.history.upper - bounds.history.lower) <= 0).all()


@pytest.mark.parametrize("boxes", ["cells", "tubes"])
def test_a_budget_is_kept_and_more_nodes_are_narrower(boxes):
    results = [solve(spring(), Reach(nodes=nodes, boxes=boxes, tol=0)) for nodes in (1, 12, 2000)]
    for result in results:
        assert holds(result)
        assert result.statistics["nodes"] <= result.solver.nodes + 2
    assert results[0].width > results[1].width > results[2].width
    assert not results[1].converged
    assert "nodes=" in str(results[1])


def test_it_is_valid_when_time_is_up():
    hurried = solve(spring(), Reach(time_limit=0))
    assert holds(hurried)
    assert not hurried.converged
    assert "time_limit" in str(hurried)


def test_the_workers_change_nothing_and_results_pickle():
    problem = random_world(1).problem
    one, three = (solve(problem, Reach(nodes=40_000, tol=0, boxes="tubes", workers=count)) for count in (1, 3))
    assert (one.lower, one.upper) == (three.lower, three.upper)
    copy = pickle.loads(pickle.dumps(solve(spring(), Reach(nodes=100))))
    assert lipopt.verify(copy).tight


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(bounds, unit):
    data = bounds.problem.data
    problem = spring(
        data=lipopt.Transitions(data.states * unit, data.actions, data.rewards / unit, data.next_states * unit),
        policy=Deterministic(lambda states: -0.5 * states / unit, 0.5 / unit),
        initial_states=bounds.problem.initial_states * unit,
        function_class=lipopt.SystemSlopes(
            ([[0.5, 0.3 * unit]], [[1.1, 0.3 * unit]]), np.outer([-1, 1], [1 / unit**2, 0.1 / unit])
        ),
        reward_range=(-2 / unit, 1 / unit),
    )
    scaled = solve(problem)
    assert (scaled.lower * unit, scaled.upper * unit) == pytest.approx((bounds.lower, bounds.upper), abs=0.01)
    assert lipopt.verify(solve(problem, Reach(nodes=200))).tight


def test_values_and_q_anywhere_at_any_time():
    policy = TimeVarying(lambda time, states: -0.5 * states + np.cos(time), 0.5)
    problem = spring(kind=FiniteHorizon, horizon=6, policy=policy)
    result = solve(problem)
    states, actions = np.linspace(-1.9, 1.9, 7)[:, None], np.linspace(1, -1, 7)[:, None]
    for found, truth in (
        (result.value_bounds(problem.initial_states), spring_values(problem, problem.initial_states)),
        (result.value_bounds(states, 2), spring_values(problem, states, 2)),
        (result.q_bounds(states, actions, 3), spring_values(problem, states, 3, actions)),
    ):
        assert ((found.lower <= truth) & (truth <= found.upper)).all()
        assert (found.upper - found.lower).max() < 0.8


def test_no_discount_leaves_the_first_reward():
    result = solve(spring(gamma=0.0, reward_range=None))
    assert holds(result)
    assert result.width < 0.1


def test_a_known_reward_is_narrower(bounds):
    known = solve(spring(function_class=spring_slopes(known_reward=spring_reward)))
    assert holds(known)
    assert known.width < bounds.width / 2


def test_a_value_range_serves_as_the_cap():
    problem = spring(function_class=spring_slopes(domain=([-0.2], [2])), reward_range=None)
    assert solve(problem).width == np.inf
    assert "reward_range" in str(solve(problem))
    capped = solve(problem.replace(value_range=(-3, 5)))
    assert holds(capped)
    assert capped.width < 8
    assert lipopt.verify(capped).valid


def test_no_range_is_needed_where_the_reachable_set_closes(bounds):
    assert solve(spring(reward_range=None)).width < 2 * bounds.width


def test_system_constants_point_to_reach_and_gain_by_it():
    constants = LipschitzSystem((1.1, 0.3), (1.0, 0.1))
    problem = spring(kind=FiniteHorizon, horizon=40, gamma=1.0, function_class=constants, rows=3000)
    paper, reach = solve(problem), solve(problem, "reach")
    assert 'solver="reach"' in str(paper)
    assert holds(reach)
    assert reach.width < paper.width / 10
    assert lipopt.verify(reach, "certificate").valid


def test_compare_ranks_policies_and_finds_the_margin():
    problem = spring()
    rival = problem.replace(policy=Deterministic(lambda states: 0 * states + 1.0, 0.0))
    comparison = lipopt.compare({"brake": problem, "push": rival}, solver=Reach(nodes=300))
    assert comparison.winner == "brake"
    wider = problem.function_class.scaled(comparison.winner_scale)
    ahead, behind = (solve(each.replace(function_class=wider), Reach(nodes=300)) for each in (problem, rival))
    assert comparison.winner_scale > 1
    assert ahead.lower > behind.upper


def test_sensitivity_stretches_the_ranges():
    curve = lipopt.sensitivity(spring(), [0.5, 1, 2, 4], solver=Reach(nodes=300))
    assert curve.refuted.tolist() == [True, False, False, False]
    assert (np.diff(curve.width[1:]) > 0).all()
    assert 0.9 < curve.floor <= 1
    assert 2 <= curve.largest_scale(curve.lower[2]) < 4
    assert "floor" in str(curve)


def test_influence_is_the_derivative_by_each_reward():
    problem = spring(reward_range=None)
    result = solve(problem, Reach(nodes=300))
    found = lipopt.influence(result)
    assert (found.lower.sum(), found.upper.sum()) == pytest.approx((5, 5))
    assert set(np.flatnonzero(found.upper)) < set(found.rows)
    assert "rests on" in str(found)

    row, data = found.upper.argmax(), problem.data
    rewards = data.rewards + 1e-6 * (np.arange(len(data)) == row)
    nudged = problem.replace(data=lipopt.Transitions(data.states, data.actions, rewards, data.next_states))
    moved = solve(nudged, Reach(nodes=300), check=False)
    assert (moved.upper - result.upper) / 1e-6 == pytest.approx(found.upper[row], rel=0.01)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: solve(spring(), "minplus"), SolverError, 'needs solver="reach"'),
        (lambda: solve(spring(function_class=lipopt.Lipschitz(9)), "reach"), SolverError, "needs SystemSlopes"),
        (lambda: solve(spring(noise=lipopt.RandomNoise())), SolverError, "errors of known size"),
        (lambda: solve(spring(kind=FiniteHorizon, horizon=2), Reach(boxes="cells")), SolverError, "discounted"),
        (lambda: solve(spring(), Reach(nodes=10**12)), lipopt.TooLargeError, "fewer nodes"),
        (lambda: lipopt.covering_radius(spring()), InputError, "class for Q"),
        (lambda: Reach(nodes=0), InputError, "nodes"),
        (lambda: Reach(boxes="balls"), InputError, "boxes"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()

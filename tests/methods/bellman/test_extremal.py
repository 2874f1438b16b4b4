import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.systems import SYNTHETIC, regulator, synthetic

import lipopt
from lipopt import Lipschitz


def features(states, actions):
    return np.hstack([states**0, states, actions, states**2, actions**2, states * actions])


PROBLEMS = [
    (synthetic(15), "auto"),
    (synthetic(15), "lp"),
    (synthetic(15, bellman="equality"), lipopt.LP(backend="SCIPY")),
    (synthetic(15, function_class=Lipschitz(2.2) & lipopt.Known(0.1, 0.2, upper=50)), "auto"),
    (synthetic(15, function_class=Lipschitz(2.2) & lipopt.Smooth(2.05)), "auto"),
    (synthetic(15, function_class=Lipschitz(2.2) & lipopt.Smooth(2.05)), "lp"),
    (synthetic(15, function_class=lipopt.LinearInFeatures(features, 0.5)), "auto"),
    (synthetic(1200, function_class=lipopt.LinearInFeatures(features, 1.5)), "auto"),
    (synthetic(10, function_class=lipopt.KernelBall(1.5, 30.0)), "auto"),
    (synthetic(10, function_class=lipopt.CustomClass(lambda points, values: [values <= 9, values >= -9])), "auto"),
    (regulator(12, horizon=3), "auto"),
    (regulator(12, horizon=3, bellman="equality"), "auto"),
]


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize(("problem", "solver"), PROBLEMS)
def test_it_attains_the_bound_and_meets_the_bellman_rows(problem, solver, side):
    bounds = lipopt.solve(problem, solver)
    q = bounds.extremal(side)
    data = problem.data
    starts = problem.initial_states
    assert q.value == pytest.approx(getattr(bounds, side), abs=2e-5)
    assert q(starts, problem.policy(starts)).mean() == pytest.approx(q.value)
    for time in range(problem.steps or 1) if q.in_class else ():
        last = time + 1 == problem.steps
        ahead = 0.0 if last else q(data.next_states, problem.policy(data.next_states), time + 1)
        residual = q(data.states, data.actions, time) - data.rewards - problem.gamma * ahead
        assert (np.abs(residual) if bounds.system.equality else residual * (1 if side == "upper" else -1)).max() < 1e-5
        own = q.steps == time
        assert q(q.states[own], q.actions[own], time) == pytest.approx(q.values[own])
    assert ("envelope" in str(q)) != q.in_class


@pytest.mark.parametrize("bellman", ["auto", "equality"])
def test_it_stays_in_the_class_away_from_the_programs_points(bellman):
    q = pickle.loads(pickle.dumps(lipopt.solve(synthetic(15, bellman=bellman)).extremal("lower")))
    points = np.vstack([np.hstack([q.states, q.actions])[::-1], np.random.default_rng(0).uniform(-2, 2, (20, 2))])
    values = q(points[:, :1], points[:, 1:])
    assert values[: len(q.values)] == pytest.approx(q.values[::-1])
    assert (values[:, None] - values <= 2.2 * cdist(points, points) + 1e-5).all()


def test_the_slack_of_a_random_policy_is_part_of_the_value():
    bounds = lipopt.solve(synthetic(10).replace(policy=lipopt.Gaussian(SYNTHETIC.policy, 0.3, atoms=2)))
    assert bounds.extremal("upper").value == pytest.approx(bounds.upper, rel=1e-6)


def test_a_bound_that_nothing_attains_is_refused():
    with pytest.raises(lipopt.InputError, match="infinite"):
        lipopt.solve(synthetic(5, function_class=lipopt.Tabular())).extremal()
    with pytest.raises(lipopt.InputError, match="not converged"):
        lipopt.solve(synthetic(60), lipopt.ValueIteration(max_iter=1, subsample=5)).extremal()
    with pytest.raises(lipopt.InputError, match="extremal does not apply"):
        lipopt.solve(regulator(20, horizon=2), lipopt.Reach(nodes=200)).extremal()

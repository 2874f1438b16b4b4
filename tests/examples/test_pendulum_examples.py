"""The Pendulum examples' simulator and constants."""

import re

import gymnasium
import local_constants
import numpy as np
import pytest
import quickstart
from _pendulum import REWARD_RANGE, DampingQ, Pendulum, damping, observe
from _true_slopes import METRIC, TrueSlopes

import lipopt


def anywhere(count, rng):
    return rng.uniform([-np.pi, -8, -2], [np.pi, 8, 2], (count, 3))


def pairs(points):
    return observe(points[:, 0], points[:, 1]), points[:, 2:]


@pytest.mark.parametrize(("gravity", "mass"), [(10.0, 1.0), (10.2, 0.9)])
def test_steps_match_gymnasium(gravity, mass):
    env = gymnasium.make("Pendulum-v1", g=gravity).unwrapped
    env.m = mass
    points = anywhere(500, np.random.default_rng(0)) * [1, 1, 1.5]
    for point, reward, arrived in zip(points, *Pendulum(gravity, mass).step(*pairs(points)), strict=True):
        env.state = point[:2]
        observation, expected, *_ = env.step(point[2:])
        assert reward == pytest.approx(expected, abs=1e-12)
        assert REWARD_RANGE[0] <= reward <= REWARD_RANGE[1]
        np.testing.assert_allclose(arrived, observation, atol=1e-6)


def test_version_0_moves_the_angle_before_it_clips_the_speed():
    arrived = Pendulum(version=0).step(observe(np.zeros(1), np.full(1, 8.0)), np.full((1, 1), 2.0))[1]
    np.testing.assert_allclose(arrived, [[np.cos(0.05 * 8.3), np.sin(0.05 * 8.3), 8]])


def test_q_matches_gymnasium_episodes():
    runs = lipopt.collect("Pendulum-v1", damping, episodes=5)
    values = DampingQ(Pendulum(), 0.9)(runs.initial_states, damping(runs.initial_states))
    np.testing.assert_allclose(values, runs.rewards.reshape(5, 200) @ 0.9 ** np.arange(200), atol=1e-3)


def test_the_quickstart_interval_holds_the_truth_and_beats_the_range(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["quickstart.py", "--quick"])
    quickstart.main()
    table = capsys.readouterr().out.split("\n\n")[1]
    lower, upper, truth, least, most = map(float, re.findall(r"-?\d+\.\d", table))
    assert least < lower < truth < upper <= most
    assert upper - lower < (most - least) / 3


def test_the_dense_check_finds_what_neighbours_miss_and_passes_the_true_constants():
    data, truth = local_constants.random_log(20, 50), DampingQ(Pendulum(), local_constants.GAMMA)
    states, actions = data.next_states[::3], damping(data.next_states[::3])
    from_neighbours = lipopt.LocalLipschitz.from_models(data, truth, metric=METRIC, neighbours=4)
    slopes = TrueSlopes(truth, None, from_neighbours.radius)
    steepest = slopes.at_random(states, actions, 60, np.random.default_rng(0)).max(axis=1)
    assert (steepest > 1.5 * from_neighbours.constant(states, actions)).any()
    assert (steepest <= slopes.constants(states, actions)).all()


def test_constants_from_imperfect_simulators_hold_the_truth():
    data = local_constants.random_log(30, 100)
    values = DampingQ(Pendulum(), local_constants.GAMMA)(data.initial_states, damping(data.initial_states))
    classes = local_constants.classes_from(data, Pendulum(10.2, 0.99), ("gravity", "mass"))
    bounds = {name: lipopt.solve(local_constants.problem_for(data, each)) for name, each in classes.items()}
    for each in bounds.values():
        assert each.lower < values.mean() < each.upper
    assert 10 * bounds["residual"].width < bounds["Q"].width


def test_a_log_of_another_system_is_refused():
    data = local_constants.random_log(2, 10)
    with pytest.raises(SystemExit, match="does not follow"):
        local_constants.pendulum_behind(lipopt.Transitions(data.states, data.actions, data.rewards, data.states))

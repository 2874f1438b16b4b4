import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import lipopt
from lipopt import InputError
from lipopt.data import Transitions, collect

# Gymnasium 1.0, which d3rlpy requires, has only one autoreset mode.
AutoresetMode = pytest.importorskip("gymnasium", minversion="1.1").vector.AutoresetMode


class Counter(gymnasium.Env):
    """Adds 1 + action to a count. Even starts terminate after 2 steps; odd ones are cut off after 3."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.time = self.np_random.integers(1, 100), 0
        self.count = np.array([100.0 * self.start])
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1 + action
        self.time += 1
        return self.observe(), 1.0 + action, self.time == 2 and self.start % 2 == 0, self.time == 3, {}

    def observe(self):
        return self.count  # the same array every time


class Nested(Counter):
    observation_space = spaces.Dict(
        z=Counter.observation_space,
        a=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 9, (2, 2), np.float64)]),
    )

    def observe(self):
        return {"z": self.count, "a": (self.time, np.arange(4.0).reshape(2, 2))}


def make(kind, mode):
    return kind() if mode is None else SyncVectorEnv([kind] * 3, autoreset_mode=mode)


def assert_real(data):
    before, after = data.states[:, -1], data.next_states[:, -1]
    np.testing.assert_array_equal(after, before + 1 + data.actions[:, 0])
    np.testing.assert_array_equal(data.rewards, 1 + data.actions[:, 0])
    steps = np.array([data.origin(row).step for row in range(len(data))])
    np.testing.assert_array_equal(data.terminated, (steps == 1) & (before // 100 % 2 == 0))
    assert (data.initial_states[:, -1] % 100 == 0).all()


@pytest.mark.parametrize("kind", [Counter, Nested])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_row_is_a_real_step(kind, mode):
    data = collect(make(kind, mode), steps=101)
    assert len(data) == 101
    assert data.discrete_actions
    assert_real(data)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_episodes_are_whole(mode):
    data = collect(make(Counter, mode), lambda states: states[:, 0] % 2, episodes=7)
    assert len(data.initial_states) == 7
    assert len(data) == (2 + data.initial_states // 100 % 2).sum()
    np.testing.assert_array_equal(data.actions, data.states % 2)
    assert_real(data)


def test_a_time_varying_policy_sees_each_episodes_own_clock():
    policy = lipopt.TimeVarying(lambda time, states: np.full(len(states), time % 2))
    data = collect(make(Counter, AutoresetMode.NEXT_STEP), policy, steps=40)
    assert data.actions[:, 0].tolist() == [data.origin(row).step % 2 for row in range(40)]


def test_a_categorical_policy_is_drawn_by_its_probabilities():
    policy = lipopt.Categorical(lambda states: np.where(states // 100 % 2, [0.8, 0.2], [0, 1]))
    data = collect(make(Counter, AutoresetMode.SAME_STEP), policy, steps=1500)
    odd = data.states // 100 % 2 == 1
    assert data.actions[odd].mean() == pytest.approx(0.2, abs=0.04)
    assert (data.actions[~odd] == 1).all()


@pytest.mark.parametrize(
    "policy",
    [
        lipopt.Gaussian(lambda states: states[:, 0], 0.5, clip=(-9, 9), atoms=1),
        lipopt.Sampled(lambda states, rng: rng.normal(states[:, 0], 0.5), action_bounds=(-9, 9)),
    ],
)
def test_continuous_policies_draw_afresh_at_each_step(policy):
    data, again = (collect("Pendulum-v1", policy, steps=steps) for steps in (600, 5))
    noise = data.actions[:, 0] - data.states[:, 0]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.5), abs=0.06)
    np.testing.assert_array_equal(again.actions, data.actions[:5])


def test_nested_observations_come_back():
    data = collect(Nested(), steps=2)
    observation = data.unflatten(data.states)
    assert observation["a"][0].tolist() == [0, 1]
    assert observation["a"][1].tolist() == [[[0, 1], [2, 3]]] * 2
    np.testing.assert_array_equal(observation["z"], data.states[:, -1:])


def test_an_id_and_a_seed_repeat_a_log():
    first, again, other = (collect("Pendulum-v1", steps=205, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.next_states, again.next_states)
    assert (first.actions != other.actions).all()
    assert first.initial_states.shape == (2, 3)
    assert not first.terminated.any()


def test_whole_numbers_in_a_box_are_not_labels():
    assert not collect("Pendulum-v1", lambda states: np.ones(len(states)), steps=3).discrete_actions


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "steps= or episodes="),
        ({"steps": 0}, "steps must be"),
        ({"steps": 3, "policy": lambda states: [0.5]}, "whole numbers"),
        ({"steps": 3, "policy": lambda states: [0, 1]}, "2 actions for 1 states"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(InputError, match=message):
        collect(Counter(), **arguments)


def record(kind, mode):
    envs, rows = make(kind, mode), []
    envs.action_space.seed(0)
    states, _ = envs.reset(seed=0)
    for _ in range(20):
        actions = envs.action_space.sample()
        following, rewards, terminated, truncated, _ = envs.step(actions)
        rows.append((states, actions, rewards, terminated, truncated, following))
        states = following
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            states, _ = envs.reset(options={"reset_mask": terminated | truncated})
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("with_next", [False, True])
def test_recorded_vector_arrays(mode, with_next):
    *arrays, following = record(Counter, mode)
    data = Transitions.from_vector_steps(*arrays, autoreset=mode, next_states=following if with_next else None)
    assert_real(data[(data.next_states != data.states)[:, 0] | ~data.terminated])
    assert len(data) + sum(data.dropped.values()) == 60
    terminated, truncated = arrays[3:]
    assert data.terminated.sum() == terminated.sum()
    if mode == AutoresetMode.NEXT_STEP:
        assert data.dropped["reset step"] == (terminated | truncated)[:-1].sum()
        assert data.dropped.get("no next state", 0) <= (0 if with_next else 3)
    origin = data.origin(len(data) - 1)
    assert arrays[0][origin.row, origin.environment] == data.states[-1]


def test_the_wrong_autoreset_mode_is_noticed():
    with pytest.raises(InputError, match="not a reset step"):
        Transitions.from_vector_steps(*record(Counter, AutoresetMode.SAME_STEP)[:5], autoreset="next-step")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_workers_that_owe_a_reset_step_from_an_earlier_run():
    envs = gymnasium.vector.AsyncVectorEnv([Counter] * 2, shared_memory=False)
    try:
        for seed in range(4):
            assert_real(collect(envs, episodes=4, seed=seed))
    finally:
        envs.close()

"""Logs that the real libraries wrote, checked row by row against the environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from lipopt import InputError, Transitions
from lipopt.data import collect, load

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::UserWarning")]


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=10)


def cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=17)


def split(env, tuples=True):
    """Pendulum with its observation in parts whose order differs from the sorted one."""
    angle, speed = spaces.Box(-1, 1, (1, 2)), spaces.Box(-8, 8, (1,))
    space = spaces.Dict([("speed", spaces.Tuple([speed]) if tuples else speed), ("angle", angle)])
    return gymnasium.wrappers.TransformObservation(
        env, lambda seen: {"speed": (seen[2:],) if tuples else seen[2:], "angle": seen[None, :2]}, space
    )


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("system", ["pendulum", "nested", "cartpole"])
def test_minari(storage, system, tmp_path, monkeypatch, assert_pendulum, assert_cartpole):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    make = {"pendulum": pendulum, "nested": lambda: split(pendulum()), "cartpole": cartpole}[system]
    env = minari.DataCollector(make(), data_format=storage)
    collected = collect(env, episodes=12)
    dataset = env.create_dataset("test/log-v0")
    for source in (dataset, tmp_path / "test/log-v0"):
        data = load(source)
        (assert_cartpole if system == "cartpole" else assert_pendulum)(data)
        assert len(data) == dataset.total_steps
        assert data.layout == collected.layout
        np.testing.assert_array_equal(data.next_states, collected.next_states)
    chosen = load(dataset.filter_episodes(lambda episode: episode.id == 10))
    assert chosen.origin(0).episode == 10
    np.testing.assert_array_equal(chosen.initial_states, collected.initial_states[10:11])


def replay_buffer(algorithm, make, policy="MlpPolicy", size=1000, clip=None, **options):
    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = DummyVecEnv([make] * 2)
    model = getattr(stable_baselines3, algorithm)(
        policy,
        VecNormalize(env, clip_obs=clip) if clip else env,
        buffer_size=size,
        learning_starts=999,
        seed=0,
        **options,
    )
    return model.learn(208).replay_buffer


@pytest.mark.parametrize("size", [1000, 50])
@pytest.mark.parametrize("nested", [False, True])
def test_stable_baselines3_continuous(size, nested, assert_pendulum):
    arguments = (lambda: split(pendulum(), tuples=False), "MultiInputPolicy") if nested else (pendulum,)
    data = load(replay_buffer("SAC", *arguments, size=size), vec_normalize=False)
    assert len(data) == min(size, 208)
    assert len(data.initial_states) == (22 if size == 1000 else 6)
    assert np.abs(data.initial_states[:, 2]).max() <= 1
    assert_pendulum(data)


@pytest.mark.parametrize("clip", [10, 2, 1.5, 1, 0.2])
@pytest.mark.parametrize("size", [1000, 100])
def test_stable_baselines3_under_vec_normalize(clip, size, assert_pendulum):
    data = load(replay_buffer("TD3", pendulum, size=size, clip=clip))
    assert_pendulum(data)
    assert data.dropped == {"no next state": 20 if size == 1000 else 10}


def test_stable_baselines3_tells_termination_from_time_limits(assert_cartpole):
    buffer = replay_buffer("DQN", cartpole)
    data = load(buffer, vec_normalize=False)
    assert 0 < data.terminated.sum() < buffer.dones.sum()
    assert_cartpole(data)


@pytest.mark.parametrize("size", [1000, 50])
def test_stable_baselines3_with_shared_observations(size, assert_pendulum):
    options = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    buffer = replay_buffer("SAC", pendulum, size=size, **options)
    for endings, reason in ((None, "unknown ending"), ("truncated", "no next state")):
        data = load(buffer, endings)
        assert data.dropped == {reason: 20 if size == 1000 else 4}
        assert_pendulum(data)


def test_a_rollout_buffer_is_refused():
    from stable_baselines3 import PPO

    with pytest.raises(InputError, match="rollout buffer"):
        load(PPO("MlpPolicy", pendulum()).rollout_buffer)


@pytest.mark.parametrize("system", ["pendulum", "cartpole"])
def test_d3rlpy(system, tmp_path, assert_pendulum, assert_cartpole):
    import d3rlpy

    env = pendulum() if system == "pendulum" else cartpole()
    config = d3rlpy.algos.RandomPolicyConfig if system == "pendulum" else d3rlpy.algos.DiscreteRandomPolicyConfig
    d3rlpy.seed(0)
    env.reset(seed=0)
    buffer = config().create().collect(env, n_steps=205, show_progress=False)
    with (tmp_path / "log.h5").open("w+b") as file:
        buffer.dump(file)
    for source in (buffer, tmp_path / "log.h5"):
        data = load(source)
        assert len(data) == buffer.transition_count
        (assert_pendulum if system == "pendulum" else assert_cartpole)(data)


def test_d3rlpy_tuple_observations(tmp_path, assert_pendulum):
    import d3rlpy

    log = collect(pendulum(), episodes=3)
    parts = [log.states[:, :2], log.states[:, 2:]]
    buffer = d3rlpy.dataset.MDPDataset(parts, log.actions, log.rewards, np.zeros(30), np.arange(30) % 10 == 9)
    with (tmp_path / "log.h5").open("w+b") as file:
        buffer.dump(file)
    for source in (buffer, tmp_path / "log.h5"):
        data = load(source)
        assert (len(data), str(data.layout)) == (27, "(2, 1)")
        assert_pendulum(data)


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_gymnasium_vectors(mode, assert_cartpole):
    envs = gymnasium.make_vec("CartPole-v1", 3, mode, max_episode_steps=17)
    data = collect(envs, steps=200)
    envs.close()
    assert data.terminated.any()
    assert_cartpole(data)


def test_tensors_give_the_same_log():
    import torch

    log = collect(pendulum(), steps=5)
    arrays = (log.states, log.actions, log.rewards, log.next_states)
    data = Transitions(*(torch.tensor(array, requires_grad=True) for array in arrays), torch.zeros(5, dtype=bool))
    np.testing.assert_equal((data.states, data.actions, data.rewards, data.next_states), arrays)
    states, actions, rewards = (torch.tensor(array).float() for array in arrays[:3])
    steps = Transitions.from_steps({"x": states}, tuple(actions), rewards, single_episode=True)
    np.testing.assert_array_equal(steps.next_states, log.next_states[:4])


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari_tuple_spaces(storage, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("Blackjack-v1"), data_format=storage)
    collected = collect(env, episodes=30)
    for source in (env.create_dataset("test/cards-v0"), tmp_path / "test/cards-v0"):
        np.testing.assert_array_equal(load(source).next_states, collected.next_states)

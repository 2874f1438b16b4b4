"""Logs whose marks and content disagree give the right transitions, or a refusal that says what to pass."""

import gymnasium
import numpy as np
import pandas as pd
import pytest

import lipopt
from lipopt import InputError, Transitions, load

NAMED = {"states": "s", "actions": "a", "rewards": "r"}


def pairs(data):
    return list(zip(data.states[:, 0].tolist(), data.next_states[:, 0].tolist(), strict=True))


def walk(lengths, **columns):
    """Episodes that each count up from 0."""
    states = np.concatenate([np.arange(length) for length in lengths]).astype(float)
    last = np.isin(np.arange(len(states)), np.cumsum(lengths) - 1)
    frame = pd.DataFrame({"s": states / 2, "a": 0.5, "r": 1.0})
    return frame.assign(**columns), last


def d4rl(frame, **arrays):
    return {"observations": frame.s.to_numpy(), "actions": frame.a.to_numpy(), "rewards": frame.r.to_numpy()} | arrays


def recorded(name, mode, steps=300):
    """Flat arrays of one environment in a vector: states, actions, rewards, both flags, next states."""
    pytest.importorskip("gymnasium", minversion="1.1")
    envs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(name, max_episode_steps=20)], autoreset_mode=mode)
    envs.action_space.seed(0)
    states, _ = envs.reset(seed=0)
    rows = []
    for _ in range(steps):
        actions = envs.action_space.sample()
        following, rewards, terminated, truncated, _ = envs.step(actions)
        rows.append((states, actions, rewards, terminated, truncated, following))
        states = following
        if mode == "Disabled" and (terminated | truncated).any():
            states, _ = envs.reset(options={"reset_mask": terminated | truncated})
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


SYSTEMS = ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Acrobot-v1"]


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("with_next", [False, True])
def test_reset_steps_in_a_flat_log(name, with_next):
    *arrays, following = recorded(name, "NextStep")
    states, _, _, terminated, truncated = arrays
    given = {"next_states": following} if with_next else {}
    with pytest.raises(InputError, match='autoreset="next-step"'):
        Transitions.from_steps(*arrays, **given)
    data = Transitions.from_steps(*arrays, **given, autoreset="next-step")
    resets = np.flatnonzero((terminated | truncated)[:-1]) + 1
    rows = [data.origin(row).row for row in range(len(data))]
    assert data.dropped["reset step"] == len(resets)
    assert not np.isin(resets, rows).any()
    assert len(rows) >= len(states) - len(resets) - 1
    np.testing.assert_array_equal(data.next_states[:-1], following.reshape(len(states), -1)[rows[:-1]])
    np.testing.assert_array_equal(data.initial_states[1], np.ravel(states[resets[0] + 1]))


@pytest.mark.parametrize("name", SYSTEMS)
def test_clean_logs_lose_nothing_and_resets_are_no_next_states(name):
    *arrays, following = recorded(name, "Disabled")
    assert not Transitions.from_steps(*arrays, next_states=following).dropped
    assert set(Transitions.from_steps(*arrays).dropped) <= {"no next state"}
    *arrays, following = recorded(name, "SameStep")
    cut = np.count_nonzero(arrays[4] & ~arrays[3])
    assert Transitions.from_steps(*arrays, next_states=following).dropped.get("no next state", 0) == cut


@pytest.mark.parametrize("episode", [[0, 0, 0, 1, 1], [0, 0, 1, 1, 1]])
def test_a_reset_step_may_bear_either_label(episode):
    steps = {"states": [0, 1, 2, 0, 1], "actions": [0] * 5, "rewards": [1, 1, 0, 1, 1], "episode": episode}
    steps |= {"next_states": [1, 2, 0, 1, 2], "terminated": [0] * 5, "truncated": [0, 1, 0, 0, 1]}
    with pytest.raises(InputError, match="reset"):
        Transitions.from_steps(**steps)
    data = Transitions.from_steps(**steps, autoreset="next-step")
    assert pairs(data) == [(0, 1), (1, 2)] * 2
    assert data.origin(2).place == "row 3, episode 1, step 0"


def test_flags_that_stay_true_at_a_goal():
    at_goal = [0, 0, 1, 1, 0, 1, 1] * 2
    arrays = {"observations": [0, 1, 2, 2.1, 2.2, 2.1, 2.0] * 2, "actions": [0] * 14, "rewards": at_goal}
    arrays |= {"terminals": at_goal, "timeouts": np.arange(14) % 7 == 6}
    with pytest.raises(InputError, match=r"stays true after row 2.*at-truncation"):
        load(arrays)
    data = load(arrays, autoreset="at-truncation")
    assert data.initial_states.tolist() == [[0], [0]]
    assert data.terminated.tolist() == [False, False, True] * 2
    assert data.dropped == {"after termination": 8}


def test_one_step_episodes_are_no_run():
    frame, last = walk([5, 1, 1, 1, 4, 1, 6])
    assert len(load(d4rl(frame, terminals=last)).initial_states) == 7


def test_a_time_limit_that_nothing_marks():
    frame, last = walk([30, 30, 7, 30, 30, 4])
    arrays = d4rl(frame, terminals=last & (frame.s < 10).to_numpy())
    with pytest.raises(InputError, match="step_limit=30"):
        load(arrays)
    data = load(arrays, step_limit=30)
    assert (data.next_states == data.states + 0.5)[~data.terminated].all()


def played(name, limit, steps):
    """Flat arrays of one environment: states, actions, rewards and both flags."""
    environment = gymnasium.make(next(key for key in gymnasium.registry if key.startswith(name)), limit)
    data = lipopt.collect(environment, steps=steps, seed=0)
    last = np.diff(data.episodes, append=-1) != 0
    return data.states, data.actions, data.rewards, data.terminated, last & ~data.terminated


@pytest.mark.parametrize(("name", "limit"), [("Acrobot", 200), ("Acrobot", 173), ("Taxi", 200), ("Taxi", 61)])
def test_an_unmarked_limit_whose_resets_make_no_jump(name, limit):
    *arrays, terminated, truncated = played(name, limit, 3000)
    # Random actions seldom end these tasks, so one limit stands in for a termination.
    terminated = terminated | (np.arange(3000) == truncated.argmax())
    data = Transitions.from_steps(*arrays, terminated=terminated)
    assert not (truncated & ~terminated)[data.places].any()
    assert 10 < data.dropped["possible reset"] < 200
    assert "possible reset" not in Transitions.from_steps(*arrays, terminated=terminated, step_limit=limit).dropped
    random = {"function_class": lipopt.Tabular(), "reward_range": (-10, 20), "noise": lipopt.RandomNoise()}
    with pytest.raises(InputError, match="where a reset could"):
        lipopt.solve(lipopt.Discounted(data, lambda states: 0 * states[:, 0], data.states[:1], gamma=0.5, **random))


def test_an_unmarked_limit_whose_resets_arrive_where_many_steps_do():
    *arrays, terminated, truncated = played("FrozenLake-", 23, 6000)
    data = Transitions.from_steps(*arrays, terminated=terminated)
    assert truncated.sum() > 10
    assert not truncated[data.places].any()


def test_a_single_reset_at_an_unmarked_limit():
    frame, last = walk([12, 64, 30, 9])
    data = load(d4rl(frame, terminals=last & (frame.s < 20).to_numpy()))
    assert data.dropped == {"possible reset": 1}
    assert (data.next_states == data.states + 0.5)[~data.terminated].all()


def test_long_episodes_that_rule_out_every_limit_lose_nothing():
    *arrays, terminated, _ = played("CartPole", 500, 5000)
    data = Transitions.from_steps(*arrays, terminated=terminated)
    assert np.bincount(data.episodes).max() > 50
    assert "possible reset" not in data.dropped


def test_terminals_that_are_set_at_the_time_limit_too():
    frame, last = walk([30, 7, 30, 30])
    arrays = d4rl(frame, terminals=last, next_observations=frame.s.to_numpy() + 0.5)
    assert load(arrays).dropped == {"unknown ending": 3}
    assert [load(arrays, endings).terminated.sum() for endings in (None, "truncated", "terminated")] == [1, 1, 4]
    both = load(arrays | {"timeouts": last & (frame.s > 10).to_numpy()}, "truncated")
    assert np.flatnonzero(both.terminated).tolist() == [36]


def test_endings_are_never_ignored_beside_a_lone_flag():
    frame, last = walk([3, 2])
    with pytest.raises(InputError, match="truncated='terminals'"):
        load(d4rl(frame, terminals=last), "truncated")
    with pytest.raises(InputError, match=r"contradicts.*row 2"):
        load(frame.assign(t=0), "terminated", **NAMED, terminated="t", step_limit=3)


def test_terminals_without_rewards_only_end_a_recording():
    arrays = {"observations": [0, 1, 2], "actions": [0.5] * 3, "terminals": [0, 0, 1]}
    for endings, terminations in ((None, 0), ("truncated", 0), ("terminated", 1)):
        assert load(arrays, endings, rewards=lambda states, actions: states).terminated.sum() == terminations


@pytest.mark.parametrize("marks", [{"step_limit": 4}, {"episode": [0, 0, 0, 0, 1, 1]}])
def test_endings_do_not_terminate_the_row_where_the_log_stops(marks):
    data = Transitions.from_steps([0, 1, 2, 3, 0, 1], [0] * 6, [1] * 6, endings="terminated", **marks)
    assert data.states[data.terminated].tolist() == [[3]]
    assert data.dropped == {"log stops": 1}


def test_an_episode_that_breaks_off_may_have_terminated():
    data = Transitions.from_steps([0, 1, 0, 1], [0] * 4, [1] * 4, truncated=[0] * 4, next_states=[1, 2, 1, 2])
    assert pairs(data) == [(0, 1), (0, 1)]


def test_shuffled_rows_within_an_episode():
    steps = {"states": [2, 0, 3, 1], "next_states": [3, 1, 4, 2], "actions": [0] * 4, "rewards": [1] * 4}
    with pytest.raises(InputError, match="out of order"):
        Transitions.from_steps(**steps, episode=[7] * 4)
    data = Transitions.from_steps(**steps, episode=[7] * 4, terminated=[0, 0, 1, 0])
    assert len(data) == 4
    with pytest.raises(InputError, match="no initial states"):
        _ = data.initial_states


def test_a_termination_that_was_dropped_still_refutes_system_constants():
    data = Transitions.from_steps([0, 1, 2] * 2, [0] * 6, lambda s, a, after: after, terminated=[0, 0, 1] * 2)
    assert not data.terminated.any()
    policy = lipopt.Deterministic(lambda states: 0 * states, 0.0)
    with pytest.raises(InputError, match=r"leaves out \(steps, row 2.*LipschitzSystem"):
        lipopt.FiniteHorizon(data[:3], policy, [0], horizon=10, function_class=lipopt.LipschitzSystem(1, 1))


@pytest.mark.parametrize("name", ["terminateds", "is_terminal", "next.terminated", "next.done", "fell over"])
def test_an_unused_column_of_terminations(name):
    frame, last = walk([4, 3, 5])
    frame = frame.assign(after=frame.s + 0.5, **{name: last})
    with pytest.raises(InputError, match=f"{name!r} marks an ending in row 3"):
        load(frame, **NAMED, next_states="after")
    assert load(frame, **NAMED, next_states="after", terminated=name).terminated.sum() == 3
    assert len(load(frame, **NAMED, next_states="after", ignore=name)) == 12


@pytest.mark.parametrize(
    "column",
    [lambda last: last, lambda last: ~last, lambda last: np.roll(last, 1), lambda last: np.cumsum(last) - last],
)
def test_an_unused_column_of_any_name_that_marks_jumps(column):
    frame, last = walk([9, 7, 8, 6])
    frame = frame.assign(x=column(last), cut=np.arange(30) == 29)
    with pytest.raises(InputError, match="'x' marks an ending in row 8"):
        load(frame, **NAMED, truncated="cut")


def test_unused_columns_that_mark_nothing():
    frame, last = walk([40, 30, 50])
    draws = np.random.default_rng(0).random((120, 3))
    frame = frame.assign(run=np.cumsum(last) - last, done=last, rare=draws[:, 0] < 0.1, noise=draws[:, 1])
    frame = frame.assign(mode=np.where(draws[:, 2] < 0.1, "fast", "slow"), left=50 - 2 * frame.s, step=2 * frame.s)
    assert len(load(frame, "truncated", **NAMED, episode="run")) == 117


@pytest.mark.parametrize(
    ("name", "flags", "given"),
    [
        ("terminated", [0, 1, 0, 0], {"endings": "truncated"}),
        ("terminated", [0, 1, 0, 0], {"endings": "terminated"}),
        ("timeout", [0, 1, 0, 0], {"endings": "terminated"}),
        ("TimeLimit.truncated", [0, 1, 0, 0], {"terminated": "over"}),
    ],
)
def test_an_unused_column_that_contradicts_the_endings(name, flags, given):
    frame, last = walk([2, 2], run=[0, 0, 1, 1], **{name: flags})
    with pytest.raises(InputError, match=name):
        load(frame.assign(after=frame.s + 0.5, over=last), **NAMED, next_states="after", episode="run", **given)


@pytest.mark.parametrize(
    ("name", "values", "fault"),
    [
        ("step", [1, 0, *range(2, 10)], "goes back after row 0"),
        ("k", [*range(8), 9, 8], "goes back after row 8"),
        ("Timestamp", pd.date_range("2020", periods=10)[::-1], "goes back after row 0"),
        ("time_step", [0, 1, 2, *range(4, 11)], "skips or repeats a step after row 2"),
    ],
)
def test_a_clock_that_is_out_of_order(name, values, fault):
    frame, _ = walk([10], **{name: values})
    with pytest.raises(InputError, match=f"{name!r} {fault}"):
        load(frame, **NAMED, single_episode=True)
    assert len(load(frame, **NAMED, single_episode=True, ignore=[name])) == 9


@pytest.mark.parametrize("key", ["terminateds", "is_terminal", "done"])
def test_an_episodes_flag_under_another_name(key):
    with pytest.raises(InputError, match=key):
        Transitions.from_episodes([{"states": [0, 1], "actions": [0], "rewards": [1], key: [1]}], endings="truncated")


OLD_D3RLPY = {
    "observations": [0, 1, 2, 50, 10, 11],
    "actions": [0] * 6,
    "rewards": [0, 5, 7, 0, 0, 9],
    "terminals": [0, 0, 1, 1, 0, 0],
    "discrete_action": True,
}


@pytest.mark.parametrize("marks", [{}, {"episode_terminals": [0, 0, 1, 1, 0, 1], "create_mask": False}])
def test_d3rlpy_before_1_1_stores_rewards_one_row_late(marks):
    data = load(OLD_D3RLPY | marks)
    assert pairs(data) == [(0, 1), (1, 2), (10, 11)]
    assert data.rewards.tolist() == [5, 7, 9]
    assert data.terminated.tolist() == [False, True, False]
    assert data.origin(2).row == 4
    assert load(OLD_D3RLPY | marks | {"version": "1.0"}).rewards.tolist() == [0, 5, 7, 0, 0]


def test_an_old_d3rlpy_file_whose_rewards_do_not_fit():
    with pytest.raises(InputError, match="one row after its action"):
        load(OLD_D3RLPY | {"rewards": [1] * 6, "create_mask": False})


def test_a_replay_buffer_that_does_not_show_that_it_marks_time_limits():
    states = np.arange(4.0).reshape(4, 1, 1)
    arrays = {"observations": states % 2, "next_observations": states % 2 + 1, "actions": np.zeros((4, 1, 1), int)}
    arrays |= {"rewards": np.ones((4, 1)), "dones": [[0], [1]] * 2, "timeouts": np.zeros((4, 1)), "pos": 4, "full": 0}
    assert load(arrays).dropped == {"unknown ending": 2}
    assert load(arrays | {"handle_timeout_termination": True}).terminated.sum() == 2

"""Angles in place of cosines and sines, and states that remember earlier steps."""

import numpy as np
import pytest

import lipopt
from lipopt import InputError, Transitions


def circling(dtype=np.float32):
    """Two episodes of observations (speed, sin, cos), and their true angles."""
    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, (2, 301))
    observations = np.stack([angles / 3, np.sin(angles), np.cos(angles)], axis=2).astype(dtype)
    episodes = [(each, np.full(300, 0.5), np.zeros(300)) for each in observations]
    return Transitions.from_episodes(episodes, endings="truncated"), angles


def counting(*lengths, **options):
    """Episode e has the states 100 e + t, the actions t + 0.5 and the rewards t."""
    steps = [np.arange(length + 1.0) for length in lengths]
    episodes = [(100 * number + each, each[:-1] + 0.5, each[:-1]) for number, each in enumerate(steps)]
    return Transitions.from_episodes(episodes, **{"endings": "truncated"} | options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_angle_keeps_the_rounding_of_its_pair(dtype):
    log, angles = circling(dtype)
    turned = log.with_angles((2, 1))
    errors = np.abs(turned.states[:, 1] - angles[:, :-1].ravel())
    assert errors.max() <= turned.rounding.state[1] <= 10 * np.finfo(dtype).eps
    assert turned.rounding.state[0] == log.rounding.state[0]
    assert turned[:5].rounding.next_state[1] >= np.abs(turned.next_states[:, 1] - angles[:, 1:].ravel()).max()


def test_angles_keep_episodes_and_origins():
    log, angles = circling()
    turned = log[250:].with_angles((2, 1))
    np.testing.assert_allclose(turned.initial_states, angles[:, :1] * [1 / 3, 1], atol=1e-6)
    np.testing.assert_array_equal(turned.episodes, log.episodes[250:])
    assert turned.origin(60) == log.origin(310)
    assert "2 dimensions" in str(turned)


def test_several_angles_at_once():
    observations = np.array([[np.cos(1), 7, np.cos(-2), np.sin(1), np.sin(-2)]])
    log = Transitions(observations, [0], [0], observations)
    for turned in (log.with_angles((0, 3), (2, 4)), log.with_angles([(0, 3), (2, 4)])):
        np.testing.assert_allclose(turned.next_states, [[1, 7, -2]])


def test_what_is_not_an_angle_is_refused():
    log, _ = circling()
    with pytest.raises(InputError, match="not a cosine and a sine"):
        log.with_angles((0, 1))
    for pairs in [(), ((1, 1),), ((1, 3),), ((1.5, 2),), ((0, 1, 2),), ((2, 1), (1, 0)), ((2, 1), (0,))]:
        with pytest.raises(InputError, match="pairs"):
            log.with_angles(*pairs)


def test_history_never_crosses_an_episode():
    log = counting(4, 1, 3).with_history(2)
    assert log.states.tolist() == [[2, 1, 1.5, 0, 0.5], [3, 2, 2.5, 1, 1.5], [202, 201, 1.5, 200, 0.5]]
    np.testing.assert_array_equal(log.next_states[0], log.states[1])
    np.testing.assert_array_equal(log.initial_states, log.states[[0, 2]])
    assert log.rewards.tolist() == [2, 3, 2]
    assert log.dropped == {"no history": 5}
    assert (log.origin(2).episode, log.origin(2).step) == (2, 2)
    assert "at step 2" in str(log)


def test_history_follows_the_steps_and_not_the_rows():
    log = counting(5)[[4, 0, 3, 1]].with_history(actions=False)
    assert log.states.tolist() == [[4, 3], [1, 0]]
    joined = (counting(2) + counting(3)).with_history(actions=False)
    assert joined.states.tolist() == [[1, 0], [1, 0], [2, 1]]
    assert len(joined.initial_states) == 2
    assert counting(4).with_history(actions=False).with_history(actions=False).initial_states.tolist() == [[2, 1, 1, 0]]
    assert Transitions([0, 1, 5], [0, 0, 0], [0, 0, 0], [1, 2, 6]).with_history().states.tolist() == [[1, 0, 0]]


def test_history_keeps_rounding_and_missing_next_states():
    log, _ = circling()
    assert log.with_history(2).rounding.next_state[7:10].tolist() == log.rounding.state.tolist()
    ended = Transitions.from_steps([0, 1, 2], [0.5] * 3, [0] * 3, terminated=[0, 0, 1], truncated=[0] * 3)
    assert ended.with_history().stand_ins.tolist() == [False, True]
    with pytest.raises(InputError, match="No row follows 9 others"):
        counting(4).with_history(9)
    with pytest.raises(InputError, match="steps"):
        counting(4).with_history(0)


def test_history_makes_a_delayed_system_markov():
    actions = np.random.default_rng(0).uniform(-1, 1, 800)
    states = np.zeros(801)
    for time in range(1, 800):
        states[time + 1] = 0.5 * states[time] + actions[time - 1]
    log = Transitions.from_steps(states, actions, states[:-1], single_episode=True).with_history()
    np.testing.assert_allclose(lipopt.SystemSlopes.estimate(log).dynamics[0][0], [0.5, 0, 1, 0], atol=1e-6)

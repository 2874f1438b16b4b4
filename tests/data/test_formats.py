"""Each format holds the same log: states 0, 1, 2 terminate, and states 10, 11 are cut off at 12."""

import pickle
import shutil

import h5py
import numpy as np
import pytest

from lipopt import InputError
from lipopt.data import load

STATES = np.array([[0.0], [1], [2], [10], [11]], np.float32)
ACTIONS = STATES / 16
REWARDS = -STATES[:, 0]
TERMINATED, TRUNCATED = np.arange(5) == 2, np.arange(5) == 4
D4RL = {"observations": STATES, "actions": ACTIONS, "rewards": REWARDS, "terminals": TERMINATED}


def fill(group, arrays):
    for key, value in arrays.items():
        if isinstance(value, dict):
            fill(group.create_group(key), value)
        else:
            group[key] = value


@pytest.fixture
def hdf5(tmp_path):
    def write(arrays, name="log.hdf5"):
        with h5py.File(tmp_path / name, "w") as file:
            fill(file, arrays)
        return tmp_path / name

    return write


@pytest.fixture(params=["hdf5", "npz", "dict"])
def saved(request, hdf5, tmp_path):
    def save(arrays):
        if request.param == "npz":
            np.savez(tmp_path / "log.npz", **arrays)
            return tmp_path / "log.npz"
        return hdf5(arrays) if request.param == "hdf5" else arrays

    return save


def assert_log(data, states, terminated=(2,), dropped=None, starts=(0, 10)):
    assert data.states[:, 0].tolist() == list(states)
    assert data.states[data.terminated, 0].tolist() == list(terminated)
    np.testing.assert_array_equal(data.actions, data.states / 16)
    np.testing.assert_array_equal(data.rewards, -data.states[:, 0])
    np.testing.assert_array_equal(data.next_states[~data.terminated], data.states[~data.terminated] + 1)
    assert data.dropped == (dropped or {})
    assert data.initial_states[:, 0].tolist() == list(starts)


@pytest.mark.parametrize("form", [np.array, lambda flags: flags[:, None].astype(np.float32)])
def test_d4rl(saved, form):
    arrays = D4RL | {"terminals": form(TERMINATED), "timeouts": form(TRUNCATED)}
    assert_log(load(saved(arrays)), [0, 1, 2, 10], dropped={"no next state": 1})
    assert_log(load(saved(arrays | {"next_observations": STATES + 1})), [0, 1, 2, 10, 11])


def test_d4rl_with_gymnasiums_name_for_timeouts():
    assert_log(load(D4RL | {"terminals": [0] * 5, "truncations": TERMINATED}), [0, 1, 10], (), {"no next state": 2})


def test_d4rl_without_timeouts(saved):
    assert_log(load(saved(D4RL)), [0, 1, 2, 10], dropped={"no next state": 1})
    unmarked = saved(D4RL | {"terminals": np.zeros(5)})
    with pytest.raises(InputError, match="step_limit="):
        load(unmarked)
    assert_log(load(unmarked, step_limit=3), [0, 1, 10], (), {"no next state": 2})


def large_log():
    column = np.arange(300_000, dtype=">f4")[:, None]
    states = np.asfortranarray(np.hstack([column, column]))
    return {"observations": states, "actions": states / 16, "rewards": -column, "terminals": column == 2}


def test_a_large_file_is_read_whole_and_then_let_go(saved):
    data = load(saved(large_log()))
    saved(D4RL)
    assert_log(data, range(299_999), dropped={"no next state": 1}, starts=(0, 3))


def test_faults_deep_in_a_large_file(tmp_path):
    arrays, path = large_log(), tmp_path / "log.npz"
    arrays["actions"][280_000, 1] = np.nan
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=r"actions\[1\] has NaN in row 280000"):
        load(path)
    content = bytearray(path.read_bytes())
    content[100_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged.*CRC.*observations"):
        load(path)


@pytest.mark.parametrize("terminals", [[0, 0, 1, 0, 0], [0, 1, 1, 0, 0]])
def test_d3rlpy_v1(saved, terminals):
    arrays = D4RL | {"terminals": terminals, "episode_terminals": TERMINATED | TRUNCATED}
    assert_log(load(saved(arrays | {"discrete_action": False})), [0, 1, 2, 10], dropped={"no next state": 1})
    assert load(saved(arrays | {"discrete_action": True})).discrete_actions


def test_d3rlpy_v1_one_step_episodes_and_a_flag_that_is_only_early(saved):
    data = load(saved(D4RL | {"terminals": [1, 1, 0, 0, 0], "episode_terminals": [1, 0, 1, 0, 1]}))
    assert_log(data, [0, 10], [0], {"misplaced terminal flag": 1, "no next state": 2}, [0, 1, 10])


def d3rlpy_v2():
    arrays = {"num_episodes": 2}
    for number, rows in enumerate([slice(3), slice(3, 5)]):
        arrays |= {f"{key}_{number}": D4RL[key][rows] for key in ("observations", "actions", "rewards")}
        arrays[f"terminated_{number}"] = number == 0
    return arrays


def test_d3rlpy_v2(saved):
    assert_log(load(saved(d3rlpy_v2())), [0, 1, 2, 10], dropped={"no next state": 1})


def minari_episode(start, steps, terminated=False, closed=True):
    states = start + np.arange(steps + 1.0)[:, None]
    last = np.arange(steps) == steps - 1
    episode = {
        "observations": states[: steps + closed],
        "actions": states[:-1] / 16,
        "rewards": -states[:-1, 0],
    }
    return episode | {"terminations": last & terminated, "truncations": last & (not terminated)}


def test_minari_episodes_come_in_numerical_order(hdf5):
    data = load(hdf5({f"episode_{number}": minari_episode(10 * number, 1) for number in range(1, 12)}))
    assert_log(data, range(10, 120, 10), (), starts=range(10, 120, 10))
    assert data.origin(9).place == "episode 10, step 0"


def test_minari_folders_and_old_episodes(hdf5, tmp_path):
    (tmp_path / "data").mkdir()
    episodes = {"episode_0": minari_episode(0, 3, True), "episode_1": minari_episode(10, 2, closed=False)}
    for path in (hdf5(episodes, "data/main_data.hdf5"), tmp_path, str(tmp_path / "data")):
        assert_log(load(path), [0, 1, 2, 10], dropped={"no next state": 1})


def test_minari_dict_and_tuple_spaces(hdf5):
    parts = {f"_index_{index}": [index, -index] for index in range(11)}
    data = load(hdf5({"episode_0": minari_episode(0, 1) | {"observations": {"b": [[7, 8]] * 2, "a": parts}}}))
    assert data.states.tolist() == [[*range(11), 7, 8]]
    assert data.unflatten(data.next_states)["a"][10] == -10


def test_stable_baselines2(saved):
    path = saved({"obs": STATES, "actions": ACTIONS, "rewards": REWARDS, "episode_starts": [1, 0, 0, 1, 0]})
    assert_log(load(path), [0, 1, 10], (), {"unknown ending": 2})
    assert_log(load(path, "truncated"), [0, 1, 10], (), {"no next state": 2})
    assert_log(load(path, "terminated"), [0, 1, 2, 10], (2,), {"log stops": 1})
    whole = {"obs": STATES, "actions": ACTIONS, "rewards": REWARDS, "episode_starts": [1, 0, 0, 1, 0]}
    assert_log(load(saved(whole | {"episode_returns": [-3, -21]}), "terminated"), [0, 1, 2, 10, 11], (2, 11))


IMITATION = {
    "obs": [0, 1, 2, 3, 10, 11, 12],
    "acts": ACTIONS,
    "rews": REWARDS,
    "indices": [3],
    "terminal": [1, 1],
}


def test_imitation(saved):
    assert_log(load(saved(IMITATION)), [0, 1, 10], (), {"unknown ending": 2})
    assert_log(load(saved(IMITATION), "truncated"), [0, 1, 2, 10, 11], ())
    assert_log(load(saved(IMITATION | {"terminal": [1, 0]}), "terminated"), [0, 1, 2, 10, 11])


def test_a_function_stands_in_for_missing_rewards(saved):
    path = saved({key: value for key, value in IMITATION.items() if key != "rews"})
    assert_log(load(path, "truncated", rewards=lambda states, actions: -states), [0, 1, 2, 10, 11], ())
    with pytest.raises(InputError, match="no rewards"):
        load(path)


def test_scope_rl():
    states = np.array([1.0, 2, 3, 10, 11, 12])[:, None]
    arrays = {"state": states, "action": states / 16, "reward": -states[:, 0], "step_per_trajectory": 3}
    arrays |= {"done": [0, 1, 1, 0, 0, 1], "terminal": [0, 0, 1, 0, 0, 1], "n_actions": None, "info": {}}
    assert_log(load(arrays), [1, 2, 10, 11], (2,), {"after termination": 1, "unknown ending": 1}, (1, 10))
    assert_log(load(arrays, "terminated"), [1, 2, 10, 11, 12], (2, 12), {"after termination": 1}, (1, 10))


def replay_buffer():
    """Two environments and a row that was never written. Actions are scaled from [0, 2]."""
    states = np.array([[0, 10], [1, 11], [2, 20], [0, 0]], np.float32)[..., None]
    arrays = {"observations": states, "next_observations": states + 1, "actions": states / 16 - 1}
    arrays |= {"dones": [[0, 0], [0, 1], [1, 0], [0, 0]], "timeouts": [[0, 0], [0, 1], [0, 0], [0, 0]]}
    return arrays | {"rewards": -states[..., 0], "pos": 3, "full": False}


def test_stable_baselines3_arrays(saved):
    data = load(saved(replay_buffer()), action_bounds=(0, 2))
    assert_log(data, [0, 1, 2, 10, 11, 20], starts=(0, 10, 20))
    assert data.origin(4).place == "row 1, environment 1, episode 1, step 1"
    wrapped = load(saved(replay_buffer() | {"pos": 3, "full": True}), action_bounds=(0, 2))
    assert wrapped.initial_states.tolist() == [[20]]
    untimed = load(saved(replay_buffer() | {"handle_timeout_termination": False}), action_bounds=(0, 2))
    assert_log(untimed, [0, 1, 10, 20], (), {"unknown ending": 2}, (0, 10, 20))


def test_final_observations_that_vec_normalize_may_have_clipped(saved):
    arrays = replay_buffer()
    source = saved(arrays | {key: arrays[key] + 0.25 for key in ("observations", "next_observations")})
    data = load(source, action_bounds=(0, 2))
    assert data.dropped == {"no next state": 1}
    assert data.next_states[data.terminated].tolist() == [[2.25]]
    assert "vec_normalize=False" in str(data)
    trusted = load(source, action_bounds=(0, 2), vec_normalize=False)
    assert not trusted.dropped
    assert trusted.next_states[trusted.terminated].tolist() == [[3.25]]


def test_a_buffer_with_shared_observations_that_was_resumed_in_an_episode():
    states = np.concatenate([start + np.arange(30) / 8 for start in (0, 0.1, 0.05)])[:, None, None]
    arrays = {"observations": states, "actions": np.zeros((90, 1), int), "rewards": np.ones((90, 1))}
    arrays |= {"dones": np.arange(90)[:, None] == 29, "pos": 89, "full": False}
    data = load(arrays)
    assert data.dropped == {"possible reset": 1, "unknown ending": 1}
    np.testing.assert_allclose(data.next_states, data.states + 1 / 8)
    assert len(load(arrays, autoreset="disabled")) == len(data) + 1


def without(arrays, key):
    return {name: value for name, value in arrays.items() if name != key}


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (without(D4RL, "actions"), {}, "'actions' is missing. Found .*'observations'"),
        (D4RL | {"rewards": [0, np.nan, 0, 0, 0]}, {}, "rewards has NaN in row 1"),
        (D4RL | {"rewards": np.array([b"x"] * 5)}, {}, "rewards.* must"),
        (D4RL | {"observations": STATES[:4]}, {}, "observations has 4 rows"),
        (D4RL | {"terminals": np.zeros((5, 2))}, {}, "terminals must have shape"),
        ({key: value[:0] for key, value in D4RL.items()}, {}, "no rows"),
        (D4RL, {"episode": "run"}, "episode= does not apply to D4RL"),
        (IMITATION, {"single_episode": True}, "single_episode= does not apply"),
        (IMITATION | {"indices": [7]}, {}, "indices must"),
        (IMITATION | {"obs": STATES}, {}, "obs has 5 rows.* need 7"),
        (without(d3rlpy_v2(), "rewards_1"), {}, "In episode 1: The key 'rewards_1' is missing"),
        (replay_buffer(), {}, "action_bounds="),
        (replay_buffer() | {"actions": np.full((4, 2, 1), 2.0)}, {"action_bounds": (0, 2)}, "not scaled"),
        (replay_buffer(), {"vec_normalize": "no"}, "True or False"),
        (D4RL, {"vec_normalize": False}, "vec_normalize= does not apply"),
        (replay_buffer() | {"pos": 0}, {}, "empty"),
        (without(replay_buffer(), "pos"), {}, "'pos' is missing"),
        ({"x": [1]}, {}, "keys 'x' match no known layout"),
    ],
)
def test_errors_name_the_source_and_the_key(saved, arrays, options, message):
    source = saved(arrays)
    with pytest.raises(InputError, match=message) as caught:
        load(source, **options)
    assert str(caught.value).startswith("dict" if source is arrays else str(source))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
@pytest.mark.parametrize("saved", ["hdf5", "npz"], indirect=True)
def test_files_that_are_cut_short(saved, share):
    path = saved(D4RL)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"log\..*(cut short|empty)"):
        load(path)


class Trap:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return shutil.rmtree, (self.folder,)


def test_nothing_is_unpickled(tmp_path):
    (folder := tmp_path / "kept").mkdir()
    objects = np.array([Trap(folder)] * 5)
    np.savez(tmp_path / "infos.npz", **IMITATION, infos=objects)
    assert len(load(tmp_path / "infos.npz")) == 3
    np.savez(tmp_path / "acts.npz", **IMITATION | {"acts": objects})
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps(objects))
    for name in ("acts.npz", "buffer.pkl"):
        with pytest.raises(InputError, match="pickle"):
            load(tmp_path / name)
    assert folder.exists()


def test_unknown_sources(tmp_path):
    (tmp_path / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    for source, message in [
        (tmp_path / "picture.png", "no HDF5, npz, CSV or Parquet"),
        (tmp_path / "gone.csv", "no such file"),
        (tmp_path, "must be a Minari dataset.*picture.png"),
        (3, "load takes a path"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source)

"""Arguments whose values, order or labels would be lost on the way to float64."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lipopt
from lipopt import InputError, Transitions

ARRAYS = {"states": [0, 1], "actions": [0, 0], "rewards": [1, 2], "next_states": [1, 2], "terminated": [0, 0]}
BEFORE = pd.DataFrame({"x": [0.0, 1], "v": [10.0, 11]})


@pytest.mark.parametrize("name", ARRAYS)
def test_masked_values_are_missing(name):
    with pytest.raises(InputError, match=f"{name} has NaN in row 1"):
        Transitions(**ARRAYS | {name: np.ma.masked_array(ARRAYS[name], [False, True])})


def test_masks_in_lists_labels_and_tables():
    masked = np.ma.masked_equal([1, 2], 2)
    with pytest.raises(InputError, match="NaN in row 0, column 1"):
        Transitions(**ARRAYS | {"actions": [masked, masked]})
    with pytest.raises(InputError, match="no label in row 1"):
        Transitions.from_steps(**ARRAYS, episode=masked)
    with pytest.raises(InputError, match="'rewards' is empty in row 1"):
        lipopt.load(ARRAYS | {"rewards": masked}, **{name: name for name in ARRAYS})


@pytest.mark.parametrize("prefix", ["", "next_"])
def test_columns_in_another_order_are_matched_by_name(prefix):
    after = (BEFORE + 1)[["v", "x"]].add_prefix(prefix)
    for build in (Transitions, Transitions.from_steps):
        assert build(BEFORE, [0, 0], [1, 1], next_states=after).next_states.tolist() == [[1, 11], [2, 12]]


def test_column_order_across_episodes_logs_and_starts():
    swapped = BEFORE[["v", "x"]]
    data = Transitions.from_episodes([(states, [0], [1], False) for states in (BEFORE, swapped)])
    assert data.states.tolist() == [[0, 10]] * 2
    problem = lipopt.Discounted(data, lambda s: 0 * s[:, 0], swapped, gamma=0.5, function_class=lipopt.Lipschitz(1))
    assert problem.initial_states.tolist() == BEFORE.to_numpy().tolist()
    with pytest.raises(InputError, match="one order"):
        data + Transitions(swapped, [0, 0], [1, 1], swapped)


def test_rows_in_another_order_are_refused():
    with pytest.raises(InputError, match="same index in different orders"):
        Transitions(BEFORE, [0, 0], BEFORE.x[::-1], BEFORE)


@pytest.mark.parametrize("form", [list, np.array, lambda labels: pd.DataFrame({"label": labels, "dose": 0.5})])
def test_labels_that_float64_would_merge(form):
    assert Transitions(**ARRAYS | {"actions": form([2**53, 2**60])}).actions[1, 0] == 2**60
    with pytest.raises(InputError, match=f"actions holds {2**53 + 1}"):
        Transitions(**ARRAYS | {"actions": form([2**53, 2**53 + 1])})


def test_a_list_of_parts_is_told_to_be_a_tuple():
    with pytest.raises(InputError, match="pass a tuple"):
        Transitions(**ARRAYS | {"states": [np.zeros((2, 1)), np.zeros((2, 2)), np.zeros((2, 1))]})


@pytest.mark.parametrize("form", [tuple, list])
def test_a_minari_tuple_with_as_many_parts_as_rows(form):
    parts = form([np.array([1, 2]), np.array([3, 4])])
    episode = SimpleNamespace(id=0, observations=parts, actions=[0], rewards=[1], terminations=[1], truncations=[0])
    data = lipopt.load(SimpleNamespace(iterate_episodes=lambda: [episode]))
    assert (data.states.tolist(), data.next_states.tolist()) == ([[1, 3]], [[2, 4]])

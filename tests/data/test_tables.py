import gzip
import re
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io

from lipopt import InputError
from lipopt.data import load

CLEAN = """\
run,water level,valve,reward,done
a,0.5,-0.75,1.5,0
a,1200.25,0.25,-2.125,1
b,10,1,0.001,0
b,11.5,0,3,0
"""
COLUMNS = {
    "states": ["water level"],
    "actions": "valve",
    "rewards": "reward",
    "terminated": "done",
    "episode": "run",
}
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def csv(tmp_path):
    def write(content):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_clean(data):
    assert data.states.tolist() == [[0.5], [1200.25], [10]]
    assert data.actions.tolist() == [[-0.75], [0.25], [1]]
    assert data.rewards.tolist() == [1.5, -2.125, 0.001]
    assert data.next_states.tolist() == [[1200.25], [1200.25], [11.5]]
    assert data.terminated.tolist() == [False, True, False]
    assert data.dropped == {"no next state": 1}
    assert data.origin(2).episode == "b"


VARIANTS = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "separator line": "sep=;\n" + EUROPEAN,
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "European thousands": EUROPEAN.replace("1200", "1.200"),
    "spaced thousands": EUROPEAN.replace("1200", "1\N{NARROW NO-BREAK SPACE}200"),
    "TRUE and FALSE": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "yes and no": CLEAN.replace(",0\n", ", no\n").replace(",1\n", ",Yes\n"),
    "spaces": CLEAN.replace(",", " , "),
    "other case": HEADER.upper().replace(" ", "_") + BODY,
    "commented header": "# " + CLEAN,
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "title": "Tank 3, reward test\n\n" + CLEAN,
    "empty rows": HEADER + "\n" + ",,,,\n".join(LINES) + "  \n\n,,\n",
    "empty columns": re.sub(r"(?m)^(.+)$", r",\1,,", CLEAN),
    "minus signs and exponents": CLEAN.replace("-", "\N{MINUS SIGN}").replace("0.001", "+1E-03"),
    "notes in another encoding": CLEAN.replace("\n", ',"café,\nnoir"\n').encode("cp1252"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_spreadsheet_variants(csv, variant):
    assert_clean(load(csv(VARIANTS[variant]), **COLUMNS))


def test_origins_count_the_lines_of_the_file(csv):
    data = load(csv("Title\n\n" + HEADER + LINES[0] + "\n \n" + "".join(LINES[1:])), **COLUMNS)
    assert [data.origin(row).row for row in range(3)] == [4, 7, 8]
    assert str(data.origin(2)).endswith("log.csv, line 8, episode b, step 0")
    assert "empty lines" in str(data)


def test_encodings_and_compression(csv, tmp_path):
    path = csv(CLEAN.encode("utf-16"))
    with pytest.raises(InputError, match="encoding="):
        load(path, **COLUMNS)
    assert_clean(load(path, **COLUMNS, encoding="utf-16"))
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(load(tmp_path / "log.csv.gz", **COLUMNS))


@pytest.mark.parametrize(("cell", "decimal"), [("1,234", ","), ("1.234", ".")])
def test_a_mark_that_could_group_thousands_is_not_guessed(csv, cell, decimal):
    path = csv(f"s;a;r\n{cell};0;0\n2;0;0\n")
    columns = {"states": "s", "actions": "a", "rewards": "r", "single_episode": True}
    with pytest.raises(InputError, match=f"'s' holds '{cell}' in line 2.*decimal="):
        load(path, **columns)
    assert load(path, **columns, decimal=decimal).states == 1.234
    assert load(path, **columns, decimal=".,".replace(decimal, "")).states == 1234


@pytest.mark.parametrize(
    ("content", "change", "message"),
    [
        (CLEAN.replace("valve", "tap"), {}, "no column 'valve'. The columns are 'run', 'water level', 'tap'"),
        (CLEAN.replace("\n", ",valve\n"), {}, "More than one column is named 'valve'"),
        (CLEAN.replace("0.25,-", ",-"), {}, "'valve' is empty in line 3"),
        (CLEAN.replace(",3,", ",,"), {}, "'reward' is empty in line 5"),
        (CLEAN.replace("0.001", "#DIV/0!"), {}, "'reward' holds '#DIV/0!' in line 4"),
        (CLEAN.replace("0.001", "inf"), {}, "'reward' holds 'inf' in line 4"),
        (CLEAN.replace("0.001", '"1,001"'), {}, "holds '1,001' in line 4.*decimal="),
        (CLEAN.replace("3,0", "3,2"), {}, "'done' holds '2' in line 5, where true or false"),
        (CLEAN.replace("b,10", ",10"), {}, "'run' is empty in line 4"),
        (CLEAN.replace("b,11", "a,11"), {}, "returns in line 5"),
        (CLEAN[:-5], {}, "Line 5 has 3 cells, but the header has 5"),
        (CLEAN.replace(".", ","), {}, "Line 2 has 8 cells"),
        (CLEAN + "Total,1222.25,0.5,2.376,1\n", {"episode": None}, "Line 6 is labelled 'Total'"),
        (HEADER + "-,m,%,-,-\n" + BODY, {}, "'water level' holds 'm' in line 2"),
        (CLEAN.replace("\n", ",ok\n").replace("1,ok", '1,"ok'), {}, "EOF inside string"),
        (CLEAN.replace("\n", ",ok\n").replace("1,ok", '1,"ok').replace("3,0,ok", '3,0,ok"'), {}, "quote in line 3"),
        (HEADER, {}, "no rows"),
        ("", {}, "empty"),
        (CLEAN, {"rewards": None}, "pass rewards="),
        (CLEAN, dict.fromkeys(COLUMNS), "pass states=, actions=, rewards=.*'water level'"),
        (CLEAN, {"rewards": ["reward", "valve"]}, "rewards must name one column"),
        (CLEAN, {"states": ["VALVE"]}, "both match"),
        (CLEAN, {"terminated": None, "episode": None}, "single_episode=True"),
        (
            CLEAN,
            {"terminated": None, "episode": None, "next_states": "water level"},
            "'done' marks an ending in line 3",
        ),
        (
            CLEAN.replace("run", "episode").replace("b,11", "c,11"),
            {"episode": None},
            "'episode' marks an ending in line 4",
        ),
        (CLEAN, {"action_bounds": (0, 1)}, "action_bounds= does not apply"),
        (CLEAN, {"encoding": "plain"}, "encoding must"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cell(csv, content, change, message):
    with pytest.raises(InputError, match=r"log\.csv: .*" + message):
        load(csv(content), **COLUMNS | change)


def test_the_jump_is_one_episode_only_if_the_user_says_so(csv):
    path = csv("s,a\n0,0\n1,0\n9,0\n10,0\n")
    columns = {"states": "s", "actions": "a", "rewards": lambda states, actions: states}
    with pytest.raises(InputError, match="single_episode=True"):
        load(path, **columns)
    data = load(path, **columns, single_episode=True)
    assert (data.states[1], data.next_states[1], data.origin(1).row) == (1, 9, 3)


def test_rows_with_next_states_stand_alone(csv):
    path = csv("s,a,r,s2,done\n5,0,1,6,0\n0,1,2,,1\n")
    data = load(path, states="s", actions="a", rewards="r", next_states="s2", terminated="done")
    assert data.next_states.tolist() == [[6], [0]]
    assert data.terminated.tolist() == [False, True]


def test_a_row_without_action_or_reward_holds_a_final_state(csv):
    content = "e,s,a,r\n1,0,0,1\n1,1,0,2\n1,2,,\n2,10,0,3\n2,11,,\n"
    columns = {"states": "s", "actions": "a", "rewards": "r", "endings": "truncated"}
    data = load(csv(content), **columns, episode="e")
    assert data.next_states[:, 0].tolist() == [1, 2, 11]
    assert data.origin(2).place == "line 5, episode 2, step 0"
    with pytest.raises(InputError, match="'a' is empty in line 4"):
        load(csv(content), **columns, single_episode=True)


def test_printed_floats_come_back_exactly(csv):
    numbers = np.random.default_rng(0).normal(size=30_000) * 1e3
    path = csv("s,a,r\n" + "".join(f"{number!r},0,0\n" for number in numbers.tolist()) + "1 000,0,0\n")
    data = load(path, states="s", actions="a", rewards="r", single_episode=True)
    np.testing.assert_array_equal(data.next_states[:, 0], [*numbers[1:], 1000])


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(str),
        lambda frame: frame.astype({"run": "category", "done": bool, "valve": np.float32}),
        lambda frame: frame.set_index("run"),
    ],
)
def test_frames_and_parquet(csv, tmp_path, convert):
    frame = convert(pd.read_csv(csv(CLEAN)))
    frame.to_parquet(tmp_path / "log.parquet")
    arrow = pa.Table.from_pandas(frame)
    for source in (frame, tmp_path / "log.parquet", arrow, arrow.to_pydict()):
        assert_clean(load(source, **COLUMNS))


def test_cells_that_hold_vectors(tmp_path):
    arrays = {"s": np.arange(6.0).reshape(3, 2), "a": np.arange(3), "r": np.ones(3)}
    frame = pd.DataFrame({name: list(array) for name, array in arrays.items()})
    frame.to_parquet(tmp_path / "log.parquet")
    np.savez(tmp_path / "log.npz", **arrays)
    for source in (frame, tmp_path / "log.parquet", tmp_path / "log.npz"):
        data = load(source, states=["a", "s"], actions="a", rewards="r", single_episode=True)
        assert data.next_states.tolist() == [[1, 2, 3], [2, 4, 5]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1.0, None, 2.0], "is empty in row 1"),
        ([1.0, "high", 2.0], "holds 'high' in row 1"),
        ([[1.0], [1.0, 2.0], [3.0]], "in row 1, where a list of 1"),
        (pd.date_range("2020", periods=3), "holds '2020-01-01.* in row 0"),
    ],
)
def test_bad_cells_in_a_frame(cells, message):
    with pytest.raises(InputError, match="DataFrame: Column 's' .*" + message):
        load(pd.DataFrame({"s": cells, "a": 0}), states="s", actions="a", rewards="a", single_episode=True)


def test_a_parquet_file_that_is_cut_short(csv, tmp_path):
    (path := tmp_path / "log.parquet").write_bytes(pd.read_csv(csv(CLEAN)).to_parquet()[:-20])
    with pytest.raises(InputError, match=r"log\.parquet: .*cut short"):
        load(path, **COLUMNS)


NAMED = {"states": "s", "actions": "a", "rewards": "r", "single_episode": True}
POSITIONS = NAMED | {"states": [0], "actions": 1, "rewards": 2}
ROWS = pd.DataFrame({"s": [0.5, 10.5, 0.75], "a": [0.25, 0.5, 0.125], "r": [-1.0, -2, -30]})
BARE = ROWS.to_csv(index=False, header=False)


def assert_rows(data):
    assert np.c_[data.states, data.actions, data.rewards].tolist() == ROWS[:2].to_numpy().tolist()
    assert data.next_states.tolist() == [[10.5], [0.75]]


@pytest.mark.parametrize(
    ("content", "given"),
    [
        (ROWS.to_string(index=False), NAMED),
        ("# s a r\n" + BARE.replace(",", " ").replace("\n", " \n"), NAMED),
        ('"s" "a" "r"\n"1" 0.5 0.25 -1\n"2" 10.5 0.5 -2\n"3" 0.75 0.125 -30\n', NAMED),
        (ROWS.to_string(), NAMED | {"index_col": 0}),
        ("#,s,a,r\n" + ROWS.to_csv(header=False), NAMED),
        ("s,a,r\n" + BARE.replace("\n", ",\n"), NAMED),
        (BARE, POSITIONS),
        (BARE.replace(",", "   "), POSITIONS),
        (BARE.replace(",", ";").replace(".", ","), POSITIONS),
        (BARE, NAMED | {"names": ["s", "a", "r"]}),
        ("s,a,r\n" + BARE, POSITIONS | {"header": 0}),
        ("s,a,r\nm,%,-\n" + BARE, NAMED | {"skiprows": [1]}),
        ("Tank\ns,a,r\n" + BARE + "End\n", NAMED | {"skipfooter": 1}),
        ("s,a,r\n% a remark\n" + BARE, NAMED | {"comment": "%"}),
        (("s,a,r\n" + BARE).replace(",", "::"), NAMED | {"sep": "::"}),
    ],
)
def test_text_tables_and_reader_options(csv, content, given):
    assert_rows(load(csv(content), **given))


@pytest.mark.parametrize(
    ("content", "given", "message"),
    [
        ("s,a,r\n" + BARE, POSITIONS, "header=0"),
        ("0,1,2\n" + BARE, POSITIONS, "header=0"),
        (BARE, NAMED, "If there is no header"),
        ("5,1,9\n2,0,1\n3,1,8\n", NAMED | {"states": "0", "actions": "1", "rewards": "2"}, "no column '0'"),
        (ROWS.to_string(), NAMED, "Line 2 has 4 cells.*index_col="),
        ("s a r t\n1 2 3 4\n1   3 4\n1 2 3 4\n", NAMED, "Line 3 has 3 cells"),
        ("s,a,r,t\n1,2,3,4\n1,3,4\n1,2,3,4\n", NAMED | {"comment": "%"}, "fewer cells"),
        ("s,a,r\n1,2,3\n1,2,5,3\n", NAMED, "line 3"),
        ("s,a,r\n" + BARE, NAMED | {"sepp": ","}, "sepp"),
        ("s,a,r\n0,N,1\n1,F,2\n2,T,3\n", NAMED, "discrete_actions=True"),
        ("s,a,r\n0,1,1\n1,n/a,2\n2,0,3\n", NAMED | {"discrete_actions": True}, "holds 'n/a' in line 3"),
        ("s,a,r\n" + BARE, NAMED | {"states": {"s", "a"}}, "set has no order"),
        (f"s,a,r\n0,{2**53 + 1},1\n1,0,1\n", NAMED, "float64 cannot tell"),
    ],
)
def test_text_that_could_be_misread_is_refused(csv, content, given, message):
    with pytest.raises(InputError, match=message):
        load(csv(content), **given)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.jsonl", lambda path: ROWS.to_json(path, orient="records", lines=True)),
        ("log.json", lambda path: ROWS.to_json(path, orient="records")),
        ("log.mat", lambda path: scipy.io.savemat(path, ROWS.to_dict("list"))),
        ("log.feather", ROWS.to_feather),
    ],
)
def test_other_formats(tmp_path, name, write):
    write(path := tmp_path / name)
    assert_rows(load(path, **NAMED))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot"):
        load(path, **NAMED)


def test_what_is_not_read_is_told_its_conversion(tmp_path):
    ROWS.to_csv(tmp_path / "log.csv.zip")
    ROWS.to_parquet(tmp_path / "part-0.parquet")
    np.save(tmp_path / "log.npy", ROWS)
    for source, advice in [
        (tmp_path / "log.csv.zip", "Unzip"),
        (tmp_path / "log.npy", "numpy.load"),
        (tmp_path, "pandas.read_parquet"),
        ([tmp_path / "part-0.parquet"], "pandas.read_parquet"),
        (ROWS.to_dict("records"), "pandas.DataFrame"),
        ({"s": np.ones((2, 3)), "a": np.ones(3), "r": np.ones(3)}, "Transpose"),
    ]:
        with pytest.raises(InputError, match=advice):
            load(source, **NAMED)


VECTORS = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    "cells",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
        VECTORS[:, None].tolist(),
        [{"y": y, "x": x} for x, y in VECTORS],
        list(map(str, VECTORS)),
        list(map(str, VECTORS.tolist())),
    ],
)
def test_nested_cells(cells):
    table = pa.table({"s": cells, "a": [0.5] * 3, "r": [1] * 3})
    for source in (table, pd.DataFrame(table.to_pydict())):
        assert load(source, **NAMED).next_states.tolist() == VECTORS[1:].tolist()


@pytest.mark.parametrize("states", ["infos", ["infos/x", "infos.y"]])
def test_nested_keys(states):
    arrays = {"infos": {"y": VECTORS[:, 1], "x": VECTORS[:, :1].astype(">f8")}, "a": [0.5] * 3, "r": [1] * 3, "n": 3}
    assert load(arrays, **NAMED | {"states": states}).states.tolist() == VECTORS[:2].tolist()


@pytest.mark.parametrize(
    "labels", [[uuid.UUID(int=1), uuid.UUID(int=2)], [(1, 1), (1, 2)], pd.period_range("2020", periods=2), [0.5, 1.5]]
)
def test_episode_labels_of_any_type(labels):
    frame = pd.DataFrame({"s": [0, 1, 9, 10], "a": 0.5, "r": 1, "e": pd.Series(labels).repeat(2).array})
    assert load(frame, states="s", actions="a", rewards="r", episode="e").next_states.tolist() == [[1], [10]]


def test_actions_that_are_words(csv):
    data = load(csv("s,a,r\n0,N,1\n1,F,2\n2,T,3\n3,N,4\n"), **NAMED, discrete_actions=True)
    assert data.action_labels == ("F", "N", "T")
    assert data.actions[:, 0].tolist() == [1, 0, 2]
    other = load(csv("s,a,r\n0,N,1\n1,T,2\n"), **NAMED, discrete_actions=True)
    with pytest.raises(InputError, match="Join the tables"):
        data + other


def test_a_flag_in_the_row_of_the_final_state(csv):
    path = csv("e,s,a,r,is_terminal\n1,0,0.5,1,False\n1,1,0.5,2,False\n1,2,,,True\n")
    data = load(path, states="s", actions="a", rewards="r", episode="e", terminated="is_terminal")
    assert data.terminated.tolist() == [False, True]
    assert data.next_states.tolist() == [[1], [2]]

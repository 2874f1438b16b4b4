"""No changed file proves more than is true of its contents, and a broken one is refused in plain words."""

import gzip
import hashlib
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from support import proofs
from support.random_systems import noisy_synthetic
from support.stepping import random_world, spring, spring_values
from support.systems import synthetic

import lipopt
from lipopt import check


@pytest.fixture
def path(tmp_path):
    return tmp_path / "changed.proof"


def refusal(path, capsys):
    assert check.main([str(path)]) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.startswith("Refused")
    assert printed.err[:-1].isprintable()
    return printed.err


def sealed(path, body):
    path.write_bytes(f"lipopt-proof 1 {len(body)} {hashlib.sha256(body).hexdigest()}\n".encode() + body)
    return path


@pytest.mark.parametrize("kind", proofs.KINDS)
def test_damaged_bytes(kind, path, capsys):
    whole = proofs.kept(kind).read_bytes()
    rng = np.random.default_rng(0)
    for place in (*range(0, 100, 7), *rng.integers(len(whole), size=30)):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (whole[:place], flipped, whole + whole[: place + 1]):
            path.write_bytes(damaged)
            refusal(path, capsys)


def test_each_refusal_names_its_cause(path, capsys):
    whole = proofs.kept("choices").read_bytes()
    for content, cause in [
        (whole[:-1], "truncated"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "altered"),
        (whole.replace(b"proof 1", b"proof 2", 1), "version 2"),
        (gzip.compress(whole), "unpack"),
        (b"", "not a lipopt proof"),
    ]:
        path.write_bytes(content)
        assert cause in refusal(path, capsys)
        with pytest.raises(lipopt.VerificationError, match=cause):
            lipopt.load_bounds(path)
    assert "cannot be read" in refusal(path.with_name("absent"), capsys)
    assert "malformed" in refusal(sealed(path, b"[" * 100_000 + b"\n"), capsys)
    record = proofs.editable(proofs.kept("choices"))
    record["log"]["rewards"] += 1
    assert "does not match its hash" in refusal(proofs.forge(record, path, rehash_log=False), capsys)
    assert "proves only" in refusal(proofs.forge(record, path), capsys)


def test_oversized_files_are_refused_before_memory_is_taken(tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("states.npy", bytes(20_000_000))
    with (tmp_path / "long").open("wb") as file:
        file.write(f"lipopt-proof 1 {check.MOST_BYTES + 1} {'0' * 64}\n".encode())
        file.truncate(file.tell() + check.MOST_BYTES + 1)
    for name, shape in (("array", [10**6, 10**6]), ("hollow", [10**12, 0])):
        sealed(tmp_path / name, json.dumps({"log": {"dtype": "<f8", "shape": shape, "offset": 0}}).encode() + b"\n")
    sealed(tmp_path / "objects", b'{"log": {"dtype": "O", "shape": [1], "offset": 0}}\n12345678')
    proofs.forge(proofs.editable(proofs.kept("reach")) | {"horizon": 10**12}, tmp_path / "endless")
    causes = {
        "bomb": "not a lipopt proof",
        "long": "larger than the limit",
        "array": "larger than the file",
        "hollow": "larger than the file",
        "objects": "not of numbers",
        "endless": "horizon",
    }
    tracemalloc.start()
    try:
        for name, cause in causes.items():
            assert cause in refusal(tmp_path / name, capsys)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", proofs.KINDS)
def test_no_field_of_the_wrong_type_gives_a_traceback(kind, path):
    rng = np.random.default_rng(1)
    junk = [None, "nan", "\x1b[0m", -1, 10**400, [], {}, [[1]], True, np.zeros((0, 2)), np.full((2, 2), np.nan)]
    for trail in proofs.leaves(proofs.editable(proofs.kept(kind))):
        record = proofs.editable(proofs.kept(kind))
        trail = trail[: len(trail) - (len(trail) > 1 and rng.random() < 0.2)]
        proofs.holder_of(record, trail)[trail[-1]] = junk[rng.integers(len(junk))]
        try:
            printed = str(lipopt.load_bounds(proofs.forge(record, path, rehash_log=False)))
        except lipopt.VerificationError as error:
            printed = str(error)
        assert printed.replace("\n", "").isprintable()


def true_interval(record):
    """The least and the largest return that a record's contents allow, by a program written out in full."""
    log, layer, gamma = record["log"], record["layers"][0], record["gamma"]
    (condition,) = layer["conditions"]
    starts, arrivals = layer["starts"], layer["arrivals"]
    points = np.vstack(
        [
            np.hstack([log["states"], log["actions"]]),
            np.hstack([record["starts"][starts["owners"]], starts["actions"]]),
            np.hstack([log["next_states"][arrivals["owners"]], arrivals["actions"]]),
        ]
    ) * np.array(condition["weights"])
    rows, first = len(log["states"]), len(log["states"]) + len(starts["owners"])
    each = np.eye(len(points))
    bellman = each[:rows].copy()
    bellman[arrivals["owners"], first + np.arange(len(arrivals["owners"]))] = -gamma
    costs = condition["slopes"][0] * cdist(points, points)
    matrix = np.vstack([(each[:, None] - each).reshape(-1, len(points)), bellman, -bellman])
    rewards, error = np.array(log["rewards"]), record["noise"]["reward"]
    limits = np.concatenate([costs.ravel(), rewards + error, error - rewards])
    low, high = record["reward_range"]
    ends = min(low, low / (1 - gamma)), max(high, high / (1 - gamma))
    weights = np.array(record["start_weights"])[starts["owners"]]
    objective = weights / weights.sum() @ each[rows:first]
    least, most = (linprog(sign * objective, matrix, limits, bounds=ends) for sign in (1, -1))
    return (least.fun, -most.fun) if least.success and most.success else None


def edits(original, wanted, count, path):
    """Each edited record that the checker accepts, with what it derives. `wanted` picks fields by their trails."""
    rng = np.random.default_rng(2)
    trails = [trail for trail in proofs.leaves(proofs.editable(original)) if wanted(trail)]
    accepted = 0
    for _ in range(count):
        record = proofs.editable(original)
        for index in rng.integers(len(trails), size=rng.integers(1, 3)):
            proofs.nudge(record, trails[index], rng)
        if derived := proofs.derived(record, path):
            accepted += 1
            yield record, derived
    assert accepted > count / 8


def holds(outer, inner, tolerance=1e-6):
    return outer[0] <= inner[0] + tolerance and inner[1] - tolerance <= outer[1]


@pytest.mark.parametrize("bellman", ["auto", "equality"])
def test_an_edited_file_proves_only_what_is_true_of_its_contents(bellman, path, tmp_path):
    problem = synthetic(8, gamma=0.6, reward_range=(-9, 9), noise=lipopt.Noise(reward=0.01), bellman=bellman)
    lipopt.solve(problem).save(original := tmp_path / "original")
    fields = {
        "log",
        "starts",
        "arrivals",
        "start_weights",
        "gamma",
        "slopes",
        "weights",
        "reward_range",
        "sides",
        "same",
    }
    judged = 0
    for record, derived in edits(original, fields.intersection, 200, path):
        if truth := true_interval(record):
            assert holds(derived, truth)
            judged += 1
    assert judged > 50


@pytest.mark.parametrize("kind", ["choices", "horizon", "duals", "random"])
def test_no_edit_of_an_optimal_certificate_narrows_it(kind, path, tmp_path):
    best = lipopt.solve(noisy_synthetic(60, 0)[0], solver="lp") if kind == "random" else proofs.KINDS[kind]()
    best.save(original := tmp_path / "original")
    for _, derived in edits(original, {"sides", "same"}.intersection, 100, path):
        assert holds(derived, (best.lower, best.upper))


def test_an_edited_graph_still_holds_the_truth(path):
    original = proofs.kept("reach")
    problem = spring(60)
    truth = spring_values(problem, problem.initial_states).mean()
    for _, derived in edits(original, lambda trail: trail[0] == "graph" and trail[1] != "actions", 150, path):
        assert holds(derived, (truth, truth), 0)
    proven = check.check(original).derived
    for _, derived in edits(original, {"values", "levels"}.intersection, 30, path):
        assert holds(derived, proven, 1e-4)


@pytest.mark.parametrize("seed", [19, 22])
def test_no_level_narrows_the_mean_over_a_random_policys_labels(seed, path, tmp_path):
    best = lipopt.solve(random_world(seed).problem, solver=lipopt.Reach(nodes=100))
    best.save(original := tmp_path / "original")
    assert check.read(original)["graph"]["chances"].min() < 1
    for _, derived in edits(original, {"levels"}.intersection, 20, path):
        assert holds(derived, (best.lower, best.upper))


def shrink_the_nodes(graph):
    low, high = graph["nodes"]
    high[2:] -= (high - low)[2:] / 2


def move_the_starts(graph):
    graph["nodes"][:, 0] += 0.1


def close_a_loop(graph):
    graph["children"][0] = 0


@pytest.mark.parametrize(
    ("edit", "fault"), [(shrink_the_nodes, "proves only"), (move_the_starts, "starts"), (close_a_loop, "loop")]
)
def test_a_graph_must_hold_every_path(edit, fault, path, capsys):
    record = proofs.editable(proofs.kept("reach"))
    edit(record["graph"])
    assert fault in refusal(proofs.forge(record, path), capsys)


def test_mass_cancels_only_between_equal_points(path, capsys):
    record = proofs.editable(proofs.kept("duals"))
    record["layers"][0]["same"][:] = 0
    assert "points that differ" in refusal(proofs.forge(record, path), capsys)


@pytest.mark.parametrize("change", [{"split": 2}, {"weights": [1, 0]}, {"weights": [0.5, 1]}, {"periods": [1, 1]}])
def test_system_constants_hold_only_in_the_policys_own_norm(change, path, capsys):
    record = proofs.editable(proofs.kept("horizon"))
    record["layers"][1]["conditions"][0] |= change
    assert "Euclidean" in refusal(proofs.forge(record, path), capsys)


def test_a_tangent_without_limits_says_nothing(path, capsys):
    record = proofs.editable(proofs.kept("duals"))
    (tangent,) = (each for each in record["layers"][0]["conditions"] if each["rule"] == "tangent")
    tangent |= {"bends": [-np.inf, np.inf], "weights": [0, 0]}
    assert "has no limit" in refusal(proofs.forge(record, path), capsys)


@pytest.mark.parametrize(("change", "fault"), [({"horizon": 2.5}, "whole"), ({"horizon": 0}, "needs a discount")])
def test_a_horizon_is_not_guessed(change, fault, path, capsys):
    assert fault in refusal(proofs.forge(proofs.editable(proofs.kept("horizon")) | change, path), capsys)


def test_a_start_on_the_domains_edge_takes_no_step(path, capsys):
    record = proofs.editable(proofs.kept("reach"))
    record["graph"]["nodes"] = record["graph"]["nodes"].clip(max=1.5)
    record["step"]["domain"] = np.array([[-np.inf], [1.5]])
    assert "on an edge" in refusal(proofs.forge(record, path), capsys)


@pytest.mark.parametrize("kind", proofs.KINDS)
def test_a_narrower_claim_is_refused_or_not_repeated(kind, path, capsys):
    record = proofs.editable(proofs.kept(kind))
    lower, upper = record["claim"]
    assert "proves only" in refusal(proofs.forge(record | {"claim": [lower, upper - 1e-3]}, path), capsys)
    forged = record | {"claim": [lower + 1e-7, upper - 1e-7], "history": np.full((2, 1), (lower + upper) / 2)}
    loaded = lipopt.load_bounds(proofs.forge(forged, path))
    derived = check.check(proofs.kept(kind)).derived
    assert holds((loaded.lower, loaded.upper), derived, 0)
    assert holds(np.ravel(loaded.history), derived, 0)


def test_a_higher_confidence_needs_a_wider_interval(path, capsys):
    record = proofs.editable(proofs.kept("random"))
    record["random"]["risk"] /= 10
    assert "proves only" in refusal(proofs.forge(record, path), capsys)


def test_an_edited_assumption_is_printed(path):
    record = proofs.editable(proofs.kept("horizon")) | {"claim": [-np.inf, np.inf]}
    record["layers"][1]["conditions"][0]["reward"] = [0.875, 0.25]
    assert any("0.875" in each and "steps [1]" in each for each in check.check(proofs.forge(record, path)).assumed)

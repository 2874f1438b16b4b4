"""`sensitivity` and `compare` on a real cluster of processes."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support.systems import SYNTHETIC, SYSTEM, affine, explored, synthetic

import lipopt

distributed = pytest.importorskip("distributed")

SCALES = np.geomspace(0.3, 4, 9)


@pytest.fixture(scope="module")
def cluster_client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options, processes=True, scheduler_kwargs=scheduler) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)
    return cluster_client


def die_once(marker):
    """End this worker abruptly, unless one has already been ended."""
    distributed.get_worker()
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os._exit(1)


@dataclass(frozen=True, kw_only=True)
class Witness(lipopt.MinPlus):
    """Notes which process solves, and can end one in the middle of a run."""

    folder: Path
    deadly: bool = False

    def solve_sides(self, system, earlier=None):
        (self.folder / f"{os.getpid()}.pid").touch()
        if self.deadly and earlier is not None:
            die_once(self.folder / "died")
        return super().solve_sides(system, earlier)


def assert_same_curve(curve, expected):
    assert curve.refuted.tolist() == expected.refuted.tolist()
    assert curve.lower.compressed() == pytest.approx(expected.lower.compressed(), rel=2e-6)
    assert curve.upper.compressed() == pytest.approx(expected.upper.compressed(), rel=2e-6)


def rivals():
    problem = explored(150, horizon=3)
    return {name: problem.replace(policy=affine(0, push)) for name, push in (("a", 0), ("b", 1.5), ("c", 1.9))}


def assert_same_comparison(result, expected):
    assert result.winner == expected.winner == "a"
    assert result.winner_scale == pytest.approx(expected.winner_scale, rel=1e-4)
    assert result.to_dataframe().equals(expected.to_dataframe())


def test_same_answers(client):
    curve, expected = (
        lipopt.sensitivity(synthetic(200), SCALES, client=client),
        lipopt.sensitivity(synthetic(200), SCALES),
    )
    assert_same_curve(curve, expected)
    assert curve.largest_scale(1.0) == pytest.approx(expected.largest_scale(1.0), rel=1e-4)
    problems = rivals()
    result = lipopt.compare(problems, client=client)
    assert_same_comparison(result, lipopt.compare(problems))
    assert result["b"].problem is problems["b"]


def test_the_log_is_sent_once(client, monkeypatch, tmp_path):
    sent = []
    monkeypatch.setattr(lipopt.Transitions, "__getstate__", lambda self: sent.append(1) or vars(self))
    lipopt.compare(rivals(), client=client, solver=Witness(folder=tmp_path))
    assert len(sent) == 1
    lipopt.sensitivity(synthetic(200), SCALES, client=client, solver=Witness(folder=tmp_path))
    assert len(sent) == 2
    assert {int(path.stem) for path in tmp_path.iterdir()} == set(client.run(os.getpid).values())


def test_a_refutation_comes_back_as_itself(client):
    with pytest.raises(lipopt.AssumptionError, match="For 'rash'") as caught:
        lipopt.compare({"a": explored(), "rash": explored(function_class=SYSTEM.scaled(0.1))}, client=client)
    assert caught.value.rows


def test_curve_survives_the_worker_that_holds_the_log(client, tmp_path):
    def policy(states):
        die_once(tmp_path / "died")
        return SYNTHETIC.policy(states)

    curve = lipopt.sensitivity(synthetic(200, policy=policy), SCALES, client=client)
    assert (tmp_path / "died").exists()
    assert_same_curve(curve, lipopt.sensitivity(synthetic(200), SCALES))


def test_curve_survives_a_worker_in_mid_solve(client, tmp_path):
    curve = lipopt.sensitivity(synthetic(200), SCALES, client=client, solver=Witness(folder=tmp_path, deadly=True))
    assert (tmp_path / "died").exists()
    assert_same_curve(curve, lipopt.sensitivity(synthetic(200), SCALES))


def test_comparison_survives_a_worker_in_mid_solve(client, tmp_path):
    result = lipopt.compare(rivals(), client=client, solver=Witness(folder=tmp_path, deadly=True))
    assert (tmp_path / "died").exists()
    assert_same_comparison(result, lipopt.compare(rivals()))

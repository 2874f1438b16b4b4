"""The checker, which shares no code with the solvers, derives from a saved file the interval that was solved."""

import math
import os
from dataclasses import replace

import numpy as np
import pytest
from support import proofs, random_systems, scenarios, stepping
from support.systems import SYNTHETIC, changed, explored, regulator, synthetic

import lipopt
from lipopt import check

ALWAYS_TRUSTED = ("log is genuine", "the policy's", "the policy does", "spread of the policy", "draws")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bounds.proof"


def agrees(bounds, path, exact=False):
    """Save and check. Returns what was trusted beyond the log and the policy, as one text."""
    bounds.save(path)
    verdict = check.check(path, exact)
    assert verdict.derived == pytest.approx((bounds.lower, bounds.upper), rel=1e-7, abs=1e-7)
    assert verdict.lower <= bounds.lower <= bounds.upper <= verdict.upper
    assert verdict.confidence == pytest.approx(bounds.confidence)
    return " ".join(each for each in verdict.trusted if not any(usual in each for usual in ALWAYS_TRUSTED))


def single(problem):
    names = ("states", "actions", "rewards", "next_states")
    return problem.replace(data=lipopt.Transitions(*(getattr(problem.data, name).astype("f4") for name in names)))


def under(metric):
    return synthetic(
        function_class=lipopt.Lipschitz(9.0, metric),
        policy=lipopt.Gaussian(SYNTHETIC.policy, 0.05, atoms=2, lipschitz=1.5),
        noise=lipopt.Noise(0.01, 0.02, 0.01, 0.03),
    )


def fact(**limits):
    return lipopt.Known([[0.3]], [[0.1]], **limits)


TRUE_Q = SYNTHETIC.q(np.array([[0.3]]), np.array([[0.1]]))[0]
DERIVED = {
    **{name: make for name, make in scenarios.VARIETY.items() if name not in ("local", "residual", "smooth")},
    "system": lambda: regulator(horizon=None),
    "chaotic": lambda: scenarios.chaotic(0)[0],
    "sampled": lambda: scenarios.sampled(0)[0],
    "monotone": lambda: scenarios.member("Monotone & Lipschitz", 0)[0],
    "rounded": lambda: single(explored()),
    "fact": lambda: synthetic(20, function_class=lipopt.Lipschitz(2.2) & fact(lower=TRUE_Q, upper=TRUE_Q)),
    "per step": lambda: explored(horizon=2, function_class=[lipopt.Lipschitz(5.0), lipopt.Lipschitz(2.0)]),
    "infinite": lambda: synthetic(function_class=lipopt.Tabular()),
    "manhattan": lambda: under(lipopt.Manhattan([1, 2])),
    "chebyshev": lambda: under(lipopt.Chebyshev([2, 1])),
    "sum of norms": lambda: under(lipopt.SumOfNorms()),
    "periodic": lambda: under(lipopt.Euclidean(periods=[7.0, None])),
}


@pytest.mark.parametrize("name", DERIVED)
def test_costs_slack_and_ranges_are_derived(name, path):
    assert agrees(lipopt.solve(DERIVED[name]()), path) == ""


class Costs(lipopt.FunctionClass):
    def costs(self, x, y):
        offsets = x[:, None] - y
        return np.maximum(3 * offsets, -2.5 * offsets).sum(axis=2)


def features(states, actions):
    return np.hstack([states, actions, states + actions])


def distances(x, y):
    return np.abs(x[:, None] - y).sum(axis=2)


TRUSTED = {
    "factors": scenarios.VARIETY["local"],
    "baseline": scenarios.VARIETY["residual"],
    "features": lambda: under(lipopt.FeatureMetric(features, lipschitz=2.0)),
    "costs": lambda: synthetic(function_class=Costs()),
    "noise_slack": lambda: under(lipopt.Pairwise(distances, lipschitz=2.0)),
    "rounding_slack": lambda: single(synthetic()),
}


@pytest.mark.parametrize("name", TRUSTED)
def test_what_cannot_be_derived_is_named(name, path):
    assert f"recorded {name}" in agrees(lipopt.solve(TRUSTED[name]()), path)


@pytest.mark.parametrize("seed", range(24))
def test_mixed_features(seed, path):
    smooth = "smooth" in scenarios.CLASSES[seed % len(scenarios.CLASSES)]
    bounds = lipopt.solve(scenarios.random_case(seed)[1], solver="lp" if smooth else "auto")
    assert "slack" not in agrees(bounds, path, exact=seed < 8)


@pytest.mark.parametrize("name", scenarios.MEMBERS)
def test_duals_of_pairwise_classes_are_tied_to_the_log(name, path):
    bounds = lipopt.solve(scenarios.member(name, 0)[0].replace(bellman="equality"))
    assert "linear rows" not in agrees(bounds, path)
    assert check.read(path)["by"] == ["duals", "duals"]


def bowl(function_class, **changes):
    return scenarios.made_for(lambda x: (x**2).sum(axis=1), function_class, rows=25, **changes)[0]


def squares(states, actions):
    return np.hstack([states, actions]) ** 2


PROGRAMS = {
    "smooth": (lambda: bowl(lipopt.Smooth(2.0)), False),
    "convex": (lambda: bowl(lipopt.Convex() & lipopt.Lipschitz(8.0)), False),
    "facts": (lambda: bowl(lipopt.Smooth(2.0) & lipopt.Known([[0, 0]], [[0]], 0, 0)), False),
    "horizon": (lambda: explored(15, horizon=3, bellman="equality"), False),
    "features": (lambda: bowl(lipopt.LinearInFeatures(squares, tolerance=0.01)), True),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_other_programs(name, path):
    make, stated = PROGRAMS[name]
    bounds = lipopt.solve(make(), solver="lp")
    assert bounds.width < math.inf
    assert ("linear rows" in agrees(bounds, path)) == stated


RANDOM = {
    "variance": lambda: random_systems.frozen_lake(20_000, 0)[0],
    "horizon": lambda: random_systems.frozen_lake(3000, 0, horizon=8)[0],
    "estimated": lambda: random_systems.frozen_lake(3000, 0, estimated=True)[0],
    "gaussian": lambda: random_systems.noisy_synthetic(400, 0)[0],
    "bandit": lambda: random_systems.treatment(500, 0, starts=100)[0],
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_systems(name, path):
    bounds = lipopt.solve(RANDOM[name]())
    trusted = agrees(bounds, path)
    assert "saw none of the noise" in trusted
    assert "scale of the errors" not in trusted
    assert ("estimated_noise" in trusted) == (name == "estimated")
    assert name != "variance" or (bounds.proof.rates.variance_rate > 0 and bounds.width < 1)


def test_a_random_system_by_duals(path):
    smooth = lipopt.Lipschitz(2) & lipopt.Smooth(2.05)
    agrees(lipopt.solve(random_systems.noisy_synthetic(100, 0, function_class=smooth)[0], solver="lp"), path)


@pytest.mark.parametrize("seed", range(16))
def test_slopes(seed, path):
    agrees(lipopt.solve(stepping.random_world(seed).problem, solver=lipopt.Reach(nodes=300)), path)


def test_system_constants_by_reach(path):
    assert agrees(lipopt.solve(explored(), solver=lipopt.Reach(nodes=200)), path) == ""


def test_a_population(path):
    problem = synthetic(reward_range=(-5, 5), initial_states=np.linspace(-1, 1, 500))
    bounds = lipopt.solve(problem).for_population(0.9)
    agrees(bounds, path)
    assert "population" in str(lipopt.load_bounds(path))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit, path):
    problem = synthetic(function_class=lipopt.Lipschitz(2.2 * unit))
    bounds = lipopt.solve(problem.replace(data=changed(problem.data, rewards=unit * problem.data.rewards)))
    bounds.save(path)
    assert lipopt.load_bounds(path).width == pytest.approx(bounds.width, rel=1e-9)


class Guess(lipopt.Solver):
    def solve(self, system):
        return lipopt.SideResult(100.0)


@pytest.mark.parametrize(
    ("make", "solver", "named"),
    [
        (scenarios.VARIETY["smooth"], "auto", "second-order envelope"),
        (
            lambda: synthetic(10, function_class=lipopt.KernelBall(lambda x, y: np.exp(-distances(x, y)), 50)),
            "lp",
            "cone",
        ),
        (synthetic, Guess(), "no certificate"),
    ],
)
def test_other_proofs_are_refused_by_name(make, solver, named, path):
    bounds = lipopt.solve(make(), solver=solver)
    with pytest.raises(lipopt.InputError, match=named):
        bounds.save(path)
    assert not list(path.parent.iterdir())


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    bounds = proofs.choices()
    path.write_text("old")
    with pytest.raises(lipopt.VerificationError, match="proves only"):
        replace(bounds, upper=bounds.upper - 0.01).save(path)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        bounds.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_saving_again_keeps_a_link_and_the_permissions(path):
    path.write_text("old")
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    proofs.choices().save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert lipopt.load_bounds(path).rows == 20


def test_bad_paths(tmp_path):
    bounds = proofs.choices()
    for target in (tmp_path, tmp_path / "absent" / "file", 3):
        with pytest.raises(lipopt.InputError, match="file"):
            bounds.save(target)
        with pytest.raises(lipopt.InputError, match="file"):
            lipopt.load_bounds(target)


def test_a_loaded_result_prints_and_plots(path):
    from matplotlib.figure import Figure

    bounds = lipopt.solve(synthetic())
    bounds.save(path)
    loaded = lipopt.load_bounds(path)
    assert str(bounds).split("lies in")[1].splitlines()[0] in " ".join(str(loaded).split())
    assert loaded.summary == str(bounds)
    drawn = lipopt.plot.convergence(loaded, ax=Figure().subplots())
    assert list(drawn.lines[0].get_ydata()) == pytest.approx(list(bounds.history.lower))
    drawn = lipopt.plot.sample_size([loaded, lipopt.solve(synthetic(90))], ax=Figure().subplots())
    assert list(drawn.lines[0].get_xdata()) == [60, 90]


def test_a_users_text_stays_text(path):
    class Loud(lipopt.Lipschitz):
        def describe(self, setting):
            return "\x1b[2J<script>alert(1)</script> \u202e ``` {0} %s \ud800"

    lipopt.solve(synthetic(function_class=Loud(2.2))).save(path)
    loaded = lipopt.load_bounds(path)
    assert r"\x1b[2J<script>" in str(loaded)
    assert all(line.isprintable() for line in f"{loaded}\n{loaded.summary}".splitlines())
    assert "<script>" not in loaded._repr_html_()
    assert "script" not in str(check.check(path))

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference import by_hand, lipschitz_pairs
from support.systems import STARTS, SYNTHETIC, TRUTH, changed, ends, regulator, synthetic, with_rewards

import lipopt
from lipopt import LP
from lipopt._utils.runtime import Runtime
from lipopt.system.build import build_system
from lipopt.testing import random_problem


@pytest.mark.parametrize("seed", range(60))
def test_every_form_agrees_with_minplus_at_every_row(seed):
    system = build_system(random_problem(seed))
    reference = lipopt.MinPlus().solve_sides(system)
    paths = not system.discounted and system.starts.single and system.layers[0].successors.single
    for form in ("reduced", "points", "path")[: 2 + paths]:
        for fast, exact in zip(reference, LP(form).solve_sides(system), strict=True):
            close = {"rel": 1e-6, "abs": 1e-6 * system.tolerance_scale(fast.bound)}
            assert exact.converged
            if exact.certificate is None:
                assert form == "points"
                assert exact.bound <= fast.bound + close["abs"]
            else:
                assert exact.bound == pytest.approx(fast.bound, **close)
                assert np.array(exact.certificate.q) == pytest.approx(np.array(fast.certificate.q), **close)


def enlarged(seed, rows):
    """A random problem, on many jittered copies of its rows."""
    problem = random_problem(seed)
    rng = np.random.default_rng(seed)
    data = problem.data[rng.integers(len(problem.data), size=rows)]
    jitter = rng.uniform(-0.3, 0.3, (2, *data.states.shape))
    return problem.replace(data=changed(data, states=data.states + jitter[0], next_states=data.next_states + jitter[1]))


# The oracle prunes from about 730 rows, and from about 2,900 most rounds try only likely anchors.
@pytest.mark.parametrize(
    ("seed", "rows"), [(seed, 800) for seed in range(60, 76)] + [(seed, 3200) for seed in range(92, 98)]
)
def test_the_oracles_for_long_logs_miss_no_row(seed, rows):
    system = build_system(enlarged(seed, rows))
    exact = LP().solve(system)
    fast = lipopt.MinPlus(tol=1e-9).solve(system)
    assert exact.converged
    size = system.tolerance_scale(fast.bound)
    assert np.array(exact.certificate.q) == pytest.approx(np.array(fast.certificate.q), rel=1e-6, abs=1e-6 * size)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_equality_is_refuted_or_no_wider(seed):
    system = build_system(random_problem(seed))
    wide = LP().solve(system).bound
    try:
        narrow = LP().solve(replace(system, equality=True)).bound
    except lipopt.AssumptionError as error:
        narrow = -np.inf if error.rows else np.inf
    assert narrow <= wide + 1e-6 * system.tolerance_scale(wide)


def test_the_result_serves_as_any_other():
    problem = regulator(30)
    fast, exact = lipopt.solve(problem), pickle.loads(pickle.dumps(lipopt.solve(problem, LP("path"))))
    assert np.array(exact.q_bounds([[0.3]], [[0.2]], 1)) == pytest.approx(np.array(fast.q_bounds([[0.3]], [[0.2]], 1)))
    for side, bound in zip(("lower", "upper"), ends(exact), strict=True):
        scores = [lipopt.score_sequence(problem, exact.best_sequence(side, k), side, k) for k in range(len(STARTS))]
        assert np.mean(scores) == pytest.approx(bound)
    assert exact.history.upper[-1] == exact.upper
    assert "LP" in str(exact)


@pytest.mark.parametrize(
    ("problem", "form"),
    [
        (synthetic(40), "reduced"),
        (synthetic(40), "points"),
        (synthetic(40, bellman="equality", noise=lipopt.Noise(reward=0.01)), "points"),
        (regulator(30, gamma=0.8), "path"),
        (regulator(30, gamma=0.8), "reduced"),
    ],
)
def test_duals_are_derivatives_by_the_rewards(problem, form):
    bounds = lipopt.solve(problem, LP(form))
    step = 1e-5 * np.random.default_rng(0).uniform(size=len(problem.data))
    moved = lipopt.solve(with_rewards(problem, problem.data.rewards + step), LP(form))
    assert moved.upper - bounds.upper == pytest.approx(bounds.duals.upper @ step, rel=1e-3)
    assert moved.lower - bounds.lower == pytest.approx(bounds.duals.lower @ step, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_equality_matches_a_program_written_by_hand_in_any_units(unit):
    problem = synthetic(25)
    scaled = with_rewards(problem, unit * problem.data.rewards, function_class=lipopt.Lipschitz(2 * unit))
    bounds = lipopt.solve(scaled.replace(bellman="equality"))
    assert np.array(ends(bounds)) / unit == pytest.approx(by_hand(problem, lipschitz_pairs), rel=1e-6)
    assert bounds.relaxation == "point-value equality"


def test_bounds_at_points_without_a_certificate():
    states, actions = np.array([[0.2], [-0.4]]), np.array([[0.1], [0.3]])
    lower, upper = lipopt.solve(synthetic(25, bellman="equality")).q_bounds(states, actions)
    wide = lipopt.solve(synthetic(25)).q_bounds(states, actions)
    assert (
        np.diff([wide.lower - 1e-6, lower, SYNTHETIC.q(states, actions), upper, wide.upper + 1e-6], axis=0) > 0
    ).all()


def test_an_infeasible_program_names_a_few_rows_that_conflict_by_themselves():
    problem = synthetic(120, bellman="equality")
    rewards = problem.data.rewards.copy()
    rewards[57] += 5
    problem = with_rewards(problem, rewards)
    with pytest.raises(lipopt.AssumptionError, match="57") as caught:
        lipopt.solve(problem)
    rows = list(caught.value.rows)
    assert len(rows) <= 4
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(problem.replace(data=problem.data[rows]))


def test_constants_that_span_a_hundred_orders_of_magnitude():
    problem = regulator(12, horizon=50, function_class=lipopt.LipschitzSystem(dynamics=100.0, reward=1.0))
    fast = lipopt.solve(problem)
    for form in ("reduced", "path"):
        exact = lipopt.solve(problem, LP(form))
        assert exact.converged
        assert np.array(exact.certificate.upper.q) == pytest.approx(np.array(fast.certificate.upper.q), rel=1e-6)


def test_a_constant_far_above_the_rewards():
    problem = synthetic(30, function_class=lipopt.Lipschitz(1e25))
    for each in (problem, problem.replace(reward_range=(-9, 9))):
        for form in ("reduced", "points"):
            assert ends(lipopt.solve(each, LP(form))) == pytest.approx(ends(lipopt.solve(each)), rel=1e-6)


@pytest.mark.parametrize("bellman", ["auto", "equality"])
@pytest.mark.parametrize("chance", [0.5, 1e-10, 1e-15])
def test_a_label_never_logged_gives_an_infinite_bound_however_unlikely(bellman, chance):
    states = np.linspace(0, 1, 8)[:, None]
    data = lipopt.Transitions(states, np.zeros(8), np.ones(8), 0.9 * states + 0.01)
    policy = lipopt.Categorical(lambda s: np.where(s < 0.95, [1 - chance, chance], [1.0, 0.0]))
    problem = lipopt.Discounted(data, policy, [[0.97]], gamma=0.9, function_class=lipopt.Lipschitz(1), bellman=bellman)
    bounds = lipopt.solve(problem, "lp")
    assert ends(bounds) == [-np.inf, np.inf]
    assert "never logged" in " ".join(str(bounds).split())


@pytest.mark.parametrize("options", [{}, {"bellman": "equality"}])
@pytest.mark.parametrize("checks", [0, 3, 6, 12])
def test_a_time_limit_at_any_moment_gives_a_valid_interval(options, checks, monkeypatch):
    problem = synthetic(60, **options)
    best = lipopt.solve(problem, "lp")
    calls = {}

    def expired(runtime):
        calls[runtime] = calls.get(runtime, 0) + 1
        return calls[runtime] > checks

    monkeypatch.setattr(Runtime, "expired", expired)
    early = lipopt.solve(problem, LP(time_limit=100))
    assert early.lower <= best.lower + 1e-6 < TRUTH < best.upper - 1e-6 <= early.upper
    assert not early.converged or ends(early) == pytest.approx(ends(best))
    assert checks or not early.converged


def test_a_time_limit_of_zero():
    for problem in (synthetic(40), synthetic(40, bellman="equality"), regulator(30)):
        bounds = lipopt.solve(problem, LP(time_limit=0))
        assert not bounds.converged
        assert bounds.width < np.inf


@pytest.mark.parametrize(
    ("problem", "form", "message"),
    [
        (synthetic(40), "path", "FiniteHorizon"),
        (regulator(30).replace(policy=lipopt.Gaussian(np.tanh, 0.1, lipschitz=1)), "path", "stochastic"),
        (synthetic(40, bellman="equality"), "reduced", "points"),
        (synthetic(40, function_class=lipopt.Convex()), "reduced", "points"),
    ],
)
def test_a_form_says_where_it_does_not_apply(problem, form, message):
    with pytest.raises(lipopt.SolverError, match=message):
        lipopt.solve(problem, LP(form))
    with pytest.raises(lipopt.InputError, match=message):
        lipopt.formulate(problem, form=form)


def test_bad_options_are_refused():
    for options in ({"form": "dual"}, {"tol": -1}, {"time_limit": float("nan")}):
        with pytest.raises(lipopt.InputError, match=next(iter(options))):
            replace(LP(), **options)


def test_an_infinite_time_limit_is_no_limit():
    assert LP(time_limit=np.inf) == LP()

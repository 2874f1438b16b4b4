"""Plans, programs and optimal weights, against independent code."""

from dataclasses import replace

import cvxpy
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from support.random_systems import frozen_lake, noisy_synthetic, outcome, treat_right_of, treatment
from support.systems import holds

import lipopt
from lipopt import VerificationError, verify
from lipopt.geometry.points import Points
from lipopt.methods.weighting.imbalance.measure import Measure
from lipopt.methods.weighting.imbalance.plans import gathered

LIPSCHITZ = lipopt.Lipschitz(2.0)
CLASSES = {
    "Lipschitz": LIPSCHITZ,
    "Holder": lipopt.Holder(3, 0.6),
    "Manhattan": lipopt.Lipschitz(2, lipopt.Manhattan()),
    "callable": lipopt.Lipschitz(2, lambda x, y: cdist(x, y)),
    "Monotone": lipopt.Monotone([0]) & LIPSCHITZ,
    "Residual": lipopt.Residual(lambda s, a: s[:, 0] / 2, LIPSCHITZ, lipschitz=0.5),
    "Local": lipopt.LocalLipschitz(2.0, 0.8),
    "Smooth": LIPSCHITZ & lipopt.Smooth(1.0),
    "Smooth alone": lipopt.Smooth(1.0),
    "Convex": lipopt.Convex() & LIPSCHITZ,
    "features": lipopt.LinearInFeatures(lambda s, a: np.column_stack([np.ones(len(s)), s, a])),
    "kernel": lipopt.KernelBall(lambda x, y: 1 + x @ y.T, 3.0),
    "Known": LIPSCHITZ & lipopt.Known([[0.0]], [[0.0]], -0.1, 0.1),
}
PLANNED_EXACTLY = ("Lipschitz", "Holder", "Manhattan", "callable", "Monotone", "Residual")


def linear(function_class, rows=150, seed=0, horizon=None, **changes):
    """s' = s/2 and Q(s, a) = s + a/2 under the policy a = −s, at γ = 1/2. Only the rewards are noisy."""
    rng = np.random.default_rng(seed)
    states, actions = rng.uniform(-1, 1, (2, rows))
    rewards = states + actions / 2 - states / 8 + rng.uniform(-0.3, 0.3, rows)
    given = lipopt.Transitions(states, actions, rewards, states / 2), lambda s: -s, [0.5, -0.1]
    options = {"gamma": 0.5, "function_class": function_class, "noise": lipopt.RandomNoise(0.3, 0)} | changes
    if horizon:
        return lipopt.FiniteHorizon(*given, horizon=horizon, **options), 0.2 * 0.375 * (1 - 0.25**horizon) / 0.75
    return lipopt.Discounted(*given, **options), 0.1


@pytest.mark.parametrize("options", [{"value_range": (-9, 9)}, {"value_range": (-2, 3), "horizon": 2}, {}], ids=str)
@pytest.mark.parametrize("name", CLASSES)
def test_every_class_holds_the_truth_and_verifies(name, options):
    problem, truth = linear(CLASSES[name], **options)
    bounds = lipopt.solve(problem)
    assert holds(bounds, truth)
    assert bounds.width < 7 or name == "Local"
    report = verify(bounds)
    assert report.proven == pytest.approx((bounds.lower, bounds.upper))
    if name != "kernel":
        assert bounds.lower - 1e-5 <= report.optimum[0] <= report.optimum[1] <= bounds.upper + 1e-5
    assert report.tight or name not in PLANNED_EXACTLY


@pytest.mark.parametrize("horizon", [None, 2])
@pytest.mark.parametrize("side", ["lower", "upper"])
def test_the_exported_program_has_the_bound_as_its_optimum(side, horizon):
    problem = linear(CLASSES["Monotone"], 60, horizon=horizon, value_range=(-50, 70))[0]
    program = lipopt.formulate(problem, side).to_cvxpy()
    assert program.solve() == pytest.approx(getattr(lipopt.solve(problem), side), abs=1e-5)
    assert getattr(lipopt.solve(problem, "lp"), side) == pytest.approx(program.value, abs=1e-4)


def test_a_result_stands_for_its_problem_in_formulate():
    problem = linear(LIPSCHITZ, rows=40)[0]
    assert lipopt.formulate(lipopt.solve(problem)).offset == lipopt.formulate(problem).offset


def best_width(problem, scale):
    """The cone program over weights and a transport plan, written out from the identity."""
    data, starts = problem.data, problem.initial_states
    sources = np.vstack([np.hstack([each, problem.policy(each).reshape(-1, 1)]) for each in (starts, data.next_states)])
    points = np.vstack([sources, np.hstack([data.states, data.actions])])
    weights = cvxpy.Variable(len(data))
    gamma = 0 if problem.one_step else problem.gamma
    masses = cvxpy.hstack([np.full(len(starts), 1 / len(starts)), gamma * weights, -weights])
    plan = cvxpy.Variable((len(points),) * 2, nonneg=True)
    cost = problem.function_class.constant * cvxpy.sum(cvxpy.multiply(cdist(points, points), plan))
    noise = scale * np.sqrt(2 * np.log(40)) * cvxpy.norm(weights)
    return 2 * cvxpy.Problem(cvxpy.Minimize(cost + noise), [plan.sum(axis=1) - plan.sum(axis=0) == masses]).solve()


@pytest.mark.parametrize("horizon", [None, 1])
def test_independent_weights_are_the_optimum_of_the_cone_program(horizon):
    problem = linear(LIPSCHITZ, 40, horizon=horizon, noise=lipopt.RandomNoise(0.3, 0, independent=True))[0]
    best = best_width(problem, 0.3)
    assert best * 0.999 <= lipopt.solve(problem).width <= best * 1.01


def test_independent_weights_for_features_are_those_of_least_squares():
    problem = linear(CLASSES["features"], horizon=1, noise=lipopt.RandomNoise(0.3, independent=True))[0]
    features = np.column_stack([np.ones(150), problem.data.states, problem.data.actions])
    np.testing.assert_allclose(
        lipopt.solve(problem).weights, np.array([1, 0.2, -0.2]) @ np.linalg.pinv(features), atol=1e-5
    )


def test_a_large_plan_is_near_the_programs_optimum():
    bounds = lipopt.solve(noisy_synthetic(1500, 0)[0])
    low, high = verify(bounds, "lp").optimum
    assert high - low == pytest.approx(bounds.width, rel=1e-2)


@pytest.mark.parametrize("case", [lambda: frozen_lake(8000, 0), lambda: noisy_synthetic(500, 0)])
def test_verify_rejects_an_edited_result(case):
    bounds = lipopt.solve(case()[0])
    proof = bounds.proof
    plan = proof.proofs[1][0]
    forgeries = [
        replace(bounds, upper=bounds.upper - 1e-6),
        replace(bounds, confidence=0.99),
        replace(bounds, proof=replace(proof, weights=proof.weights[:, ::-1])),
        replace(bounds, proof=replace(proof, estimated_noise=0.0)),
        replace(bounds, proof=replace(proof, rates=proof.rates._replace(rate=-1.0))),
        replace(bounds, proof=replace(proof, proofs=((replace(plan, flows=np.append(plan.flows, -1.0)),),) * 2)),
    ]
    for forged in forgeries:
        with pytest.raises(VerificationError):
            verify(forged, "certificate")


def rivals(problem):
    return {"wide": problem.replace(policy=treat_right_of(0)), "narrow": problem.replace(policy=treat_right_of(0.4))}


def true_difference(problem):
    contexts = problem.initial_states
    return (outcome(contexts, contexts[:, 0] > 0) - outcome(contexts, contexts[:, 0] > 0.4)).mean()


def test_a_shared_q_names_a_winner_where_the_intervals_overlap():
    problem = treatment(10_000, 0, exact=True)[0]
    problem = problem.replace(initial_states=problem.data.states[:2000])
    comparison = lipopt.compare(rivals(problem))
    difference = comparison.difference("wide", "narrow")
    assert holds(difference, true_difference(problem))
    assert difference.width < 0.003 < (comparison["wide"].width + comparison["narrow"].width) / 30
    assert comparison.winner == "wide"
    assert comparison.winner_scale > 1
    assert comparison.difference("narrow", "wide").lower == -difference.upper


@pytest.mark.parametrize("solver", ["auto", "lp"])
def test_an_exact_difference_is_the_optimum_of_the_signed_program(solver):
    problem = treatment(25, 3, exact=True, starts=12)[0]
    data, starts = problem.data, problem.initial_states
    both = [np.column_stack([starts, treat_right_of(threshold)(starts)]) for threshold in (0, 0.4)]
    points = np.vstack([np.hstack([data.states, data.actions]), *both])
    first, second = np.nonzero(points[:, 2:] == points[:, 2])
    rows = np.eye(len(points))[first] - np.eye(len(points))[second]
    limits = 0.6 * np.linalg.norm(points[first] - points[second], axis=1)
    ranges = [(reward, reward) for reward in data.rewards] + [(0, 1)] * 24
    objective = np.repeat([0, 1 / 12, -1 / 12], [25, 12, 12])
    ends = [sign * linprog(sign * objective, rows, limits, bounds=ranges).fun for sign in (1, -1)]
    named = {
        name: each.replace(bellman="equality" if solver == "lp" else "auto") for name, each in rivals(problem).items()
    }
    difference = lipopt.compare(named, find_scale=False).difference("wide", "narrow")
    assert [difference.lower, difference.upper] == pytest.approx(ends, abs=1e-6)


@pytest.mark.parametrize("mode", [{}, {"independent": True}, {"estimated": True}], ids=str)
def test_a_random_difference_is_narrower_and_the_risk_is_shared(mode):
    problem = treatment(5000, 0, starts=300, **mode)[0]
    comparison = lipopt.compare(rivals(problem) | {"same": problem})
    difference = comparison.difference("wide", "narrow")
    assert holds(difference, true_difference(problem))
    assert difference.width < (comparison["wide"].width + comparison["narrow"].width) / 3
    assert comparison.difference("wide", "same").width == 0
    assert comparison.confidence == pytest.approx(0.95)
    assert comparison["wide"].confidence == difference.confidence == pytest.approx(1 - 0.05 / 6)


def test_over_many_steps_the_intervals_are_subtracted():
    problem = frozen_lake(60_000, 0)[0]
    comparison = lipopt.compare({"best": problem, "down": problem.replace(policy=lambda s: 1 + 0 * s)})
    assert comparison.winner == "best"
    assert comparison.difference("best", "down").lower == pytest.approx(
        comparison["best"].lower - comparison["down"].upper
    )


@pytest.mark.parametrize(("metric", "slopes"), [(lipopt.Euclidean(), 2**-0.5), (lipopt.Manhattan(), 1.0)])
def test_gathering_pays_for_the_steepest_plane_of_the_class(metric, slopes):
    layer = lipopt.solve(linear(lipopt.Lipschitz(1, metric) & lipopt.Smooth(0.0), 10)[0], check=False).system.layers[0]
    measure = Measure(Points(np.array([[1.0, 1.0], [0.0, 0.0]]), 1), np.array([1.0, -1.0]), 2.0)
    assert gathered(layer, measure, np.zeros(2, int))[1] == pytest.approx(2 * slopes)


@pytest.mark.parametrize("seconds", [0, 100])
def test_a_time_limit_on_the_lp_leaves_a_valid_interval(seconds):
    problem, truth = linear(LIPSCHITZ, 60, value_range=(-9, 9))
    bounds = lipopt.solve(problem, lipopt.LP(time_limit=seconds))
    assert holds(bounds, truth)
    assert bounds.converged == bool(seconds)
    assert verify(bounds, "certificate").valid

import numpy as np
import pytest
from support.scenarios import VARIETY
from support.systems import (
    REWARD_RANGE,
    SYNTHETIC,
    explored,
    labelled,
    sampled_policy,
    simulated,
    synthetic,
)

import lipopt


def tolerance(name):
    # A blend that extrapolates carries a safety margin of about 1e-5, which belongs to no row or query.
    return 1e-4 if name == "smooth" else 1e-5


def nudged(problem, change):
    data = problem.data
    arrays = data.states, data.actions, data.rewards + change, data.next_states, data.terminated
    return lipopt.solve(problem.replace(data=lipopt.Transitions(*arrays)), lipopt.MinPlus(tol=1e-12))


@pytest.mark.parametrize("name", VARIETY)
def test_influence_is_the_derivative_by_the_rewards(name):
    problem = VARIETY[name]()
    result = lipopt.influence(problem)
    for direction in np.random.default_rng(0).normal(size=(2, len(problem.data))):
        up, down = nudged(problem, 1e-7 * direction), nudged(problem, -1e-7 * direction)
        assert result.lower @ direction == pytest.approx((up.lower - down.lower) / 2e-7, abs=tolerance(name))
        assert result.upper @ direction == pytest.approx((up.upper - down.upper) / 2e-7, abs=tolerance(name))


@pytest.mark.parametrize("name", ["lipschitz", "gaussian", "labels and termination", "capped", "capped horizon"])
def test_influence_matches_the_duals_of_the_lp(name):
    problem = VARIETY[name]()
    result, by_lp = lipopt.influence(problem), lipopt.solve(problem, "lp")
    assert np.array([result.lower, result.upper]) == pytest.approx(np.array(by_lp.duals), abs=1e-6)


def test_a_result_without_a_certificate_is_traced_by_its_duals():
    problem = synthetic(40, bellman="equality")
    result = lipopt.influence(problem)
    assert np.array_equal(result.upper, result.bounds.duals.upper)
    assert result.concise().width == pytest.approx(result.bounds.width, rel=1e-5)
    with pytest.raises(lipopt.InputError, match="need a choice of anchors"):
        result.suggestions()


@pytest.mark.parametrize("name", VARIETY)
def test_concise_subset_gives_the_same_interval(name):
    bounds = lipopt.solve(VARIETY[name]())
    result = lipopt.influence(bounds)
    concise = result.concise()
    assert len(concise.problem.data) == len(result.rows) < len(bounds.problem.data)
    assert (concise.lower, concise.upper) == pytest.approx((bounds.lower, bounds.upper), rel=1e-6)


def test_concise_subset_keeps_the_atoms_of_the_whole_log():
    bounds = lipopt.solve(synthetic(150, policy=lipopt.Gaussian(SYNTHETIC.policy, 0.01)))
    assert lipopt.influence(bounds).concise().width == pytest.approx(bounds.width, rel=1e-6)


def test_a_bound_at_the_end_of_the_range_rests_on_nothing():
    result = lipopt.influence(explored(reward_range=REWARD_RANGE, noise=lipopt.Noise(reward=9)))
    assert not len(result.rows)
    assert not result.lower.any()
    assert result.concise().width == result.bounds.width
    assert "0 of 200" in str(result)


@pytest.mark.parametrize(
    "name", ["lipschitz", "residual", "labels and termination", "time-varying", "holder", "smooth"]
)
def test_the_costs_of_all_suggestions_add_up_to_the_width(name):
    result = lipopt.influence(VARIETY[name]())
    assert result.suggestions(10_000).costs.sum() == pytest.approx(result.bounds.width, abs=tolerance(name))


@pytest.mark.parametrize("seed", range(3))
def test_suggestions_beat_more_behaviour_data(seed):
    problem = synthetic(200, seed)
    bounds = before = lipopt.solve(problem)
    while bounds.width > before.width / 2:
        advice = lipopt.influence(bounds).suggestions(5)
        assert np.array_equal(advice.actions, SYNTHETIC.policy(advice.states))
        assert (np.diff(advice.costs) <= 1e-12).all()
        bounds = lipopt.solve(
            problem.replace(data=bounds.problem.data + SYNTHETIC.transitions(advice.states, advice.actions))
        )
    twice = 2 * (len(bounds.problem.data) - 200)
    assert lipopt.solve(problem.replace(data=problem.data + SYNTHETIC.log(twice, 99))).width > before.width / 2


def test_suggestions_ask_for_a_label_that_was_never_logged():
    policy = lipopt.Categorical(lambda states: np.tile([0.5, 0, 0, 0.5], (len(states), 1)))
    advice = lipopt.influence(labelled(600, policy=policy, reward_range=(-1, 1))).suggestions(3)
    assert advice.actions[0, 0] == 3
    assert advice.distances[0] == np.inf
    assert advice.to_dataframe().columns.tolist() == ["state", "action", "distance", "cost"]


def test_covering_radius_and_tangs_limit():
    problem = synthetic(200)
    data = problem.data
    states = np.vstack([data.next_states, problem.initial_states])
    offsets = np.hstack([states, SYNTHETIC.policy(states)])[:, None] - np.hstack([data.states, data.actions])
    radius = np.linalg.norm(offsets, axis=2).min(axis=1).max()
    assert lipopt.covering_radius(problem) == pytest.approx(radius)
    assert lipopt.width_limit(problem) == pytest.approx(2 * 2.2 * radius / 0.1)
    assert lipopt.covering_radius(problem, data.states[:5], data.actions[:5]) == 0


@pytest.mark.parametrize("name", VARIETY)
def test_width_is_within_its_limit(name):
    bounds = lipopt.solve(VARIETY[name]())
    assert bounds.width <= lipopt.width_limit(bounds) < np.inf


def test_fonteneaus_limit():
    problem = explored(horizon=2, function_class=lipopt.LipschitzSystem(0.8, 1.0))
    # K = 0.8 · 1.5, so L_1 = 1 and L_2 = 2.2, and C = 2 + (1 + 2.2) · 2.2.
    assert lipopt.fonteneau_limit(problem, 0.5) == pytest.approx(0.5 * 9.04)
    for seed in range(8):
        problem = explored(5 + 20 * seed, seed, gamma=1 - seed / 10)
        bounds, truth = lipopt.solve(problem), simulated(problem)
        assert max(truth - bounds.lower, bounds.upper - truth) <= lipopt.fonteneau_limit(problem)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lipopt.influence("bounds"), "result of solve"),
        (lambda: lipopt.influence(labelled(policy=lambda s: np.full(len(s), 7))), "infinite"),
        (lambda: lipopt.influence(lipopt.solve(labelled(reward_range=(-1, 1))).for_population()), "for_population"),
        (lambda: lipopt.influence(explored(40, policy=sampled_policy())).concise(), "drawn anew"),
        (lambda: lipopt.influence(synthetic(200)).suggestions(0), "count"),
        (lambda: lipopt.fonteneau_limit(synthetic(200)), "FiniteHorizon"),
        (lambda: lipopt.fonteneau_limit(explored(noise=lipopt.Noise(reward=0.1))), "no noise"),
        (lambda: lipopt.covering_radius(synthetic(200), [0, 1], [0]), "same number of rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lipopt.InputError, match=message):
        call()


def test_many_suggestions_are_distinct_and_relieve_about_as_much_in_groups():
    found = lipopt.influence(synthetic(200, initial_states=np.linspace(-3, 3, 2500)))
    whole = found.suggestions(500)
    # More than 500 are spread out within groups.
    grouped = found.suggestions(510)
    assert len(np.unique(grouped.states)) == len(grouped) == 510
    assert (np.diff(grouped.costs) <= 0).all()
    assert grouped.costs.sum() == pytest.approx(whole.costs.sum(), rel=0.05)


def test_a_concise_subset_keeps_the_word_that_its_constant_was_fitted():
    raised = lipopt.raise_until_uncrossed(synthetic(60, function_class=lipopt.Lipschitz(0.1)))
    assert "not guaranteed" in str(lipopt.influence(raised).concise())


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_concise_subset_keeps_the_slack_for_a_rounded_log(horizon):
    # The start is logged at the policy's fixed point, so one row decides, and one row does not look rounded.
    states = np.append(0.25, np.random.default_rng(0).uniform(-1, 1, 40))[:, None]
    rewards = np.cos(states[:, 0])
    data = lipopt.Transitions(states, 0 * states, rewards.astype(np.float32), 0.5 * states + 0.125)
    options = {"gamma": 0.5, "function_class": lipopt.Lipschitz(2.0)}
    if horizon is None:
        problem, truth = lipopt.Discounted(data, np.zeros_like, [0.25], **options), 2 * rewards[0]
    else:
        problem = lipopt.FiniteHorizon(data, np.zeros_like, [0.25], horizon=horizon, **options)
        truth = 1.75 * rewards[0]
    bounds = lipopt.solve(problem)
    concise = lipopt.influence(bounds).concise()
    assert len(concise.problem.data) == 1
    assert concise.lower <= truth <= concise.upper
    assert concise.width == pytest.approx(bounds.width, rel=1e-3)
    assert lipopt.verify(concise).valid

"""What a random problem must be told, what its log can refute, and what its result says."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support.random_systems import SYNTHETIC, few_rows, frozen_lake, noisy_synthetic, rare_events, treatment
from support.systems import changed, holds

import lipopt
from lipopt import AssumptionError, InputError, RandomNoise

WALK = noisy_synthetic(2000, 0)[0]
LAKE = frozen_lake(3000, 0)[0]
TRIAL = treatment(2000, 0, starts=50)[0]


def reordered(problem, rows):
    """The same rows in another order, with no trace of how they came to be."""
    names = ("states", "actions", "rewards", "next_states", "terminated")
    return problem.replace(data=lipopt.Transitions(*(getattr(problem.data, name)[rows] for name in names)))


def by_return(problem):
    returns = np.bincount(problem.data.episodes, problem.data.rewards)
    return reordered(problem, np.argsort(returns[problem.data.episodes] + 1e-9 * problem.data.episodes, kind="stable"))


def with_unknown_endings():
    data = WALK.data
    return lipopt.Transitions.from_steps(
        data.states, data.actions, data.rewards, next_states=data.next_states, episode=data.episodes
    )


SHUFFLE = np.random.default_rng(0).permutation(2000)
REFUSED = {
    "rewards' noise": lambda: WALK.replace(noise=RandomNoise(next_state=0.1)),
    "next states' noise": lambda: WALK.replace(noise=RandomNoise(reward=0.5)),
    "policy's constant": lambda: WALK.replace(policy=SYNTHETIC.policy),
    "jump at an ending": lambda: WALK.replace(data=changed(WALK.data, terminated=np.arange(2000) == 9)),
    "strictly between": lambda: WALK.replace(noise=RandomNoise(confidence=95)),
    "not negative": lambda: WALK.replace(noise=RandomNoise(reward=-1)),
    "True or False": lambda: WALK.replace(noise=RandomNoise(estimated="yes")),
    "outside value_range": lambda: LAKE.replace(value_range=(0, 0.5)),
    "are shuffled": lambda: reordered(WALK, SHUFFLE),
    "rows are shuffled": lambda: LAKE.replace(data=LAKE.data[SHUFFLE.argsort().repeat(1)]),
    "sorted by their return": lambda: by_return(WALK),
    "episodes are sorted": lambda: by_return(LAKE),
    "by their reward": lambda: WALK.replace(data=WALK.data[WALK.data.rewards > 0]),
    "by their termination": lambda: LAKE.replace(data=LAKE.data[~LAKE.data.terminated]),
    "episode's return": lambda: LAKE.replace(
        data=LAKE.data[np.bincount(LAKE.data.episodes, LAKE.data.rewards)[LAKE.data.episodes] > 0]
    ),
    "copies of others": lambda: TRIAL.replace(data=TRIAL.data + TRIAL.data[:5]),
    "how their episodes ended": lambda: WALK.replace(data=with_unknown_endings()),
    "several steps": lambda: WALK.replace(noise=RandomNoise(0.5, 0.1, independent=True)),
    "shows no noise": lambda: rare_events(20, 0, estimated=True)[0].replace(reward_range=None),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_bounded_is_refused_with_the_cause(message):
    with pytest.raises(InputError, match=message):
        lipopt.solve(REFUSED[message]())


def test_choices_that_ignore_outcomes_are_taken():
    episodes = np.random.default_rng(0).permutation(200)
    for rows in ((10 * episodes[:, None] + np.arange(10)).ravel(), np.arange(2000) % 10 < 7, slice(500, None)):
        assert holds(lipopt.solve(WALK.replace(data=WALK.data[rows])), 3.53)
    assert lipopt.solve(TRIAL.replace(data=TRIAL.data[SHUFFLE])).checked


REFUTED = {
    "class or the scale": lambda: WALK.replace(noise=RandomNoise(0.05, 0.0)),
    "rewards' noise": lambda: LAKE.replace(noise=RandomNoise(reward=0.01)),
    "deviation of the next state": lambda: LAKE.replace(noise=RandomNoise(next_state=0)),
    "function class": lambda: treatment(50_000, 0, starts=9)[0].replace(function_class=lipopt.Lipschitz(0.01)),
    "the function class": lambda: noisy_synthetic(20_000, 0, function_class=lipopt.Lipschitz(0.01), estimated=True)[
        0
    ].replace(gamma=0.1),
}


@pytest.mark.parametrize("message", REFUTED)
def test_a_plain_contradiction_is_refuted(message):
    with pytest.raises(AssumptionError, match=message) as caught:
        lipopt.solve(REFUTED[message]())
    assert caught.value.rows


@pytest.mark.parametrize("problem", [LAKE, WALK])
def test_a_random_log_taken_as_exact_is_pointed_here(problem):
    with pytest.raises(AssumptionError, match="RandomNoise"):
        lipopt.solve(problem.replace(noise=None))


@pytest.mark.parametrize(
    "call",
    [
        lambda: lipopt.solve(TRIAL).best_sequence(),
        lambda: lipopt.solve(TRIAL).extremal("upper"),
        lambda: lipopt.solve(TRIAL, "value-iteration"),
        lambda: lipopt.score_sequence(TRIAL, [0]),
        lambda: lipopt.smallest_consistent_constant(TRIAL),
        lambda: lipopt.raise_until_uncrossed(TRIAL),
        lambda: lipopt.optimal_value_bounds(TRIAL, actions=2, function_class=lipopt.Lipschitz(1)),
        lambda: lipopt.width_limit(TRIAL),
        lambda: lipopt.influence(TRIAL).concise(),
        lambda: lipopt.formulate(TRIAL, form="reduced"),
    ],
)
def test_what_is_not_supported_says_so(call):
    with pytest.raises(InputError, match=r"RandomNoise|weighted|random system"):
        call()


def test_the_summary_splits_the_width_and_states_the_assumptions():
    bounds = pickle.loads(pickle.dumps(lipopt.solve(WALK)))
    assert bounds.noise_width + bounds.missing_data_width == pytest.approx(bounds.width)
    text = " ".join(str(bounds).split())
    for phrase in ("from noise", "from missing data", "equal rows", "confidence 0.95", "Markov", "without this log"):
        assert phrase in text
    assert "approximately" not in text
    assert "approximately" in str(lipopt.solve(few_rows(50, 0, estimated=True)[0]))


def test_every_result_of_an_estimated_noise_says_that_it_is_approximate():
    problem = TRIAL.replace(noise=RandomNoise(estimated=True))
    comparison = lipopt.compare({"own": problem, "none": problem.replace(policy=lambda states: 0 * states[:, 0])})
    for result in (comparison["own"], comparison, comparison.difference("none", "own"), lipopt.sensitivity(problem, 1)):
        assert "holds: approximately, with confidence" in str(result)


def test_a_curve_rests_on_one_set_of_weights():
    curve = lipopt.sensitivity(WALK, [1e-3, 1, 2, 4])
    bounds = lipopt.solve(WALK)
    assert (curve.lower[1], curve.upper[1], curve.confidence) == pytest.approx((bounds.lower, bounds.upper, 0.95))
    assert (np.diff(curve.lower[1:]) < 0).all()
    assert np.ptp(curve.lower[1:] + curve.upper[1:]) < 1e-9
    assert curve.floor < 1


def test_influence_is_the_weights_and_the_pictures_draw():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    bounds = lipopt.solve(WALK.replace(data=WALK.data[:500]))
    result = lipopt.influence(bounds)
    assert result.upper @ bounds.problem.data.rewards == pytest.approx((bounds.lower + bounds.upper) / 2)
    assert f"{len(result.rows)} of 500 rows" in str(result)
    for draw in (lipopt.plot.influence, lipopt.plot.envelope, lipopt.plot.convergence):
        assert draw(bounds).has_data()
        pyplot.close("all")


def test_values_at_many_states_hold_together():
    states = np.linspace(-1, 1, 30)[:, None]
    lower, upper = lipopt.solve(WALK).value_bounds(states)
    assert (lower < SYNTHETIC.value(states)).all()
    assert (SYNTHETIC.value(states) < upper).all()
    assert (upper - lower < 12).all()


@pytest.mark.parametrize(
    "policy",
    [
        lipopt.Gaussian(SYNTHETIC.policy, 1e-3, atoms=2, lipschitz=1.5),
        lipopt.Sampled(
            lambda s, rng: SYNTHETIC.policy(s), action_bounds=(-4, 4), draws=2, confidence=0.99, lipschitz=1.5
        ),
    ],
)
def test_a_stochastic_policy_adds_its_slack_and_its_risk(policy):
    bounds = lipopt.solve(WALK.replace(policy=policy))
    assert holds(bounds, 3.53)
    assert bounds.confidence == pytest.approx(0.95 - policy.risk)
    assert bounds.terms.slack > 1e-3


def test_a_bandit_table_loads_and_splits(tmp_path):
    data = TRIAL.data
    columns = {"x": data.states[:, 0], "y": data.states[:, 1], "arm": np.where(data.actions[:, 0], "drug", "control")}
    pd.DataFrame(columns | {"cured": data.rewards}).to_csv(tmp_path / "trial.csv", index=False)
    loaded = lipopt.load(
        tmp_path / "trial.csv", contexts=["x", "y"], actions="arm", rewards="cured", discrete_actions=True
    )
    assert lipopt.solve(TRIAL.replace(data=loaded)).upper == pytest.approx(lipopt.solve(TRIAL).upper)
    np.testing.assert_array_equal(loaded.initial_states, data.states)
    first, second = WALK.data.split(0.333)
    assert (len(first), len(second)) == (670, 1330)


def test_value_range_and_tabular_serve_exact_logs_too():
    data = lipopt.Transitions([0, 1], [0, 0], [0.1, 0.2], [1, 2])
    problem = lipopt.Discounted(
        data, np.zeros_like, [0], gamma=0.5, function_class=lipopt.Tabular(), value_range=(0, 1)
    )
    bounds = lipopt.solve(problem)
    assert (bounds.lower, bounds.upper) == pytest.approx((0.2, 0.45))


def test_an_event_that_the_log_never_shows_still_widens_an_estimate():
    data = lipopt.Transitions(np.zeros(600), np.zeros(600), np.full(600, -1.0), np.zeros(600))
    options = {"function_class": lipopt.Tabular(), "reward_range": (-100, -1), "noise": RandomNoise(estimated=True)}
    # A reward of −100 with chance 1 in 600 is missing from over a third of such logs.
    assert holds(lipopt.solve(lipopt.Discounted(data, np.zeros_like, [0], gamma=0.99, **options)), -116.5)


def test_a_disturbance_that_may_end_an_episode_needs_a_range():
    with pytest.raises(InputError, match="jump at an ending"):
        lipopt.solve(WALK.replace(can_terminate=True))


def test_independent_rows_with_random_next_states_must_still_be_unsorted():
    states, rewards, after = np.random.default_rng(0).random((3, 500))
    data = lipopt.Transitions(states, np.zeros(500), np.sort(rewards), after)
    options = {"function_class": lipopt.Lipschitz(0.1), "reward_range": (0, 1), "noise": RandomNoise(independent=True)}
    with pytest.raises(InputError, match="sorted"):
        lipopt.solve(lipopt.Discounted(data, np.zeros_like, [0.5], gamma=0.5, **options))


@pytest.mark.parametrize(("rows", "decimals"), [(200, 2), (2000, 3), (2000, 4)])
def test_states_that_only_printing_made_equal_are_no_shuffle_and_no_conflict(rows, decimals):
    rng = np.random.default_rng(0)
    states = rng.normal(size=rows)
    columns = states, 0 * states, 10 * states, 0.5 * states + rng.normal(0, 0.8, rows)
    data = lipopt.Transitions(*np.round(columns, decimals))
    options = {"gamma": 0.9, "function_class": lipopt.Lipschitz(20), "noise": RandomNoise(0, 0.8)}
    assert holds(lipopt.solve(lipopt.Discounted(data, lipopt.Deterministic(np.zeros_like, 0), [0], **options)), 0)

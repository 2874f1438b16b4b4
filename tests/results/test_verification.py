from dataclasses import dataclass, replace

import numpy as np
import pytest
from support.systems import SYNTHETIC, regulator, synthetic, with_rewards

import lipopt
from lipopt import VerificationError, verify
from lipopt.certificates import Choice
from lipopt.formulations.building.highs import Highs
from lipopt.search.envelope import Envelope
from lipopt.testing import check_solver

PROBLEMS = [synthetic(40), regulator(30)]


def with_certificate(bounds, **changes):
    upper = replace(bounds.sides[1], certificate=replace(bounds.certificate.upper, **changes))
    return replace(bounds, sides=(bounds.sides[0], upper))


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_report_says_which_checks_ran(problem, monkeypatch):
    bounds = lipopt.solve(problem)
    monkeypatch.delattr(Envelope, "__call__")
    reports = {method: verify(bounds, method) for method in ("auto", "certificate", "lp")}
    assert [(each.valid, each.tight, each.methods) for each in reports.values()] == [
        (True, True, ("certificate", "lp")),
        (True, None, ("certificate",)),
        (True, True, ("lp",)),
    ]
    assert "LP check: not run" in str(reports["certificate"])


def test_auto_leaves_out_a_large_program():
    assert verify(lipopt.solve(synthetic(15_000))).methods == ("certificate",)


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("method", ["auto", "certificate", "lp"])
def test_a_narrowed_bound_is_rejected(problem, method):
    bounds = lipopt.solve(problem)
    for side, value in (("lower", bounds.lower + 1e-4), ("upper", bounds.upper - 1e-4), ("upper", np.nan)):
        with pytest.raises(VerificationError, match=f"{side} bound"):
            verify(replace(bounds, **{side: value}), method)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_corrupted_certificate_is_rejected(problem):
    bounds = lipopt.solve(problem)
    certificate = bounds.certificate.upper
    first, choice = certificate.q[0], certificate.successors[0].anchors
    unused = np.setdiff1d(np.arange(len(first)), np.append(choice, certificate.starts.anchors))[0]
    for changes in (
        {"q": (first - 1e-4, *certificate.q[1:])},
        {"q": (first - 1e-4 * (np.arange(len(first)) == unused), *certificate.q[1:])},
        {"q": (first * np.nan, *certificate.q[1:])},
        {"q": (first[1:], *certificate.q[1:])},
        {"successors": (Choice(np.roll(choice, 1)), *certificate.successors[1:])},
        {"successors": (Choice(choice + len(first)), *certificate.successors[1:])},
        {"starts": Choice(np.roll(certificate.starts.anchors, 1))},
    ):
        with pytest.raises(VerificationError):
            verify(with_certificate(bounds, **changes), "certificate")


def test_the_stored_system_is_not_trusted():
    narrow = lipopt.solve(synthetic(40, function_class=lipopt.Lipschitz(1.9)))
    with pytest.raises(VerificationError):
        verify(replace(narrow, problem=synthetic(40)), "certificate")


def test_an_early_stop_is_valid_and_not_tight():
    report = verify(lipopt.solve(synthetic(200), lipopt.ValueIteration(max_iter=1, subsample=20)))
    assert (report.valid, report.tight) == (True, False)


def test_results_that_were_widened_or_clipped():
    ranged = lipopt.solve(synthetic(40, reward_range=(-3, 3)))
    noisy = lipopt.Gaussian(SYNTHETIC.policy, 0.3, atoms=2)
    clipped = lipopt.solve(
        synthetic(10, function_class=lipopt.Lipschitz(500), reward_range=(-3, 3)).replace(policy=noisy)
    )
    twice = synthetic(10).replace(data=SYNTHETIC.log(10) + SYNTHETIC.log(10), gamma=0.0)
    rewards = twice.data.rewards.astype(np.float32)
    rewards[0] = np.nextafter(rewards[0], np.float32(9))
    rounded = lipopt.solve(with_rewards(twice, rewards, function_class=lipopt.Lipschitz(9)))
    assert rounded.rounding
    assert clipped.upper == clipped.problem.return_range()[1]
    assert all(verify(bounds).tight for bounds in (ranged.for_population(), clipped, rounded))
    with pytest.raises(VerificationError):
        verify(replace(ranged.for_population(), upper=ranged.upper))


def test_a_sampler_with_its_own_randomness():
    rng = np.random.default_rng(0)
    policy = lipopt.Sampled(lambda s: rng.uniform(-1, 1, s.shape), action_bounds=(-1, 1), draws=4)
    bounds = lipopt.solve(synthetic(10).replace(policy=policy))
    report = verify(bounds)
    assert report.tight
    assert "draws" in str(report)
    with pytest.raises(VerificationError):
        verify(replace(bounds, upper=bounds.upper - 1e-3))


def test_a_result_without_a_certificate_needs_the_lp():
    bounds = lipopt.solve(synthetic(20), Faulty(lambda system: system, certified=False))
    assert verify(bounds).methods == ("lp",)
    with pytest.raises(VerificationError, match="no certificate"):
        verify(bounds, "certificate")
    with pytest.raises(VerificationError, match="upper"):
        verify(replace(bounds, upper=bounds.upper - 1e-4))


@dataclass(frozen=True)
class Faulty(lipopt.Solver):
    """The min-plus solver on a system that `spoil` has changed."""

    spoil: object
    certified: bool = True

    def solve(self, system):
        result = lipopt.MinPlus().solve(self.spoil(system))
        return result if self.certified else replace(result, certificate=None)


def without_slack(system):
    return replace(system, layers=tuple(replace(layer, slack=0 * layer.slack) for layer in system.layers))


@pytest.mark.parametrize("certified", [True, False])
def test_a_solver_with_a_planted_fault_is_caught(certified):
    solver = Faulty(without_slack, certified)
    with pytest.raises(VerificationError):
        verify(lipopt.solve(synthetic(40, noise=lipopt.Noise(reward=1e-4)), solver))
    with pytest.raises(VerificationError, match="random_problem"):
        check_solver(solver)


def test_a_solver_may_not_call_a_loose_bound_converged():
    with pytest.raises(VerificationError, match="called converged"):
        check_solver(Faulty(lambda system: replace(system, start_slack=system.start_slack + 0.1)))


def test_a_solver_may_not_decline_everything():
    def decline(system):
        raise lipopt.SolverError("Not today.")

    with pytest.raises(VerificationError, match="Not today"):
        check_solver(Faulty(decline), problems=2)


@pytest.mark.parametrize(
    "solver", [lipopt.MinPlus(), lipopt.ValueIteration(), *map(lipopt.LP, ("auto", "points", "path"))], ids=repr
)
def test_our_solvers_keep_the_contract(solver):
    report = check_solver(solver, problems=15)
    assert report.loose == 0
    assert (report.declined == 0) != (solver == lipopt.LP("path"))


@pytest.mark.parametrize("kind", [synthetic, regulator])
def test_the_fast_smooth_solver_is_compared_with_its_own_relaxation(kind):
    bounds = lipopt.solve(kind(function_class=lipopt.Lipschitz(9) & lipopt.Smooth(30)))
    report = verify(bounds)
    assert (report.tight, report.relaxation) == (True, "second-order envelope")
    with pytest.raises(VerificationError):
        verify(replace(bounds, upper=bounds.upper - 1e-4), "lp")


def test_auto_keeps_the_verdict_of_the_certificate_if_the_lp_fails(monkeypatch):
    monkeypatch.setattr(Highs, "run", lambda *_: "Unknown")
    bounds = lipopt.solve(synthetic(40))
    assert verify(bounds).tight is None
    with pytest.raises(lipopt.SolverError):
        verify(bounds, "lp")


def test_an_edited_confidence_is_rejected():
    sure = lipopt.solve(synthetic(10, reward_range=(-3, 3)))
    policy = lipopt.Sampled(lambda s: np.tanh(s), action_bounds=(-1, 1), draws=4)
    sampled = lipopt.solve(sure.problem.replace(policy=policy))
    for bounds in (sure, sampled, sure.for_population(0.9), sampled.for_population(0.9)):
        assert verify(bounds).tight is True
        for confidence in {None, 0.999, 0.5, np.nan} - {bounds.confidence}:
            with pytest.raises(VerificationError, match="confidence"):
                verify(replace(bounds, confidence=confidence))


@pytest.mark.parametrize("seed", range(8))
def test_a_certificate_with_values_of_very_different_sizes_is_accepted(seed):
    """Those of the rows that go on are 10⁴ times those that terminate, and so is their rounding."""
    rng = np.random.default_rng(seed)
    states, actions, rewards, following = rng.uniform(-1, 1, (4, 12))
    data = lipopt.Transitions(states, actions, rewards, following, np.arange(12) < 4)
    problem = lipopt.Discounted(data, np.tanh, [0.2], gamma=0.9999, function_class=lipopt.Lipschitz(1e3))
    assert verify(lipopt.solve(problem, lipopt.ValueIteration(max_iter=1)), "certificate").valid

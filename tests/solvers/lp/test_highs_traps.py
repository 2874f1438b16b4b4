"""HiGHS reports most faults by a status alone. None of them may become a number."""

import clarabel
import highspy
import numpy as np
import pytest
from scipy.sparse import csr_array
from support.systems import ends, synthetic

import lipopt
from lipopt.formulations.building.highs import Highs


def one_variable():
    highs = Highs("maximize")
    highs.add_columns(np.ones(1), np.full(1, -np.inf), np.full(1, np.inf))
    return highs


def test_a_repeated_column_adds_up():
    highs = one_variable()
    highs.add_rows(csr_array(([1.0, -0.9], [0, 0], [0, 2]), shape=(1, 1)), np.full(1, -np.inf), np.ones(1))
    assert highs.run() == "Optimal"
    assert highs.raw.getObjectiveValue() == pytest.approx(10)


@pytest.mark.parametrize("entry", [np.nan, 1e16])
def test_a_row_that_highs_would_skip_is_an_error(entry):
    with pytest.raises(lipopt.SolverError):
        one_variable().add_rows(csr_array([[entry]]), np.zeros(1), np.ones(1))


def test_a_bad_option_is_an_error():
    with pytest.raises(lipopt.SolverError, match="primal_feasibility_tolerance"):
        one_variable().set(primal_feasibility_tolerance=1e-15)


def test_each_run_gets_its_own_time():
    highs = one_variable()
    highs.run()
    used = highs.raw.getRunTime()
    highs.run(1.0)
    assert highs.raw.getOptionValue("time_limit")[1] == 1.0 + used > 1.0


@pytest.mark.parametrize("status", ["SolveError", "Unknown", "IterationLimit", "ModelEmpty", "UnboundedOrInfeasible"])
def test_a_run_without_an_answer_is_a_solver_error(status, monkeypatch):
    monkeypatch.setattr(Highs, "run", lambda *_: status)
    with pytest.raises(lipopt.SolverError, match=status):
        lipopt.solve(synthetic(10), "lp")


def test_one_failed_run_is_tried_again(monkeypatch):
    problem, run, failures = synthetic(20), Highs.run, iter(["Unknown"])
    monkeypatch.setattr(Highs, "run", lambda *arguments: next(failures, None) or run(*arguments))
    assert ends(lipopt.solve(problem, "lp")) == pytest.approx(ends(lipopt.solve(problem)))


@pytest.mark.parametrize("function_class", [lipopt.Smooth(2.05), lipopt.Lipschitz(2)])
def test_clarabel_takes_over_from_highs(function_class, monkeypatch):
    problem = synthetic(15, function_class=function_class, bellman="equality")
    expected = ends(lipopt.solve(problem, "lp"))
    monkeypatch.setattr(Highs, "run", lambda *_: "SolveError")
    assert ends(lipopt.solve(problem, "lp")) == pytest.approx(expected, rel=1e-6)


def limit_clarabel(monkeypatch, iterations):
    solver = clarabel.DefaultSolver

    def limited(*arguments):
        arguments[-1].max_iter = iterations
        return solver(*arguments)

    monkeypatch.setattr(clarabel, "DefaultSolver", limited)


@pytest.mark.parametrize("slope", [False, True])
def test_a_failure_after_the_first_round_gives_a_valid_interval(slope, monkeypatch):
    smooth, run = lipopt.Smooth(2.05), Highs.run
    problem = synthetic(15, function_class=smooth & lipopt.Lipschitz(2) if slope else smooth)
    widest = lipopt.solve(synthetic(15)).width + 1e-5 if slope else np.inf
    best = lipopt.solve(problem, "lp")
    limit_clarabel(monkeypatch, 0)
    first_rows = {}

    def failing(highs, *limits):
        # Only the program with gradients has this many columns.
        columns, rows = highs.raw.getNumCol(), highs.raw.getNumRow()
        return "SolveError" if columns > 50 and rows != first_rows.setdefault(columns, rows) else run(highs, *limits)

    monkeypatch.setattr(Highs, "run", failing)
    bounds = lipopt.solve(problem, "lp")
    assert not bounds.converged
    assert bounds.width < widest
    assert -np.inf < bounds.lower < best.lower < best.upper < bounds.upper < np.inf
    assert lipopt.verify(bounds, "certificate").valid


@pytest.mark.parametrize("iterations", [0, 2, 5])
def test_a_cone_solver_that_stops_early_gives_a_wider_interval(iterations, monkeypatch):
    problem = synthetic(15, function_class=lipopt.KernelBall(1.5, 30))
    best = lipopt.solve(problem)
    limit_clarabel(monkeypatch, iterations)
    bounds = lipopt.solve(problem)
    assert not bounds.converged
    assert bounds.lower < best.lower < best.upper < bounds.upper


@pytest.mark.parametrize("spoil", [lambda y: 0.9 * y, lambda y: -y, lambda y: np.roll(y, 1), lambda y: y * np.nan])
def test_wrong_duals_never_narrow_the_interval(spoil, monkeypatch):
    problem = synthetic(10, bellman="equality")
    best = lipopt.solve(problem)
    reported = highspy.Highs.getSolution

    def spoiled(highs):
        solution = reported(highs)
        solution.row_dual = spoil(np.array(solution.row_dual))
        return solution

    monkeypatch.setattr(highspy.Highs, "getSolution", spoiled)
    bounds = lipopt.solve(problem)
    assert bounds.lower - 1e-7 <= best.lower < best.upper <= bounds.upper + 1e-7


def test_a_false_claim_of_infeasibility_refutes_nothing(monkeypatch):
    problem = synthetic(10, bellman="equality")
    expected = ends(lipopt.solve(problem))
    monkeypatch.setattr(Highs, "run", lambda *_: "Infeasible")
    monkeypatch.setattr(highspy.Highs, "getDualRay", lambda highs: (None, True, np.ones(highs.getNumRow())))
    assert ends(lipopt.solve(problem)) == pytest.approx(expected, rel=1e-6)


def test_another_user_of_highs_in_the_process_does_no_harm():
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.maximize(highs.addVariable(0, 1))
    assert lipopt.solve(synthetic(10), "lp").converged


@pytest.mark.parametrize("slope", [0.0, 86.0])
def test_near_twins_do_not_refute_a_class_that_fits_exactly(slope):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        states = rng.uniform(-1, 1, 20) * 0.6 ** rng.integers(0, 100, 20)
        log = lipopt.Transitions(states, states / 2, slope * states, states, discrete_actions=False)
        flat = lipopt.Smooth(0.0) & lipopt.Lipschitz(slope + 4)
        bounds = lipopt.solve(lipopt.Discounted(log, lambda s: s / 2, [1e-9], gamma=0.0, function_class=flat), "lp")
        assert bounds.lower - 1e-12 <= slope * 1e-9 <= bounds.upper + 1e-12


def test_a_run_that_never_ends_is_given_up(monkeypatch):
    problem = synthetic(10, bellman="equality")
    expected = ends(lipopt.solve(problem))

    def endless(highs, seconds, expired):
        assert seconds < 10
        return "TimeLimit"

    monkeypatch.setattr(Highs, "run", endless)
    assert ends(lipopt.solve(problem)) == pytest.approx(expected, rel=1e-6)

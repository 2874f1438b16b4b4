"""HiGHS reports most faults by a status alone. None of them may become a number."""

import highspy
import numpy as np
import pytest
from program_cases import ends, synthetic
from scipy.sparse import csr_array

import lipopt
from lipopt.formulations.highs import Highs
from lipopt.solvers import conic, simplex
from lipopt.solvers.simplex import RowModel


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
@pytest.mark.parametrize("bellman", ["auto", "equality"])
def test_a_run_without_an_answer_is_a_solver_error(status, bellman, monkeypatch):
    monkeypatch.setattr(Highs, "run", lambda *_: status)
    with pytest.raises(lipopt.SolverError, match=status):
        lipopt.solve(synthetic(10, bellman=bellman), "lp")


def test_one_failed_run_is_tried_again(monkeypatch):
    problem, run, failures = synthetic(20), Highs.run, iter(["Unknown"])
    monkeypatch.setattr(Highs, "run", lambda *arguments: next(failures, None) or run(*arguments))
    assert ends(lipopt.solve(problem, "lp")) == pytest.approx(ends(lipopt.solve(problem)))


def test_clarabel_takes_over_a_program_with_gradients(monkeypatch):
    problem = synthetic(15, lipopt.Smooth(2.05))
    expected = ends(lipopt.solve(problem, "lp"))
    monkeypatch.setattr(Highs, "run", lambda *_: "SolveError")
    assert ends(lipopt.solve(problem, "lp")) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("slope", [False, True])
def test_a_failure_after_the_first_round_gives_a_valid_interval(slope, monkeypatch):
    smooth, run = lipopt.Smooth(2.05), Highs.run
    problem = synthetic(15, smooth & lipopt.Lipschitz(2) if slope else smooth)
    widest = lipopt.solve(synthetic(15)).width + 1e-5 if slope else np.inf
    best = lipopt.solve(problem, "lp")
    monkeypatch.setattr(conic, "_SETTINGS", ({"max_iter": 2},))

    def failing(highs, seconds):
        # Only the program with gradients has this many columns.
        return "SolveError" if highs.raw.getBasis().valid and highs.raw.getNumCol() > 50 else run(highs, seconds)

    monkeypatch.setattr(Highs, "run", failing)
    monkeypatch.setattr(simplex, "_MOST_FAILURES", 0)
    bounds = lipopt.solve(problem, "lp")
    assert not bounds.converged
    assert bounds.width < widest
    assert -np.inf < bounds.lower < best.lower < best.upper < bounds.upper < np.inf


def test_a_cone_at_its_limits_gives_no_number(monkeypatch):
    problem = synthetic(15, lipopt.KernelBall(1.5, 30))
    monkeypatch.setattr(conic, "_SETTINGS", ({"max_iter": 2},))
    with pytest.raises(lipopt.SolverError, match="MaxIterations"):
        lipopt.solve(problem)


def test_duals_that_prove_nothing_are_a_solver_error(monkeypatch):
    solution = RowModel._solution
    monkeypatch.setattr(RowModel, "_solution", lambda self, status, y, duals: solution(self, status, y, 0.9 * duals))
    with pytest.raises(lipopt.SolverError, match="residual"):
        lipopt.solve(synthetic(10, bellman="equality"))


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

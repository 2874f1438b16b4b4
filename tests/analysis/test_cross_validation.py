import math

import pytest
from support.systems import close, ends, regulator, synthetic

import lipopt


def test_every_form_that_applies_runs_on_every_backend():
    problem = regulator(8, horizon=3)
    report = lipopt.cross_validate(problem, ["HIGHS", "clarabel", "SCIPY"])
    assert [run.form for run in report.runs] == ["points"] * 3 + ["reduced"] * 3 + ["path"] * 3
    assert report.agree
    for run in report.runs:
        assert run.bounds.solver.backend == run.backend
        assert ends(run.bounds) == close(ends(lipopt.solve(problem)))
    assert "All 9 runs agree" in str(report)
    assert {"lower", "upper", "gap", "seconds"} <= set(report.to_dataframe())


def test_solvers_that_nobody_named_cannot_run_for_ever():
    first, *others = lipopt.cross_validate(synthetic(4), forms="reduced").runs
    assert first.bounds.solver.time_limit is None
    assert {run.bounds.solver.time_limit for run in others if run.bounds} == {max(5, 30 * first.bounds.seconds)}


def test_what_was_asked_for_and_fails_is_shown():
    problem = synthetic(6, function_class=lipopt.KernelBall(1.5, 30.0))
    report = lipopt.cross_validate(problem, ["CLARABEL", "HIGHS"])
    assert report.gaps == (0, math.inf)
    assert not report.agree
    assert "HIGHS cannot take" in str(report)
    assert report.to_dataframe()["upper"].isna().tolist() == [False, True]


def test_a_gap_is_the_distance_from_the_narrowest():
    first = lipopt.cross_validate(synthetic(6), "HIGHS", "reduced").runs[0]
    early = lipopt.solve(first.bounds.problem, lipopt.ValueIteration(max_iter=1))
    report = lipopt.CrossValidation((first, type(first)("other", "reduced", early)))
    assert report.gaps[0] < 1e-9
    assert report.gaps[1] > 1e-3
    assert "1 of 2" in str(report)


def test_no_interval_at_all_raises():
    with pytest.raises(lipopt.AssumptionError):
        lipopt.cross_validate(synthetic(15, function_class=lipopt.Lipschitz(0.1)), "HIGHS")
    with pytest.raises(lipopt.InputError, match="path form"):
        lipopt.cross_validate(synthetic(5), "HIGHS", "path")
    with pytest.raises(lipopt.InputError, match="empty"):
        lipopt.cross_validate(synthetic(5), [])

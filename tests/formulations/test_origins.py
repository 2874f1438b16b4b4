import numpy as np
import pytest
from support.systems import regulator, synthetic

import lipopt


def coordinates(table, name):
    return np.column_stack([table[f"{name}_0"], table[f"{name}_1"]])


def require_true_points(problem, table):
    """Each role and number names the point that the table gives."""
    data = problem.data
    states = {"anchor": data.states, "successor": data.next_states, "start": problem.initial_states}
    for name in ("point", "other"):
        for role, owned in states.items():
            own = table[f"{name}_role"] == role
            points = np.column_stack([owned, data.actions if role == "anchor" else problem.policy(owned)])
            assert coordinates(table, name)[own] == pytest.approx(points[table[f"{name}_of"][own]])


@pytest.mark.parametrize("form", ["points", "reduced"])
def test_an_exported_row_can_be_written_again_from_its_origins(form):
    problem = synthetic(7)
    program = lipopt.formulate(problem, form=form)
    table = program.origins()
    require_true_points(problem, table)
    assert table["name"].tolist() == program.row_names
    distances = np.linalg.norm(coordinates(table, "point") - coordinates(table, "other"), axis=1)
    costs = np.where(table["block"] == "bellman", 0.0, 2.2 * distances)
    rewards = np.where(table["log_row"] >= 0, problem.data.rewards[table["log_row"]], 0.0)
    assert program.row_upper == pytest.approx(costs + rewards)


def test_an_arc_costs_what_its_origins_say():
    problem = regulator(6, gamma=0.7, function_class=lipopt.Lipschitz(9.0))
    program = lipopt.formulate(problem, form="path")
    table = program.origins()
    require_true_points(problem, table)
    assert table["name"].tolist() == program.column_names
    distances = np.linalg.norm(coordinates(table, "point") - coordinates(table, "other"), axis=1)
    gains = 9 * distances + problem.data.rewards[table["log_row"]]
    assert program.objective == pytest.approx(0.7 ** table["step"] * gains)


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize(
    ("problem", "form"),
    [
        (synthetic(20), "reduced"),
        (synthetic(20), "points"),
        (synthetic(20, function_class=lipopt.Lipschitz(2.2) & lipopt.Smooth(2.05)), "points"),
        (regulator(20, gamma=0.7), "path"),
        (regulator(8, bellman="equality"), "points"),
    ],
)
def test_generated_duals_add_up_by_row_of_the_log(problem, form, side):
    bounds = lipopt.solve(problem, lipopt.LP(form))
    table = bounds.dual_table(side)
    require_true_points(problem, table)
    own = table["log_row"] >= 0
    totals = np.bincount(table["log_row"][own], table["dual"][own], len(problem.data))
    assert totals == pytest.approx(getattr(bounds.duals, side), abs=1e-7)
    assert len(table.to_dataframe()) == len(table)
    assert f"The {side} bound rests on" in str(table)


def test_the_flow_runs_along_the_best_sequence():
    bounds = lipopt.solve(regulator(20).replace(initial_states=[[0.4]]), lipopt.LP("path"))
    table = bounds.dual_table("lower")
    assert table["log_row"][np.argsort(table["step"])].tolist() == bounds.best_sequence("lower").tolist()


def test_the_fast_solver_has_no_dual_table():
    with pytest.raises(lipopt.InputError, match='solver="lp"'):
        lipopt.solve(synthetic(5)).dual_table()

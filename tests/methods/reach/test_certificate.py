"""The graph as a proof and as a program."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog
from support.stepping import spring, spring_reward, spring_slopes

import lipopt
from lipopt import Categorical, Deterministic, Reach, VerificationError, solve, verify


def coin(states):
    chance = 1 / (1 + np.exp(-states))
    return np.hstack([chance, 1 - chance])


@pytest.fixture(scope="module", params=["cells", "tubes"])
def bounds(request):
    problem = spring(function_class=spring_slopes(known_reward=spring_reward))
    return solve(problem, Reach(nodes=200, boxes=request.param))


def with_graph(bounds, **changes):
    return replace(bounds, search=bounds.search._replace(certificate=replace(bounds.graph, **changes)))


def shrunk(graph):
    return {"nodes": graph.nodes._replace(high=graph.nodes.centres)}


def with_branches(**edits):
    return lambda graph: {
        "branches": graph.branches._replace(**{name: edit(graph.branches) for name, edit in edits.items()})
    }


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (shrunk, "outside the node"),
        (lambda graph: {"nodes": graph.nodes._replace(low=graph.nodes.low - 1)}, "starts"),
        (lambda graph: {"values": graph.values - 0.01 * (np.arange(len(graph.times)) > 1)[::-1]}, "proves only"),
        (lambda graph: {"values": graph.values * np.nan}, "numbers"),
        (lambda graph: {"cuts": graph.cuts._replace(children=0 * graph.cuts.children)}, "loop"),
        (with_branches(rows=lambda branches: branches.rows + 400), "rows"),
        (with_branches(rows=lambda branches: 0 * branches.rows), "outside the node|proves only"),
        (with_branches(low=lambda branches: branches.high), "actions"),
        (with_branches(known_rewards=lambda branches: branches.known_rewards - 0.1), "known rewards"),
    ],
)
def test_a_forged_certificate_is_refused(bounds, forge, message):
    assert verify(with_graph(bounds), "certificate").valid
    with pytest.raises(VerificationError, match=message):
        verify(with_graph(bounds, **forge(bounds.graph)), "certificate")


def test_another_solver_agrees(bounds):
    assert verify(bounds, backend="CLARABEL").optimum == pytest.approx((bounds.lower, bounds.upper), abs=1e-5)


def test_a_narrower_claim_or_another_policy_is_refused(bounds):
    for method in ("certificate", "lp"):
        with pytest.raises(VerificationError, match="upper bound"):
            verify(replace(bounds, upper=bounds.upper - 1e-3), method)
        other = bounds.problem.replace(policy=Deterministic(lambda states: -0.4 * states, 0.5))
        with pytest.raises(VerificationError, match="actions"):
            verify(replace(bounds, problem=other), method)


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_the_exported_program_has_the_bound_as_its_optimum(side, tmp_path):
    problem = spring(policy=Categorical(coin, [-1, 1], lipschitz=0.5))
    bounds = solve(problem, Reach(nodes=150, boxes="cells"))
    program = lipopt.formulate(bounds, side)
    assert "mixture" in program.rows
    sign = 1 if side == "upper" else -1
    limits = program.row_lower if side == "upper" else program.row_upper
    columns = np.column_stack([program.lower, program.upper])
    found = linprog(sign * program.objective, -sign * program.matrix, -sign * limits, bounds=columns)
    assert sign * found.fun == pytest.approx(getattr(bounds, side), abs=1e-6)
    program.write(tmp_path / "graph.mps")


def test_a_problem_gives_the_program_of_a_small_graph():
    assert lipopt.formulate(spring()).to_cvxpy().solve("HIGHS") == pytest.approx(solve(spring()).upper, abs=0.01)
    with pytest.raises(lipopt.InputError, match="infinite"):
        lipopt.formulate(spring(function_class=spring_slopes(domain=([0], [2])), reward_range=None))

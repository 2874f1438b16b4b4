import cvxpy
import numpy as np
import pytest
from support.outside import READERS, reader
from support.systems import SYNTHETIC, ends, regulator, synthetic

import lipopt
from lipopt.system.build import build_system
from lipopt.testing import random_problem

GAUSSIAN = lipopt.Gaussian(SYNTHETIC.policy, 0.3, atoms=2)
CASES = [
    (synthetic(15), "points"),
    (synthetic(15), "reduced"),
    (synthetic(15, bellman="equality", reward_range=(-3, 3)), "points"),
    (synthetic(8, function_class=lipopt.Lipschitz(500), reward_range=(-3, 3)).replace(policy=GAUSSIAN), "reduced"),
    (synthetic(8).replace(policy=GAUSSIAN), "points"),
    (synthetic(15, function_class=lipopt.Lipschitz(2) & lipopt.Smooth(2.05)), "points"),
    (synthetic(15, function_class=lipopt.Residual(SYNTHETIC.q, lipopt.Convex()) & lipopt.Lipschitz(2)), "points"),
    (regulator(10), "points"),
    (regulator(10), "reduced"),
    (regulator(10), "path"),
    (regulator(10, gamma=0.7, reward_range=(-1.5, 1)), "path"),
]


@pytest.mark.parametrize(("problem", "form"), CASES)
def test_cvxpy_gives_the_bound(problem, form):
    for side, bound in zip(("lower", "upper"), ends(lipopt.solve(problem, "lp")), strict=True):
        assert lipopt.formulate(problem, side, form).to_cvxpy().solve(cvxpy.CLARABEL) == pytest.approx(bound, rel=1e-6)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(("problem", "form"), CASES)
def test_every_solver_reads_the_bound_from_a_file(problem, form, name, tmp_path):
    for side, bound in zip(("lower", "upper"), ends(lipopt.solve(problem, "lp")), strict=True):
        program = lipopt.formulate(problem, side, form)
        for file in ("program.mps", "program.lp"):
            written = program.write(tmp_path / file)
            assert written.factor == (-1 if file == "program.mps" and program.sense == "maximize" else 1)
            assert written.factor * reader(name)(written.path) == pytest.approx(bound, rel=1e-6)


@pytest.mark.parametrize("name", READERS)
def test_files_of_seeded_problems_in_any_unit(name, tmp_path):
    for seed in range(12):
        system = build_system(random_problem(seed))
        bound = lipopt.MinPlus().solve(system).bound
        for file in ("program.mps", "program.lp"):
            written = lipopt.formulate(system, form="reduced").write(tmp_path / file)
            optimum = np.nan_to_num(written.factor * reader(name)(written.path), nan=np.inf)
            assert optimum == pytest.approx(bound, abs=1e-6 * system.tolerance_scale(bound))


def test_a_changed_sign_is_stated(tmp_path):
    for side in ("lower", "upper"):
        written = lipopt.formulate(synthetic(5), side).write(tmp_path / "program.mps")
        for text in (str(written), written.path.read_text().split("NAME")[0]):
            assert ("sign is changed" in text) == (side == "upper")


def test_the_path_form_is_a_network():
    program = lipopt.formulate(regulator(10, gamma=0.7), form="path")
    assert program.sense == "minimize"
    assert set(program.matrix.data) == {-1, 1}
    assert (program.matrix.maximum(0).sum(axis=0) == 1).all()
    assert program.row_upper.sum() == pytest.approx(1)
    assert list(program.columns)[:2] == ["start_arcs_t0", "arcs_t1"]


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_a_user_can_add_constraints_on_q_itself(side):
    problem = synthetic(15)
    program = lipopt.formulate(problem, side)
    model, points = program.to_cvxpy(), program.points["Q"]
    truth = SYNTHETIC.q(points[:, :1], points[:, 1:])
    near = cvxpy.abs(model.var_dict["Q"] - truth) <= 0.01
    value = cvxpy.Problem(model.objective, [*model.constraints, near]).solve(cvxpy.CLARABEL)
    assert value == pytest.approx(program.objective @ truth + (0.01 if side == "upper" else -0.01), abs=1e-6)


def test_a_cone_goes_to_cvxpy_but_not_to_a_file(tmp_path):
    problem = synthetic(10, function_class=lipopt.KernelBall(1.5, 30.0))
    program = lipopt.formulate(problem, "lower")
    assert program.to_cvxpy().solve(cvxpy.CLARABEL) == pytest.approx(lipopt.solve(problem).lower, rel=1e-4)
    with pytest.raises(lipopt.InputError, match="to_cvxpy"):
        program.write(tmp_path / "cone.mps")


def test_a_program_too_large_is_refused_with_its_size():
    with pytest.raises(lipopt.TooLargeError, match=r'[\d,]{13} rows.*solver="lp".*reduced'):
        lipopt.formulate(synthetic(50_000))


def test_bad_arguments(tmp_path):
    problem = synthetic(5)
    for arguments in ({"side": "both"}, {"form": "auto"}):
        with pytest.raises(lipopt.InputError, match=next(iter(arguments))):
            lipopt.formulate(problem, **arguments)
    with pytest.raises(lipopt.InputError, match="mps"):
        lipopt.formulate(problem).write(tmp_path / "program.txt")
    with pytest.raises(FileNotFoundError):
        lipopt.formulate(problem).write(tmp_path / "missing" / "program.lp")


def test_blocks_are_named_and_cover_the_program():
    program = lipopt.formulate(synthetic(5))
    assert list(program.rows) == ["pairs", "bellman"]
    assert program.matrix[program.rows["bellman"]].sum(axis=1) == pytest.approx(np.full(5, 1 - SYNTHETIC.gamma))
    assert program.matrix.shape == (13 * 12 + 5, 13)
    assert "pairs 156" in repr(program)


@pytest.mark.parametrize("name", READERS)
def test_nearly_equal_limits_on_one_variable(name, tmp_path):
    for rewards in ([1.0, 1.0005], [1.0005, 1.0]):
        data = lipopt.Transitions([-0.5, 0.5], [0.1, 0.1], rewards, [0.0, 0.0], [True, True])
        problem = lipopt.Discounted(data, np.cos, [[0.0]], gamma=0.5, function_class=lipopt.Lipschitz(1.0))
        for side, bound in zip(("lower", "upper"), ends(lipopt.solve(problem)), strict=True):
            written = lipopt.formulate(problem, side, "reduced").write(tmp_path / "program.mps")
            assert written.factor * reader(name)(written.path) == pytest.approx(bound, abs=1e-7)


def test_a_solver_of_ones_own_gets_the_program():
    class Exported(lipopt.Solver):
        def solve(self, system):
            return lipopt.SideResult(lipopt.formulate(system, form="reduced").to_cvxpy().solve("HIGHS"))

    problem = synthetic(10)
    assert ends(lipopt.solve(problem, Exported())) == pytest.approx(ends(lipopt.solve(problem)), rel=1e-6)

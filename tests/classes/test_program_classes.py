import pickle

import cvxpy
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from support.outside import highs
from support.reference import by_hand, lipschitz_pairs
from support.systems import SYNTHETIC, TRUTH, ends, synthetic, with_rewards

import lipopt
from lipopt import LP, Concave, Convex, CustomClass, KernelBall, LinearInFeatures, Lipschitz, Residual, Smooth
from lipopt.testing import check_function_class

CENTRES, WEIGHTS = np.array([[-0.5, 0.2], [0.4, -0.3], [0.1, 0.8]]), np.array([1.0, -0.7, 0.5])


def gaussian(x, y):
    return np.exp(-cdist(x, y, "sqeuclidean") / 2)


NORM = np.sqrt(WEIGHTS @ gaussian(CENTRES, CENTRES) @ WEIGHTS)


def bumps(s, a):
    return gaussian(np.hstack([s, a]), CENTRES) @ WEIGHTS


def bowl(s, a):
    return (s**2 + 0.5 * a**2 + 0.3 * s)[:, 0]


def dome(s, a):
    return -bowl(s, a)


def ripples(s, a):
    return 3 * np.sin(9 * s + 7 * a)[:, 0]


def quadratics(s, a):
    return np.hstack([s**0, s, a, s**2, a**2, s * a])


class NotNegative(lipopt.FunctionClass):
    def rows(self, points):
        return lipopt.Rows(sparse.eye_array(len(points)), lower=0)


class NearlyConstant(lipopt.FunctionClass):
    """Within 1 of some number, which is a variable of its own."""

    def rows(self, points):
        return lipopt.Rows(np.column_stack([np.eye(len(points)), -np.ones(len(points))]), -1, 1)


def near_bowl(points, values):
    return [cvxpy.norm(values - bowl(points[:, :1], points[:, 1:]), 2) <= 0.1 * np.sqrt(len(points))]


CLASSES = {
    "smooth": (Smooth(2), bowl),
    "smooth and Lipschitz": (Smooth(2) & Lipschitz(2.6), dome),
    "convex": (Convex(), bowl),
    "concave": (Concave(), dome),
    "convex and Lipschitz": (Convex() & Lipschitz(2.6), bowl),
    "linear": (LinearInFeatures(quadratics), bowl),
    "nearly linear": (LinearInFeatures(quadratics, 0.03), lambda s, a: bowl(s, a) + ripples(s, a) / 100),
    "kernel": (KernelBall(gaussian, 1.01 * NORM), bumps),
    "kernel and Lipschitz": (KernelBall(1.0, 1.5 * NORM) & Lipschitz(1.5), bumps),
    "residual convex": (Residual(bumps, Convex()), lambda s, a: bumps(s, a) + bowl(s, a)),
    "residual kernel": (Residual(bowl, KernelBall(1.0, 2 * NORM)), lambda s, a: bumps(s, a) + bowl(s, a)),
    "residual rows": (Residual(dome, NotNegative()) & Lipschitz(3), lambda s, a: dome(s, a) + 0.1),
    "own variables": (NearlyConstant(), bowl),
    "scaled rows": (NearlyConstant().scaled(2), lambda s, a: 2 * bowl(s, a)),
    "custom cone": (CustomClass(near_bowl), lambda s, a: bowl(s, a) + 0.05),
}


@pytest.mark.parametrize("name", CLASSES)
def test_members_are_covered_and_outsiders_refuted(name):
    check_function_class(*CLASSES[name], outsiders=ripples, trials=1)


def test_convex_and_concave_refute_each_other():
    check_function_class(Convex(), bowl, outsiders=dome, trials=1)
    check_function_class(Concave(), dome, outsiders=bowl, trials=1)


@pytest.mark.parametrize("function_class", [Convex(), Smooth(2)])
def test_labels_are_never_compared(function_class):
    check_function_class(function_class, lambda s, a: (s**2 + 9 * np.cos(3 * a) * s)[:, 0], ripples, labels=3, trials=1)


def test_the_check_catches_a_wrong_class():
    with pytest.raises(lipopt.VerificationError, match="member 1"):
        check_function_class(NotNegative(), [lambda s, a: 1 + s[:, 0], dome])
    with pytest.raises(lipopt.VerificationError, match="admits outsider"):
        check_function_class(Lipschitz(100), bowl, ripples, trials=1)


def taylor(points, values, below, above):
    gradients = cvxpy.Variable(points.shape)
    planes = (values - cvxpy.sum(cvxpy.multiply(gradients, points), axis=1))[:, None] + gradients @ points.T
    squares = cdist(points, points, "sqeuclidean")
    rows = [values[None, :] - planes >= below * squares]
    return rows + ([] if above is None else [values[None, :] - planes <= above * squares])


@pytest.mark.parametrize(
    ("function_class", "constraints"),
    [
        (Smooth(2.05), lambda x, q: taylor(x, q, -1.025, 1.025)),
        (Convex() & Lipschitz(2), lambda x, q: taylor(x, q, 0, None) + lipschitz_pairs(x, q)),
    ],
)
def test_generated_rows_reach_the_optimum_over_all_pairs(function_class, constraints):
    problem = synthetic(25, function_class=function_class)
    anchors = problem.data.states, problem.data.actions
    ahead = problem.data.next_states, SYNTHETIC.policy(problem.data.next_states)
    problem = with_rewards(problem, (bowl(*anchors) - problem.gamma * bowl(*ahead)) / 3)
    assert ends(lipopt.solve(problem, "lp")) == pytest.approx(by_hand(problem, constraints), abs=2e-6)


def test_rounds_among_near_points_end_with_every_pair_met():
    # Nearly 3,000 points have too many pairs to scan in each round. On a line, neighbours' rows imply the rest.
    states = np.linspace(-1, 1, 2950)
    data = lipopt.Transitions(states, 0 * states + 0.5, np.cos(states), states, np.ones(len(states), bool))
    problem = lipopt.Discounted(data, lambda s: 0 * s + 0.5, [1.5], gamma=0.5, function_class=Smooth(1.0))
    bounds = lipopt.solve(problem, "lp")
    tangent = np.cos(1) - 0.5 * np.sin(1)
    assert bounds.converged
    assert ends(bounds) == pytest.approx([tangent - 0.125, tangent + 0.125], abs=1e-3)


def laplacian(x, y):
    return np.exp(-cdist(x, y))


# This kernel has full rank, so 110 transitions give rows of over 200 entries, which Clarabel takes in another form.
@pytest.mark.parametrize(("rows", "kernel", "radius"), [(10, gaussian, 20), (110, laplacian, 30)])
def test_a_kernel_ball_matches_a_cone_written_by_hand(rows, kernel, radius):
    def ball(points, values):
        u = cvxpy.Variable(len(points))
        sizes, vectors = np.linalg.eigh(kernel(points, points))
        return [values == vectors * np.sqrt(sizes.clip(0)) @ u, cvxpy.norm(u) <= radius]

    problem = synthetic(rows, function_class=KernelBall(kernel, radius))
    assert ends(lipopt.solve(problem)) == pytest.approx(by_hand(problem, ball), abs=2e-3)


def test_narrower_classes_and_programs_never_give_wider_intervals():
    both = synthetic(80, function_class=Lipschitz(2) & Smooth(2.05))
    exact = lipopt.solve(both, "lp")
    assert exact.lower < TRUTH < exact.upper
    parts = [lipopt.solve(both.replace(function_class=part), "lp") for part in both.function_class.parts()]
    for other in (*parts, lipopt.solve(both)):
        assert other.lower - 1e-5 <= exact.lower <= exact.upper <= other.upper + 1e-5


def test_the_answer_does_not_depend_on_the_workers():
    # Over 1,500 variables, so that the two sides get a thread each.
    problem = synthetic(260, function_class=Lipschitz(2) & Smooth(2.05))
    assert ends(lipopt.solve(problem, LP(workers=1))) == ends(lipopt.solve(problem, LP(workers=2)))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(problem.replace(function_class=Smooth(0.1)), LP(workers=2))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    "function_class",
    [Smooth(2.05), LinearInFeatures(quadratics, 0.2), KernelBall(1.5, 30), CustomClass(lipschitz_pairs)],
    ids=lambda each: type(each).__name__,
)
def test_units_do_not_matter(function_class, unit):
    problem = synthetic(15, function_class=function_class)
    scaled = with_rewards(problem, unit * problem.data.rewards, function_class=function_class.scaled(unit))
    assert np.array(ends(lipopt.solve(scaled, "lp"))) / unit == pytest.approx(
        ends(lipopt.solve(problem, "lp")), rel=1e-5
    )


@pytest.mark.parametrize(
    "function_class",
    [
        Smooth(9),
        Convex() & Lipschitz(9),
        LinearInFeatures(quadratics),
        KernelBall(2.0, 300),
        NotNegative() & Lipschitz(9),
    ],
    ids=["smooth", "convex", "features", "kernel", "rows"],
)
def test_finite_horizons_on_a_linear_quadratic_system(function_class):
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2, 25, 1))
    data = lipopt.Transitions(states, actions, (states**2 + actions**2)[:, 0], 0.6 * states + 0.2 * actions)
    problem = lipopt.FiniteHorizon(data, lambda s: -0.5 * s, [[0.4]], horizon=3, function_class=function_class)
    bounds, truth = lipopt.solve(problem, "lp"), 1.25 * 0.4**2 * (1 + 0.25 + 0.25**2)
    assert bounds.lower <= truth <= bounds.upper
    assert bounds.width < lipopt.solve(problem.replace(function_class=Lipschitz(9))).width


def test_lipschitz_as_a_custom_class_gives_the_built_in_answer_on_highs(tmp_path):
    custom = synthetic(40, function_class=CustomClass(lipschitz_pairs))
    expected = ends(lipopt.solve(synthetic(40, function_class=Lipschitz(2), bellman="equality")))
    bounds = pickle.loads(pickle.dumps(lipopt.solve(custom)))
    assert ends(bounds) == pytest.approx(expected, rel=1e-6)
    assert lipopt.verify(bounds).tight
    lipopt.formulate(custom, "lower").write(tmp_path / "custom.mps")
    assert highs(tmp_path / "custom.mps") == pytest.approx(expected[0], rel=1e-6)


def test_a_custom_class_with_variables_of_its_own():
    def nearly_quadratic(points, values):
        weights, error = cvxpy.Variable(6), cvxpy.Variable(nonneg=True)
        return [error <= 0.2, cvxpy.abs(quadratics(points[:, :1], points[:, 1:]) @ weights - values) <= error]

    custom, built_in = (
        synthetic(20, function_class=each)
        for each in (CustomClass(nearly_quadratic), LinearInFeatures(quadratics, 0.2))
    )
    assert ends(lipopt.solve(custom)) == pytest.approx(ends(lipopt.solve(built_in)), rel=1e-6)


def test_a_one_sided_class_is_mirrored_for_the_lower_bound():
    bounds = lipopt.solve(
        synthetic(10, function_class=CustomClass(lambda points, values: [values >= 1])).replace(gamma=0.9)
    )
    assert ends(bounds) == [pytest.approx(1), np.inf]
    assert bounds.converged
    assert "without limit" in bounds.sides[1].reason


def test_outside_the_hull_a_convex_function_has_no_upper_bound():
    data = lipopt.Transitions([[0.0], [1.0], [0.0]], [0.1, 0.1, 0.9], [0.0, 1.0, 1.0], [[0.0]] * 3, [True] * 3)
    problem = lipopt.Discounted(data, lambda s: 0 * s + 0.1, [[2.0]], gamma=0.5, function_class=Convex())
    assert ends(lipopt.solve(problem)) == [pytest.approx(2), np.inf]
    assert lipopt.solve(problem.replace(reward_range=(0, 5))).upper == pytest.approx(10)


class BadRows(lipopt.FunctionClass):
    def __init__(self, build):
        self.build = build

    def rows(self, points):
        return self.build(np.eye(len(points)))


@pytest.mark.parametrize(
    ("function_class", "message"),
    [
        (CustomClass(lambda x, q: [q <= 9, cvxpy.norm(q) >= 1]), "Constraint 1 .* not convex"),
        (CustomClass(lambda x, q: [q == cvxpy.Variable(len(x), integer=True)]), "integer"),
        (CustomClass(lambda x, q: None), "list of cvxpy constraints"),
        (CustomClass(lambda x, q: [q <= np.full(len(x), np.nan)]), "nan"),
        (KernelBall(cdist, 1.0), "positive semidefinite"),
        (LinearInFeatures(lambda s, a: s[1:]), "rows for"),
        (BadRows(lambda eye: eye), "Rows"),
        (BadRows(lambda eye: lipopt.Rows(eye[:, 1:])), "a column for each"),
        (BadRows(lambda eye: lipopt.Rows(eye, upper=[1, 2])), "one for each"),
        (BadRows(lambda eye: lipopt.Rows(eye * np.nan)), "NaN"),
        (BadRows(lambda eye: lipopt.Rows(eye, 1, 0)), "nothing meets"),
    ],
)
def test_a_faulty_class_gets_a_clear_error(function_class, message):
    with pytest.raises(lipopt.InputError, match=message):
        lipopt.solve(synthetic(5, function_class=function_class))


def test_what_a_class_or_a_solver_cannot_do():
    with pytest.raises(lipopt.InputError, match=r"costs\(x, y\) or rows"):
        synthetic(5, function_class=lipopt.FunctionClass())
    with pytest.raises(lipopt.SolverError, match='solver="lp"'):
        lipopt.solve(synthetic(5, function_class=Convex()), "minplus")
    with pytest.raises(lipopt.InputError, match="modulus"):
        lipopt.solve(synthetic(5, function_class=Convex(), noise=lipopt.Noise(state=0.1)))
    with pytest.raises(lipopt.TooLargeError):
        lipopt.solve(synthetic(100_000, function_class=KernelBall(1.0, 1.0)))

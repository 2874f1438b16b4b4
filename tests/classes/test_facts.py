import math
import pickle

import cvxpy
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from support.systems import SYNTHETIC, close, ends, holds, regulator, synthetic

import lipopt
from lipopt import CustomClass, Known, Lipschitz, Residual

STATES = np.array([[0.05], [-0.62], [0.9]])
ACTIONS = SYNTHETIC.policy(STATES).reshape(-1, 1)
TRUE_Q = SYNTHETIC.q(STATES, ACTIONS)
EXACT = Known(STATES, ACTIONS, TRUE_Q, TRUE_Q)
LOOSE = Known(STATES, ACTIONS, TRUE_Q - np.array([np.inf, 0.01, 1e12]), TRUE_Q + np.array([0.02, np.inf, 0.0]))


def truth(problem):
    return SYNTHETIC.q(problem.initial_states, SYNTHETIC.policy(problem.initial_states).reshape(-1, 1)).mean()


def by_hand(problem, constants, facts):
    """Both sides of the inequality program. `facts` has a Known or None for each layer."""
    data = problem.data
    count = len(data)
    starts = problem.initial_states
    queried = np.vstack([data.next_states, starts])
    points = np.vstack([np.hstack([data.states, data.actions]), np.column_stack([queried, problem.policy(queried)])])
    points = np.vstack([points, np.hstack([STATES, ACTIONS])])
    pick = np.eye(len(points) * len(constants)).reshape(len(constants), len(points), -1)
    found = []
    for sign in (-1, 1):
        rows, limits = [], []
        for time, (q, constant, known) in enumerate(zip(pick, constants, facts, strict=True)):
            rows.append((q[:, None] - q).reshape(-1, q.shape[1]))
            limits.append(constant * cdist(points, points).ravel())
            ahead = q if problem.steps is None else pick[time + 1] if time + 1 < len(pick) else 0 * q
            rows.append(q[:count] - problem.gamma * ahead[count : 2 * count])
            limits.append(sign * data.rewards)
            if known:
                tops = np.broadcast_to(known.upper if sign > 0 else -known.lower, 3)
                rows.append(q[-3:][tops < 1e9])
                limits.append(tops[tops < 1e9])
        objective = pick[0][2 * count : 2 * count + len(starts)].mean(axis=0)
        found.append(-sign * linprog(-objective, np.vstack(rows), np.concatenate(limits), bounds=(None, None)).fun)
    return found


@pytest.mark.parametrize("known", [EXACT, LOOSE])
@pytest.mark.parametrize("solver", ["auto", "value-iteration", "lp", lipopt.LP("points")])
def test_known_points_narrow_the_interval_on_every_solver(known, solver, solve):
    problem = synthetic(12, gamma=SYNTHETIC.gamma, function_class=Lipschitz(2.2) & known)
    bounds = solve(problem) if solver == "auto" else lipopt.solve(problem, solver)
    assert ends(bounds) == close(by_hand(problem, [2.2], [known]))
    assert holds(bounds, truth(problem))
    assert bounds.width < 0.7 * lipopt.solve(problem.replace(function_class=Lipschitz(2.2))).width
    assert lipopt.verify(pickle.loads(pickle.dumps(bounds))).tight
    assert isinstance(bounds.solver, lipopt.MinPlus) == (solver == "auto")


@pytest.mark.parametrize(
    "changes",
    [
        {"function_class": Lipschitz(2.2) & LOOSE, "bellman": "equality"},
        {"function_class": Lipschitz(2.2) & lipopt.Smooth(2.05) & LOOSE},
        {"function_class": Lipschitz(2.2) & LOOSE, "noise": lipopt.Noise(reward=0.01, state=0.001)},
        {"function_class": Lipschitz(2.2) & Residual(SYNTHETIC.q, Known(STATES, ACTIONS, -0.01, 0.0))},
        {"function_class": Residual(SYNTHETIC.q, lipopt.Convex()) & Lipschitz(2.2) & EXACT},
    ],
)
@pytest.mark.parametrize("solver", ["auto", "lp"])
def test_facts_join_everything_else(changes, solver):
    problem = synthetic(12, gamma=SYNTHETIC.gamma, **changes)
    bounds = lipopt.solve(problem, solver)
    assert holds(bounds, truth(problem))
    assert lipopt.verify(bounds).valid
    low, high = bounds.q_bounds(STATES, ACTIONS)
    assert (low <= TRUE_Q + 1e-6).all()
    assert (high >= TRUE_Q - 1e-6).all()
    assert high[2] == pytest.approx(TRUE_Q[2], abs=1e-5)


@pytest.mark.parametrize("form", ["points", "reduced"])
def test_facts_are_exported_and_traced(form):
    problem = synthetic(8, gamma=SYNTHETIC.gamma, function_class=Lipschitz(2.2) & LOOSE)
    bounds = lipopt.solve(problem, lipopt.LP(form))
    for side, bound in zip(("lower", "upper"), ends(bounds), strict=True):
        assert lipopt.formulate(problem, side, form).to_cvxpy().solve("HIGHS") == pytest.approx(bound, rel=1e-6)
    table = bounds.dual_table("upper")
    assert "known" in table["other_role"]
    assert table["log_row"].max() < 8
    assert bounds.duals.upper.shape == (8,)


def test_influence_speaks_of_the_log_alone():
    bounds = lipopt.solve(synthetic(30, gamma=SYNTHETIC.gamma, function_class=Lipschitz(2.2) & LOOSE))
    traced = lipopt.influence(bounds)
    assert traced.upper == pytest.approx(lipopt.solve(bounds.problem, "lp").duals.upper, abs=1e-6)
    assert ends(traced.concise()) == close(ends(bounds))
    assert len(traced.suggestions(2).states) == 2
    assert "rests on" in str(traced)


@pytest.mark.parametrize("bellman", ["auto", "equality"])
def test_a_false_fact_is_refuted(bellman):
    problem = synthetic(20, function_class=Lipschitz(2.2) & Known([0.0], [0.0], 500, 600), bellman=bellman)
    with pytest.raises(lipopt.AssumptionError, match="Known") as caught:
        lipopt.solve(problem)
    assert all(row < 20 for row in caught.value.rows)


def test_facts_alone_bound_only_their_own_points():
    problem = synthetic(5, gamma=SYNTHETIC.gamma, function_class=EXACT)
    assert lipopt.solve(problem).width == math.inf
    assert ends(lipopt.solve(problem.replace(initial_states=STATES))) == close([TRUE_Q.mean()] * 2)


def test_known_checks_and_copies_its_arguments():
    for given in ([[0, 1]], [0], 0, 1), ([0, 1], [0], 0, 1), ([0], [0], 1, 0), ([0], [0], math.nan, 0), ([], [], 0, 1):
        with pytest.raises(lipopt.InputError, match="Known"):
            synthetic(5, function_class=Lipschitz(2.2) & Known(*given))
    limits = TRUE_Q.copy()
    known = Known(STATES, ACTIONS, limits, limits)
    limits += 100
    assert (known.upper == TRUE_Q).all()


def at_origin(points, values):
    return [values[(points == 0).all(axis=1)] == SYNTHETIC.q(np.zeros((1, 1)), np.zeros((1, 1)))[0]]


class AtOrigin(lipopt.FunctionClass):
    def rows(self, points):
        return lipopt.Rows([(points == 0).all(axis=1)], -100, 100)


@pytest.mark.parametrize(
    "void",
    [
        CustomClass(at_origin),
        CustomClass(lambda points, values: [values <= 50, (points == 0).all(axis=1) @ values <= 50]),
        CustomClass(lambda points, values: [values[i] <= 50 for i in np.flatnonzero((points == 0).all(axis=1))]),
        AtOrigin(),
    ],
)
def test_a_constraint_on_an_absent_point_is_refused_until_known_adds_it(void):
    problem = synthetic(8, gamma=SYNTHETIC.gamma, function_class=Lipschitz(2.2) & void)
    for call in (lipopt.solve, lipopt.formulate):
        with pytest.raises(lipopt.InputError, match="Known"):
            call(problem)
    assert holds(lipopt.solve(problem.replace(function_class=problem.function_class & Known(0, 0))), truth(problem))


class AtLeast(lipopt.FunctionClass):
    def rows(self, points):
        return lipopt.Rows(np.eye(len(points)), 1.0, 5.0)


def pairs(points, values):
    return [values[:, None] - values[None, :] <= 2.2 * cdist(points, points)]


LEVELS = [
    CustomClass(lambda points, values: [values >= 1, values <= 5]),
    CustomClass(lambda points, values: [cvxpy.abs(values - 3) <= 2]),
    CustomClass(lambda points, values: [cvxpy.square(values - 3) <= 4]),
    CustomClass(lambda points, values: [cvxpy.abs(values) <= 5, cvxpy.log(values) >= 0]),
    CustomClass(lambda points, values: [values == (own := cvxpy.Variable(len(points))), own >= 1, own <= 5]),
    AtLeast(),
]


def level_problem(function_class):
    """Q is 3 everywhere."""
    log = synthetic(8).data
    data = lipopt.Transitions(log.states, log.actions, np.full(8, 0.3), log.next_states)
    return synthetic(8, data=data, function_class=function_class)


@pytest.mark.parametrize("levels", LEVELS)
@pytest.mark.parametrize("scale", [0.0, 0.5, 4.0])
def test_scaling_leaves_facts_alone(levels, scale):
    bounds = lipopt.solve(level_problem((Lipschitz(2.2) & levels).scaled(scale)))
    assert holds(bounds, 3.0)
    assert ends(bounds) == pytest.approx(
        ends(lipopt.solve(level_problem(Lipschitz(2.2 * scale) & AtLeast()))), abs=1e-5
    )


def test_one_custom_class_can_hold_constants_and_facts():
    def both(points, values):
        return [*pairs(points, values), values >= 1, values <= 5]

    expected = {scale: ends(lipopt.solve(level_problem(Lipschitz(2.2 * scale) & AtLeast()))) for scale in (0.1, 1)}
    assert ends(lipopt.solve(level_problem(CustomClass(both).scaled(0.1)))) == close(expected[0.1])
    assert ends(lipopt.solve(level_problem(CustomClass(both, facts=True).scaled(0.1)))) == close(expected[1])
    assert lipopt.solve(level_problem(CustomClass(both, facts=False).scaled(4))).lower == pytest.approx(4)


def test_a_negative_cost_is_a_fact():
    class Rising(lipopt.FunctionClass):
        def costs(self, x, y):
            rise = x[:, :1] - y[:, 0]
            return np.where(rise > 0, 2 * rise, rise)

    data = lipopt.Transitions([0.0], [0.5], [0.0], [0.0], [True])
    problem = lipopt.Discounted(data, np.sin, [[1.0]], gamma=0.5, function_class=Rising().scaled(3))
    assert ends(lipopt.solve(problem)) == close([1, 6])


@pytest.mark.parametrize("facts", [EXACT, CustomClass(lambda points, values: [values >= -40])])
def test_sensitivity_holds_the_truth_at_every_larger_scale(facts):
    problem = synthetic(12, gamma=SYNTHETIC.gamma, function_class=Lipschitz(2.2) & facts)
    curve = lipopt.sensitivity(problem, [1, 2, 8]).to_dataframe()
    assert ((curve["lower"] <= truth(problem)) & (truth(problem) <= curve["upper"])).all()


def test_a_fact_raises_the_floor():
    data = lipopt.Transitions([0.0], [0.5], [0.0], [0.0], [True])
    known = Known([2.0], [0.5], 6.0, np.inf)
    problem = lipopt.Discounted(data, np.sin, [[1.0]], gamma=0.5, function_class=Lipschitz(10) & known)
    assert lipopt.smallest_consistent_constant(problem) == pytest.approx(3.0)


@pytest.mark.parametrize("solver", ["auto", "lp", lipopt.LP("path"), lipopt.LP("points")])
@pytest.mark.parametrize("fact", [None, Known(STATES, ACTIONS, 0.2, 1.2)])
def test_each_step_takes_its_own_class(solver, fact):
    constants = [9.0, 5.0, 2.0]
    facts = [None, fact, None]
    classes = [
        Lipschitz(each) & known if known else Lipschitz(each) for each, known in zip(constants, facts, strict=True)
    ]
    problem = regulator(8, horizon=3, function_class=classes)
    bounds = lipopt.solve(problem, solver)
    assert ends(bounds) == close(by_hand(problem, constants, facts))
    assert lipopt.verify(bounds).tight
    assert (bounds.best_sequence("upper") < 8).all()
    doubled = lipopt.solve(problem.replace(function_class=problem.function_class.scaled(2)), solver)
    assert ends(doubled) == close(by_hand(problem, [18.0, 10.0, 4.0], facts))


def test_steps_can_differ_in_their_metrics(solve):
    classes = [Lipschitz(9), lipopt.Holder(6, 0.5, lipopt.Manhattan()), Lipschitz(3, lipopt.Euclidean([1.0, 3.0]))]
    problem = regulator(40, horizon=3, function_class=classes)
    assert ends(solve(problem)) == close(ends(lipopt.solve(problem, lipopt.LP("points"))))
    floor = lipopt.smallest_consistent_constant(problem)
    lipopt.solve(problem.replace(function_class=problem.function_class.scaled(1.001 * floor), bellman="equality"))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(problem.replace(function_class=problem.function_class.scaled(0.999 * floor), bellman="equality"))


def test_classes_that_do_not_fit_the_steps_are_refused():
    for classes, message in [
        ([Lipschitz(1)] * 2, "horizon of 3"),
        ([Lipschitz(1), Lipschitz(1), lipopt.Convex()], "different kinds"),
        ([lipopt.LipschitzSystem(1, 1)] * 3, "every step"),
        ([1.0, 2.0, 3.0], "function class for each"),
    ]:
        with pytest.raises(lipopt.InputError, match=message):
            regulator(5, horizon=3, function_class=classes)
    with pytest.raises(lipopt.InputError, match="FiniteHorizon"):
        synthetic(5, function_class=[Lipschitz(1)])


def test_the_reach_solver_does_not_pass_over_facts():
    problem = regulator(5)
    with pytest.raises(lipopt.SolverError, match="Known"):
        lipopt.solve(problem.replace(function_class=problem.function_class & EXACT), "reach")

"""Problems and independent solutions that the tests of the programs share."""

import cvxpy
import highspy
import numpy as np
from scipy.spatial.distance import cdist

import lipopt
from lipopt.testing import Regulator, Synthetic

STARTS = [[-0.5], [0.1], [0.8]]
SYNTHETIC = Synthetic()
TRUTH = SYNTHETIC.value(STARTS).mean()


def synthetic(rows=40, function_class=None, seed=0, **options):
    function_class = function_class or lipopt.Lipschitz(2.0)
    return lipopt.Discounted(
        SYNTHETIC.log(rows, seed), SYNTHETIC.policy, STARTS, gamma=0.95, function_class=function_class, **options
    )


def regulator(rows=30, horizon=4, function_class=None, **options):
    system = Regulator()
    return lipopt.FiniteHorizon(
        system.log(rows),
        lipopt.Deterministic(system.policy, lipschitz=0.5),
        STARTS,
        horizon=horizon,
        function_class=function_class or lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25)),
        **options,
    )


def with_rewards(problem, rewards, **changes):
    data = problem.data
    data = lipopt.Transitions(data.states, data.actions, rewards, data.next_states, data.terminated)
    return problem.replace(data=data, **changes)


def ends(bounds):
    return bounds.lower, bounds.upper


def lipschitz_pairs(points, values, constant=2.0):
    return [values[:, None] - values[None, :] <= constant * cdist(points, points)]


def by_hand(problem, constraints):
    """The equality program of a discounted problem with a deterministic policy, without the library's formulations."""
    data, count = problem.data, len(problem.data)
    states = np.vstack([data.next_states, problem.initial_states])
    points = np.vstack([np.hstack([data.states, data.actions]), np.hstack([states, SYNTHETIC.policy(states)])])
    q = cvxpy.Variable(len(points))
    rows = [q[:count] == data.rewards + problem.gamma * q[count : 2 * count], *constraints(points, q)]
    value = cvxpy.mean(q[2 * count :])
    return tuple(cvxpy.Problem(goal(value), rows).solve(cvxpy.CLARABEL) for goal in (cvxpy.Minimize, cvxpy.Maximize))


def bare_highs(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getObjectiveValue()

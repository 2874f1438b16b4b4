"""The bounds by brute force, sharing no code with lipopt. Each side is written out, not mirrored.

A *cost* maps joined points z (m, d) and x (n, d) to the largest Q(z) − Q(x), (m, n). A *policy* here maps
a time and states (m, ds) to actions (m, atoms, da) and their chances (m, atoms).
"""

import itertools

import cvxpy
import numpy as np
from scipy.spatial.distance import cdist


def offsets(z, x):
    return z[:, None] - x[None]


def euclidean(z, x, weights=1.0):
    return np.linalg.norm(offsets(z, x) * weights, axis=2)


def lipschitz(constant, distance=euclidean):
    return lambda z, x: constant * distance(z, x)


def sum_of_norms(state_dims, by_state=1.0, by_action=1.0):
    def cost(z, x):
        states, actions = np.split(offsets(z, x), [state_dims], axis=2)
        return by_state * np.linalg.norm(states, axis=2) + by_action * np.linalg.norm(actions, axis=2)

    return cost


def per_action(z, x):
    return np.where(z[:, -1:] == x[:, -1], euclidean(z[:, :-1], x[:, :-1]), np.inf)


def system_slopes(dynamics, reward, policy, gamma, steps):
    """Q_N's constants for state and action, by the recursion."""
    by_state, by_action = reward
    for _ in range(steps - 1):
        value = by_state + by_action * policy
        by_state, by_action = reward[0] + gamma * dynamics[0] * value, reward[1] + gamma * dynamics[1] * value
    return by_state, by_action


def certain(function):
    return lambda time, states: (function(states).reshape(len(states), 1, -1), np.ones((len(states), 1)))


def among_labels(probabilities):
    def policy(time, states):
        chances = probabilities(states)
        return np.broadcast_to(np.arange(chances.shape[1])[:, None], (*chances.shape, 1)), chances

    return policy


def joined(data):
    return np.hstack([data.states, data.actions])


class Reference:
    """Plain value iteration, or the backward recursion, on full matrices.

    `fall` is the largest Q(x) − Q(z), where that is not `cost` with its arguments swapped. `costs_at(N)`
    replaces `cost` where it depends on the steps left.
    """

    def __init__(self, problem, policy, cost=None, *, fall=None, costs_at=None, slack=0.0, later_slack=0.0):
        self.problem, self.data, self.policy, self.gamma = problem, problem.data, policy, problem.gamma
        self.horizon = getattr(problem, "horizon", None)
        self.costs_at, self.fall = costs_at or (lambda steps: cost), fall
        self.slack, self.later_slack = slack, later_slack

    def limit(self, sign, time):
        """The end of Q's range on one side."""
        reward = (self.problem.reward_range or (-np.inf, np.inf))[sign > 0]
        steps = 1 / (1 - self.gamma) if self.horizon is None else (self.gamma ** np.arange(self.horizon - time)).sum()
        if self.problem.can_terminate is False or self.problem.system_constants:
            return reward * steps
        return (max if sign > 0 else min)(reward, reward * steps)

    def envelope(self, sign, time, points):
        """The function from q to one side's bounds at `points`."""
        cost, anchors = self.costs_at(self.horizon and self.horizon - time), joined(self.data)
        limit = self.limit(sign, time)
        if sign > 0:
            rises = cost(points, anchors)
            return lambda q: np.minimum((q + rises).min(axis=1), limit)
        falls = self.fall(points, anchors) if self.fall else cost(anchors, points).T
        return lambda q: np.maximum((q - falls).max(axis=1), limit)

    def values(self, sign, time, states):
        """The function from q to one side's bounds on V at `states`."""
        actions, chances = self.policy(time, states)
        points = np.hstack([np.repeat(states, chances.shape[1], axis=0), actions.reshape(chances.size, -1)])
        envelope = self.envelope(sign, time, points)
        return lambda q: (chances * np.where(chances > 0, envelope(q).reshape(chances.shape), 0.0)).sum(axis=1)

    def sweep(self, sign, time):
        """The function from the next step's q to this step's."""
        now = self.data.rewards + sign * self.slack
        if self.gamma == 0 or time + 1 == self.horizon:
            return lambda q: now
        ahead = self.values(sign, time + 1, self.data.next_states)
        return lambda q: now + self.gamma * np.where(self.data.terminated, 0.0, ahead(q) + sign * self.later_slack)

    def q(self, sign, time=0):
        q = np.zeros(len(self.data))
        if self.horizon:
            for step in reversed(range(time, self.horizon)):
                q = self.sweep(sign, step)(q)
            return q
        sweep = self.sweep(sign, 0)
        for _ in range(len(q) + int(np.log(1e-12) / np.log(max(self.gamma, 0.1)))):
            previous, q = q, sweep(q)
            if (q == previous).all():
                break
        return q

    def q_bounds(self, points, time=0):
        return [self.envelope(sign, time, points)(self.q(sign, time)) for sign in (-1, 1)]

    def value_bounds(self, states, time=0):
        return [self.values(sign, time, states)(self.q(sign, time)) for sign in (-1, 1)]

    def bounds(self):
        sides = self.value_bounds(self.problem.initial_states)
        return [np.average(values, weights=self.problem.initial_weights) for values in sides]

    def conflict(self):
        """By how much a lower bound at an anchor exceeds the upper envelope there, when discounted."""
        return (self.q(-1) - self.envelope(1, 0, joined(self.data))(self.q(1))).max()


def best_over_all_choices(data, policy, start, gamma, cost):
    """The discounted bounds from one state, as the best of every map from next states to rows."""
    anchors, rows = joined(data), np.arange(len(data))
    jumps = cost(np.hstack([data.next_states, policy(data.next_states)]), anchors)
    first = cost(np.hstack([start, policy(start)]), anchors)[0]
    discount = gamma * ~data.terminated
    lower, upper = -np.inf, np.inf
    for choice in map(list, itertools.product(rows, repeat=len(rows))):
        visits = np.linalg.inv(np.eye(len(rows)) - discount[:, None] * np.eye(len(rows))[choice])
        earned, risked = visits @ data.rewards, first + visits @ (discount * jumps[rows, choice])
        lower, upper = max(lower, (earned - risked).max()), min(upper, (earned + risked).min())
    return lower, upper


def table_one(data, policy, start, rows, dynamics, reward, policy_constant):
    """Fonteneau's lower and upper bound from one sequence of rows, for `policy(t, states)`."""
    earned, risked, state = 0.0, 0.0, start
    for time, row in enumerate(rows):
        constant = reward * sum((dynamics * (1 + policy_constant)) ** k for k in range(len(rows) - time))
        jump = np.linalg.norm(data.states[row] - state) + np.linalg.norm(data.actions[row] - policy(time, state))
        earned, risked, state = earned + data.rewards[row], risked + constant * jump, data.next_states[row]
    return earned - risked, earned + risked


def lipschitz_pairs(points, values, constant=2.0):
    return [values[:, None] - values[None, :] <= constant * cdist(points, points)]


def by_hand(problem, constraints):
    """The equality program of a discounted problem with a deterministic policy, without the library's formulations."""
    data, count = problem.data, len(problem.data)
    states = np.vstack([data.next_states, problem.initial_states])
    points = np.vstack([np.hstack([data.states, data.actions]), np.hstack([states, problem.policy(states)])])
    q = cvxpy.Variable(len(points))
    rows = [q[:count] == data.rewards + problem.gamma * q[count : 2 * count], *constraints(points, q)]
    value = cvxpy.mean(q[2 * count :])
    return tuple(cvxpy.Problem(goal(value), rows).solve(cvxpy.CLARABEL) for goal in (cvxpy.Minimize, cvxpy.Maximize))

"""Systems whose true returns are known, and small problems on them."""

import numpy as np
import pytest

import lipopt
from lipopt.testing import Regulator, Synthetic

STARTS = np.array([[-0.7], [0.1], [0.6]])
SYSTEM = lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25))


def ends(bounds):
    return [bounds.lower, bounds.upper]


def close(expected):
    """Equal to within the solvers' default tolerance."""
    expected = np.asarray(expected, dtype=float)
    return pytest.approx(expected, abs=1e-6 * np.abs(expected[np.isfinite(expected)]).max(initial=0.0))


def holds(bounds, truth):
    return bounds.lower <= truth <= bounds.upper


def changed(data, **columns):
    """`data` with some columns replaced."""
    names = ("states", "actions", "rewards", "next_states", "terminated", "discrete_actions")
    return lipopt.Transitions(**{name: getattr(data, name) for name in names} | columns)


def synthetic(rows=60, seed=0, gamma=0.9, **changes):
    """Tang's system under `Lipschitz(2.2)`, which holds everywhere."""
    system = Synthetic(gamma)
    data = system.log(rows, seed)
    problem = lipopt.Discounted(data, system.policy, STARTS, gamma=gamma, function_class=lipopt.Lipschitz(2.2))
    return problem.replace(**changes)


def regulator(rows=60, seed=0, horizon=5, **changes):
    """The regulator under its true system constants, discounted by 0.9 if there is no horizon."""
    given = Regulator().log(rows, seed), lipopt.Deterministic(Regulator().policy, lipschitz=0.5), STARTS
    if horizon is None:
        return lipopt.Discounted(*given, gamma=0.9, function_class=SYSTEM).replace(**changes)
    return lipopt.FiniteHorizon(*given, horizon=horizon, function_class=SYSTEM).replace(**changes)


class World:
    """A random contracting system in any dimension. Every Q of `policy` has a Euclidean slope below 2.2."""

    def __init__(self, state_dims, action_dims=1, seed=0):
        self.rng, self.state_dims, self.action_dims = np.random.default_rng(seed), state_dims, action_dims
        dims = state_dims + action_dims
        matrices = (self.rng.normal(size=shape) for shape in ((dims, state_dims), (dims, 1), (state_dims, action_dims)))
        self.moves, self.pays, self.gains = (matrix / np.linalg.norm(matrix, 2) for matrix in matrices)

    def policy(self, states):
        return 0.3 * np.tanh(states @ self.gains)

    def step(self, states, actions):
        return 0.5 * np.sin(np.hstack([states, actions]) @ self.moves + 1)

    def reward(self, states, actions):
        return np.sin(np.hstack([states, actions]) @ self.pays + 0.5)[:, 0]

    def states(self, count):
        return self.rng.uniform(-1, 1, (count, self.state_dims))

    def pairs(self, count):
        return self.states(count), self.rng.uniform(-0.5, 0.5, (count, self.action_dims))

    def log(self, rows):
        pairs = self.pairs(rows)
        return lipopt.Transitions(*pairs, self.reward(*pairs), self.step(*pairs))

    def q(self, states, actions, gamma, steps=None):
        total = np.zeros(len(states))
        for time in range(steps or 400):
            total += gamma**time * self.reward(states, actions)
            states = self.step(states, actions)
            actions = self.policy(states)
        return total

    def value(self, states, gamma, steps=None):
        return self.q(states, self.policy(states), gamma, steps)


def made_for(q, function_class, seed=0, rows=50, gamma=0.8, terminating=0.1, **changes):
    """A problem on a 2 + 1 dimensional world with rewards that make `q(points)` the true Q, and its true return."""
    world = World(2, 1, seed)

    def value(states):
        return q(np.hstack([states, world.policy(states)]))

    (states, actions), starts = world.pairs(rows), world.states(3)
    next_states, terminated = world.step(states, actions), world.rng.random(rows) < terminating
    rewards = q(np.hstack([states, actions])) - gamma * ~terminated * value(next_states)
    data = lipopt.Transitions(states, actions, rewards, next_states, terminated)
    policy = lipopt.Deterministic(world.policy, lipschitz=0.3)
    problem = lipopt.Discounted(data, policy, starts, gamma=gamma, function_class=function_class, **changes)
    return problem, value(starts).mean()

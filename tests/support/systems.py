"""Systems whose true returns are known, and small problems on them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import lipopt
from lipopt.testing import Regulator, Synthetic

SYNTHETIC = Synthetic(gamma=0.9)
REGULATOR = Regulator()
STARTS = np.array([[-0.7], [0.1], [0.6]])
SYSTEM = lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25))
# The return of `synthetic()`, at any discount.
TRUTH = SYNTHETIC.value(STARTS).mean()
# The regulator's rewards, for actions of up to 2.
REWARD_RANGE = (-1.5, 1.0)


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


def with_rewards(problem, rewards, **changes):
    return problem.replace(data=changed(problem.data, rewards=rewards), **changes)


def synthetic(rows=60, seed=0, gamma=0.9, **changes):
    """Tang's system under `Lipschitz(2.2)`, which holds everywhere."""
    system = Synthetic(gamma)
    data = system.log(rows, seed)
    problem = lipopt.Discounted(data, system.policy, STARTS, gamma=gamma, function_class=lipopt.Lipschitz(2.2))
    return problem.replace(**changes)


def regulator(rows=60, seed=0, horizon=5, **changes):
    """The regulator under its true system constants, discounted by 0.9 if there is no horizon."""
    given = REGULATOR.log(rows, seed), lipopt.Deterministic(REGULATOR.policy, lipschitz=0.5), STARTS
    if horizon is None:
        return lipopt.Discounted(*given, gamma=0.9, function_class=SYSTEM).replace(**changes)
    return lipopt.FiniteHorizon(*given, horizon=horizon, function_class=SYSTEM).replace(**changes)


def regulator_log(rows, seed=0):
    rng = np.random.default_rng(seed)
    return REGULATOR.transitions(rng.uniform(-1, 1, (rows, 1)), rng.uniform(-2, 2, (rows, 1)))


def affine(gain, offset=0.0):
    return lipopt.Deterministic(partial(np.polyval, [gain, offset]), lipschitz=abs(gain))


def explored(rows=200, seed=0, **changes):
    """The regulator on a log that covers every action, as planning and comparing policies need."""
    return regulator(rows, horizon=6, data=regulator_log(rows, seed), policy=affine(-0.5)).replace(**changes)


def simulated(problem):
    """The true return of a problem's deterministic policy on the regulator."""
    returns = REGULATOR.simulate(
        problem.initial_states, problem.gamma, problem.steps, lambda t, states: problem.policy.at(t)(states)
    )
    return returns @ problem.start_weights


def labelled(rows=150, seed=0, **changes):
    """Three action labels, a random policy over the first two, and termination on the right."""
    rng = np.random.default_rng(seed)
    states, labels = rng.uniform(-1, 1, (rows, 1)), rng.integers(3, size=(rows, 1))
    moved = 0.7 * states + 0.2 * (labels - 1)
    data = lipopt.Transitions(states, labels, np.cos(states + labels)[:, 0], moved, moved[:, 0] > 0.7)
    policy = lipopt.Categorical(lambda at: np.tile([0.3, 0.7, 0.0], (len(at), 1)))
    problem = lipopt.Discounted(data, policy, STARTS, gamma=0.5, function_class=lipopt.Lipschitz(400.0))
    return problem.replace(**changes)


def sampled_policy(mean=0.0, confidence=0.99):
    def sampler(states, rng):
        return mean + rng.uniform(-0.02, 0.02, states.shape)

    bounds = (mean - 0.02, mean + 0.02)
    return lipopt.Sampled(sampler, action_bounds=bounds, draws=3, confidence=confidence, lipschitz=0.0)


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


@dataclass(frozen=True)
class Waves:
    """s' = drift·s + push·a and reward sin(wave·(s, a) + phase), under the policy N(gain·s + shift, std²).

    Every Q is then a sum of sines. With `stops`, the action is a label that moves nothing, and label 1
    terminates. The policy takes it with that chance.
    """

    drift: float
    push: float
    wave: tuple
    phase: float
    gain: float
    shift: float
    std: float
    gamma: float
    stops: float

    def terms(self, steps):
        """The size (t,), frequency (t, 2) and phase (t,) of each step's sine, had the episode gone on."""
        sizes, waves, phases = [1.0], [np.array(self.wave)], [self.phase]
        for time in range(1, steps or 120):
            by_state, by_action = waves[-1]
            survives = 1 - self.stops if time > 1 else 1.0
            sizes.append(sizes[-1] * self.gamma * survives * np.exp(-((by_action * self.std) ** 2) / 2))
            waves.append((by_state + by_action * self.gain) * np.array([self.drift, self.push]))
            phases.append(phases[-1] + by_action * self.shift)
        return np.array(sizes), np.array(waves), np.array(phases)

    def q(self, states, actions, steps):
        sizes, waves, phases = self.terms(steps)
        sines = np.sin(np.hstack([states, actions[:, :1]]) @ waves.T + phases)
        return np.where(actions[:, -1] == 1, sines[:, 0], sines @ sizes) if self.stops else sines @ sizes

    def value(self, states, steps):
        nodes, weights = np.polynomial.hermite_e.hermegauss(24)
        queries = [self.mean(states) + self.std * node for node in nodes]
        labels = ((0.0, 1 - self.stops), (1.0, self.stops))
        return sum(
            weight * chance * self.q(states, np.hstack([actions, np.full_like(actions, label)]), steps)
            for actions, weight in zip(queries, weights / weights.sum(), strict=True)
            for label, chance in labels
        )

    def derivative_limit(self, order, steps):
        sizes, waves, _ = self.terms(steps)
        return float(sizes @ np.linalg.norm(waves, axis=1) ** order)

    def mean(self, states):
        return self.gain * states + self.shift

    def step(self, states, actions):
        """The rewards (m,) and the next states (m, 1)."""
        return np.sin(np.hstack([states, actions]) @ self.wave + self.phase), self.drift * states + self.push * actions

    def play(self, start, plans):
        """The return of each sequence of actions in `plans` (m, steps)."""
        states, returns, alive = np.tile(start, (len(plans), 1)), 0.0, True
        for time, actions in enumerate(plans.T):
            rewards, states = self.step(states, actions[:, None])
            returns = returns + alive * self.gamma**time * rewards
            alive = alive & ((actions != 1) | (not self.stops))
        return returns

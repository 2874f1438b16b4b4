"""Logs for the benchmarks: a contracting linear system under a tanh policy, sampled in several ways."""

from dataclasses import dataclass

import numpy as np

import lipopt

SHAPES = ("trajectories", "uniform", "clusters", "duplicates", "surface")


@dataclass(frozen=True)
class LinearSystem:
    """s' = A s + B a with the policy tanh(K s), and a reward of slope at most 1."""

    a: np.ndarray
    b: np.ndarray
    k: np.ndarray
    w: np.ndarray

    @classmethod
    def random(cls, dims, rng):
        action_dims = max(1, dims // 4)
        state_dims = dims - action_dims

        def matrix(rows, columns, norm):
            entries = rng.normal(size=(rows, columns))
            return norm * entries / np.linalg.norm(entries, 2)

        rotation = np.linalg.qr(rng.normal(size=(state_dims, state_dims)))[0]
        return cls(
            0.8 * rotation,
            matrix(state_dims, action_dims, 0.3),
            matrix(action_dims, state_dims, 0.5),
            matrix(dims, 1, 1.0)[:, 0],
        )

    def policy(self, states):
        return np.tanh(states @ self.k.T)

    def step(self, states, actions):
        return states @ self.a.T + actions @ self.b.T

    def reward(self, states, actions):
        return np.sin(np.hstack([states, actions]) @ self.w + 0.5)

    def constant(self, gamma):
        """A Lipschitz constant that Q is proven to have."""
        return 1 + gamma * np.hypot(0.8, 0.3) * np.hypot(1, 0.5) / (1 - gamma * 0.95)

    def log(self, rows, shape, rng):
        state_dims, action_dims = self.b.shape
        dims = state_dims + action_dims
        if shape == "trajectories":
            current, steps = rng.uniform(-1, 1, (-(-rows // 50), state_dims)), []
            for _ in range(50):
                actions = self.policy(current) + 0.5 * rng.normal(size=(len(current), action_dims))
                steps.append(np.hstack([current, actions]))
                current = self.step(current, actions)
            points = np.stack(steps, axis=1).reshape(-1, dims)[:rows]
        elif shape == "uniform":
            points = rng.uniform(-1, 1, (rows, dims))
        elif shape == "clusters":
            points = rng.uniform(-1, 1, (20, dims))[rng.integers(20, size=rows)] + 0.01 * rng.normal(size=(rows, dims))
        elif shape == "duplicates":
            points = rng.uniform(-1, 1, (rows // 50 + 1, dims))[rng.integers(rows // 50 + 1, size=rows)]
        else:
            points = np.sin(rng.uniform(-1, 1, (rows, 2)) @ rng.normal(size=(2, dims)))
        states, actions = points[:, :state_dims], points[:, state_dims:]
        return lipopt.Transitions(states, actions, self.reward(states, actions), self.step(states, actions))


def discounted(rows, dims, shape="trajectories", gamma=0.99, looseness=1.0, seed=0):
    """A problem whose constant is `looseness` times the proven one."""
    rng = np.random.default_rng(seed)
    system = LinearSystem.random(dims, rng)
    return lipopt.Discounted(
        system.log(rows, shape, rng),
        lipopt.Deterministic(system.policy, lipschitz=0.5),
        rng.uniform(-1, 1, (100, len(system.a))),
        gamma=gamma,
        function_class=lipopt.Lipschitz(looseness * system.constant(gamma)),
    )


def finite_horizon(rows, dims, shape="trajectories", horizon=50, seed=0):
    """The same log under system constants."""
    problem = discounted(rows, dims, shape, seed=seed)
    constants = lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=1.0)
    return lipopt.FiniteHorizon(
        problem.data,
        problem.policy,
        problem.initial_states,
        horizon=horizon,
        gamma=0.99,
        function_class=constants,
    )


def labelled(rows, seed=0):
    """Two action labels, under a policy that draws one."""
    problem = discounted(rows, 4, seed=seed)
    data = problem.data
    log = lipopt.Transitions(data.states, data.actions > 0, np.cos(data.states[:, 0]), 0.9 * data.states[:, ::-1])
    policy = lipopt.Categorical(lambda states: np.tile([0.3, 0.7], (len(states), 1)))
    return problem.replace(data=log, policy=policy)


def barely_consistent(rows, seed=0):
    """A constant within a fifth of one that the log refutes."""
    return lipopt.raise_until_uncrossed(discounted(rows, 4, looseness=1 / 64, seed=seed), factor=1.2).problem


def cart_pole(rows, seed=0):
    """CartPole's equations, logged under a controller that often errs, for the same controller without its errors."""

    def controller(states):
        return (states[:, 2:3] + 0.5 * states[:, 3:] > 0).astype(float)

    rng = np.random.default_rng(seed)
    starts = rng.uniform(-0.05, 0.05, (rows // 500 + 1, 4))
    states = starts
    steps = []
    for _ in range(500):
        errs = rng.random((len(states), 1)) < 0.3
        actions = np.where(errs, 1 - controller(states), controller(states))
        _, speed, angle, spin = states.T
        push = (20 * actions[:, 0] - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
        torque = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - np.cos(angle) ** 2 / 11))
        following = states + 0.02 * np.column_stack([speed, push - torque * np.cos(angle) / 22, spin, torque])
        fallen = (np.abs(following[:, [0, 2]]) > [2.4, np.radians(12)]).any(axis=1)
        steps.append((states, actions, np.ones(len(states)), following, fallen))
        states = np.where(fallen[:, None], rng.uniform(-0.05, 0.05, states.shape), following)
    log = lipopt.Transitions(*(np.concatenate(np.stack(column, axis=1))[:rows] for column in zip(*steps, strict=True)))
    return lipopt.Discounted(log, controller, starts[:100], gamma=0.99, function_class=lipopt.Lipschitz(1.0))


def logged(path, gamma=0.99):
    """A real log under a least squares copy of its own policy, with a constant that the log does not refute."""
    data = lipopt.load(path)
    gain = np.linalg.lstsq(data.states, data.actions, rcond=1e-4)[0]
    problem = lipopt.Discounted(
        data,
        lipopt.Deterministic(lambda states: states @ gain),
        data.initial_states,
        gamma=gamma,
        function_class=lipopt.Lipschitz(1.0),
    )
    while True:
        try:
            lipopt.solve(problem)
        except lipopt.AssumptionError:
            problem = problem.replace(function_class=problem.function_class.scaled(4))
        else:
            return problem

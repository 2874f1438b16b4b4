"""Seeded problems with their true returns. Most are so tight that any missing slack loses the truth.

Each function in `SCENARIOS` maps a seed to a problem and its true return.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from support.systems import REWARD_RANGE, STARTS, SYNTHETIC, SYSTEM, Waves, explored, labelled, made_for, synthetic

import lipopt
from lipopt.testing import Regulator, Synthetic


def length(points):
    return np.linalg.norm(points, axis=1)


def ridge(states, actions):
    return 50 * np.sin(5 * states[:, 0])


def bowl_slope(states, actions):
    """The largest slope of ‖x‖² from a point to those within 0.6 of it."""
    return 2 * length(np.hstack([states, actions])) + 0.6


# Each class, a Q that belongs to it, and the factor that takes that Q well outside.
MEMBERS = {
    "Lipschitz": (lipopt.Lipschitz(1), length, 4),
    "Holder": (lipopt.Holder(1, 0.5), lambda x: np.sqrt(length(x)), 8),
    "Modulus": (lipopt.Modulus(np.log1p), lambda x: np.log1p(length(x)), 8),
    "Monotone": (lipopt.Monotone([0, 1], [2]), lambda x: np.tanh(x @ [1, 2, -1]), -1),
    "Monotone & Lipschitz": (
        lipopt.Monotone([0], [2]) & lipopt.Lipschitz(1.2),
        lambda x: x[:, 0] + 0.3 * np.sin(x[:, 1]) - 0.5 * x[:, 2],
        -1,
    ),
    "LocalLipschitz": (lipopt.LocalLipschitz(bowl_slope, 0.6), lambda x: length(x) ** 2, 8),
    "LocalLipschitz & Lipschitz": (
        lipopt.LocalLipschitz(bowl_slope, 0.6) & lipopt.Lipschitz(3),
        lambda x: length(x) ** 2,
        8,
    ),
    "Lipschitz & Holder": (lipopt.Lipschitz(2) & lipopt.Holder(2, 0.5), lambda x: np.sin(2 * x[:, 0]), 8),
    "Residual": (lipopt.Residual(ridge, lipopt.Lipschitz(1)), lambda x: ridge(x, None) + length(x), 1.1),
}


def member(name, seed):
    function_class, q, _ = MEMBERS[name]
    return made_for(q, function_class, seed, reward_range=(-2, 2) if name == "Monotone" else None)


class Chaotic(Regulator):
    """Nearby runs part: its constants are (3, 1) for the dynamics, and those of the regulator otherwise."""

    def step(self, states, actions):
        return np.sin(3 * states + actions)


def chaotic(seed):
    system, constants = Chaotic(), lipopt.LipschitzSystem((3, 1), (1, 0.25))
    policy = lipopt.Deterministic(system.policy, lipschitz=0.5)
    data = system.log(150, seed)
    problem = lipopt.Discounted(data, policy, STARTS, gamma=0.5, function_class=constants, reward_range=(-1.5, 1))
    return problem, system.simulate(STARTS, 0.5).mean()


def wide_gaussian(seed):
    system = Synthetic(0.9, std=1.0)
    policy = lipopt.Gaussian(system.policy, 1.0, atoms=1 + seed % 3)
    data = system.log(200, seed, exploration=1.0)
    problem = lipopt.Discounted(data, policy, STARTS, gamma=0.9, function_class=lipopt.Lipschitz(2.2))
    return problem, system.value(STARTS).mean()


def swap(q, value, policy, sites, actions, gamma=0.8):
    """Two states that lead to each other, with every one of `actions` logged at both. Q has slope 1."""
    states, actions = np.repeat(sites, len(actions)), np.tile(actions, 2)
    next_states = states[::-1]
    data = lipopt.Transitions(states, actions, q(actions) - gamma * value(next_states), next_states, None, False)
    problem = lipopt.Discounted(data, policy, sites[:1], gamma=gamma, function_class=lipopt.Lipschitz(1))
    return problem, value(sites)[0]


def varying_std(states):
    return 0.5 + np.abs(states)


GAUSSIANS = {
    "plain": ({"std": 1.0}, lambda s, z: s + z),
    "clipped": ({"std": 1.0, "clip": (-1, 0.8)}, lambda s, z: np.clip(s + z, -1, 0.8)),
    "squashed": ({"std": 1.0, "squash": (-1, 3)}, lambda s, z: 1 + 2 * np.tanh(s + z)),
    "state-dependent": ({"std": varying_std}, lambda s, z: s + varying_std(s) * z),
}


def gaussian(name, seed):
    """Q has a kink near the policy's mean, which few atoms miss."""
    rng, (options, action) = np.random.default_rng(seed), GAUSSIANS[name]
    sites, sign = rng.uniform(-0.3, 0.3, 2), rng.choice([-1, 1])
    kink, normal = action(sites.mean(), 0.0), np.linspace(-9, 9, 4001)

    def q(actions):
        return sign * np.hypot(actions - kink, 0.05)

    def value(states):
        return np.average(q(action(states[:, None], normal)), axis=1, weights=np.exp(-(normal**2) / 2))

    policy = lipopt.Gaussian(lambda states: states, atoms=1 + seed % 3, **options)
    return swap(q, value, policy, sites, np.linspace(-3, 3, 121))


@dataclass(frozen=True, eq=False)
class PlainDraws(lipopt.Sampled):
    """The published treatment: the mean over the draws stands for the expectation, with no slack."""

    def queries(self, states, action_dims):
        return replace(super().queries(states, action_dims), displacement=None)


def coin(states, rng):
    return rng.choice([-1.0, 1.0], len(states))


def sampled(seed, kind=lipopt.Sampled, gamma=0.5, confidence=0.95):
    """Hoeffding's worst case: Q is linear in the action, and a coin picks one end of the box."""
    policy = kind(coin, action_bounds=(-1, 1), draws=64, confidence=confidence, seed=seed)
    return swap(lambda actions: actions, np.zeros_like, policy, np.array([0.0, 1.0]), np.array([-1.0, 1.0]), gamma)


def plain_draws(seed):
    """With a looser constant, so that the draws' error is not caught as a refutation."""
    problem, truth = sampled(seed, PlainDraws)
    return problem.replace(function_class=lipopt.Lipschitz(2)), truth


NOISES = {
    "reward": ({"reward": 0.03}, (0.6, 0.8)),
    "state": ({"state": 0.03}, (1.0, 0.0)),
    "action": ({"action": 0.03}, (0.0, 1.0)),
    "next state": ({"next_state": 0.03}, (0.8, 0.6)),
    "all": ({"reward": 0.01, "state": 0.02, "action": 0.02, "next_state": 0.03}, (0.8, 0.6)),
}


def noisy(name, seed):
    """Q is linear, and steepest along the error. The log looks like one exact run of the policy.

    Seeds take turns at errors that are all at the top of their range, all at the bottom, and at random ends.
    """
    rng, (sizes, gradient) = np.random.default_rng(seed), NOISES[name]
    gamma, start = rng.uniform(0.5, 0.95), rng.uniform(-1, 1)

    def error(kind):
        return sizes.get(kind, 0.0) * (1, -1, rng.choice([-1, 1]))[seed % 3]

    def value(state):
        return np.dot(gradient, [state, 0.75 * state])

    rows, state = [], start
    for _ in range(60):
        true_pair = np.array([state + error("state"), 0.75 * state + error("action")])
        true_next = true_pair @ [0.6, -0.2]
        reward = true_pair @ gradient - gamma * value(true_next)
        rows.append((state, 0.75 * state, reward + error("reward"), state := true_next + error("next_state")))
    data, policy = lipopt.Transitions(*np.transpose(rows)), lipopt.Deterministic(lambda s: 0.75 * s, lipschitz=0.75)
    options = {"gamma": gamma, "function_class": lipopt.Lipschitz(1), "noise": lipopt.Noise(**sizes)}
    return lipopt.Discounted(data, policy, [start], **options), value(start)


def noisy_horizon(seed):
    rng, system = np.random.default_rng(seed), Regulator()
    exact = system.log(100, seed, exploration=0.1)
    columns = [
        column + 0.02 * (1, -1, rng.choice([-1, 1], column.shape))[seed % 3]
        for column in (exact.states, exact.actions, exact.rewards, exact.next_states)
    ]
    policy, starts = lipopt.Deterministic(system.policy, lipschitz=0.5), exact.states[:20:10]
    options = {"horizon": 6, "function_class": SYSTEM, "noise": lipopt.Noise(0.02, 0.02, 0.02, 0.02)}
    problem = lipopt.FiniteHorizon(lipopt.Transitions(*columns), policy, starts, **options)
    return problem, system.simulate(starts, 1.0, 6).mean()


def population(seed):
    """Thirty starts whose returns are 0 or 1 with equal chances, which is Hoeffding's worst case."""
    data = lipopt.Transitions([0, 1], [0, 0], [0, 1], [0, 1])
    starts = np.random.default_rng(seed).integers(2, size=30)
    options = {"gamma": 0.0, "function_class": lipopt.Lipschitz(1), "reward_range": (0, 1)}
    return lipopt.Discounted(data, np.zeros_like, starts, **options), 0.5


SCENARIOS = {
    **{name: partial(member, name) for name in MEMBERS},
    "LipschitzSystem with γK ≥ 1": chaotic,
    "Gaussian, synthetic system": wide_gaussian,
    **{f"Gaussian, {name}": partial(gaussian, name) for name in GAUSSIANS},
    **{f"noise, {name}": partial(noisy, name) for name in NOISES},
    "noise, finite horizon": noisy_horizon,
}


def _baseline(states, actions):
    return 0.8 * SYNTHETIC.q(states, actions)


# One problem for each feature that an analysis must handle.
VARIETY = {
    "lipschitz": lambda: synthetic(200),
    "gaussian": lambda: synthetic(200, policy=lipopt.Gaussian(SYNTHETIC.policy, 0.01, atoms=3)),
    "noise": lambda: synthetic(200, noise=lipopt.Noise(reward=0.01, state=0.002)),
    "holder": lambda: synthetic(200, function_class=lipopt.Holder(3.0, 0.7)),
    "local": lambda: synthetic(200, function_class=lipopt.LocalLipschitz(2.0, 0.15) & lipopt.Lipschitz(5.0)),
    "residual": lambda: synthetic(200, function_class=lipopt.Residual(_baseline, lipopt.Lipschitz(0.4))),
    "smooth": lambda: synthetic(60, function_class=lipopt.Lipschitz(2.0) & lipopt.Smooth(2.05)),
    "weighted starts": lambda: synthetic(200, initial_weights=[0.7, 0, 0.3]),
    "no future": lambda: synthetic(200).replace(gamma=0.0, function_class=lipopt.Lipschitz(4.0)),
    "labels and termination": labelled,
    "capped": lambda: labelled(reward_range=(-1, 1), function_class=lipopt.Lipschitz(25.0)),
    "horizon": explored,
    "one step": lambda: explored(horizon=1),
    "capped horizon": lambda: explored(60, reward_range=REWARD_RANGE, gamma=0.9),
    "time-varying": lambda: explored(policy=lipopt.TimeVarying(lambda t, s: 0.1 * t - 0.5 * s, lipschitz=0.5)),
}

CLASSES = ("lipschitz", "system", "holder", "local", "smooth", "residual", "smooth residual", "local residual")


def random_case(seed):
    """A system of `Waves`, and a problem on it that combines random features and whose assumptions all hold."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    kind, steps = CLASSES[seed % len(CLASSES)], pick(None, None, 1, 2, 5)
    stops = 0.0 if kind == "system" else pick(0.0, 0.0, 0.3)
    drift, push, gain, shift = rng.uniform(-0.6, 0.6, 4)
    gamma = pick(0.0, 0.5, 0.8, 0.8) if steps is None else pick(0.7, 1.0)
    wave, phase = tuple(rng.uniform(-1, 1, 2)), pick(0.0, rng.uniform(0, 6))
    labelled = bool(stops)
    if labelled:
        # The action is the label alone.
        push, wave = 0.0, (wave[0], 0.0)
    std = 0.0 if labelled else pick(0.0, 0.0, 0.05, 0.5)
    world = Waves(drift, push, wave, phase, gain, shift, std, gamma, stops)

    if labelled:
        policy = lipopt.Categorical(lambda at: np.tile([1 - stops, stops], (len(at), 1)), lipschitz=0.0)
    elif std:
        policy = lipopt.Gaussian(world.mean, std, atoms=pick(1, 2, 5), lipschitz=abs(gain))
    else:
        policy = lipopt.Deterministic(world.mean, lipschitz=abs(gain))

    rows = pick(4, 30, 90)
    states = rng.uniform(-1, 1, (rows, 1))
    labels = np.arange(rows)[:, None] % 2.0
    actions = labels if labelled else world.mean(states) + pick(0.0, 0.5) * rng.normal(size=states.shape)
    rewards, next_states = world.step(states, actions)
    exact = {"state": states, "action": actions, "reward": rewards, "next_state": next_states}
    errors = {name: pick(0.0, 0.0, 0.01, 0.2) for name in exact} | ({"action": 0.0} if labelled else {})
    # One sign for all the rows is the worst case, because nothing cancels.
    logged = [values + errors[name] * pick(-1, 1, rng.choice([-1, 1], values.shape)) for name, values in exact.items()]
    data = lipopt.Transitions(*logged, labels[:, 0] == 1 if labelled else None, discrete_actions=labelled)

    slope, curvature = (world.derivative_limit(order, steps) for order in (1, 2))
    share = 0.1

    def baseline(*arguments):
        *time, at, taken = arguments
        return (1 - share) * world.q(at, taken, steps and steps - time[0])

    def residual(inner):
        return lipopt.Residual(baseline, inner, lipschitz=(1 - share) * slope, time_varying=steps is not None)

    function_class = {
        "lipschitz": lipopt.Lipschitz(slope),
        "system": lipopt.LipschitzSystem((abs(drift), abs(push)), tuple(np.abs(wave))),
        "holder": lipopt.Holder(np.sqrt(2 * slope * world.derivative_limit(0, steps)), 0.5),
        "local": lipopt.LocalLipschitz(slope, 0.4) & lipopt.Lipschitz(3 * slope),
        "smooth": lipopt.Smooth(curvature) & lipopt.Lipschitz(slope),
        "residual": residual(lipopt.Lipschitz(share * slope)),
        "smooth residual": residual(lipopt.Smooth(share * curvature) & lipopt.Lipschitz(share * slope)),
        "local residual": residual(lipopt.LocalLipschitz(share * slope, 0.5)) & lipopt.Lipschitz(slope),
    }[kind]
    starts = rng.uniform(-1.2, 1.2, (pick(1, 3), 1))
    options = {
        "gamma": gamma,
        "function_class": function_class,
        "reward_range": pick(None, (-1, 1), (-np.inf, 1)),
        "can_terminate": None if labelled else pick(None, False),
        "noise": lipopt.Noise(**errors),
        "initial_weights": rng.dirichlet(np.ones(len(starts))),
    }
    if steps is None:
        return world, lipopt.Discounted(data, policy, starts, **options)
    return world, lipopt.FiniteHorizon(data, policy, starts, horizon=steps, **options)

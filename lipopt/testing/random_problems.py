"""Small seeded problems that between them use every option of the envelope classes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.classes import FunctionClass, Holder, Lipschitz, LipschitzSystem, LocalLipschitz, Monotone, Residual
from lipopt.data import Transitions
from lipopt.data.noise import Noise
from lipopt.geometry.metrics import Euclidean, FeatureMetric, PerAction, SumOfNorms
from lipopt.policies import Categorical, Deterministic, Gaussian, Policy, TimeVarying
from lipopt.problems import Discounted, FiniteHorizon, Problem

# The fewest with which a log can hold two labels and lack one.
_LABELS = 3
# Keeps these draws apart from those of a user's generator with the same seed.
_STREAM = 0x5EED


@dataclass(frozen=True)
class _Maps:
    """The functions of one problem, as methods so that it can be pickled."""

    gain: Floats
    unit: float

    def action(self, states: Floats) -> Floats:
        actions: Floats = np.tanh(states @ self.gain)
        return actions

    def action_at(self, time: int, states: Floats) -> Floats:
        return self.action(states) + 0.2 * math.cos(time)

    def label(self, states: Floats) -> Floats:
        return np.floor((self.action(states) + 1) / 2.001 * _LABELS)

    def probabilities(self, states: Floats) -> Floats:
        odds: Floats = np.maximum(1 + 2 * np.outer(self.action(states), [-1, 0, 1]), 0)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def features(self, states: Floats, actions: Floats) -> Floats:
        return np.hstack([np.sin(states), actions * states[:, :1]])

    def baseline(self, states: Floats, actions: Floats) -> Floats:
        return self.unit * (np.cos(states[:, 0]) + actions[:, 0])

    def slopes(self, states: Floats, actions: Floats) -> Floats:
        return self.unit * (1 + states[:, 0] ** 2)


def random_problem(seed: int) -> Problem:
    """A problem of at most 25 rows, with a class that gives an envelope.

    Seeds vary the kind of problem, the policy, the class and metric, duplicate rows, self-loops, termination, the
    range, noise, action labels (some never logged, so that bounds are infinite) and the size of the rewards (1e-9,
    1 or 1e9). Rewards are random, so the data may refute the class: solve with `check=False`, or one side at a time.
    """
    rng = np.random.default_rng([seed, _STREAM])
    dims = int(rng.integers(1, 4))
    unit = float(rng.choice([1e-9, 1.0, 1.0, 1e9]))
    maps = _Maps(rng.normal(size=dims), unit)
    labelled = rng.random() < 0.3
    finite = rng.random() < 0.45
    data = _log(rng, dims, maps, labelled)
    policy = _policy(rng, maps, labelled, finite)
    unlogged_starts = rng.uniform(-1, 1, (rng.integers(1, 4), dims))
    logged_starts = data.states[: rng.integers(2)]
    starts = np.vstack([unlogged_starts, logged_starts])
    gammas = [0.0, 0.3, 0.9, 0.95, 0.99] + ([1.0] * 3 if finite else [])
    options: dict[str, Any] = {"gamma": float(rng.choice(gammas))}
    if rng.random() < 0.4:
        options["reward_range"] = (rng.choice([-unit, -np.inf]), rng.choice([unit, 1.5 * unit, np.inf]))
    if rng.random() < 0.3:
        options["initial_weights"] = rng.multinomial(3, np.ones(len(starts)) / len(starts)) / 3
    if not data.first_termination and rng.random() < 0.3:
        options["can_terminate"] = False
    noisy = rng.random() < 0.2
    if noisy:
        options["noise"] = Noise(reward=0.05 * unit, state=0.01)
    function_class = _function_class(rng, maps, data, needs_modulus=noisy or isinstance(policy, Gaussian))
    if finite and not labelled and not data.first_termination and rng.random() < 0.4:
        function_class = LipschitzSystem(dynamics=(rng.uniform(0.3, 2), 0.3), reward=2 * unit)
    if finite:
        horizon = int(rng.integers(1, 7))
        return FiniteHorizon(data, policy, starts, horizon=horizon, function_class=function_class, **options)
    return Discounted(data, policy, starts, function_class=function_class, **options)


def _log(rng: np.random.Generator, dims: int, maps: _Maps, labelled: bool) -> Transitions:
    rows = int(rng.integers(1, 26))
    states = rng.uniform(-1, 1, (rows, dims))
    actions = rng.integers(rng.integers(2, _LABELS + 1), size=rows) if labelled else rng.uniform(-1, 1, rows)
    next_states = 0.7 * states + 0.3 * rng.uniform(-1, 1, (rows, dims))
    if rng.random() < 0.4:
        looping = rng.random(rows) < 0.3
        next_states[looping] = states[looping]
        actions = np.where(looping, (maps.label if labelled else maps.action)(states), actions)
    if rng.random() < 0.3:
        next_states[:-1] = states[1:]
    terminated = rng.random(rows) < rng.choice([0.0, 0.0, 0.2, 0.8])
    rewards = maps.unit * np.sin(states.sum(axis=1) + actions) * rng.uniform(0.8, 1, rows)
    kept = rng.integers(rows, size=rows) if rng.random() < 0.3 else np.arange(rows)
    return Transitions(states, actions, rewards, next_states, terminated, discrete_actions=labelled)[kept]


def _policy(rng: np.random.Generator, maps: _Maps, labelled: bool, finite: bool) -> Policy:
    if labelled:
        return Categorical(maps.probabilities) if rng.random() < 0.5 else Deterministic(maps.label)
    slope = float(np.linalg.norm(maps.gain))
    draw = rng.random()
    if draw < 0.2:
        return Gaussian(maps.action, 0.1, atoms=3, lipschitz=slope)
    return TimeVarying(maps.action_at, lipschitz=slope) if finite and draw < 0.6 else Deterministic(maps.action, slope)


def _function_class(rng: np.random.Generator, maps: _Maps, data: Transitions, needs_modulus: bool) -> FunctionClass:
    constant = maps.unit * rng.uniform(2, 6)
    dims = data.states.shape[1]
    metric = PerAction(rng.uniform(0.5, 2, dims)) if data.discrete_actions else Euclidean(rng.uniform(0.5, 2, dims + 1))
    classes = [
        Lipschitz(constant),
        Lipschitz(constant),
        Lipschitz(constant, metric),
        Lipschitz(constant, SumOfNorms()),
        Holder(constant, 0.5),
        Holder(constant, 0.7) & Lipschitz(2 * constant, metric),
        Residual(maps.baseline, Lipschitz(constant), lipschitz=2 * maps.unit),
        Monotone(increasing=[0]) & Lipschitz(constant),
    ]
    if not needs_modulus:
        classes += [Lipschitz(constant, FeatureMetric(maps.features)), LocalLipschitz(maps.slopes, 1.2).scaled(3)]
    return classes[rng.integers(len(classes))]

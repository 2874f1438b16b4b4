"""Gymnasium's Pendulum on batches, with the parameters that an imperfect simulator might get wrong."""

import math
from dataclasses import astuple, dataclass

import numba
import numpy as np
from numba.extending import register_jitable

from lipopt import Floats

# Gymnasium's own.
MAX_SPEED = 8.0
MAX_TORQUE = 2.0
TIME_STEP = 0.05
# The worst reward is −(π² + 0.1 · 8² + 0.001 · 2²), rounded down.
REWARD_RANGE = (-16.2737, 0.0)

# Small enough for the processor's cache.
_CHUNK = 256
# Exact to rounding on [−π, π]. Unlike a call of sin, a series compiles to vector instructions.
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(14)))
# The damped pendulum has come to rest by then, so its last reward stands for all later ones.
_SETTLING_STEPS = 160


def observe(angle: Floats, speed: Floats) -> Floats:
    """Observations (m, 3): the cosine and sine of the angle from upright, and the speed."""
    return np.stack([np.cos(angle), np.sin(angle), speed], axis=-1)


def angle_of(states: Floats) -> Floats:
    return np.arctan2(states[:, 1], states[:, 0])


def draw_starts(count: int, rng: np.random.Generator) -> Floats:
    """Initial states (count, 3), distributed as Gymnasium's."""
    return observe(rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count))


def damping(states: Floats) -> Floats:
    """A policy that brakes the pendulum."""
    return _brake(states[:, 2:])


@register_jitable
def _clip(value, limit):
    return np.minimum(np.maximum(value, -limit), limit)


@register_jitable
def _brake(speed):
    return _clip(-0.8 * speed, MAX_TORQUE)


@register_jitable(inline="always")
def _advance(angle, speed, torque, gravity, mass, version):
    """The reward, the next angle and the next speed, for numbers or for arrays."""
    tilt = angle - 2 * np.pi * np.rint(angle * (0.5 / np.pi))
    series = 0.0
    for coefficient in _SINE_SERIES:
        series = series * (tilt * tilt) + coefficient
    torque = _clip(torque, MAX_TORQUE)
    free = speed + 1.5 * gravity * TIME_STEP * tilt * series + 3 / mass * TIME_STEP * torque
    limited = _clip(free, MAX_SPEED)
    reward = -(tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque)
    return reward, angle + TIME_STEP * (limited if version else free), limited


@numba.njit(error_model="numpy", fastmath={"contract"})
def _settle(angles, speeds, torques, gamma, gravity, mass, version):
    """Run `damping` until the pendulum rests. Returns the discounted returns and the last angles."""
    values = np.empty(len(angles))
    last = np.empty(len(angles))
    for first in range(0, len(angles), _CHUNK):
        rows = slice(first, first + _CHUNK)
        angle, speed, torque = angles[rows].copy(), speeds[rows].copy(), torques[rows].copy()
        value = np.zeros(len(angle))
        for time in range(_SETTLING_STEPS + 1):
            weight = gamma**time / (1 - gamma if time == _SETTLING_STEPS else 1)
            for k in range(len(angle)):
                reward, angle[k], speed[k] = _advance(angle[k], speed[k], torque[k], gravity, mass, version)
                value[k] += weight * reward
                torque[k] = _brake(speed[k])
        for k in range(len(angle)):
            values[first + k] = value[k]
            last[first + k] = angle[k]
    return values, last


@dataclass(frozen=True)
class Pendulum:
    """The defaults are Pendulum-v1's. Version 0 moves the angle before it clips the speed."""

    gravity: float = 10.0
    mass: float = 1.0
    version: int = 1

    def step(self, states: Floats, actions: Floats) -> tuple[Floats, Floats]:
        """The rewards (m,) and next states (m, 3) for states (m, 3) and actions (m, 1)."""
        rewards, angle, speed = _advance(angle_of(states), states[:, 2], actions[:, 0], *astuple(self))
        return rewards, observe(angle, speed)


@dataclass(frozen=True)
class DampingQ:
    """The Q function of `damping` on one pendulum, by simulation."""

    pendulum: Pendulum
    gamma: float

    def __call__(self, states: Floats, actions: Floats) -> Floats:
        return self.outcome(angle_of(states), states[:, 2], actions[:, 0])[0]

    def outcome(self, angle: Floats, speed: Floats, torque: Floats) -> tuple[Floats, Floats]:
        """Q, and the number of the turn in which the pendulum comes to rest. Q has a ridge where that changes."""
        values, last = _settle(*map(np.array, (angle, speed, torque)), self.gamma, *astuple(self.pendulum))
        return values, np.floor(last / (2 * np.pi))

"""The sub-Gaussian scale of a row's error, from what the user has declared."""

import math

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.data.random_noise import RandomNoise
from lipopt.errors import InputError
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Displacement
from lipopt.problems import Problem
from lipopt.rules.base import Condition, Cost
from lipopt.system.bellman import BellmanSystem

# A function with a concave modulus ω is within ω(t)/2 of one with slope ω(t)/t, which adds half to its scale.
_CURVED = 1.5


def error_scales(problem: Problem, noise: RandomNoise, system: BellmanSystem) -> Floats:
    """The least scale that the assumptions give to r + γ V(s') in each layer, (layers,), or inf if they give none."""
    scales = []
    for time, layer in enumerate(system.layers):
        last = problem.one_step or (not system.discounted and time + 1 == len(system.layers))
        ahead = 0.0 if last else system.gamma * _value_scale(problem, noise, system, system.following(time))
        # r + γ V(s') is a conditional mean of the return, and so lies in the return's range.
        scales.append(min(reward_scale(problem, noise) + ahead, (layer.high - layer.low) / 2))
    return np.array(scales)


def reward_scale(problem: Problem, noise: RandomNoise) -> float:
    low, high = problem.reward_range or (-math.inf, math.inf)
    return min(math.inf if noise.reward is None else noise.reward, (high - low) / 2)


def require_scales(problem: Problem, noise: RandomNoise, scales: Floats) -> None:
    """Say what to declare, if a finite-sample interval has no scale to go by."""
    if noise.estimated or np.isfinite(scales).all():
        return
    if reward_scale(problem, noise) == math.inf:
        missing = (
            "the rewards' noise. Give RandomNoise(reward=...), or the problem a finite reward_range or value_range"
        )
    elif noise.next_state is None:
        missing = (
            "the next states' noise. Give the problem a finite reward_range or value_range, or give "
            "RandomNoise(next_state=...), which is 0 for deterministic dynamics. A log of one-step episodes needs "
            "neither with FiniteHorizon(horizon=1)"
        )
    elif _is_known_to_end(problem):
        missing = (
            "the value's jump at an ending, which noise in the next state can decide. Give the problem a finite "
            "reward_range or value_range"
        )
    elif problem.policy.lipschitz is None:
        missing = (
            "what noise in the next state does to the value. Give the policy's constant, as in "
            "Deterministic(policy, lipschitz=0.5), or the problem a finite reward_range or value_range"
        )
    else:
        missing = (
            "what noise in the next state does to the value. Add a class with a slope that holds everywhere and "
            "compares actions, such as Lipschitz, or give the problem a finite reward_range or value_range"
        )
    raise InputError(
        f"RandomNoise needs a scale for {missing}. With estimated=True, the log supplies an approximate one."
    )


def _is_known_to_end(problem: Problem) -> bool:
    """Whether episodes terminate, so that a disturbance could decide it."""
    return bool(problem.can_terminate or problem.data.first_termination)


def _value_scale(problem: Problem, noise: RandomNoise, system: BellmanSystem, time: int) -> float:
    """The scale of V(s'), for the V of layer `time`. It is 0 where the step terminates."""
    if noise.deterministic_dynamics:
        return 0.0
    layer = system.layers[time]
    ends = (layer.low, layer.high, *[0.0] * problem.may_terminate)
    scale = (max(ends) - min(ends)) / 2
    slope = problem.policy.lipschitz
    if noise.next_state is None or slope is None or _is_known_to_end(problem):
        return scale
    deviations = np.asarray(noise.next_state, dtype=np.float64)
    return min([scale, *(_gaussian_scale(system, *each, deviations, slope) for each in layer.costs)])


def _gaussian_scale(system: BellmanSystem, condition: Condition, cost: Cost, deviations: Floats, slope: float) -> float:
    """V's slope in standardized noise, which by Gaussian concentration is its scale. `slope` is the policy's."""
    if cost.is_local:
        return math.inf
    metric = cost.measured_in
    sums_coordinates = isinstance(metric, Norm) and metric.order == 1
    changes = []
    for coordinate, deviation in enumerate(deviations):
        reach = np.where(np.arange(system.anchors.dims) == coordinate, deviation, 0.0)
        turn = slope * (deviation if sums_coordinates else deviations.max())
        step = Displacement.within(reach, turn, sure=system.policy.deterministic)
        changes.append(float(condition.variation(system.anchors[:1], step).max()))
    # A baseline's slope and the class's can peak along different coordinates.
    steepest = math.hypot(*changes) if sums_coordinates or condition.baselines else max(changes)
    return steepest * (_CURVED if cost.is_curved or cost.saturates or (metric and metric.periodic) else 1.0)

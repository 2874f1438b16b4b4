"""From a problem's log and its assumptions about one step to a `StepModel`."""

import math

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_floats
from lipopt.classes import LipschitzSystem, SystemSlopes
from lipopt.data import Transitions
from lipopt.data.noise import Noise
from lipopt.errors import InputError, SolverError
from lipopt.geometry.metrics import PerAction
from lipopt.problems import Problem
from lipopt.system.step import Box, StepModel, arithmetic_error

# A stated period, such as 6.2832, and the ends that it was logged between may differ by this part of it.
_PERIOD_ROUNDING = 1e-4
_PROBE_STATES = 256


def log_errors(problem: Problem) -> Noise:
    """The declared noise and the log's rounding together. Exact slopes leave no room for even its last places."""
    return problem.data.generous_rounding + problem.bounded_noise


def build_step(problem: Problem) -> StepModel:
    data, noise = problem.data, log_errors(problem)
    state_dims = data.states.shape[1]
    stated = problem.system_slopes
    slopes, norms = _from_slopes(stated) if stated else _from_constants(problem)
    labelled = slopes.shape[2] == state_dims
    inputs = data.states if labelled else np.hstack([data.states, data.actions])
    periods = np.array([each or 0.0 for each in (stated and stated.periods) or [None] * state_dims])
    domain, within, alive = (
        _box(getattr(stated, name, None), state_dims) for name in ("domain", "stays_within", "terminates_outside")
    )
    if np.isfinite(domain)[:, periods > 0].any():
        raise InputError("A periodic coordinate has no edge, so its domain must be -inf to inf.")

    outputs = np.column_stack([_unwrapped(data, periods), data.rewards])
    outputs = np.hstack([outputs, -outputs])
    starts_inside = domain.holds(Box(data.states - noise.state, data.states + noise.state))
    ends_inside = domain.holds_strictly(Box(data.next_states - noise.next_state, data.next_states + noise.next_state))
    is_reward = np.arange(outputs.shape[1]) % (state_dims + 1) == state_dims
    outputs[~starts_inside[:, None] | (~is_reward & (~ends_inside | data.stand_ins)[:, None])] = np.inf

    steepest = np.abs(slopes).max(axis=0)
    input_errors = np.append(noise.state, noise.action)[: inputs.shape[1]]
    lengths = np.hypot.reduce(noise.state), 0.0 if labelled else np.hypot.reduce(noise.action)
    errors = np.tile(np.append(noise.next_state, noise.reward), 2) + steepest @ input_errors + norms @ lengths
    sizes = np.abs(inputs).max(axis=0) + np.pad(periods, (0, inputs.shape[1] - state_dims))
    errors += arithmetic_error(len(sizes)) * (errors + (steepest + norms.max(axis=1, keepdims=True)) @ sizes)
    return StepModel(
        inputs=np.asfortranarray(inputs),
        labels=data.actions if labelled else data.actions[:, :0],
        outputs=outputs,
        errors=errors,
        slopes=slopes,
        norms=norms,
        periods=periods,
        states=_with_periods(problem, within, alive, periods, noise),
        domain=domain,
        alive=alive,
        reward_range=problem.reward_range or (-math.inf, math.inf),
    )


def _from_slopes(stated: SystemSlopes) -> tuple[Floats, Floats]:
    low, high = (np.vstack(ends) for ends in zip(stated.dynamics, stated.reward, strict=True))
    return np.array([np.vstack([low, -high]), np.vstack([high, -low])]), np.zeros((2 * len(low), 2))


def _from_constants(problem: Problem) -> tuple[Floats, Floats]:
    if not problem.system_constants:
        raise SolverError(
            f"Reach needs SystemSlopes or LipschitzSystem, and {problem.function_class!r} says nothing of one step. "
            'Use solver="auto".'
        )
    constants: LipschitzSystem = problem.system_constants[0]
    state_dims = problem.data.states.shape[1]
    labelled = isinstance(constants.metric_for(problem.setting()), PerAction)
    columns = state_dims + (0 if labelled else problem.data.actions.shape[1])
    norms = np.array(2 * ([constants.dynamics_pair] * state_dims + [constants.reward_pair]))
    return np.zeros((2, len(norms), columns)), norms


def _box(limits: tuple[Floats, Floats] | None, dims: int) -> Box:
    return Box(*limits) if limits else Box(np.full(dims, -np.inf), np.full(dims, np.inf))


def _unwrapped(data: Transitions, periods: Floats) -> Floats:
    """The next states, with each periodic coordinate within half a period of the state's."""
    turns = np.divide(data.next_states - data.states, periods, out=np.zeros(data.states.shape), where=periods > 0)
    unwrapped: Floats = data.next_states - periods * np.rint(turns)
    return unwrapped


def _with_periods(problem: Problem, within: Box, alive: Box, periods: Floats, noise: Noise) -> Box:
    """`within`, narrowed to the one period in which each periodic coordinate is given to the policy."""
    data = problem.data
    low, high = within.low.copy(), within.high.copy()
    for axis in np.flatnonzero(periods).tolist():
        period = periods[axis]
        slack = _PERIOD_ROUNDING * period
        if high[axis] - low[axis] < period - slack:
            raise InputError(
                f"stays_within keeps coordinate {axis} within less than its period, so it never wraps. "
                "Give None for its period, or a whole period for its limits."
            )
        if high[axis] - low[axis] <= period + slack:
            firsts = [(low[axis] + high[axis] - period) / 2]
        else:
            logged = np.concatenate([data.states[:, axis], data.next_states[:, axis], problem.initial_states[:, axis]])
            slack += max(noise.state[axis], noise.next_state[axis])
            usual = (-period / 2, 0.0)
            firsts = [
                first for first in usual if first - slack <= logged.min() <= logged.max() <= first + period + slack
            ]
        if len(firsts) != 1:
            _require_periodic(problem, alive, axis, period)
        low[axis] = firsts[0] if firsts else -period / 2
        high[axis] = low[axis] + period
    return Box(low, high)


def _require_periodic(problem: Problem, alive: Box, axis: int, period: float) -> None:
    """Where the log does not show how a coordinate wraps, nothing may depend on that."""
    data = problem.data
    states = data.states[:: len(data) // _PROBE_STATES + 1].copy()
    states[:, axis] = period * (np.arange(len(states)) + 0.5) / len(states)
    turned = states - period * (np.arange(states.shape[1]) == axis)

    def answers(at: Floats) -> list[Floats]:
        possible = problem.policy.at(0).possible_actions(at, at, data.actions.shape[1])
        known = problem.system_slopes and problem.system_slopes.known_reward
        rewards = [as_floats("known_reward", known(at[possible.owners], possible.low))] if known else []
        return [possible.low, possible.most, *rewards]

    same = all(
        here.shape == there.shape and (np.abs(here - there) <= 10 * _PERIOD_ROUNDING * np.abs(here).max()).all()
        for here, there in zip(answers(states), answers(turned), strict=True)
    )
    if not same or np.isfinite(alive)[:, axis].any():
        raise InputError(
            f"The log does not show where coordinate {axis} wraps, and the policy, termination or the known "
            f"reward depends on it. Give its limits in stays_within, "
            f"such as {-period / 2:g} and {period / 2:g}, or 0 and {period:g}."
        )

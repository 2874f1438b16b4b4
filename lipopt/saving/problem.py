"""The part of a record that every kind of proof has: the log, the starts, the ranges and the errors."""

import math
from typing import NoReturn

import numpy as np

from lipopt import check
from lipopt.check import Record
from lipopt.data.noise import Noise
from lipopt.errors import InputError
from lipopt.problems import Problem

UNLIMITED = (-math.inf, math.inf)


def refuse(what: str, advice: str = "") -> NoReturn:
    raise InputError(f"save does not cover {what}. {advice or 'verify(bounds) checks such a result in place.'}")


def problem_record(problem: Problem, kind: str, rounding: Noise) -> Record:
    """`rounding` is the part of the log's rounding that the proof allows for."""
    if (problem.steps or 0) > check.MOST_STEPS:
        refuse(f"a horizon of more than {check.MOST_STEPS:,} steps")
    data = problem.data
    log = {name: getattr(data, name) for name in ("states", "actions", "rewards", "next_states", "terminated")}
    slope = problem.policy.lipschitz
    given = problem.initial_weights
    return {
        "kind": kind,
        "gamma": problem.gamma,
        "horizon": problem.steps or 0,
        "reward_range": problem.reward_range or UNLIMITED,
        "value_range": problem.value_range or UNLIMITED,
        "may_terminate": problem.may_terminate,
        "policy_lipschitz": math.inf if slope is None else slope,
        "policy_deterministic": problem.policy.deterministic,
        "policy_risk": 0.0 if kind == "reach" else problem.policy.risk,
        "estimated": problem.function_class.estimated,
        "population_risk": 0.0,
        "noise": _errors(problem, problem.bounded_noise),
        "rounding": _errors(problem, rounding),
        "starts": problem.initial_states,
        "start_weights": np.ones(len(problem.initial_states)) if given is None else given,
        "log": log | {"sha256": check.log_hash(**log)},
    }


def _errors(problem: Problem, noise: Noise) -> Record:
    fitted = noise.fitted_to(problem.data.states.shape[1], problem.data.actions.shape[1])
    return {name: getattr(fitted, name) for name in ("reward", "state", "action", "next_state")}

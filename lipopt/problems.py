"""What the user asks: the return of a policy from given states, under an assumption about Q."""

import dataclasses
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import EPSILON, Floats, frozen, geometric_sum, times
from lipopt._utils.validation import as_count, as_floats, as_matrix, as_number, as_vector, assign, require_kind
from lipopt.classes import FunctionClass, LipschitzSystem, PerStep, SystemSlopes
from lipopt.classes.base import Setting
from lipopt.data import Transitions
from lipopt.data.noise import Noise
from lipopt.data.random_noise import RandomNoise
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric
from lipopt.policies import Policy, TimeVarying
from lipopt.policies.deterministic import PolicyLike, as_policy

# A reward at the end of its range can pass it when stored in single precision or printed to six digits.
_RANGE_ROUNDING = 5e-6
_UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Problem:
    """The base of `Discounted` and `FiniteHorizon`.

    Parameters
    ----------
    data
        The log.
    policy
        A function from states (m, ds) to actions (m, da) or (m,), or a policy object.
    initial_states : (k, ds)
        The return is the weighted mean over these states.
    function_class
        What is assumed about the policy's Q function, or about one step of the system. A finite horizon also takes
        a list, with a class for each step.
    reward_range : (low, high), optional
        Limits on every reward that the system can give, logged or not. Either can be infinite.
    value_range : (low, high), optional
        Limits on every return, from any state and action and over any number of the remaining steps.
    can_terminate
        False promises that no episode ever terminates, which tightens Q's range.
    noise
        `Noise` gives the largest errors in the log. `RandomNoise` says that the system is random.
    initial_weights : (k,), optional
        Probabilities of the initial states. By default they are equal.
    bellman
        "auto" holds Q to the Bellman equation from one side for envelope classes, which the fast solver
        handles, and from both sides otherwise. "equality" always holds it from both sides.
    """

    data: Transitions
    policy: Policy
    initial_states: Floats
    _: KW_ONLY
    gamma: float
    function_class: FunctionClass
    reward_range: tuple[float, float] | None
    value_range: tuple[float, float] | None
    can_terminate: bool | None
    noise: Noise | RandomNoise | None
    initial_weights: Floats | None
    bellman: Literal["auto", "equality"]

    def __init__(
        self,
        data: Transitions,
        policy: PolicyLike,
        initial_states: ArrayLike,
        *,
        gamma: float,
        function_class: FunctionClass | list[FunctionClass] | tuple[FunctionClass, ...],
        reward_range: tuple[float, float] | None = None,
        value_range: tuple[float, float] | None = None,
        can_terminate: bool | None = None,
        noise: Noise | RandomNoise | None = None,
        initial_weights: ArrayLike | None = None,
        bellman: Literal["auto", "equality"] = "auto",
    ) -> None:
        require_kind("data", data, Transitions, "Transitions(states, actions, rewards, next_states)")
        if isinstance(function_class, list | tuple):
            function_class = PerStep(function_class)
        require_kind("function_class", function_class, FunctionClass, "Lipschitz(2.0)")
        require_kind("noise", noise, Noise | RandomNoise | None, "Noise(reward=0.01) or RandomNoise()")
        if bellman not in ("auto", "equality"):
            raise InputError(f'bellman must be "auto" or "equality", not {bellman!r}.')
        assign(
            self,
            data=data,
            policy=as_policy(policy),
            initial_states=initial_states,
            gamma=as_number("gamma", gamma),
            function_class=function_class,
            reward_range=_as_range("reward_range", reward_range),
            value_range=_as_range("value_range", value_range),
            can_terminate=can_terminate,
            noise=None if noise is None else noise.fitted_to(data.states.shape[1], data.actions.shape[1]),
            initial_weights=initial_weights,
            bellman=bellman,
        )
        self._check_starts()
        self._check_rewards()
        self._check_slopes()
        self._check_termination()
        self._check_time()
        if np.greater(*self.return_range()):
            raise InputError(f"No return lies in value_range {value_range} if rewards lie in {reward_range}.")
        # A class that does not suit the problem says so now, and not at the solve.
        function_class.conditions(self.setting())

    def _check_time(self) -> None:
        raise InputError("A problem must be Discounted or FiniteHorizon.")

    def _check_starts(self) -> None:
        starts = as_floats("initial_states", self.data.layout.in_order(self.initial_states))
        if starts.size == 0:
            raise InputError("initial_states has no rows. The return needs at least one state to start from.")
        starts = as_matrix("initial_states", starts, self.data.states.shape[1])
        assign(self, initial_states=frozen(starts))
        if self.initial_weights is not None:
            weights = as_vector("initial_weights", self.initial_weights, len(starts))
            if (weights < 0).any() or abs(weights.sum() - 1) > 1e-5:
                raise InputError(
                    "initial_weights must sum to 1, with none negative, but they sum to "
                    f"{weights.sum():.8g} and the least is {weights.min():g}."
                )
            assign(self, initial_weights=frozen(weights))

    def _check_rewards(self) -> None:
        rewards = self.data.rewards
        error = self.bounded_noise.reward + self.data.rounding.reward + _RANGE_ROUNDING * np.abs(rewards)
        # Where nothing follows a step, its reward is its return.
        last = self.data.terminated | self.one_step
        for name, meaning, rows in (("reward_range", "reward", True), ("value_range", "return", last)):
            low, high = getattr(self, name) or _UNLIMITED
            if (outside := np.flatnonzero(rows & ((rewards + error < low) | (rewards - error > high)))).size:
                raise InputError(
                    f"The reward in row {outside[0]} is {rewards[outside[0]]:.8g}, outside {name} "
                    f"({low:.8g}, {high:.8g}). Widen the range to hold every {meaning} that the system can give."
                )

    def _check_slopes(self) -> None:
        slopes = self.system_slopes
        if slopes is None:
            return
        if slopes is not self.function_class:
            raise InputError("SystemSlopes cannot be joined with another class. Solve each, and take the overlap.")
        if slopes.evidence and not self.random_noise and slopes.evidence.noise.not_covered_by(self.bounded_noise):
            raise InputError(
                f"The slopes were estimated with noise={slopes.evidence.noise!r}. Give the problem it too."
            )
        ends = slopes.terminates_outside is not None
        if self.can_terminate not in (None, ends):
            given = "has" if ends else "has no"
            raise InputError(f"can_terminate is {self.can_terminate}, but SystemSlopes {given} terminates_outside.")

    def _check_termination(self) -> None:
        if self.can_terminate not in (None, True, False):
            raise InputError(f"can_terminate must be True, False or None, not {self.can_terminate!r}.")
        if self.can_terminate and self.system_constants:
            raise InputError("LipschitzSystem assumes that no episode can terminate, but can_terminate is True.")
        if not self.may_terminate and (ending := self.data.first_termination):
            reason = (
                "LipschitzSystem assumes that no episode can terminate, because termination makes Q jump. "
                "State a class for Q itself, such as Lipschitz."
                if self.system_constants
                else "SystemSlopes does not say where episodes end. Give it terminates_outside=(low, high)."
                if self.system_slopes
                else "can_terminate is False."
            )
            kept = self.data.terminated
            step = f"Row {kept.argmax()}" if kept.any() else f"A step that the log leaves out ({ending})"
            raise InputError(f"{step} is terminated, but {reason}")

    @property
    def system_constants(self) -> tuple[LipschitzSystem, ...]:
        """The parts of the function class that describe the system."""
        return tuple(part for part in self.function_class.parts() if isinstance(part, LipschitzSystem))

    @property
    def system_slopes(self) -> SystemSlopes | None:
        """The function class, if it states the slopes of one step."""
        return next((part for part in self.function_class.parts() if isinstance(part, SystemSlopes)), None)

    @property
    def may_terminate(self) -> bool:
        """Whether the assumptions leave termination possible."""
        if self.system_slopes:
            return self.system_slopes.terminates_outside is not None
        return not self.system_constants if self.can_terminate is None else bool(self.can_terminate)

    @property
    def risk(self) -> float:
        """The chance that an interval misses although the assumptions hold."""
        if self.system_slopes:
            # Every action that a sampled policy can take is followed, so no draw matters.
            return 0.0
        return self.policy.risk + (self.random_noise.risk if self.random_noise else 0.0)

    @property
    def estimated(self) -> bool:
        """Whether the class or the noise's size comes from the log, so that no result is sure to hold as stated."""
        return self.function_class.estimated or bool(self.random_noise and self.random_noise.estimated)

    @property
    def bounded_noise(self) -> Noise:
        """The largest errors that are declared, which may be none."""
        return self.noise if isinstance(self.noise, Noise) else Noise()

    @property
    def random_noise(self) -> RandomNoise | None:
        """The randomness that is declared, if any."""
        return self.noise if isinstance(self.noise, RandomNoise) else None

    @property
    def one_step(self) -> bool:
        """Whether the return is just the first reward, so that Q is the same for every policy."""
        return self.steps == 1 or self.gamma == 0

    @property
    def steps(self) -> int | None:
        """The horizon, or None if there is none."""
        return None

    @property
    def start_weights(self) -> Floats:
        """The probability of each initial state, (k,)."""
        if self.initial_weights is None:
            return np.full(len(self.initial_states), 1 / len(self.initial_states))
        normalized: Floats = self.initial_weights / self.initial_weights.sum()
        return normalized

    @property
    def metric(self) -> Metric:
        """The metric in which the function class measures distances."""
        return self.function_class.metric_for(self.setting())

    def setting(self, time: int = 0) -> Setting:
        """What the function class needs to know about Q at step `time`."""
        steps_left = None if self.steps is None else self.steps - time
        span = self.reward_range or _UNLIMITED
        return Setting(self.data, self.gamma, self.policy.lipschitz, span, steps_left, time)

    def return_range(self, time: int = 0) -> tuple[float, float]:
        """The range that `reward_range` and `value_range` allow for the return from step `time` on."""
        low, high = self._range_by_rewards(time)
        least, most = self.value_range or _UNLIMITED
        return max(low, least), min(high, most)

    def _range_by_rewards(self, time: int) -> tuple[float, float]:
        if self.reward_range is None:
            return _UNLIMITED
        ends = np.array(self.reward_range)
        weight = 1 / (1 - self.gamma) if self.steps is None else geometric_sum(self.gamma, self.steps - time)
        returns = times(ends, weight)
        if self.may_terminate:
            returns = np.array([min(returns[0], ends[0]), max(returns[1], ends[1])])
        low, high = returns + np.array([-1, 1]) * np.abs(returns) * (12 * EPSILON)
        return float(low), float(high)

    def arguments(self) -> dict[str, Any]:
        """The arguments that build this problem, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        arguments = self.arguments()
        if unknown := changes.keys() - arguments.keys():
            raise InputError(f"{type(self).__name__} has no argument {min(unknown)!r}. It has {', '.join(arguments)}.")
        return type(self)(**arguments | changes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        assign(self, **{name: frozen(each) if isinstance(each, np.ndarray) else each for name, each in state.items()})

    def __repr__(self) -> str:
        horizon = "" if self.steps is None else f"horizon={self.steps}, "
        return (
            f"{type(self).__name__}({len(self.data):,} rows, {len(self.initial_states):,} initial states, "
            f"{horizon}gamma={self.gamma:g}, function_class={self.function_class!r})"
        )


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Discounted(Problem):
    """The return Σ γ^t r_t over an infinite horizon, with 0 ≤ γ < 1. `Problem` lists the parameters."""

    def _check_time(self) -> None:
        if not 0 <= self.gamma < 1:
            raise InputError(f"gamma must lie in [0, 1), not {self.gamma:g}. For γ = 1, use FiniteHorizon.")
        if isinstance(self.policy, TimeVarying):
            raise InputError("A TimeVarying policy needs a FiniteHorizon problem.")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FiniteHorizon(Problem):
    """The return Σ γ^t r_t over `horizon` steps, with 0 ≤ γ ≤ 1. `Problem` lists the other parameters."""

    horizon: int

    def __init__(
        self,
        data: Transitions,
        policy: PolicyLike,
        initial_states: ArrayLike,
        *,
        horizon: int,
        gamma: float = 1.0,
        **assumptions: Any,
    ) -> None:
        assign(self, horizon=as_count("horizon", horizon))
        super().__init__(data, policy, initial_states, gamma=gamma, **assumptions)

    def _check_time(self) -> None:
        if not 0 <= self.gamma <= 1:
            raise InputError(f"gamma must lie in [0, 1], not {self.gamma:g}.")

    @property
    def steps(self) -> int:
        return self.horizon


def require_problem(caller: str, problem: object) -> Problem:
    """`problem`, if that is what the function called `caller` was given."""
    if not isinstance(problem, Problem):
        raise InputError(f"{caller} needs a Discounted or FiniteHorizon problem, not {type(problem).__name__}.")
    return problem


def _as_range(name: str, given: ArrayLike | None) -> tuple[float, float] | None:
    if given is None:
        return None
    ends = as_floats(name, given)
    if ends.shape != (2,) or np.isnan(ends).any():
        raise InputError(f"{name} must be a pair (low, high), not {given!r}. An open end is -inf or inf.")
    low, high = ends.tolist()
    if not (low <= high and low < math.inf and high > -math.inf):
        raise InputError(f"{name} must have low ≤ high, not ({low:g}, {high:g}).")
    return low, high


def refuse_random(caller: str, problem: Problem, advice: str) -> None:
    """Say that the function called `caller` cannot take a random system, and what to do instead."""
    if problem.random_noise:
        raise InputError(f"{caller} takes each row's outcome as sure, and so does not apply to RandomNoise. {advice}")

"""Randomness that averages out."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.validation import as_confidence, as_constant, as_constants, assign, per_coordinate
from lipopt.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class RandomNoise:
    """The system is random, and the interval is to hold its expected return with a stated confidence.

    Parameters
    ----------
    reward : float, optional
        A sub-Gaussian scale of a reward around its mean: the deviation of Gaussian noise, or half the width of a
        range that holds it. By default it follows from the problem's `reward_range` or `value_range`.
    next_state : float or (ds,), optional
        The deviation of independent Gaussian disturbances of the next state, or 0 if the state and action decide
        it. A deviation also says that disturbances never end an episode, and is not used where the log or
        `can_terminate=True` shows that episodes do end. By default nothing is assumed of the dynamics, and the
        scale follows from the range of returns.
    confidence
        The chance that the interval holds.
    independent
        Promises that no logged state or action depends on the noise of another row. That is so if the logger was
        fixed, and either every episode has one step, or the dynamics are deterministic and nothing reacts to
        rewards. The weights are then the optimal ones.
    estimated
        Takes the size of the noise from the log. The interval is then approximate, like a usual confidence interval.
    """

    reward: float | None = None
    next_state: ArrayLike | None = None
    confidence: float = 0.95
    independent: bool = False
    estimated: bool = False

    def __post_init__(self) -> None:
        assign(self, confidence=as_confidence(self.confidence))
        if self.reward is not None:
            assign(self, reward=as_constant("the scale of the rewards' noise", self.reward))
        if self.next_state is not None:
            assign(self, next_state=as_constants("the deviation of the next state", self.next_state))
        for name in ("independent", "estimated"):
            if not isinstance(flag := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {flag!r}.")

    @property
    def risk(self) -> float:
        """The chance that the interval misses."""
        return 1 - self.confidence

    @property
    def deterministic_dynamics(self) -> bool:
        """Whether the state and action are declared to decide the next state and termination."""
        return self.next_state is not None and not np.any(self.next_state)

    def fitted_to(self, state_dims: int, action_dims: int) -> "RandomNoise":
        """The same noise, with one deviation for each coordinate of the state."""
        if self.next_state is None:
            return self
        deviations = per_coordinate("the deviation of the next state", np.asarray(self.next_state), state_dims)
        return replace(self, next_state=deviations)

    def __repr__(self) -> str:
        given = {"reward": self.reward, "next_state": None if self.next_state is None else np.ravel(self.next_state)}
        parts = [f"{name}={_short(scale)}" for name, scale in given.items() if scale is not None]
        parts.append(f"confidence={self.confidence:g}")
        parts += [f"{name}=True" for name in ("independent", "estimated") if getattr(self, name)]
        return f"RandomNoise({', '.join(parts)})"


def _short(scales: ArrayLike) -> str:
    values = np.ravel(scales)
    return f"[{', '.join(f'{value:.4g}' for value in values)}]" if np.ptp(values) else f"{values[0]:.4g}"

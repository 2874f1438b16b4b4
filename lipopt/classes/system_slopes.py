"""Ranges for the partial slopes of one step, which are small and physical where Q's are not."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, frozen
from lipopt._utils.validation import as_constant, as_floats, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.data import Transitions
from lipopt.data.description import counted
from lipopt.data.noise import Noise
from lipopt.errors import InputError
from lipopt.rules.base import Condition

Limits = tuple[Floats, Floats]
LimitsLike = tuple[ArrayLike, ArrayLike]

# More ranges than this would fill a summary.
_MOST_SHOWN = 30


class Evidence(NamedTuple):
    """What estimated slopes rest on.

    Attributes
    ----------
    rows
        The size of the log.
    margin
        The part by which the narrowest ranges that fit it were widened.
    held_out, broken
        How many rows tested the ranges of the earlier episodes, and those that broke them.
    noise
        The errors that were declared.
    jumps
        The outputs whose ranges are so wide that they look like a jump or like noise.
    actions
        A box a little larger than the logged actions, beyond which nothing is claimed, or None.
    """

    rows: int
    margin: float
    held_out: int
    broken: tuple[int, ...]
    noise: Noise
    jumps: tuple[str, ...]
    actions: Limits | None

    def require_near_log(self, low: Floats, high: Floats) -> None:
        """Refuse boxes of actions, with corners (m, da), if one lies wholly outside what the log tried."""
        if self.actions is None:
            return
        if (far := np.flatnonzero(((high < self.actions[0]) | (low > self.actions[1])).any(axis=1))).size:
            raise InputError(
                f"The bound needs an action in ({_ranges(low[far[0]], high[far[0]])}), but the log shows the slopes "
                f"only within ({_ranges(*self.actions)}). Log such actions, or clip the policy if the system does. "
                "If the slopes hold that far, estimate them with extrapolate=True."
            )

    def __str__(self) -> str:
        text = (
            f"The slopes were estimated from {self.rows:,} rows, with a margin of {self.margin:.0%}, and the system "
            f"can be steeper than its log shows. {len(self.broken):,} of {self.held_out:,} held-out rows broke the "
            "slopes of the earlier episodes"
        )
        if self.jumps:
            text += (
                f". There seems to be a jump or noise in {' and '.join(self.jumps)}: declare an angle with periods=, "
                "a wall with domain=, or errors with noise="
            )
        return text


@dataclass(frozen=True, eq=False, init=False, repr=False)
class SystemSlopes(FunctionClass):
    """Each partial slope of the next state and of the reward lies in a stated range. Nothing is assumed about Q.

    The slopes must hold on a box around the log and all that the policy can reach, actions included. Kinks are
    allowed, and jumps are not. The `Reach` solver turns them into bounds.

    Parameters
    ----------
    dynamics : (low, high), each (ds, ds + da)
        Entry [i, j] is for coordinate i of the next state, along coordinate j of the state and action joined.
        Without the action's columns, actions are labels, and each is a system of its own with these slopes.
    reward : (low, high), each (ds + da,)
        Likewise.
    periods : (ds,), optional
        The period of each state coordinate, or None where it has none. A step moves less than half a period.
    domain : (low, high), each (ds,), optional
        The slopes hold only strictly inside this box, so a wall can lie at its edge. Once a path may touch an edge,
        only the reward range bounds what follows.
    stays_within : (low, high), each (ds,), optional
        No state is ever outside this box, as when a speed saturates. For a periodic coordinate it can name the
        period in which states are logged.
    terminates_outside : (low, high), each (ds,), optional
        A step ends the episode when its next state is outside this box. Without it, no episode can terminate.
    known_reward : optional
        The reward as a function from states (m, ds) and actions (m, da) to (m,). Its slopes then serve only
        across each small box, and not across the gaps in the log.

    Attributes
    ----------
    evidence
        For slopes from `estimate`, their margin and their test. Otherwise None.

    Notes
    -----
    A box can have infinite sides. `scaled` stretches every range about its middle.
    """

    dynamics: Limits
    reward: Limits
    periods: tuple[float | None, ...] | None
    domain: Limits | None
    stays_within: Limits | None
    terminates_outside: Limits | None
    known_reward: Callable[[Floats, Floats], Any] | None
    evidence: Evidence | None = None

    def __init__(
        self,
        dynamics: LimitsLike,
        reward: LimitsLike,
        periods: Sequence[float | None] | None = None,
        domain: LimitsLike | None = None,
        stays_within: LimitsLike | None = None,
        terminates_outside: LimitsLike | None = None,
        *,
        known_reward: Callable[[Floats, Floats], Any] | None = None,
    ) -> None:
        assign(self, dynamics=_as_slopes("dynamics", dynamics, 2), reward=_as_slopes("reward", reward, 1))
        state_dims, columns = self.dynamics[0].shape
        if columns < state_dims or len(self.reward[0]) != columns:
            raise InputError(
                "dynamics must hold arrays of shape (ds, ds + da) and reward of shape (ds + da,), not "
                f"{self.dynamics[0].shape} and {self.reward[0].shape}."
            )
        boxes = {"domain": domain, "stays_within": stays_within, "terminates_outside": terminates_outside}
        assign(self, **{name: _as_box(name, box, state_dims) for name, box in boxes.items()})
        assign(self, periods=_as_periods(periods, state_dims))
        if known_reward is not None and not callable(known_reward):
            raise InputError(f"known_reward must be a function of states and actions, not {known_reward!r}.")
        assign(self, known_reward=known_reward)

    @staticmethod
    def estimate(
        data: Transitions,
        periods: Sequence[float | None] | None = None,
        domain: LimitsLike | None = None,
        stays_within: LimitsLike | None = None,
        terminates_outside: LimitsLike | None = None,
        *,
        known_reward: Callable[[Floats, Floats], Any] | None = None,
        noise: Noise | None = None,
        margin: float | None = None,
        extrapolate: bool = False,
    ) -> "SystemSlopes":
        """The narrowest ranges that fit the log, widened by a margin and tested on held-out episodes.

        No log can show that the system is never steeper, so an interval from these slopes is not guaranteed.
        A log that is too small, or that fails the test, is refused.

        Parameters
        ----------
        periods, domain, stays_within, terminates_outside, known_reward
            As in `SystemSlopes`.
        noise
            The largest errors in the log. Give the problem the same.
        margin
            The part by which ranges are widened. By default it falls as the log grows denser.
        extrapolate
            Whether the slopes are taken to hold far from the log too. By default the domain is cut to a box a
            little larger than the log, and actions well beyond the logged ones are refused.
        """
        from lipopt.analysis.slopes.estimate import estimate_slopes

        boxes = {"domain": domain, "stays_within": stays_within, "terminates_outside": terminates_outside}
        known = {"periods": periods, "known_reward": known_reward, **boxes}
        return estimate_slopes(data, noise, margin, extrapolate, known)

    @property
    def estimated(self) -> bool:
        return self.evidence is not None

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        """None, since the slopes say nothing of Q directly. This only checks that they suit the log."""
        data, shape = setting.data, self.dynamics[0].shape
        state_dims = data.states.shape[1]
        joined = (state_dims, state_dims + data.actions.shape[1])
        if shape != joined and not (data.discrete_actions and shape == (state_dims, state_dims)):
            for_labels = f", or {(state_dims, state_dims)} for labels" * data.discrete_actions
            raise InputError(
                f"For this log's states and actions, dynamics must hold arrays of shape {joined}{for_labels}, "
                f"not {shape}."
            )
        return ()

    def describe(self, setting: Setting) -> str:
        names = [f"next state {axis}" for axis in range(len(self.dynamics[0]))] + ["reward"]
        low, high = (np.vstack(ends) for ends in zip(self.dynamics, self.reward, strict=True))
        slopes = "; ".join(f"{name}: {_ranges(*ends)}" for name, *ends in zip(names, low, high, strict=True))
        phrases = [f"one step has its slopes within ({slopes})"]
        if low.size > _MOST_SHOWN:
            phrases = [f"one step has its {low.size} slopes within the given ranges"]
        if self.domain is not None and np.isfinite(self.domain).any():
            phrases[0] += f" inside ({_ranges(*self.domain)})"
        phrases += [f"coordinate {axis} has period {each:g}" for axis, each in enumerate(self.periods or ()) if each]
        if self.stays_within is not None:
            phrases.append(f"states stay within ({_ranges(*self.stays_within)})")
        if self.terminates_outside is not None:
            phrases.append(f"episodes terminate just when they leave ({_ranges(*self.terminates_outside)})")
        if self.known_reward is not None:
            phrases.append("the reward is the given function")
        return "; ".join(phrases) + (f". {self.evidence}" if self.evidence else "")

    def _scaled(self, factor: float) -> Self:
        if all((low == high).all() for low, high in (self.dynamics, self.reward)):
            return self
        scaled = copy.copy(self)
        assign(scaled, dynamics=_stretched(self.dynamics, factor), reward=_stretched(self.reward, factor))
        return scaled

    def __repr__(self) -> str:
        given = (name for name in ("periods", "domain", "stays_within", "terminates_outside", "known_reward"))
        extras = "".join(f", {name}" for name in given if getattr(self, name) is not None)
        extras += ", estimated" * self.estimated
        outputs = counted(len(self.dynamics[0]), "state coordinate")
        return f"<SystemSlopes: {outputs} along {counted(len(self.reward[0]), 'input')}{extras}>"


def _as_limits(name: str, pair: Any, dims: int) -> Limits:
    """A pair of arrays of one shape with `dims` axes, in order."""
    try:
        low, high = pair
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a pair (low, high), not {pair!r}.") from None
    low, high = (np.array(as_floats(name, end), ndmin=dims) for end in (low, high))
    if low.shape != high.shape or low.ndim != dims or not low.size:
        kind = "matrices" if dims == 2 else "flat arrays"
        raise InputError(f"{name} must be two {kind} of one shape, not of shapes {low.shape} and {high.shape}.")
    if np.isnan([low, high]).any():
        raise InputError(f"{name} must hold numbers, not None or NaN. An open side of a box is -inf or inf.")
    if (odd := np.argwhere(~(low <= high))).size:
        place = tuple(odd[0].tolist())
        raise InputError(f"{name} must have low ≤ high, but at {list(place)} they are {low[place]} and {high[place]}.")
    return frozen(low), frozen(high)


def _as_slopes(name: str, pair: Any, dims: int) -> Limits:
    limits = _as_limits(name, pair, dims)
    if not np.isfinite(limits).all():
        raise InputError(f"{name} must hold finite slopes. Where the system jumps, end its domain= there.")
    return limits


def _as_box(name: str, pair: Any, state_dims: int) -> Limits | None:
    if pair is None:
        return None
    low, high = _as_limits(name, pair, 1)
    if len(low) != state_dims:
        raise InputError(f"{name} must hold arrays of shape ({state_dims},), not {low.shape}. An open side is ±inf.")
    if (low == np.inf).any() or (high == -np.inf).any():
        raise InputError(f"{name} is empty: an open side is -inf for low, and inf for high.")
    return low, high


def _as_periods(periods: Any, state_dims: int) -> tuple[float | None, ...] | None:
    if periods is None:
        return None
    listed = np.array(periods, dtype=object, ndmin=1)
    if listed.shape != (state_dims,):
        raise InputError(
            f"periods needs one entry for each state coordinate, {state_dims} in all, with None where there is no "
            f"period, not {periods!r}."
        )
    checked = tuple(None if each is None else as_constant("a period", each) for each in listed)
    if 0 in checked:
        raise InputError("A period must be positive. Give None where a coordinate has none.")
    return checked


def _stretched(limits: Limits, factor: float) -> Limits:
    low, high = limits
    extra = (factor - 1) * (high - low) / 2
    return frozen(low - extra), frozen(np.maximum(high + extra, low - extra))


def _ranges(low: Floats, high: Floats) -> str:
    return ", ".join(
        f"{a:.4g}" if a == b else f"[{a:.4g}, {b:.4g}]" for a, b in zip(low + 0.0, high + 0.0, strict=True)
    )

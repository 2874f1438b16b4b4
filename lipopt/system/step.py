"""One step of the system from a box of states and actions, bounded by one logged row for each limit.

An output y, which is a coordinate of the next state or the reward, obeys for every row i

    y(z) ≤ y_i + error + Σ_j max(low_j (z_j − x_ij), high_j (z_j − x_ij)) + c_s ‖Δs‖ + c_a ‖Δa‖.

`SystemSlopes` has the sum and `LipschitzSystem` the norms. A lower limit on y is an upper limit on −y, so there are
2 (ds + 1) *limits*: the next state's coordinates and the reward, then their negatives.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt.errors import AssumptionError
from lipopt.policies.possible import centres_of

Numbers = NDArray[np.int32]
"""Indices in half the usual memory, because they are most of a graph's."""

BATCH = 8192
"""Steps that are bounded at once. Their arrays then stay in the processor's cache."""


class Box(NamedTuple):
    """The corners of one closed box, (d,) each, or of a batch, (m, d) each."""

    low: Floats
    high: Floats

    @property
    def centres(self) -> Floats:
        return centres_of(self.low, self.high)

    @property
    def widths(self) -> Floats:
        return self.high - self.low

    def take(self, which: Indices | Numbers) -> "Box":
        return Box(self.low.take(which, axis=0), self.high.take(which, axis=0))

    def holds(self, other: "Box") -> Flags:
        return _all_along_rows((self.low <= other.low) & (other.high <= self.high))

    def holds_strictly(self, other: "Box") -> Flags:
        """Whether `other` keeps off every finite face."""
        above = (self.low < other.low) | (self.low == -np.inf)
        below = (other.high < self.high) | (self.high == np.inf)
        return _all_along_rows(above & below)

    def meets(self, other: "Box") -> Flags:
        return _all_along_rows((self.low <= other.high) & (other.low <= self.high))

    def clip(self, other: "Box") -> "Box":
        """The points of this box that are nearest to those of `other`."""
        return Box(np.clip(other.low, self.low, self.high), np.clip(other.high, self.low, self.high))


def _all_along_rows(flags: Flags) -> Flags:
    """`flags.all(axis=-1)`, several times quicker for a few long columns."""
    every: Flags = reduce(np.logical_and, flags.T)
    return every


class Outcomes(NamedTuple):
    """What can follow each of b steps.

    Attributes
    ----------
    rewards : (2, b)
        Upper limits on minus the reward, and on the reward: one row for each side of the interval.
    may_end : (b,)
    may_leave : (b,)
        Whether the step can touch an edge of the domain, after which nothing is known.
    pieces : p boxes
        They hold every other next state.
    sources : (p,)
        The step of each piece, in ascending order.
    """

    rewards: Floats
    may_end: Flags
    may_leave: Flags
    pieces: Box
    sources: Indices


@dataclass(frozen=True, eq=False)
class StepModel:
    """The log and the assumptions about one step, as plain arrays. There are k = 2 (ds + 1) limits.

    Attributes
    ----------
    inputs : (n, d)
        Each row's state, and its action unless actions are labels.
    labels : (n, da) or (n, 0)
        Each row's action, if actions are labels.
    outputs : (n, k)
        Infinite where a row says nothing. A periodic coordinate is continued from the row's state, without wrapping.
    errors : (k,)
        What noise and rounding add to each limit.
    slopes : (2, k, d)
        The least and the largest partial slopes.
    norms : (k, 2)
        The constants of the state's and the action's Euclidean norms.
    periods : (ds,)
        0 where a coordinate has none.
    states
        A box that no state leaves. It spans one period of a periodic coordinate.
    domain
        Where the slopes hold.
    alive
        An episode ends when it steps outside this box, and may end on its faces.
    reward_range
    """

    inputs: Floats
    labels: Floats
    outputs: Floats
    errors: Floats
    slopes: Floats
    norms: Floats
    periods: Floats
    states: Box
    domain: Box
    alive: Box
    reward_range: tuple[float, float]

    @property
    def state_dims(self) -> int:
        return len(self.periods)

    @property
    def labelled(self) -> bool:
        return bool(self.labels.shape[1])

    @property
    def action_dims(self) -> int:
        return int(self.labels.shape[1] + self.inputs.shape[1] - self.state_dims)

    @property
    def doubts(self) -> Floats:
        """How fast each limit loosens with the distance from a row along each input, (k, d)."""
        blocks = (np.arange(self.inputs.shape[1]) >= self.state_dims).astype(np.intp)
        doubts: Floats = (self.slopes[1] - self.slopes[0]) / 2 + self.norms[:, blocks]
        return doubts

    @cached_property
    def importance(self) -> Floats:
        """One over each output's standard deviation in the log, or 0 if it has none, (k,)."""
        deviations = np.array(
            [np.std(usable) if (usable := each[each < np.inf]).size else 0 for each in self.outputs.T]
        )
        importance: Floats = np.divide(1, deviations, out=np.zeros(len(deviations)), where=deviations > 0)
        return importance

    def joined(self, states: Box, actions: Box) -> Box:
        """Boxes in the space of `inputs`."""
        if self.labelled:
            return states
        return Box(np.hstack([states.low, actions.low]), np.hstack([states.high, actions.high]))

    @np.errstate(over="ignore")
    def limits(self, states: Box, actions: Box, rows: Numbers | Indices, known_rewards: Floats | None = None) -> Floats:
        """Upper limits (k, b) over b boxes, from their chosen `rows` (b, k), rounded up.

        `known_rewards` (b, 1) are the true rewards at the boxes' centres, which then serve as rows too.
        """
        boxes, chosen = self.joined(states, actions), np.ascontiguousarray(rows.T, np.intp)
        count = len(chosen)
        values = self.outputs.take(chosen * count + np.arange(count)[:, None]) + self.errors[:, None]
        for logged, low, high in zip(self.labels.T, actions.low.T, actions.high.T, strict=False):
            values[(logged[chosen] != low) | (low != high)] = np.inf
        origins = [column[chosen] for column in self.inputs.T]
        for axis in np.flatnonzero(self.periods):
            shift = self.periods[axis] * np.rint((boxes.centres[:, axis] - origins[axis]) / self.periods[axis])
            origins[axis] += shift
            values[axis] += shift[axis]
            values[count // 2 + axis] -= shift[count // 2 + axis]
        limits = self._extrapolated(slice(None), values, origins, boxes)
        if known_rewards is not None and known_rewards.shape[1]:
            rewards = slice(self.state_dims, None, self.state_dims + 1)
            exact = self._extrapolated(rewards, known_rewards.T * [[1], [-1]], list(boxes.centres.T), boxes)
            limits[rewards] = np.minimum(limits[rewards], exact)
        return limits

    def _extrapolated(self, which: slice, values: Floats, origins: list[Floats], boxes: Box) -> Floats:
        """The most that the limits `which` can be on `boxes`, if they are `values` at the points `origins`."""
        least, most = self.slopes[:, which, :, None]
        norms = self.norms[which]
        total, lengths = values.copy(), np.zeros((2, *values.shape) if norms.any() else 2)
        for axis, origin in enumerate(origins):
            ends = boxes.low[:, axis] - origin, boxes.high[:, axis] - origin
            total += np.maximum(*(np.maximum(least[:, axis] * end, most[:, axis] * end) for end in ends))
            if norms.any():
                block = int(axis >= self.state_dims)
                lengths[block] = np.hypot(lengths[block], np.maximum(-ends[0], ends[1]))
        total += norms[:, :1] * lengths[0] + norms[:, 1:] * lengths[1]
        # `errors` covers the arithmetic on the rows' own coordinates, and this the rest.
        steepest = np.abs(self.slopes[:, which]).max(axis=0) + norms.max(axis=1, keepdims=True)
        sizes = np.abs(values) + np.einsum("kj,bj->kb", steepest, np.maximum(-boxes.low, boxes.high))
        rounded_up: Floats = total + arithmetic_error(len(origins)) * sizes
        return rounded_up

    def require_uncrossed(self, limits: Floats, rows: Numbers | Indices) -> None:
        """Refuse `limits` (b, k), from `rows` (b, k), if an output's lower limit is above its upper one."""
        half = self.state_dims + 1
        excess = -(limits[:, :half] + limits[:, half:])
        if not (excess > 0).any():
            return
        step, output = np.unravel_index(excess.argmax(), excess.shape)
        pair = sorted({int(rows[step, output]), int(rows[step, half + output])})
        name = "the reward" if output == self.state_dims else f"coordinate {output} of the next state"
        raise AssumptionError.with_causes(
            f"The data refute the slopes of {name}. By rows {pair[0]} and {pair[-1]}, it would at one point be at "
            f"least {-limits[step, half + output]:.8g} and at most {limits[step, output]:.8g}. The system may have "
            "a wall, a clip or an angle that wraps: declare it with domain= or periods=.",
            pair,
            float(excess[step, output]),
        )

    def outcomes(self, limits: Floats) -> Outcomes:
        """What can follow steps with these `limits` (k, b)."""
        dims = self.state_dims
        images = Box(-limits[dims + 1 : -1].T, limits[:dims].T)
        rewards = np.minimum(limits[[-1, dims]], [[-self.reward_range[0]], [self.reward_range[1]]])
        touches_edge = ~self.domain.holds_strictly(images)
        edges_end_it = self.domain.holds_strictly(self.alive)

        pieces, sources = self._wrapped(images)
        pieces = self.states.clip(pieces)
        may_end = touches_edge & edges_end_it
        may_end[sources[~self.alive.holds_strictly(pieces)]] = True
        may_leave = touches_edge & ~edges_end_it
        going_on = np.flatnonzero(self.alive.meets(pieces) & ~may_leave[sources])
        return Outcomes(rewards, may_end, may_leave, self.alive.clip(pieces.take(going_on)), sources[going_on])

    @np.errstate(invalid="ignore")
    def _wrapped(self, images: Box) -> tuple[Box, Indices]:
        """Boxes moved by whole periods to meet `states`, twice where they cross a seam, and the origin of each."""
        sources = np.arange(len(images.low))
        for axis in np.flatnonzero(self.periods):
            period, first, last = self.periods[axis], self.states.low[axis], self.states.high[axis]
            low, high = images.low[:, axis], images.high[:, axis]
            whole = ~(high - low < period)
            margin = 8 * EPSILON * (np.maximum(-low, high) + period + abs(first))
            shift = period * np.floor((low - 2 * margin - first) / period)
            low, high = np.where(whole, first, low - shift - margin), np.where(whole, last, high - shift + margin)

            copies = np.arange(len(low)).repeat(1 + (~whole & (high >= last)))
            turns = np.diff(copies, prepend=-1) == 0
            images, sources = images.take(copies), sources[copies]
            images.low[:, axis] = low[copies] - period * turns
            images.high[:, axis] = high[copies] - period * turns
        return images, sources


def arithmetic_error(terms: int) -> float:
    """The relative error of a sum of `terms` short products, with room to spare."""
    return (2 * terms + 8) * EPSILON

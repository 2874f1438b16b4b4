"""Local constants of the pendulum's true Q, and a dense check of them. Only an experiment can have these.

Q has a sharp ridge wherever the pendulum ends up balanced upright. Random points almost never land on it, so
both the constants and the check find it by bisection, between points that come to rest in different turns.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from _pendulum import DampingQ, angle_of

from lipopt import Euclidean, Floats

# The weights of the angle, the speed and the torque.
_WEIGHTS = np.array([1, 0.3, 0.04])
METRIC = Euclidean([_WEIGHTS[0], *_WEIGHTS])

# Enough to place a ridge within a millionth of a ray.
_BISECTIONS = 20
# Points searched at once, which limits memory.
_BLOCK = 2048
_AXES = np.vstack([np.eye(3), -np.eye(3)])
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3))) / np.sqrt(3)
# Rays are in units of the radius. They overshoot it, so that they meet a ridge that only grazes the ball.
_OVERSHOOT = 1.3
# Q also has kinks, which become narrow steps in a residual. Only a ray of about the right length sees one.
_LADDER = np.vstack([_OVERSHOOT / 1.5**k * (_AXES if k % 2 else _CORNERS) for k in range(16)] + [1e-5 * _AXES])
# The search climbs from this many of the steepest rays, in steps that are shares of a ray's length.
_CLIMBERS = 3
_CLIMBING_STEPS = (0.4, 0.3, 0.2, 0.12)


@dataclass(frozen=True)
class TrueSlopes:
    """Slopes of `truth`, less `baseline` if there is one, within `radius(states, actions)` of each point."""

    truth: DampingQ
    baseline: DampingQ | None
    radius: Callable[[Floats, Floats], Floats]
    _known: dict[bytes, Floats] = field(default_factory=dict)

    def constants(self, states: Floats, actions: Floats) -> Floats:
        """The steepest slope that a search from each point finds, with a margin for what it misses, (m,)."""
        if (key := states.tobytes() + actions.tobytes()) not in self._known:
            self._known[key] = np.concatenate([self._search(*block) for block in self._blocks(states, actions)])
        # The search measures a ridge well, but can miss a faint step. So gentle slopes get the larger margin.
        return np.minimum(3 * self._known[key], 1.4 * self._known[key] + 3.2)

    def at_random(self, states: Floats, actions: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Slopes (m, count) along random rays. A third each end on the ball, inside it, and near its centre."""
        slopes = []
        for centres, radii in self._blocks(states, actions):
            rays = rng.normal(size=(len(centres), count, 3))
            draws = rng.random((len(centres), count))
            lengths = np.choose(np.arange(count) % 3, [1.0, np.cbrt(draws), 1e-3**draws])
            slopes.append(self._slopes(centres, radii * rays * lengths[..., None] / _norm(rays)))
        return np.vstack(slopes)

    def _blocks(self, states: Floats, actions: Floats) -> Iterator[tuple[Floats, Floats]]:
        centres = np.column_stack([angle_of(states), states[:, 2], actions])
        radii = self.radius(states, actions)
        for first in range(0, len(states), _BLOCK):
            yield centres[first : first + _BLOCK], radii[first : first + _BLOCK, None, None]

    def _search(self, centres: Floats, radii: Floats) -> Floats:
        """Try a ladder of fixed rays, then climb from the steepest few."""
        slopes = self._slopes(centres, radii * _LADDER)
        rows = np.arange(len(centres))
        steepest = np.linalg.norm(slopes[:, -6:-3], axis=1)
        for start in np.argsort(-slopes, axis=1)[:, :_CLIMBERS].T:
            ray = _LADDER[start]
            slope = slopes[rows, start]
            for step in _CLIMBING_STEPS:
                moves = ray[:, None] + step * _norm(ray[:, None]) * _AXES
                moves /= np.maximum(1, _norm(moves) / _OVERSHOOT)
                found = self._slopes(centres, radii * moves)
                ray = np.where((found.max(axis=1) > slope)[:, None], moves[rows, found.argmax(axis=1)], ray)
                slope = np.maximum(slope, found.max(axis=1))
            steepest = np.maximum(steepest, slope)
        return steepest

    def _slopes(self, centres: Floats, rays: Floats) -> Floats:
        """The slope (m, k) from each centre to each ray's end, or to a ridge on the way if that is steeper."""
        offsets = rays.reshape(-1, 3) / _WEIGHTS
        # The metric measures the chord between two angles.
        offsets[:, 0] = 2 * np.arcsin(np.clip(offsets[:, 0] / 2, -1, 1))
        origins, level, turns = (np.repeat(each, rays.shape[1], axis=0) for each in (centres, *self._height(centres)))
        heights, end_turns = self._height(origins + offsets)
        slopes = np.abs(heights - level) / _length(offsets)
        for index, q in enumerate(self._simulators):
            crossing = np.flatnonzero(end_turns[:, index] != turns[:, index])
            to_ridge = _bisect(q, origins[crossing], offsets[crossing], turns[crossing, index])
            rise = np.abs(self._height(origins[crossing] + to_ridge)[0] - level[crossing])
            slopes[crossing] = np.maximum(slopes[crossing], rise / _length(to_ridge))
        return slopes.reshape(rays.shape[:2])

    @property
    def _simulators(self) -> list[DampingQ]:
        return [self.truth] if self.baseline is None else [self.truth, self.baseline]

    def _height(self, points: Floats) -> tuple[Floats, Floats]:
        """The function (m,), and each simulator's final turn (m, simulators), at (angle, speed, torque) (m, 3)."""
        values, turns = zip(*(q.outcome(*points.T) for q in self._simulators), strict=True)
        return values[0] - sum(values[1:]), np.column_stack(turns)


def _norm(rays: Floats) -> Floats:
    return np.linalg.norm(rays, axis=-1, keepdims=True)


def _length(offsets: Floats) -> Floats:
    return np.linalg.norm(np.column_stack([2 * np.sin(offsets[:, 0] / 2), offsets[:, 1:]]) * _WEIGHTS, axis=1)


def _bisect(q: DampingQ, origins: Floats, offsets: Floats, turns: Floats) -> Floats:
    """The part of each offset that reaches a ridge of `q`."""
    share = np.full((len(origins), 1), 0.5)
    for halving in range(2, _BISECTIONS + 2 if len(origins) else 0):
        short = q.outcome(*(origins + share * offsets).T)[1] == turns
        share += np.where(short, 1, -1)[:, None] / 2**halving
    return share * offsets

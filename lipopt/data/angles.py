"""Angles that were logged as a cosine and a sine."""

from typing import Any, NamedTuple, Self

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices
from lipopt.errors import InputError

# Sensor noise can move a pair this far off the unit circle. Columns that are no pair at all stray much farther.
_OFF_CIRCLE = 0.1


class Angles(NamedTuple):
    """Pairs among the `columns` of an observation. Each angle takes its cosine's place, and the sine's is closed up."""

    cosines: Indices
    sines: Indices
    columns: int

    @classmethod
    def of(cls, pairs: Any, columns: int) -> Self:
        """Check a pair (cos, sin) of column numbers, or a list of such pairs."""
        listed = np.array(pairs, dtype=object, ndmin=2)
        whole = all(isinstance(each, int | np.integer) and 0 <= each < columns for each in listed.flat)
        if not whole or listed.shape[1:] != (2,) or len(set(listed.flat)) < listed.size:
            raise InputError(
                f"Angles must be pairs (cos, sin) of distinct columns from 0 to {columns - 1}, such as (0, 1), "
                f"not {pairs!r}."
            )
        cosines, sines = listed.astype(np.intp).T
        return cls(cosines, sines, columns)

    @property
    def sources(self) -> Indices:
        """The coordinate of the state that each column of the observation comes from, (columns,)."""
        sources = np.cumsum(~np.isin(np.arange(self.columns), self.sines)) - 1
        sources[self.sines] = sources[self.cosines]
        return sources

    def states(self, observations: Floats) -> Floats:
        """Observations (m, columns) with each pair as an angle in [−π, π]."""
        cosines = observations[:, self.cosines]
        sines = observations[:, self.sines]
        if (odd := np.argwhere(np.abs(np.hypot(cosines, sines) - 1) > _OFF_CIRCLE)).size:
            row, pair = odd[0]
            raise InputError(
                f"Columns {self.cosines[pair]} and {self.sines[pair]} are not a cosine and a sine: in row {row} they "
                f"are {cosines[row, pair]:.6g} and {sines[row, pair]:.6g}, which is off the unit circle."
            )
        return self._replaced(observations, np.arctan2(sines, cosines))

    def observations(self, states: Floats) -> Floats:
        """The inverse of `states`."""
        observations = states[:, self.sources]
        observations[:, self.cosines] = np.cos(observations[:, self.cosines])
        observations[:, self.sines] = np.sin(observations[:, self.sines])
        return observations

    def errors(self, errors: Floats) -> Floats:
        """The largest error in each coordinate of a state, from that in each column of its observation."""
        # The true pair is on the unit circle, and the logged one within this distance of it.
        distances = np.hypot(errors[self.cosines], errors[self.sines])
        turns = np.where(distances < 1, np.arcsin(distances.clip(max=1.0)), np.pi)
        return self._replaced(errors, turns + 2 * np.pi * EPSILON)

    def _replaced(self, values: Floats, angles: Floats) -> Floats:
        replaced = values.copy()
        replaced[..., self.cosines] = angles
        return np.delete(replaced, self.sines, axis=-1)

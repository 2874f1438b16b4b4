"""Sets of (state, action) pairs, and how far such pairs can be from the ones they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.cache import Memo
from lipopt._utils.rows import equal_rows
from lipopt._utils.validation import as_column, require_finite
from lipopt.errors import InputError

BATCH_ROWS = 16
"""The size of the sample on which a user's function is tried in two batches."""

# Single precision answers a little differently in another batch: by these parts of the answers' spread and size.
_BATCH_SPREAD = 1e-3
_BATCH_SIZE = 1e-5


class Points:
    """Pairs (state, action), which remember what has been computed from them.

    A user's feature map or baseline is therefore called once for a set, however often the set is
    sliced, and a search tree is built once for both sides.
    """

    def __init__(self, joined: Floats, state_dims: int) -> None:
        self._joined = frozen(joined)
        self.state_dims = state_dims
        self.remember = Memo()

    @staticmethod
    def of(states: Floats, actions: Floats) -> "Points":
        """Join states (m, ds) and actions (m, da)."""
        return Points(np.concatenate([states, actions], axis=1), states.shape[1])

    @property
    def joined(self) -> Floats:
        """States and actions side by side, (m, ds + da)."""
        return self._joined

    @property
    def dims(self) -> int:
        return int(self._joined.shape[1])

    @property
    def states(self) -> Floats:
        return self.joined[:, : self.state_dims]

    @property
    def actions(self) -> Floats:
        return self.joined[:, self.state_dims :]

    def column(self, compute: Callable[["Points"], Floats]) -> Floats:
        """`compute(self)`, which has one row for each point, remembered and shared with slices."""
        return self.remember(compute, lambda: frozen(compute(self)))

    def sample(self, count: int) -> "Points":
        """At most `count` of the points, evenly spread through the set, with nothing remembered."""
        return Points(self.joined[:: len(self) // count + 1].copy(), self.state_dims)

    def equal_groups(self) -> tuple[Indices, Indices]:
        """The first of each group of equal points, (groups,), and each point's group, (m,)."""
        return self.remember("equal groups", lambda: equal_rows(self.joined))

    def repeats(self) -> tuple[Indices, Indices]:
        """The points that occur more than once, with equal ones side by side, and where each group of them begins."""
        firsts, groups = self.equal_groups()
        if len(firsts) == len(self):
            return firsts[:0], firsts[:0]
        repeated = np.flatnonzero(np.bincount(groups)[groups] > 1)
        rows = repeated[np.argsort(groups[repeated], kind="stable")]
        return rows, np.flatnonzero(np.diff(groups[rows], prepend=-1))

    def __len__(self) -> int:
        return len(self._joined)

    def __getitem__(self, rows: Indices | slice) -> "Points":
        return _Selection(self, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Points, (self.joined, self.state_dims)


class _Selection(Points):
    """Rows of another set, whose columns it reads."""

    def __init__(self, whole: Points, rows: Indices | slice) -> None:
        super().__init__(whole.joined[:0], whole.state_dims)
        self._whole, self._rows = whole, rows

    def _select(self, array: Floats) -> Floats:
        return array[self._rows] if isinstance(self._rows, slice) else array.take(self._rows, axis=0)

    @property
    def joined(self) -> Floats:
        return self.remember("joined", lambda: frozen(self._select(self._whole.joined)))

    def column(self, compute: Callable[[Points], Floats]) -> Floats:
        return self.remember(compute, lambda: frozen(self._select(self._whole.column(compute))))

    def __len__(self) -> int:
        return len(range(len(self._whole))[self._rows] if isinstance(self._rows, slice) else self._rows)


@dataclass(frozen=True, eq=False)
class PointFunction:
    """A user's function of (states, actions), with its answer checked to be one number for each point."""

    name: str
    function: Callable[[Floats, Floats], Any]
    finite: bool = True

    def __call__(self, points: Points) -> Floats:
        if not len(points):
            return np.zeros(0)
        name = f"the output of {self.name}"
        values = as_column(name, self.function(points.states.copy(), points.actions.copy()), len(points))
        require_finite(name, values if self.finite else np.where(values == np.inf, 0.0, values))
        return values


def require_row_wise(name: str, compute: Callable[[Points], Floats | float], sample: Points) -> None:
    """Refuse a user's function whose answer at a point depends on the other points of its batch."""
    count = (len(sample) + 2) // 3
    # The lowest third along some direction has another mean, spread and size than the whole.
    part = np.argsort(sample.joined @ np.cos(np.arange(sample.dims)))[:count]
    together = np.asarray(compute(sample))
    if not together.ndim:
        return
    apart = np.asarray(compute(Points(sample.joined[part], sample.state_dims)))
    finite = together[np.isfinite(together)]
    allowed = _BATCH_SPREAD * np.ptp(finite) + _BATCH_SIZE * np.abs(finite).max() if finite.size else 0.0
    if apart.shape != together[part].shape or not np.allclose(apart, together[part], rtol=0, atol=allowed):
        raise InputError(
            f"{name} gave different answers for the same points in two batches. Each answer must depend on its own "
            "point alone: fix any mean, scale or bandwidth beforehand, and switch off dropout and batch normalization."
        )


@dataclass(frozen=True, eq=False)
class Displacement:
    """Bounds on the offset e from each point to the true, perhaps random, pair that it stands for.

    Attributes
    ----------
    mean, rms, reach : (k, ds + da)
        For each coordinate, bounds on E|e|, on sqrt(E e²) and on |e| itself.
    turn
        A further offset of the action, of this Euclidean length and any direction. It is a sure bound
        where `reach` is finite, and a bound on the mean elsewhere.
    centred
        Whether E e = 0.
    rows : (m,)
        The row that serves each point. Without it, the rows repeat in turn.
    """

    mean: Floats
    rms: Floats
    reach: Floats
    turn: float = 0.0
    centred: bool = False
    rows: Indices | None = None

    @staticmethod
    def within(reach: Floats, turn: float = 0.0, sure: bool = True) -> "Displacement":
        """An offset of at most `reach` in each coordinate. Unless `sure`, that holds only on average."""
        reach = np.atleast_2d(reach)
        return Displacement(reach, reach, reach if sure else np.full_like(reach, np.inf), turn)

    @staticmethod
    def gathered(parts: Sequence[tuple["Displacement", int]], order: Indices) -> "Displacement":
        """The displacements of sets of so many points each, for all those points in `order`."""
        sets = [each for each, _ in parts]
        firsts = np.cumsum([0] + [len(each.mean) for each in sets[:-1]])
        rows = np.concatenate([first + each.rows_of(count) for (each, count), first in zip(parts, firsts, strict=True)])
        mean, rms, reach = map(np.concatenate, zip(*((each.mean, each.rms, each.reach) for each in sets), strict=True))
        return replace(sets[0], mean=mean, rms=rms, reach=reach, rows=rows.take(order))

    def rows_of(self, count: int) -> Indices:
        """The row that serves each of `count` points."""
        return np.tile(np.arange(len(self.mean)), count // max(len(self.mean), 1)) if self.rows is None else self.rows

    def repeated(self, count: int) -> "Displacement":
        """The same displacement, with a row for each of `count` points."""
        rows = self.rows_of(count)
        mean, rms, reach = (bounds.take(rows, axis=0) for bounds in (self.mean, self.rms, self.reach))
        return replace(self, mean=mean, rms=rms, reach=reach, rows=None)

    def farthest(self) -> "Displacement":
        """The largest offset, in place of the mean."""
        return Displacement.within(self.reach, self.turn)

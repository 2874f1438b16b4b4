"""The pieces of a program: columns, rows, and Q's values as affine functions of the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.geometry.points import Points

NO_SOURCE = -1


class Terms(NamedTuple):
    """Entries of a matrix. Those in one place add up."""

    row: Indices
    column: Indices
    entry: Floats

    def times(self, factor: Floats | float) -> "Terms":
        return self._replace(entry=self.entry * factor)

    def of_rows(self, keep: Flags) -> "Terms":
        kept = keep[self.row]
        return Terms(self.row[kept], self.column[kept], self.entry[kept])


@dataclass(frozen=True, eq=False)
class Batch:
    """k rows: centre + lower ≤ matrix @ x ≤ centre + upper.

    Attributes
    ----------
    lower, upper : (k,)
        The part of the limits that grows with the class's constant.
    centre : (k,)
        The part that comes from rewards and baselines.
    keys : (k,)
        Numbers that tell the rows of one family apart.
    sources : (k,)
        time · n + i for a row whose centre holds the reward of transition i, and otherwise `NO_SOURCE`.
    """

    terms: Terms
    lower: Floats
    upper: Floats
    centre: Floats
    keys: Indices
    sources: Indices

    @staticmethod
    def of(
        terms: Sequence[Terms],
        keys: Indices,
        lower: Floats | float = -np.inf,
        upper: Floats | float = np.inf,
        centre: Floats | float = 0.0,
        sources: Indices | int = NO_SOURCE,
    ) -> "Batch":
        """Rows with the sum of `terms`, and with one number standing for all rows wherever that is given."""
        zeros = np.zeros(len(keys))
        joined = Terms(*map(np.concatenate, zip(*terms, strict=True)))
        return Batch(joined, zeros + lower, zeros + upper, zeros + centre, keys, np.zeros_like(keys) + sources)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) <= 1:
            return batches[0] if batches else NO_ROWS
        firsts = np.cumsum([0, *map(len, batches)])
        moved = (each.terms._replace(row=each.terms.row + first) for each, first in zip(batches, firsts, strict=False))
        vectors = (np.concatenate([getattr(each, part.name) for each in batches]) for part in fields(Batch)[1:])
        return Batch(Terms(*map(np.concatenate, zip(*moved, strict=True))), *vectors)

    def where(self, keep: Flags) -> "Batch":
        if keep.all():
            return self
        row, column, entry = self.terms.of_rows(keep)
        terms = Terms((np.cumsum(keep) - 1)[row], column, entry)
        return Batch(terms, *(getattr(self, part.name)[keep] for part in fields(self)[1:]))

    def matrix(self, width: int) -> csr_array:
        """The rows as a matrix with no repeated entry. A self-loop names one column twice, which HiGHS refuses."""
        matrix = csr_array((self.terms.entry, (self.terms.row, self.terms.column)), shape=(len(self), width))
        matrix.eliminate_zeros()
        return matrix

    def limits(self) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):
            return self.centre + self.lower, self.centre + self.upper

    def standing(self, facts: Flags) -> "Batch":
        """The same rows, numbered anew, with the limits of `facts` in their centres, where no scale reaches them."""
        parts = [self.where(~facts)]
        equal = self.lower == self.upper
        sides = ((equal, self.upper, 0.0, 0.0), (~equal, self.lower, 0.0, np.inf), (~equal, self.upper, -np.inf, 0.0))
        for kind, limit, lower, upper in sides:
            keep = facts & kind & np.isfinite(limit)
            side = self.where(keep)
            parts.append(Batch.of([side.terms], side.keys, lower, upper, side.centre + limit[keep], side.sources))
        rows = Batch.join(parts)
        return replace(rows, keys=np.arange(len(rows)))

    def growing_with(self, column: int) -> "Batch":
        """The same rows with `lower` and `upper` multiplied by the variable in `column`."""
        grows = [np.isfinite(limit) & (limit != 0) for limit in (self.lower, self.upper)]
        moving = grows[0] | grows[1]
        parts = [self.where(~moving)]
        for limit, (lower, upper) in ((self.lower, (0.0, np.inf)), (self.upper, (-np.inf, 0.0))):
            keep = moving & np.isfinite(limit)
            side = self.where(keep)
            each = np.arange(keep.sum())
            growth = Terms(each, np.full_like(each, column), -limit[keep])
            parts.append(Batch.of([side.terms, growth], side.keys, lower, upper, side.centre, side.sources))
        return Batch.join(parts)

    def __len__(self) -> int:
        return len(self.keys)


_NONE = np.zeros(0, np.intp)
NO_ROWS = Batch.of([Terms(_NONE, _NONE, np.zeros(0))], _NONE)


def single_columns(columns: Indices, lower: Floats | float, upper: Floats | float, centre: Floats | float) -> Batch:
    """Limits on `columns`, as rows."""
    each = np.arange(len(columns))
    return Batch.of([Terms(each, columns, np.ones(len(columns)))], each, lower, upper, centre)


@dataclass(eq=False)
class Columns:
    """The variables of a program under construction, in named blocks.

    Attributes
    ----------
    points
        For each block of Q's values, the point of each variable.
    units
        Each variable's natural size, relative to that of Q.
    idle
        The variables that a solver may leave out until a row has them.
    """

    blocks: dict[str, slice] = field(default_factory=dict)
    points: dict[str, Floats] = field(default_factory=dict)
    lower: Floats = field(default_factory=lambda: np.zeros(0))
    upper: Floats = field(default_factory=lambda: np.zeros(0))
    units: Floats = field(default_factory=lambda: np.zeros(0))
    idle: Flags = field(default_factory=lambda: np.zeros(0, bool))

    def add(
        self, name: str, count: int, lower: float = -np.inf, upper: float = np.inf, units: Floats | float = 1.0
    ) -> Indices:
        """Append a block, and return its columns."""
        first = len(self)
        if count:
            self.blocks[name] = slice(first, first + count)
        self.lower = np.append(self.lower, np.full(count, lower))
        self.upper = np.append(self.upper, np.full(count, upper))
        self.units = np.append(self.units, np.broadcast_to(units, count))
        self.idle = np.append(self.idle, np.zeros(count, bool))
        return np.arange(first, first + count)

    def __len__(self) -> int:
        return len(self.lower)


@dataclass(frozen=True, eq=False)
class Values:
    """A number at each of N points, as an affine function of the columns.

    Value p is constant[p] plus the sum of weights · x[columns] over the entries whose owner is p. Owners ascend.
    The first `anchors` points are those of logged transitions.
    """

    points: Points
    owners: Indices
    columns: Indices
    weights: Floats
    constant: Floats
    sources: Indices
    anchors: int

    @staticmethod
    def plain(points: Points, columns: Indices, weight: float = 1.0, anchors: int = 0) -> "Values":
        """One column for each point."""
        count = len(points)
        weights = np.full(count, weight)
        sources = np.full(count, NO_SOURCE)
        return Values(points, np.arange(count), columns, weights, np.zeros(count), sources, anchors)

    def less(self, offset: Floats | float) -> "Values":
        return replace(self, constant=self.constant - offset)

    def negated(self) -> "Values":
        return replace(self, weights=-self.weights, constant=-self.constant)

    def at(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self.constant + np.bincount(self.owners, self.weights * x[self.columns], len(self))

    def terms(self, chosen: Indices) -> Terms:
        """The linear part of the `chosen` values, one in each row."""
        counts = np.bincount(self.owners, minlength=len(self))
        ends = np.cumsum(counts)[chosen]
        sizes = counts[chosen]
        row = np.repeat(np.arange(len(chosen)), sizes)
        entries = np.arange(len(row)) + (ends - np.cumsum(sizes))[row]
        return Terms(row, self.columns[entries], self.weights[entries])

    def __len__(self) -> int:
        return len(self.constant)

"""Families of rows, most of them too many to hold: each can list them all, or find those that a solution violates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt._utils.interrupts import Expired
from lipopt.certificates.duality.certificate import Multipliers
from lipopt.formulations.building.rows import NO_ROWS, Batch, Columns, Terms, Values
from lipopt.formulations.separation.oracle import LowestSum, chunks, neighbours
from lipopt.geometry.metrics import Metric, Norm
from lipopt.rules.base import Cost
from lipopt.rules.constraints import Basis

ROUNDING = 256 * EPSILON
"""A row may be off by this share of the size of its terms."""

_TINY = 1e-300
_NEIGHBOURS = 12
_PEERS = 8
_CHEAP_PAIRS = 1 << 23
_HELD_ROWS_PER_COLUMN = 8
# Points whose thickness is below this share of their length cost the solvers too many of their digits.
_THIN = 1e-3


@dataclass(frozen=True)
class Trial:
    """A solution to test.

    Attributes
    ----------
    allowance
        The violation that is let pass.
    thorough
        Whether to test every row, or only the likely ones.
    held
        The columns that the solver holds. The others are idle, and their values mean nothing.
    scale
        A positive factor on the class's constants.
    """

    x: Floats
    allowance: float
    thorough: bool
    expired: Expired
    held: Indices
    scale: float = 1.0


class Family(ABC):
    """Rows of one kind, for one layer.

    Attributes
    ----------
    spare_rounds
        For how many rounds in a row a slack one is kept.
    """

    spare_rounds = 0

    @property
    def generates(self) -> bool:
        """Whether `violated` would find a row again, if it were taken out."""
        return True

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """At most how many rows there are, and how many entries."""

    @abstractmethod
    def everything(self) -> Batch:
        """All the rows."""

    @abstractmethod
    def named(self, keys: Indices) -> Batch:
        """The rows with these keys, which ascend and are less than the number in `size`."""

    def unblended(self, multipliers: Multipliers) -> Multipliers:
        """The same sum of rows, in terms of those that `named` can write."""
        return multipliers

    @abstractmethod
    def seed(self) -> Batch:
        """The rows to start from."""

    @abstractmethod
    def violated(self, trial: Trial) -> Batch:
        """Some of the most violated rows. After a thorough test, none means that there are none."""


@dataclass(frozen=True, eq=False)
class Listed(Family):
    """Rows that are given in full. If `lazy` and they far outnumber their columns, they are still added as needed."""

    rows: Batch
    lazy: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows.terms.row)

    def everything(self) -> Batch:
        return self.rows

    def named(self, keys: Indices) -> Batch:
        return self.rows.where(np.isin(self.rows.keys, keys))

    @cached_property
    def generates(self) -> bool:
        return self.lazy and len(self.rows) > _HELD_ROWS_PER_COLUMN * len(np.unique(self.rows.terms.column))

    def seed(self) -> Batch:
        if not self.generates:
            return self.rows
        room = np.minimum(np.abs(self.rows.lower), np.abs(self.rows.upper))
        return self._leading(-room, room < np.inf, 4)

    def violated(self, trial: Trial) -> Batch:
        if not self.generates:
            return NO_ROWS
        rows = self.rows
        row, column, entry = rows.terms
        level = np.bincount(row, entry * trial.x[column], len(rows)) - rows.centre
        excess = np.maximum(level - trial.scale * rows.upper, trial.scale * rows.lower - level)
        return self._leading(excess, excess > trial.allowance, 2)

    def _leading(self, merit: Floats, eligible: Flags, count: int) -> Batch:
        """The `count` eligible rows of highest merit in each column."""
        row, column, _ = self.rows.terms.of_rows(eligible)
        order = np.lexsort((-merit[row], column))
        rank = np.arange(len(order)) - np.searchsorted(column[order], column[order])
        # A row without entries is in no column, but can still be impossible.
        keep = eligible & (np.bincount(row, minlength=len(merit)) == 0)
        keep[row[order[rank < count]]] = True
        return self.rows.where(keep)


class SpanRows(Family):
    """|value_p − basis_p · w| ≤ tolerance_p at each point p, with the weights w as variables."""

    generates = False

    def __init__(self, name: str, columns: Columns, values: Values, basis: Basis) -> None:
        self.values = values
        self.basis = basis
        self._sizes = np.maximum(basis.values.max(axis=0), -basis.values.min(axis=0))
        self.weights = columns.add(name, len(self._sizes), units=1 / np.where(self._sizes > 0, self._sizes, 1.0))

    @property
    def size(self) -> tuple[int, int]:
        return len(self.values), len(self.values) + self.basis.values.size

    def named(self, keys: Indices) -> Batch:
        basis = self.basis.values[keys]
        tolerance = self.basis.tolerance[keys]
        row, column = np.nonzero(basis)
        terms = [self.values.terms(keys), Terms(row, self.weights[column], -basis[row, column])]
        return Batch.of(terms, keys, -tolerance, tolerance, -self.values.constant[keys])

    def everything(self) -> Batch:
        return self.named(np.arange(len(self.values)))

    def seed(self) -> Batch:
        return self.everything()

    def violated(self, trial: Trial) -> Batch:
        return NO_ROWS

    def intervals(self, trial: Trial) -> tuple[Floats, Floats]:
        """The least and the most that the trial's weights allow each point's column."""
        weights = trial.x[self.weights]
        centres = self.basis.values @ weights - self.values.constant
        room = trial.scale * self.basis.tolerance + trial.allowance + ROUNDING * (self._sizes @ np.abs(weights))
        return centres - room, centres + room


class PairFamily(Family):
    """A row for each head k and each tail j, on the difference between their values."""

    seeds = 1

    def __init__(self, heads: Values, tails: Values, metric: Metric | None) -> None:
        self.heads = heads
        self.tails = tails
        self._metric = metric
        self._among_themselves = heads.points is tails.points

    @abstractmethod
    def rows(self, k: Indices, j: Indices) -> Batch:
        """The rows of these pairs, less those that say nothing."""

    @property
    def size(self) -> tuple[int, int]:
        pairs = len(self.heads) * len(self.tails)
        return pairs, pairs + len(self.heads) * len(self.tails.columns)

    def everything(self) -> Batch:
        heads, tails = np.arange(len(self.heads)), np.arange(len(self.tails))
        parts = (heads[part] for part in chunks(len(heads), len(tails)))
        return Batch.join([self.rows(np.repeat(k, len(tails)), np.tile(tails, len(k))) for k in parts])

    def named(self, keys: Indices) -> Batch:
        return self.rows(*np.divmod(keys, len(self.tails)))

    @cached_property
    def _near(self) -> Indices:
        """Each head's nearest tails. Queries crowd together, so its nearest anchors are listed as well."""
        count = max(_NEIGHBOURS, 2 * self.seeds)
        near = neighbours(self._metric, self.heads.points, self.tails.points[: self.tails.anchors], count)
        if not self._among_themselves:
            return near
        return np.hstack([near, neighbours(self._metric, self.heads.points, self.tails.points, count)])

    def seed(self) -> Batch:
        """Rows from each query to its nearest anchors, which is nearly the whole of the envelope."""
        k = np.arange(self.heads.anchors, len(self.heads))
        near = self._near[k, : self.seeds]
        return self.rows(np.repeat(k, near.shape[1]), near.ravel())

    def _differences(self, k: Indices, j: Indices, lower: Floats | float, upper: Floats | float, *more: Terms) -> Batch:
        """lower ≤ head_k − tail_j + more ≤ upper."""
        terms = [self.heads.terms(k), self.tails.terms(j).times(-1), *more]
        with np.errstate(over="ignore"):
            centre = self.tails.constant[j] - self.heads.constant[k]
        batch = Batch.of(terms, k * len(self.tails) + j, lower, upper, centre, self.tails.sources[j])
        says_something = ((batch.lower > -np.inf) | (batch.upper < np.inf)) & np.isfinite(centre)
        return batch.where(says_something & (k != j) if self._among_themselves else says_something)


class CostRows(PairFamily):
    """head_k − tail_j ≤ c(z_k, x_j)."""

    def __init__(self, cost: Cost, heads: Values, tails: Values, kept_pairs: float) -> None:
        super().__init__(heads, tails, cost.measured_in)
        self._cost = cost
        self._search = LowestSum(cost, heads.points, tails.points, kept_pairs)
        self._chosen = np.zeros(len(heads), np.intp)

    def rows(self, k: Indices, j: Indices) -> Batch:
        if not len(k):
            return NO_ROWS
        return self._differences(k, j, -np.inf, self._cost.paired(self.heads.points[k], self.tails.points[j]))

    def everything(self) -> Batch:
        batches = []
        for part in chunks(len(self.heads), len(self.tails)):
            costs = self._cost.matrix(self.heads.points[part], self.tails.points)
            k, j = np.nonzero(costs < np.inf)
            batches.append(self._differences(k + part.start, j, -np.inf, costs[k, j]))
        return Batch.join(batches)

    def lowest(self, x: Floats, expired: Expired, scale: float = 1.0) -> tuple[Floats, Indices]:
        """The most that the tails at `x` allow each head, and the tail that sets it."""
        sums, chosen = self._search(self.tails.at(x) / scale, expired)
        return sums * scale, chosen

    def nearest(self, x: Floats) -> tuple[Floats, Indices]:
        """What the nearest tail at `x` allows each head, and that tail. It takes no search over costs."""
        chosen = neighbours(self._metric, self.heads.points, self.tails.points, 1)[:, 0]
        with np.errstate(over="ignore"):
            return self.tails.at(x)[chosen] + self._cost.paired(self.heads.points, self.tails.points[chosen]), chosen

    @cached_property
    def _near_costs(self) -> Floats:
        k = np.repeat(np.arange(len(self._near)), self._near.shape[1])
        return self._cost.paired(self.heads.points[k], self.tails.points[self._near.ravel()]).reshape(self._near.shape)

    @cached_property
    def _peers(self) -> Indices:
        return neighbours(self._metric, self.heads.points, self.heads.points, _PEERS)

    def _likely_lowest(self, tails: Floats, scale: float) -> tuple[Floats, Indices]:
        """Like `lowest`, among each head's nearest tails and the last choices of the heads around it."""
        each = np.arange(len(self.heads))
        sums = tails[self._near] + scale * self._near_costs
        allowed = sums.min(axis=1)
        chosen = self._near[each, sums.argmin(axis=1)]
        for offered in np.vstack([chosen[self._peers.T], self._chosen[self._peers.T]]):
            sums = tails[offered] + scale * self._cost.paired(self.heads.points, self.tails.points[offered])
            chosen = np.where(sums < allowed, offered, chosen)
            allowed = np.minimum(allowed, sums)
        return allowed, chosen

    def violated(self, trial: Trial) -> Batch:
        heads, tails = self.heads.at(trial.x), self.tails.at(trial.x)
        if trial.thorough or (not self._among_themselves and len(heads) * len(tails) <= _CHEAP_PAIRS):
            allowed, chosen = self.lowest(trial.x, trial.expired, trial.scale)
        elif not self._among_themselves:
            with np.errstate(over="ignore"):
                allowed, chosen = self._likely_lowest(tails, trial.scale)
        else:
            # The steepest pair cuts deeper than the most violated one, which is mostly just the farthest.
            costs = trial.scale * self._near_costs
            each = np.arange(len(heads))
            sums = tails[self._near] + costs
            with np.errstate(all="ignore"):
                steepness = np.nan_to_num((heads[:, None] - sums - trial.allowance) / np.abs(costs), nan=-np.inf)
            best = steepness.argmax(axis=1)
            allowed = sums[each, best]
            chosen = self._near[each, best]
        self._chosen = chosen
        rounding = ROUNDING * (np.abs(heads) + np.abs(tails[chosen]))
        k = np.flatnonzero(heads > allowed + trial.allowance + rounding)
        return self.rows(k, chosen[k])


class TangentRows(PairFamily):
    """below · d² ≤ head_k + g_k·(x_j − z_k) − tail_j ≤ above · d², with a gradient g_k at each head.

    d is the distance from z_k to x_j, and offsets are in the metric's weighted coordinates. Points of two
    labels give no row. Where both limits are finite, below = −above. A `limit` holds for each coordinate of the
    gradients, which must then stay those of the metric.
    """

    def __init__(
        self,
        name: str,
        columns: Columns,
        heads: Values,
        tails: Values,
        metric: Norm,
        below: float,
        above: float,
        *,
        limit: float = np.inf,
    ) -> None:
        super().__init__(heads, tails, metric)
        self._below, self._above = below, above
        scales = metric.scales(tails.points)
        numeric = (scales > 0) & (scales < np.inf)
        labelled = scales == np.inf
        z, x = metric.coordinates(heads.points), metric.coordinates(tails.points)
        self._z, self._x = ((each - x[0])[:, numeric] * scales[numeric] for each in (z, x))
        self._given = z[:, numeric], x[:, numeric], scales[numeric]
        # Convexity is the same in any affine coordinates.
        convexity = limit == np.inf and (below, above) in ((-np.inf, 0), (0, np.inf))
        self._axes = _rounder_axes(self._x, x[0, numeric] * scales[numeric]) if convexity else None
        if self._axes is not None:
            self._z, self._x = self._z @ self._axes, self._x @ self._axes
        labels = np.unique(np.concatenate([z, x])[:, labelled], axis=0, return_inverse=True)[1].ravel()
        self._labels = (labels[: len(z)], labels[len(z) :]) if labelled.any() else None
        spans = np.ptp(np.concatenate([self._z, self._x]), axis=0)
        if self._axes is not None:
            spans[:] = spans.max()
        units = np.tile(1 / np.where(spans > 0, spans, 1.0), len(z))
        self.gradients = columns.add(name, self._z.size, -limit, limit, units).reshape(self._z.shape)
        self.seeds = self._z.shape[1] + 2

    @property
    def size(self) -> tuple[int, int]:
        pairs, entries = super().size
        return pairs, entries + pairs * self._z.shape[1]

    def rows(self, k: Indices, j: Indices) -> Batch:
        if self._labels is not None:
            alike = self._labels[0][k] == self._labels[1][j]
            k, j = k[alike], j[alike]
        offsets = self._offsets(k, j)
        squares = (offsets**2).sum(axis=1)
        slope = Terms(np.repeat(np.arange(len(k)), offsets.shape[1]), self.gradients[k].ravel(), offsets.ravel())
        below, above = (bend if abs(bend) == np.inf else bend * squares for bend in (self._below, self._above))
        return self._differences(k, j, below, above, slope)

    def _offsets(self, k: Indices, j: Indices) -> Floats:
        # The centred coordinates have lost the digits that tell near twins apart.
        z, x, scales = self._given
        offsets: Floats = (x[j] - z[k]) * scales
        return offsets if self._axes is None else offsets @ self._axes

    def violated(self, trial: Trial) -> Batch:
        return self._violated_at(np.arange(len(self.heads)), trial)

    def _violated_at(self, heads: Indices, trial: Trial) -> Batch:
        """For each head, the pair that bends most. That cuts deeper than the most violated, which is mostly far."""
        gradients = trial.x[self.gradients]
        tails = self.tails.at(trial.x)
        levels = self.heads.at(trial.x)
        heights = levels - np.einsum("kc,kc->k", gradients, self._z)
        # A tail far above every head, as under a huge slack, is near no limit, and its rounding does not count.
        size = np.abs(np.minimum(tails, levels.max())).max()
        allowance = trial.allowance + ROUNDING * (size + np.abs(gradients) @ np.abs(self._x).max(axis=0))
        silent = tails == np.inf
        tails = np.where(silent, 0.0, tails)
        every = trial.thorough or len(heads) * len(tails) <= _CHEAP_PAIRS
        # One product gives head_k + g_k·(x_j − z_k) − tail_j.
        planes = np.column_stack([gradients, heights, np.ones(len(heights))])
        lifted = np.column_stack([self._x, np.ones(len(tails)), -tails])
        worst = np.zeros(len(heights), np.intp)
        bends = np.zeros(len(heights))
        for piece in chunks(len(heads), 4 * len(tails) if every else self._near.shape[1] * lifted.shape[1]):
            if trial.expired():
                break
            part = heads[piece]
            if every:
                j = np.arange(len(tails))[None]
                level = planes[part] @ lifted.T
                squares = cdist(self._z[part], self._x, "sqeuclidean")
            else:
                j = self._near[part]
                level = np.einsum("kc,kjc->kj", planes[part], lifted[j])
                squares = ((self._x[j] - self._z[part, None]) ** 2).sum(axis=2)
            if self._labels is not None:
                squares[self._labels[0][part, None] != self._labels[1][j]] = np.inf
            if silent.any():
                squares[np.broadcast_to(silent[j], squares.shape)] = np.inf
            excess = level if self._below == -np.inf else -level if self._above == np.inf else np.abs(level, out=level)
            excess -= allowance[part, None] + _TINY
            with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
                excess /= squares
            each = np.arange(len(excess))
            best = excess.argmax(axis=1)
            worst[part] = np.broadcast_to(j, excess.shape)[each, best]
            bends[part] = excess[each, best]
        k = np.flatnonzero(bends > trial.scale * min(self._above, -self._below))
        return self.rows(k, worst[k])


def _rounder_axes(points: Floats, origin: Floats) -> Floats | None:
    """A change of coordinates (d, d) that gives a thin cloud of `points` (N, d) some body, or None if it needs none.

    A log that hardly explores lies close to the policy's graph, and the gradients across that would be huge.
    """
    spans = np.ptp(points, axis=0)
    spans[spans == 0] = 1.0
    if not 1 < len(spans) < len(points):
        return None
    _, widths, directions = np.linalg.svd(points / spans, full_matrices=False)
    # A width that is only the coordinates' rounding must stay as small as it is.
    rounding = ROUNDING * (1 + np.abs(origin) / spans).max()
    thin = (rounding * widths[0] < widths) & (widths < _THIN * widths[0])
    if not thin.any():
        return None
    axes: Floats = directions.T / spans[:, None] * np.divide(widths[0], widths, out=np.ones(len(widths)), where=thin)
    return axes

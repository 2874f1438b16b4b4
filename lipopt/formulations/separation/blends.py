"""Tangent rows without their gradients, as blends of values.

A blend is a sum of one head's tangent rows, with shares λ for which its gradient cancels. With u_j = x_j − x_p,

    convex:    Σ λ_j (value_p − value_j)  ≤ 0                        where Σ λ_j u_j = 0 and λ ≥ 0,
    smooth:   |Σ λ_j (value_p − value_j)| ≤ bend · Σ |λ_j| ‖u_j‖²    where Σ λ_j u_j = 0.

If the gradient has a limit, a blend may miss its head and pay for the miss at that slope. By Farkas' lemma these rows
allow the same values as the tangent rows do, in a program with far fewer variables and pivots.
"""

import numpy as np

from lipopt._utils.arrays import Floats, Indices, times
from lipopt.certificates.duality.certificate import Multipliers
from lipopt.formulations.building.highs import SMALLEST_ENTRY
from lipopt.formulations.building.rows import NO_ROWS, Batch, Columns, Terms, Values
from lipopt.formulations.separation.blend_search import UNFILLED, Blends, Cloud, Leeway, Scratch, find_blends
from lipopt.formulations.separation.families import ROUNDING, TangentRows, Trial
from lipopt.formulations.separation.oracle import chunks
from lipopt.geometry.metrics import Norm

# A round with fewer blends than this is cheap, and takes them all.
_FEW_BLENDS = 200


class BlendRows(TangentRows):
    """Tangent rows among a set of points, generated as blends.

    A point whose blend is lost in rounding gets its gradient and tangent rows after all. The bend and the
    gradient's limit do not follow a free scale.
    """

    # If slack blends went at once, the solution would swing from round to round.
    spare_rounds = 1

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
        super().__init__(name, columns, heads, tails, metric, below, above, limit=limit)
        self._columns = columns
        self._limit = limit
        self._bend = min(above, -below)
        self._two_sided = below == -above
        # Concavity is the convexity of minus the values.
        self._sign = 1.0 if above < np.inf else -1.0
        self._units = columns.units[self.gradients[0]]
        self._found = Blends.blank(len(self._units), len(heads))
        self._keys: dict[bytes, int] = {}
        # For each blend's key, its shares of the tangent rows.
        self._parts: dict[int, Multipliers] = {}

    def seed(self) -> Batch:
        self._columns.idle[self.gradients] = True
        return NO_ROWS

    def violated(self, trial: Trial) -> Batch:
        values = self._sign * self.heads.at(trial.x)
        allowance = trial.allowance + ROUNDING * np.abs(values).max()
        lacking = self._search(values, allowance, trial)
        k = np.flatnonzero(lacking > 0)
        if len(k) > _FEW_BLENDS and not trial.thorough:
            # The deeper half moves the solution so far that the other would cost pivots for nothing.
            k = k[lacking[k] >= np.median(lacking[k])]
        tails, shares = self._tails(k)
        room = self._room(k, tails, shares)
        rises = np.einsum("kj,kj->k", shares, values[k, None] - values[tails])
        sound = rises > room + allowance / 2
        lost = np.append(np.flatnonzero(np.isnan(lacking)), k[~sound])
        blends = self._blends(k[sound], tails[sound], shares[sound], room[sound])
        return Batch.join([blends, self._violated_at(lost, trial)])

    def unblended(self, multipliers: Multipliers) -> Multipliers:
        blended = multipliers.keys < 0
        keys = [multipliers.keys[~blended]]
        values = [multipliers.values[~blended]]
        for key, value in zip(multipliers.keys[blended].tolist(), multipliers.values[blended], strict=True):
            keys.append(self._parts[key].keys)
            values.append(value * self._parts[key].values)
        whole = Multipliers(np.concatenate(keys), np.concatenate(values))
        # The empty places of a blend name no row.
        used = whole.values != 0
        return Multipliers(whole.keys[used], whole.values[used])

    def _search(self, values: Floats, allowance: float, trial: Trial) -> Floats:
        """Find each head's deepest blend, and return the bend that it lacks."""
        count, dims = self._x.shape
        labels = np.zeros(count, np.intp) if self._labels is None else self._labels[0].astype(np.intp)
        cloud = Cloud(np.ascontiguousarray((self._x * self._units).T), values, labels)
        slopes = self._limit / self._units
        leeway = Leeway(self._bend, self._two_sided, allowance, 1 / self._units, slopes)
        scratch = Scratch.blank(dims, count, self._near.shape[1])
        planes = self._found.planes
        # Only a gradient that fitted is a good start.
        planes[planes[:, -1] != 0] = 0.0
        for part in chunks(count, count // 64):
            if trial.expired():
                break
            find_blends(np.arange(count)[part], cloud, self._near, leeway, self._found, scratch)
        return planes[:, -1]

    def _tails(self, k: Indices) -> tuple[Indices, Floats]:
        """The tails of these heads' blends, and shares whose sizes add up to 1. The head stands in an empty place."""
        corners = self._found.corners[k]
        is_tail = (corners < len(self.tails)) & (corners != k[:, None])
        shares = np.where(is_tail, self._found.shares[k], 0.0)
        with np.errstate(invalid="ignore"):
            shares /= shares.sum(axis=1, keepdims=True)
        held = shares > SMALLEST_ENTRY
        return np.where(held, corners, k[:, None]), np.where(held, self._found.sides[k] * shares, 0.0)

    def _room(self, k: Indices, tails: Indices, shares: Floats) -> Floats:
        """The limit of each blend. It is infinite for one that misses its head, if the gradient has no limit."""
        offsets = self._offsets(k[:, None], tails)
        misses = np.abs(np.einsum("kj,kjc->kc", shares, offsets))
        if self._limit == np.inf:
            # So small a miss is the shares' rounding.
            misses[misses * self._units <= 10 * SMALLEST_ENTRY] = 0.0
        squares: Floats = np.einsum("kj,kjc->k", np.abs(shares), offsets**2)
        return self._bend * squares + times(self._limit, misses.sum(axis=1))

    def _keys_of(self, k: Indices) -> Indices:
        """A blend's head and corners settle its shares. Tangent rows have the keys from 0 up."""
        corners = np.where(self._found.shares[k] > 0, self._found.corners[k], UNFILLED)
        names = np.column_stack([k, np.sort(corners)])
        return np.array([self._keys.setdefault(name.tobytes(), ~len(self._keys)) for name in names], np.intp)

    def _blends(self, k: Indices, tails: Indices, shares: Floats, room: Floats) -> Batch:
        if self._two_sided:
            # One row holds a blend and its negative, which halves the pivots. Its last tail's share is positive.
            last = np.where(shares != 0, tails, UNFILLED).argmax(axis=1, keepdims=True)
            shares = shares * np.sign(np.take_along_axis(shares, last, axis=1))
        shares = self._sign * shares
        keys = self._keys_of(k)
        for key, rows, weights in zip(keys.tolist(), k[:, None] * len(self.tails) + tails, shares, strict=True):
            self._parts.setdefault(key, Multipliers(rows, weights))
        points = np.column_stack([k, tails])
        entries = np.column_stack([shares.sum(axis=1), -shares])
        terms = Terms(
            np.repeat(np.arange(len(k)), points.shape[1]), self.heads.columns[points].ravel(), entries.ravel()
        )
        centre = -(entries * self.heads.constant[points]).sum(axis=1)
        return Batch.of([terms], keys, -room if self._two_sided else -np.inf, room, centre)

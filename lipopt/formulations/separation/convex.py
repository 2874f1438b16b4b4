"""Convexity without gradients: no value lies above a blend of the others that is centred on its point.

    value_p ≤ Σ λ_j value_j    whenever    λ ≥ 0,  Σ λ_j = 1  and  Σ λ_j x_j = x_p.

Such a row is the sum of p's tangent rows with the weights λ, in which its gradient cancels. These rows allow the same
values as the tangent rows do, in a program with far fewer variables and pivots.
"""

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel
from lipopt.certificates.duality.certificate import Multipliers
from lipopt.formulations.building.highs import SMALLEST_ENTRY
from lipopt.formulations.building.rows import NO_ROWS, Batch, Columns, Terms, Values
from lipopt.formulations.separation.families import ROUNDING, TangentRows, Trial
from lipopt.formulations.separation.oracle import chunks
from lipopt.geometry.metrics import Norm

_UNFILLED = -1
_MET = 0
_ABOVE = 1
_UNSURE = 2
_PIVOT = 1e-9
_PIVOTS_PER_CORNER = 30


class HullRows(TangentRows):
    """One-sided tangent rows among a set of points, generated as blends.

    A point whose blend is lost in rounding gets its gradient and tangent rows after all.
    """

    # Slack blends stay. Without them the solution swings from round to round, through nearly singular bases.
    generates = False

    def __init__(
        self, name: str, columns: Columns, heads: Values, tails: Values, metric: Norm, below: float, above: float
    ) -> None:
        super().__init__(name, columns, heads, tails, metric, below, above)
        self._columns = columns
        self._sign = 1.0 if above == 0 else -1.0
        self._placed = self._x * columns.units[self.gradients[0]]
        self._groups = np.zeros(len(heads), np.intp) if self._labels is None else self._labels[0].astype(np.intp)
        self._slopes = np.zeros(self._x.shape)
        self._keys: dict[bytes, int] = {}
        # For each blend's key, its shares of the tangent rows.
        self._parts: dict[int, Multipliers] = {}

    def seed(self) -> Batch:
        self._columns.idle[self.gradients] = True
        return NO_ROWS

    def violated(self, trial: Trial) -> Batch:
        values = self._sign * self.heads.at(trial.x)
        count, dims = self._placed.shape
        corners = np.zeros((count, dims + 1), np.intp)
        shares = np.zeros((count, dims + 1))
        verdicts = np.full(count, _MET)
        allowance = trial.allowance + ROUNDING * np.abs(values).max()
        given = self._placed, values, self._groups, self._near, trial.thorough, allowance
        for part in chunks(count, count // 64 if trial.thorough else 1):
            if trial.expired():
                break
            found = self._slopes, corners, shares, verdicts
            _lowest_blends(np.arange(count)[part], *given, *found, np.zeros((dims + 4, dims + 1)))
        k = np.flatnonzero(verdicts == _ABOVE)
        corners = corners[k]
        shares = np.where(shares[k] > SMALLEST_ENTRY, shares[k], 0.0)
        misses = np.einsum("kj,kjc->kc", shares, self._placed[corners] - self._placed[k, None])
        rises = np.einsum("kj,kj->k", shares, values[k, None] - values[corners])
        sound = (np.abs(misses).max(axis=1, initial=0.0) <= 10 * SMALLEST_ENTRY) & (rises > allowance / 2)
        verdicts[k[~sound]] = _UNSURE
        tangents = self._violated_at(np.flatnonzero(verdicts == _UNSURE), trial)
        return Batch.join([self._blends(k[sound], corners[sound], shares[sound]), tangents])

    def unblended(self, multipliers: Multipliers) -> Multipliers:
        blended = multipliers.keys < 0
        keys = [multipliers.keys[~blended]]
        values = [multipliers.values[~blended]]
        for key, value in zip(multipliers.keys[blended].tolist(), multipliers.values[blended], strict=True):
            keys.append(self._parts[key].keys)
            values.append(value * self._parts[key].values)
        return Multipliers(np.concatenate(keys), np.concatenate(values))

    def _blends(self, k: Indices, corners: Indices, shares: Floats) -> Batch:
        points = np.column_stack([k, corners])
        entries = self._sign * np.column_stack([shares.sum(axis=1), -shares])
        terms = Terms(
            np.repeat(np.arange(len(k)), points.shape[1]), self.heads.columns[points].ravel(), entries.ravel()
        )
        # Tangent rows have the keys from 0 up.
        names = np.column_stack([k, np.sort(np.where(shares > 0, corners, _UNFILLED))])
        keys = np.array([self._keys.setdefault(name.tobytes(), ~len(self._keys)) for name in names], np.intp)
        tangents = k[:, None] * len(self.tails) + corners
        real = (shares > 0) & (corners != k[:, None])
        for key, rows, weights, used in zip(keys.tolist(), tangents, self._sign * shares, real, strict=True):
            self._parts.setdefault(key, Multipliers(rows[used], weights[used]))
        return Batch.of([terms], keys, upper=0.0, centre=-(entries * self.heads.constant[points]).sum(axis=1))


@kernel
def _lowest_blends(
    heads: Indices,
    x: Floats,
    values: Floats,
    groups: Indices,
    near: Indices,
    thorough: bool,
    allowance: float,
    slopes: Floats,
    corners: Indices,
    shares: Floats,
    verdicts: Indices,
    scratch: Floats,
) -> None:
    """For each head, minimise the value of a blend by the simplex method, starting from the head alone.

    The plane through the corners is the dual solution. It starts with the head's last `slopes`, which it keeps along
    any direction that has no corner yet. Near points are tried first, and the rest if those leave the head on the hull.
    """
    dims = x.shape[1]
    inverse = scratch[: dims + 1]
    plane = scratch[dims + 1]
    column = scratch[dims + 2]
    nudges = scratch[dims + 3]
    for head in heads:
        corner = corners[head]
        share = shares[head]
        for i in range(dims + 1):
            for c in range(dims + 1):
                inverse[i, c] = i == c
            corner[i] = _UNFILLED
            share[i] = 0.0
            nudges[i] = 1.0
            plane[i] = slopes[head, i] if i < dims else 0.0
        corner[dims] = head
        share[dims] = 1.0
        verdicts[head] = _UNSURE
        for _ in range(_PIVOTS_PER_CORNER * (dims + 1)):
            entering, depth = _UNFILLED, -allowance / 4
            for j in near[head]:
                height = _height(x, values, plane, head, j)
                if height < depth and groups[j] == groups[head]:
                    entering, depth = j, height
            if entering == _UNFILLED and thorough and plane[dims] >= -allowance:
                for j in range(len(x)):
                    height = _height(x, values, plane, head, j)
                    if height < depth and groups[j] == groups[head]:
                        entering, depth = j, height
            if entering == _UNFILLED:
                verdicts[head] = _ABOVE if plane[dims] < -allowance else _MET
                break
            for i in range(dims + 1):
                column[i] = inverse[i, dims]
                for c in range(dims):
                    column[i] += inverse[i, c] * (x[entering, c] - x[head, c])
            out = _leaving(corner, share, nudges, column)
            if out == _UNFILLED:
                break
            step = share[out] / column[out]
            nudge = nudges[out] / column[out]
            for c in range(dims + 1):
                inverse[out, c] /= column[out]
                plane[c] += depth * inverse[out, c]
            for i in range(dims + 1):
                if i != out:
                    share[i] = max(share[i] - step * column[i], 0.0) if corner[i] != _UNFILLED else 0.0
                    nudges[i] -= nudge * column[i]
                    for c in range(dims + 1):
                        inverse[i, c] -= column[i] * inverse[out, c]
            filled = corner[out] == _UNFILLED
            corner[out] = entering
            share[out] = step
            nudges[out] = nudge
            if filled:
                for i in range(dims + 1):
                    nudges[i] = 1 / (i + 1.37)
        for c in range(dims):
            slopes[head, c] = plane[c] if verdicts[head] == _MET else 0.0


@inlined
def _height(x: Floats, values: Floats, plane: Floats, head: int, point: int) -> float:
    """How far a point's value is above the plane, whose last entry is its own height over the head's value."""
    height = values[point] - values[head] - plane[x.shape[1]]
    for c in range(x.shape[1]):
        height -= plane[c] * (x[point, c] - x[head, c])
    return float(height)


@inlined
def _leaving(corner: Indices, share: Floats, nudges: Floats, column: Floats) -> int:
    """An unfilled place if one will do, or else the corner whose share runs out first. `nudges` break ties."""
    out, largest = _UNFILLED, SMALLEST_ENTRY
    for i in range(len(corner)):
        if corner[i] == _UNFILLED and abs(column[i]) > largest:
            out, largest = i, abs(column[i])
    if out != _UNFILLED:
        return out
    least = np.inf
    tie = np.inf
    for i in range(len(corner)):
        if corner[i] != _UNFILLED and column[i] > _PIVOT:
            ratio = share[i] / column[i]
            nudge = nudges[i] / column[i]
            if ratio < least or (ratio == least and nudge < tie):
                out = i
                least = ratio
                tie = nudge
    return out

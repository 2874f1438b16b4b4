"""The narrowest slopes of one output that every pair of rows allows, by a linear program with generated rows.

With middles m and radii ρ, rows i and j with one label demand

    y_i − y_j ≤ m·(x_i − x_j) + ρ·|x_i − x_j| + 2 (the output's error + (|m| + ρ)·the inputs' errors).

The program minimises Σ ρ in standard deviations of the inputs. One envelope search finds each row's worst partner.
"""

import itertools
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.runtime import Runtime
from lipopt.errors import AssumptionError, SolverError
from lipopt.geometry.metrics import Manhattan
from lipopt.geometry.points import Points
from lipopt.rules.pairwise import MetricCost
from lipopt.search.kdtree.search import TreeSearch

# The program's radii are raised by this part, and by this much in its own units, which spares the last rounds and
# covers the solver's tolerance.
_RELATIVE_ROOM = 0.005
_ABSOLUTE_ROOM = 1e-6
# Among middles that fit equally well, as under declared noise, this cost picks those nearest to least squares.
_TILT_COST = 1e-3
# Pairs added in one round. More make each program slower, and fewer need more searches.
_NEW_PAIRS = 60
# The first rounds, whose slopes are far off, search only about this many rows.
_FIRST_ROWS = 2000
_MOST_ROUNDS = 200
# Errors of less than this, in deviations, are rounding: they do not tell two rows with the same inputs apart.
_ROUNDING_SPAN = 1e-4
_METRIC = Manhattan()
_COST = MetricCost(_METRIC, (1.0, 1.0))


class Ranges(NamedTuple):
    """The slope along input j lies within `radii[j]` of `middles[j]`."""

    middles: Floats
    radii: Floats

    def hull(self, other: "Ranges") -> "Ranges":
        low = np.minimum(self.middles - self.radii, other.middles - other.radii)
        high = np.maximum(self.middles + self.radii, other.middles + other.radii)
        return Ranges((low + high) / 2, (high - low) / 2)


class Rows(NamedTuple):
    """Rows of a log, with one output.

    Attributes
    ----------
    numbers : (m,)
        Their places in the log.
    labels : (m,)
        A number for each action label. Rows with different labels are never compared.
    inputs : (m, d)
    outputs : (m,)
    """

    numbers: Indices
    labels: Indices
    inputs: Floats
    outputs: Floats

    def take(self, which: Indices | slice) -> "Rows":
        return Rows(*(array[which] for array in self))  # type: ignore[arg-type]

    def negated(self) -> "Rows":
        return self._replace(outputs=-self.outputs)


class Output(NamedTuple):
    """One coordinate of the next state, or the reward, as a function of the inputs.

    Attributes
    ----------
    error : float
    input_errors, periods : (d,)
        A period is 0 where an input has none.
    turns : (d,)
        1 for the periodic input that this output continues, and otherwise 0.
    """

    name: str
    error: float
    input_errors: Floats
    periods: Floats
    turns: Floats

    def allowance(self, ranges: Ranges) -> float:
        """How far a row can be from the function at its logged inputs."""
        return float(self.error + (np.abs(ranges.middles) + ranges.radii) @ self.input_errors)

    def repeated(self, rows: Rows) -> Rows:
        """`rows`, and their copies one period away along any of the periodic inputs."""
        shifts = np.array(list(itertools.product(*({0.0, each, -each} for each in self.periods.tolist()))))
        copies = rows.take(np.tile(np.arange(len(rows.numbers)), len(shifts)))
        moved = shifts.repeat(len(rows.numbers), axis=0)
        return copies._replace(inputs=copies.inputs + moved, outputs=copies.outputs + moved @ self.turns)


class Conflicts(NamedTuple):
    """Pairs of rows that some ranges do not allow: the rows, and the first's `offsets` and `rises` from the second."""

    rows: Indices
    offsets: Floats
    rises: Floats


def conflicts(output: Output, ranges: Ranges, rows: Rows, anchors: Rows, runtime: Runtime) -> Conflicts:
    """Each of `rows` that lies above the limit that the `anchors` set for it, with the anchor that sets it."""
    anchors = output.repeated(anchors)
    origin = anchors.inputs[0]
    heights = anchors.outputs - (anchors.inputs - origin) @ ranges.middles
    partners = np.full(len(rows.numbers), -1)
    for label in np.intersect1d(rows.labels, anchors.labels):
        asking = np.flatnonzero(rows.labels == label)
        offered = np.flatnonzero(anchors.labels == label)
        queries = Points((rows.inputs[asking] - origin) * ranges.radii, len(origin))
        points = Points((anchors.inputs[offered] - origin) * ranges.radii, len(origin))
        # An anchor that sets no limit below the row's own output is of no interest, which prunes the search.
        ceilings = rows.outputs[asking] - (rows.inputs[asking] - origin) @ ranges.middles
        ceilings -= 2 * output.allowance(ranges)
        best = TreeSearch(_METRIC, points, queries, runtime).find(_COST, queries, frozen(heights[offered]), ceilings, 1)
        found = best.costs[:, 0] < np.inf
        partners[asking[found]] = offered[best.anchors[found, 0]]
    first = rows.take(np.flatnonzero(partners >= 0))
    second = anchors.take(partners[partners >= 0])
    pairs = np.column_stack([first.numbers, second.numbers])
    return Conflicts(pairs, first.inputs - second.inputs, first.outputs - second.outputs)


class SlopeProgram:
    """The program of one output. It keeps its pairs, so a fit to more rows starts from the fit to fewer.

    It is posed on what least squares leaves of the output, so that a nearly linear system is well conditioned.
    """

    def __init__(self, output: Output, rows: Rows, runtime: Runtime) -> None:
        self._output = output
        self._runtime = runtime
        self._deviations = rows.inputs.std(axis=0)
        standardised = within_labels(rows.inputs, rows.labels) / self._deviations
        centred = within_labels(rows.outputs[:, None], rows.labels)[:, 0]
        linear = np.linalg.lstsq(standardised, centred, rcond=None)[0]
        self._linear = linear / self._deviations
        self._ranges = Ranges(self._linear, np.zeros(len(linear)))
        self._unit = max((centred - standardised @ linear).std(), output.allowance(self._ranges)) or 1.0
        self._matrix = np.zeros((0, 3 * len(linear)))
        self._demands = np.zeros(0)

    def fit(self, rows: Rows) -> Ranges:
        """Ranges that every pair of `rows` obeys, within a small part of the narrowest."""
        if not len(self._demands) and len(rows.numbers) > 2 * _FIRST_ROWS:
            self.fit(rows.take(slice(None, None, len(rows.numbers) // _FIRST_ROWS)))
        for _ in range(_MOST_ROUNDS):
            middles, radii = self._ranges
            roomy = Ranges(middles, (1 + _RELATIVE_ROOM) * radii + _ABSOLUTE_ROOM * self._unit / self._deviations)
            found = conflicts(self._output, roomy, rows, rows, self._runtime)
            if not len(found.rises):
                return roomy
            self._add_worst(found)
            self._ranges = self._solve()
        raise SolverError(f"The program for the slopes of {self._output.name} did not settle. State them instead.")

    def _add_worst(self, found: Conflicts) -> None:
        """Add the pairs whose slopes are farthest out, as rows over (tilts up, tilts down, radii)."""
        output = self._output
        # The sign of least squares makes |m| linear, and errs on the side of wider ranges.
        signed = found.offsets + 2 * np.sign(self._linear) * output.input_errors
        spans = (np.abs(found.offsets) + 2 * output.input_errors) / self._deviations
        lengths = spans.sum(axis=1)
        if (same := np.flatnonzero(~found.offsets.any(axis=1) & (lengths < _ROUNDING_SPAN))).size:
            first, second = sorted(found.rows[same[0]])
            raise AssumptionError.with_causes(
                f"No slopes fit {output.name}: rows {first} and {second} have the same state and action, but it "
                f"differs between them by {found.rises[same[0]]:.6g}.",
                (first, second),
            )
        excess = found.rises - found.offsets @ self._ranges.middles - np.abs(found.offsets) @ self._ranges.radii
        excess -= 2 * output.allowance(self._ranges)
        # Near pairs have the steepest slopes, and far ones settle the middles.
        worst = np.union1d(np.argsort(excess / lengths)[-_NEW_PAIRS:], np.argsort(excess)[-_NEW_PAIRS // 4 :])
        tilts = signed[worst] / self._deviations
        demands = (found.rises[worst] - signed[worst] @ self._linear - 2 * output.error) / self._unit
        self._matrix = np.vstack([self._matrix, np.hstack([tilts, -tilts, spans[worst]]) / lengths[worst, None]])
        self._demands = np.append(self._demands, demands / lengths[worst])

    def _solve(self) -> Ranges:
        from scipy.optimize import linprog

        costs = np.repeat([_TILT_COST, _TILT_COST, 1.0], len(self._linear))
        result = linprog(costs, -self._matrix, -self._demands, method="highs-ds", options={"presolve": False})
        if not result.success or result.x is None:
            raise SolverError(f"The program for the slopes of {self._output.name} failed: {result.message}")
        up, down, radii = result.x.reshape(3, -1).clip(min=0.0) * self._unit / self._deviations
        return Ranges(self._linear + up - down, radii)


def within_labels(values: Floats, labels: Indices) -> Floats:
    """`values` (m, k), less their mean over the rows of the same label."""
    counts = np.bincount(labels).clip(min=1)
    means = np.column_stack([np.bincount(labels, column) / counts for column in values.T])
    centred: Floats = values - means[labels]
    return centred

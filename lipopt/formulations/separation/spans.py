"""A program that takes in only the transitions that matter, for a class that is a span of a few functions.

Given the span's weights, the class confines Q at each point to an interval, and says nothing more. So a solution
on some of the log is optimal for all of it if values in those intervals meet every Bellman row. If none do, the
transitions that show it are added. A few for each weight are enough in the end, however long the log.
"""

from functools import cached_property

import numpy as np

from lipopt._utils.arrays import Flags, Floats
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import Batch
from lipopt.formulations.separation.chains import Chains
from lipopt.formulations.separation.families import SpanRows, Trial

_ROWS_PER_WEIGHT = 4
_LEAST_SHARE = 0.1


class Sifted(Formulation):
    """The point-value formulation of a system whose conditions are all spans."""

    def seed(self) -> dict[str, Batch]:
        if self._quota >= self._row_count:
            return super().seed()
        for span in self._spans.values():
            self.columns.idle[span.values.columns] = True
        starts = np.zeros(len(self.columns), bool)
        starts[self.queries[0].columns] = True
        return self._rows(_leading(np.ones(self._row_count), self._quota), starts)

    def violated(self, trial: Trial) -> dict[str, Batch]:
        if self._quota >= self._row_count:
            return {}
        low, high = self.columns.lower.copy(), self.columns.upper.copy()
        for span in self._spans.values():
            columns = span.values.columns
            least, most = span.intervals(trial)
            low[columns], high[columns] = np.maximum(low[columns], least), np.minimum(high[columns], most)
        # Where a large part of the log matters, it must not take many rounds to get there.
        quota = max(self._quota, int(_LEAST_SHARE * len(trial.held)))
        empty = _leading(low - high, quota)
        values = np.zeros(len(low))
        values[self._chains.pinned] = (low[self._chains.pinned] + high[self._chains.pinned]) / 2
        values[trial.held] = trial.x[trial.held]
        ends = np.where(self._chains.pinned, [values, -values], [high, -low])
        rows = self._chains.conflicts(ends, self._limits(trial), lambda excess: _leading(excess, quota))
        return self._rows(rows, empty)

    @cached_property
    def _spans(self) -> dict[str, SpanRows]:
        return {name: family for name, family in self.families.items() if isinstance(family, SpanRows)}

    @cached_property
    def _bellman(self) -> dict[str, Batch]:
        return {name: family.everything() for name, family in self.families.items() if name not in self._spans}

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self)

    @property
    def _row_count(self) -> int:
        return len(self.system.anchors) * len(self.system.layers)

    @property
    def _quota(self) -> int:
        return _ROWS_PER_WEIGHT * sum(len(span.weights) + 1 for span in self._spans.values())

    def _limits(self, trial: Trial) -> Floats:
        """The upper limit of each Bellman row, and minus the lower, (2, layers · n)."""
        limits = np.full((2, self._row_count), np.inf)
        for rows in self._bellman.values():
            np.minimum.at(limits[0], rows.sources, rows.centre + trial.scale * rows.upper)
            np.minimum.at(limits[1], rows.sources, -rows.centre - trial.scale * rows.lower)
        limits += trial.allowance
        return limits

    def _rows(self, sources: Flags, columns: Flags) -> dict[str, Batch]:
        """These Bellman rows, and the class's rows at their points and at `columns`."""
        batches = {name: rows.where(sources[rows.sources]) for name, rows in self._bellman.items()}
        for rows in batches.values():
            columns[rows.terms.column] = True
        return batches | {
            name: span.named(np.flatnonzero(columns[span.values.columns])) for name, span in self._spans.items()
        }


def _leading(excess: Floats, count: int) -> Flags:
    """About `count` of the positive entries: the largest of each stretch. The largest of all would be much alike."""
    found = np.flatnonzero(excess > 0)
    chosen = np.zeros(len(excess), bool)
    if found.size:
        stretches = np.pad(found, (0, -len(found) % count), mode="edge").reshape(count, -1)
        chosen[stretches[np.arange(count), excess[stretches].argmax(axis=1)]] = True
    return chosen

"""The one place where models reach HiGHS. It reports most faults by a status alone, so every status is checked."""

import math
from typing import Any

import highspy
import numpy as np
from scipy.sparse import csr_array

from lipopt._utils.arrays import Floats
from lipopt._utils.interrupts import Expired, interruptibly
from lipopt.errors import SolverError

SMALLEST_ENTRY = 1e-12
"""HiGHS cannot hold a matrix entry of this size or less."""

# A model this small is solved within a fraction of a second, and often in less time than a thread takes to start.
_BRIEF_ENTRIES = 10_000


class Highs:
    """A HiGHS model that starts empty and grows by rows and by columns, keeping its basis."""

    def __init__(self, sense: str) -> None:
        self.raw: Any = highspy.Highs()
        self.set(output_flag=False, small_matrix_value=SMALLEST_ENTRY)
        goal = highspy.ObjSense.kMaximize if sense == "maximize" else highspy.ObjSense.kMinimize
        self.call("changeObjectiveSense", goal)

    def call(self, method: str, *arguments: Any) -> None:
        """Call a method of the model that returns a status."""
        if any(isinstance(each, np.ndarray) and np.isnan(each).any() for each in arguments):
            raise SolverError(f"The program holds NaN, which HiGHS would pass over in {method}.")
        if getattr(self.raw, method)(*arguments) == highspy.HighsStatus.kError:
            shown = f" for {arguments[0]}" if arguments and isinstance(arguments[0], str) else ""
            raise SolverError(f"HiGHS refused the call {method}{shown}.")

    def set(self, **options: Any) -> None:
        for name, value in options.items():
            self.call("setOptionValue", name, value)

    def add_rows(self, matrix: csr_array, lower: Floats, upper: Floats) -> None:
        self.call("addRows", len(lower), lower, upper, *_packed(matrix))

    def add_columns(self, costs: Floats, lower: Floats, upper: Floats, transposed: csr_array | None = None) -> None:
        """Add columns, whose entries are the rows of `transposed`."""
        entries = csr_array((len(costs), 1)) if transposed is None else transposed
        self.call("addCols", len(costs), costs, lower, upper, *_packed(entries))

    def change(self, method: str, *vectors: Floats) -> None:
        """Change the costs or the limits of every column, or of every row."""
        self.call(method, len(vectors[0]), np.arange(len(vectors[0]), dtype=np.int32), *vectors)

    def run(self, seconds: float = math.inf, expired: Expired = bool) -> str:
        """Solve for at most `seconds`, and name the model's status, as in "Optimal"."""
        # The limit counts the time of every run so far.
        self.set(time_limit=self.raw.getRunTime() + max(seconds, 0.0))
        if self.raw.getNumNz() <= _BRIEF_ENTRIES:
            outcome = self.raw.run()
        else:
            # HiGHS reads the limit at every pivot. Its callbacks would take Python's lock as often.
            outcome = interruptibly(self.raw.run, lambda: self.set(time_limit=0.0), expired)
        if outcome == highspy.HighsStatus.kError:
            return "SolveError"
        return str(self.raw.getModelStatus().name).removeprefix("k")


def _packed(matrix: csr_array) -> tuple[Any, ...]:
    matrix.sum_duplicates()
    return matrix.nnz, matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32), matrix.data

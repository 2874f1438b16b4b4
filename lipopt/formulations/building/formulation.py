"""A program whose rows are not yet written out: what the solvers generate rows from, and `Program` is built from."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from lipopt._utils.arrays import Floats, Indices
from lipopt.certificates.duality.check import ConeProgram
from lipopt.errors import InputError, SolverError
from lipopt.formulations.building.cone_rows import ConeRows, Nonlinear, cone_rows
from lipopt.formulations.building.rows import Batch, Columns, Values
from lipopt.formulations.separation.families import Family, Trial
from lipopt.system.bellman import BellmanSystem

_KEPT_PAIRS = 1 << 23


class UnsupportedFormError(InputError, SolverError):
    """The chosen form of program does not apply to the problem."""


class UnsupportedBackendError(UnsupportedFormError):
    """The chosen numerical solver lacks a cone that the program has."""


@dataclass(eq=False)
class Formulation:
    """Maximise `objective` @ x + the system's start slack, over `columns` and the rows of `families`.

    Attributes
    ----------
    queries
        Q at the start queries, and then at each layer's successors.
    anchors
        The columns of each layer's anchors, in the form that has them.
    scale
        The column, if any, of a variable that multiplies the class's constants.
    sized_by_cones
        Whether Q's size is taken from the constants of the nonlinear constraints, and not from the rewards.
    may_blend_smooth
        Whether a smooth class's rows may be generated as blends, without their gradients.
    fallback
        Builds the same program with those gradients, if they were left out. It is slower, but fails less often.
    """

    system: BellmanSystem
    columns: Columns = field(default_factory=Columns)
    families: dict[str, Family] = field(default_factory=dict)
    nonlinear: list[Nonlinear] = field(default_factory=list)
    queries: list[Values] = field(default_factory=list)
    anchors: list[Indices] = field(default_factory=list)
    scale: int | None = None
    sized_by_cones: bool = False
    may_blend_smooth: bool = False
    fallback: Callable[[], "Formulation"] | None = None
    _names: Counter[str] = field(default_factory=Counter)

    def name(self, kind: str, time: int) -> str:
        """A new name for a block: "pairs", or "pairs2_t5" for the second of its kind at step 5."""
        step = "" if self.system.discounted else f"_t{time}"
        self._names[kind + step] += 1
        count = self._names[kind + step]
        return f"{kind}{count if count > 1 else ''}{step}"

    @property
    def kept_pairs(self) -> float:
        """How many costs one family may keep in memory."""
        return _KEPT_PAIRS / len(self.system.layers)

    @property
    def objective(self) -> Floats:
        starts = self.queries[0]
        return np.bincount(starts.columns, self.system.mu * starts.weights, len(self.columns)).astype(np.float64)

    @property
    def query_columns(self) -> Indices:
        return np.concatenate([values.columns for values in self.queries])

    @cached_property
    def cone_rows(self) -> ConeRows:
        """The nonlinear constraints in standard form."""
        size_of_q = 0.0 if self.sized_by_cones else self.system.tolerance_scale(0.0)
        return cone_rows(self.nonlinear, self.columns.units, size_of_q)

    def relaxation(self, objective: Floats, matrix: csr_array, lower: Floats, upper: Floats) -> ConeProgram:
        """The program with only these of its linear rows, as plain arrays."""
        extra = self.cone_rows
        free = np.full(len(extra.units), np.inf)
        if self.nonlinear:
            padded = csr_array((matrix.data, matrix.indices, matrix.indptr), (len(lower), extra.matrix.shape[1]))
            matrix = csr_array(vstack([padded, extra.matrix], format="csr"))
        return ConeProgram(
            objective=np.append(objective, np.zeros(len(free))),
            matrix=matrix,
            row_lower=np.append(lower, extra.lower),
            row_upper=np.append(upper, extra.upper),
            lower=np.append(self.columns.lower, -free),
            upper=np.append(self.columns.upper, free),
            units=np.append(self.columns.units, extra.units),
            cones=extra.cones,
        )

    def seed(self) -> dict[str, Batch]:
        return {name: family.seed() for name, family in self.families.items()}

    def violated(self, trial: Trial) -> dict[str, Batch]:
        return {name: family.violated(trial) for name, family in self.families.items()}

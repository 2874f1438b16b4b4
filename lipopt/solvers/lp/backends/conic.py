"""Models for solvers that keep no basis, and take the whole program afresh as rows in cones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.certificates.duality.check import ConeProgram
from lipopt.certificates.duality.cones import Cone
from lipopt.formulations.building.cone_rows import ConeRows
from lipopt.formulations.building.rows import Columns
from lipopt.solvers.lp.backends.base import Model, Solution, Status


@dataclass(frozen=True, eq=False)
class StandardForm:
    """Maximise `objective` @ x, where `limits` − `matrix` @ x is first 0, then not negative, and last in `cones`.

    Attributes
    ----------
    stated : sparse (rows here, rows of the program)
        Which of the program's rows each is, with its sign. The variables' limits are none of them.
    """

    objective: Floats
    matrix: csr_array
    limits: Floats
    equalities: int
    inequalities: int
    cones: tuple[Cone, ...]
    stated: csr_array

    @staticmethod
    def of(program: ConeProgram) -> "StandardForm":
        count, width = program.matrix.shape
        # The variables' limits are rows too, after the program's own.
        matrix = csr_array(vstack([program.matrix, eye_array(width)], format="csr"))
        lower = np.append(program.row_lower, program.lower)
        upper = np.append(program.row_upper, program.upper)
        in_cones = np.arange(program.linear_rows, count)
        # Some interfaces drop a row without entries, and then number the multipliers wrongly.
        linear = (np.diff(matrix.indptr) > 0) | (lower > 0) | (upper < 0)
        linear[in_cones] = False
        equal = np.flatnonzero(linear & (lower == upper))
        floored = np.flatnonzero(linear & (lower != upper) & (lower > -np.inf))
        capped = np.flatnonzero(linear & (lower != upper) & (upper < np.inf))
        rows = np.concatenate([equal, floored, capped, in_cones])
        signs = np.repeat([1.0, -1.0, 1.0], [len(equal), len(floored), len(capped) + len(in_cones)])
        chosen = csr_array((signs, (np.arange(len(rows)), rows)), (len(rows), len(lower)))
        return StandardForm(
            objective=program.objective,
            matrix=csr_array(diags_array(signs) @ matrix[rows]),
            limits=np.where(signs > 0, upper[rows], -lower[rows]),
            equalities=len(equal),
            inequalities=len(floored) + len(capped),
            cones=program.cones,
            stated=chosen[:, :count],
        )

    def multipliers(self, duals: Floats) -> Floats:
        """One for each row of the program, from one for each row here."""
        multipliers: Floats = self.stated.T @ duals
        return multipliers


class ConicModel(Model):
    """Each solve starts afresh, from the rows so far and those of the nonlinear constraints."""

    def __init__(self, columns: Columns, unit: float, cone_rows: ConeRows) -> None:
        super().__init__(columns, unit)
        self._cone_rows = cone_rows

    def _added(self, scaled: csr_array, lower: Floats, upper: Floats) -> None:
        pass

    def _removed(self, rows: Indices) -> None:
        pass

    def _limits_changed(self) -> None:
        pass

    def slack_rows(self, x: Floats) -> Flags:
        """None, because every round costs a whole solve, and the rows kept save rounds."""
        return np.zeros(len(self.sizes), bool)

    def _scaled_program(self, costs: Floats) -> ConeProgram:
        """The held columns and then the auxiliary ones, in the solver's units."""
        extra = self._cone_rows
        free = np.full(len(extra.units), np.inf)
        columns = np.append(self.held, len(self.columns) + np.arange(len(free)))
        units = np.append(self.columns.units[self.held], extra.units)
        linear = self._scaled(self.matrix)[0]
        linear = csr_array((linear.data, linear.indices, linear.indptr), (len(self.sizes), len(columns)))
        row_lower, row_upper = self._scaled_limits()
        lower, upper = self._scaled_column_limits()
        return ConeProgram(
            objective=np.append(costs, np.zeros(len(free))),
            matrix=csr_array(vstack([linear, extra.matrix[:, columns] @ diags_array(units)], format="csr")),
            row_lower=np.append(row_lower, self._receded(extra.lower / self.unit)),
            row_upper=np.append(row_upper, self._receded(extra.upper / self.unit)),
            lower=np.append(lower, -free),
            upper=np.append(upper, free),
            units=np.ones(len(columns)),
            cones=extra.cones,
        )

    def _unscaled(self, status: Status, y: Floats, duals: Floats) -> Solution:
        if status is Status.INFEASIBLE:
            y = np.zeros_like(y)
        units = self._cone_rows.units
        return replace(
            self._solution(status, y[: len(self.held)], duals[: len(self.sizes)]),
            auxiliary=self.unit * units * y[len(self.held) :][: len(units)],
            cone_duals=duals[len(self.sizes) :],
        )

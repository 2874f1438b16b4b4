"""Linear models on HiGHS, re-solved from the last basis."""

import time

import numpy as np
from scipy.sparse import csr_array

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.interrupts import Expired
from lipopt.errors import SolverError
from lipopt.formulations.building.highs import Highs
from lipopt.formulations.building.rows import Columns
from lipopt.solvers.lp.backends.base import TOLERANCE, Model, Solution, Status

_STATUSES = {
    "Optimal": Status.OPTIMAL,
    "Infeasible": Status.INFEASIBLE,
    "Unbounded": Status.UNBOUNDED,
    "TimeLimit": Status.OUT_OF_TIME,
}
_STUCK = "Stuck"
# Values of HiGHS's options.
_DEVEX = 1
_DUAL = 1
_PRIMAL = 4

_USUAL = {
    "solver": "simplex",
    "presolve": "off",
    "simplex_scale_strategy": 0,
    "simplex_dual_edge_weight_strategy": _DEVEX,
    "primal_feasibility_tolerance": TOLERANCE,
    "dual_feasibility_tolerance": TOLERANCE,
}
# What to try in turn, from scratch, when a run ends without an answer. The primal method suits free variables.
_RESCALED = {"simplex_scale_strategy": 2, "primal_feasibility_tolerance": 1e-8, "dual_feasibility_tolerance": 1e-8}
_RETRIES = (_RESCALED | {"simplex_strategy": _DUAL}, _RESCALED | {"simplex_strategy": _PRIMAL})
_MOST_FAILURES = 10
# HiGHS can also loop without a pivot, which only a clock ends. A run gets far longer than its most pivots would take.
_LEAST_SECONDS = 2.0
_SECONDS_PER_PIVOT_AND_ENTRY = 2e-8
_PIVOTS_PER_ROW = 10


class _HighsModel(Model):
    keeps_basis = True

    def __init__(self, columns: Columns, unit: float, sense: str) -> None:
        super().__init__(columns, unit)
        self._highs = Highs(sense)
        self._highs.set(**_USUAL)
        self._failures = 0

    def _run(self, seconds: float, expired: Expired) -> Status:
        deadline = time.monotonic() + seconds
        name = self._attempt(deadline, expired)
        self._failures += name not in _STATUSES
        for options in _RETRIES if self._failures <= _MOST_FAILURES else ():
            if name in _STATUSES or name == _STUCK:
                break
            self._highs.call("clearSolver")
            self._highs.set(**options)
            retried = self._attempt(deadline, expired)
            self._highs.set(**_USUAL, simplex_strategy=_DUAL)
            # On a program this hard, the primal method takes a long edge for an endless one.
            if retried != "Unbounded" or options["simplex_strategy"] == _DUAL:
                name = retried
        if name not in _STATUSES:
            raise SolverError(f"HiGHS ended with the status {name!r}, and no answer.")
        self.iterations += max(self._highs.raw.getInfo().simplex_iteration_count, 0)
        return _STATUSES[name]

    def _attempt(self, deadline: float, expired: Expired) -> str:
        """The status of one run, which is given up once it is lost in rounding."""
        pivots = _PIVOTS_PER_ROW * (len(self.sizes) + len(self.held) + 100)
        self._highs.set(simplex_iteration_limit=pivots)
        patience = _LEAST_SECONDS + _SECONDS_PER_PIVOT_AND_ENTRY * pivots * self._highs.raw.getNumNz()
        left = deadline - time.monotonic()
        name = self._highs.run(min(left, patience), expired)
        return _STUCK if name == "TimeLimit" and patience < left else name


class RowModel(_HighsModel):
    """The program as it stands. New rows leave the basis dual feasible, so the dual simplex method goes on."""

    def __init__(self, columns: Columns, unit: float) -> None:
        super().__init__(columns, unit, "maximize")

    def _added(self, scaled: csr_array, lower: Floats, upper: Floats) -> None:
        if (known := self._highs.raw.getNumCol()) < len(self.held):
            least, most = self._scaled_column_limits()
            self._highs.add_columns(np.zeros(len(self.held) - known), least[known:], most[known:])
        self._highs.add_rows(scaled, lower, upper)

    def _removed(self, rows: Indices) -> None:
        self._highs.call("deleteRows", len(rows), rows.astype(np.int32))

    def _limits_changed(self) -> None:
        self._highs.change("changeColsBounds", *self._scaled_column_limits())
        self._highs.change("changeRowsBounds", *self._scaled_limits())

    def maximize(self, objective: Floats, seconds: float, expired: Expired) -> Solution:
        costs, size = self._scaled_objective(objective)
        self._highs.change("changeColsCost", costs)
        status = self._run(seconds, expired)
        if status is Status.OPTIMAL:
            found = self._highs.raw.getSolution()
            return self._solution(status, np.array(found.col_value), size * np.array(found.row_dual))
        if status is Status.INFEASIBLE:
            _, exists, ray = self._highs.raw.getDualRay()
            return self._solution(status, np.zeros(len(costs)), -ray if exists else np.zeros(len(self.sizes)))
        return Solution.without_values(status)


class FlowModel(_HighsModel):
    """The program's dual, for free variables and rows with only upper limits: a flow with an arc for each row.

    The objective is the supply at each node, and x comes back as the nodes' potentials.
    """

    def __init__(self, columns: Columns, unit: float) -> None:
        super().__init__(columns, unit, "minimize")
        nothing = np.zeros(len(columns))
        self._highs.add_rows(csr_array((len(columns), 1)), nothing, nothing)

    def _added(self, scaled: csr_array, lower: Floats, upper: Floats) -> None:
        self._highs.add_columns(_payable(upper), np.zeros(len(upper)), np.full(len(upper), np.inf), scaled)

    def _removed(self, rows: Indices) -> None:
        self._highs.call("deleteCols", len(rows), rows.astype(np.int32))

    def _limits_changed(self) -> None:
        self._highs.change("changeColsCost", _payable(self._scaled_limits()[1]))

    def maximize(self, objective: Floats, seconds: float, expired: Expired) -> Solution:
        supplies, size = self._scaled_objective(objective)
        self._highs.change("changeRowsBounds", supplies, supplies)
        status = self._run(seconds, expired)
        # New arcs leave the flow feasible, so from here the primal method goes on.
        self._highs.set(simplex_strategy=_PRIMAL)
        if status is Status.OPTIMAL:
            found = self._highs.raw.getSolution()
            return self._solution(status, np.array(found.row_dual), size * np.array(found.col_value))
        if status is Status.OUT_OF_TIME:
            return Solution.without_values(status)
        raise SolverError(f"HiGHS found the flow {status.value}, although every node has a path to the sink.")


def _payable(costs: Floats) -> Floats:
    """Arc costs, cut down where they are so high that the arc is never used, since HiGHS fails on huge ones."""
    return np.minimum(costs, 1e9)

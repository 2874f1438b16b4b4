"""A linear program that is written out in full, on any backend."""

import math

import numpy as np

from lipopt.errors import SolverError
from lipopt.formulations.building.cone_rows import cone_rows
from lipopt.formulations.building.rows import Batch, Columns, Terms
from lipopt.formulations.export.program import Program
from lipopt.solvers.lp.backends.base import Status
from lipopt.solvers.lp.backends.choice import new_model


def optimum(program: Program, unit: float, backend: str | None) -> float:
    """The solver's own word on the optimum of `program`, whose variables are about as large as `unit`."""
    columns = Columns()
    columns.add("x", len(program.objective))
    columns.lower = program.lower
    columns.upper = program.upper
    entries = program.matrix.tocoo()
    terms = Terms(entries.row.astype(np.intp), entries.col.astype(np.intp), entries.data)
    model = new_model(columns, cone_rows((), columns.units, unit), unit, "simplex", backend)
    model.add(Batch.of([terms], np.arange(len(program.row_lower)), program.row_lower, program.row_upper))
    sign = 1.0 if program.sense == "maximize" else -1.0
    solution = model.maximize(sign * program.objective, math.inf, bool)
    if solution.status is not Status.OPTIMAL:
        raise SolverError(f"{backend or 'HiGHS'} found the program {solution.status.value}.")
    return float(program.objective @ solution.x + program.offset)

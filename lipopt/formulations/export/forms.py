"""The three forms by name, and each written out in full."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from lipopt._utils.memory import require_memory
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import Batch, Terms
from lipopt.formulations.export.origins import Origins
from lipopt.formulations.export.program import Program, consecutive
from lipopt.formulations.path import potentials
from lipopt.formulations.point_value import point_values
from lipopt.formulations.reduced import reduced
from lipopt.formulations.separation.families import Listed
from lipopt.system.bellman import BellmanSystem

FORMS: dict[str, Callable[[BellmanSystem], Formulation]] = {
    "points": point_values,
    "reduced": reduced,
    "path": potentials,
}

# What it takes to build a program and hand it to a solver.
_BYTES_PER_ROW = 400
_BYTES_PER_ENTRY = 100


def full_program(system: BellmanSystem, form: str) -> Program:
    """The program of `system` with every row, whose optimum is the upper bound."""
    formulation = FORMS[form](system)
    rows, entries = (sum(sizes) for sizes in zip(*(each.size for each in formulation.families.values()), strict=True))
    smaller = ', or form="reduced", which has about a quarter as many' if form == "points" else ""
    require_memory(
        _BYTES_PER_ROW * rows + _BYTES_PER_ENTRY * entries,
        f'The full "{form}" program, of {len(formulation.columns):,} values and {rows:,} rows,',
        f'Use solve(problem, solver="lp"), which generates only the rows that it needs{smaller}.',
    )
    objective = formulation.objective
    offset = system.start_slack
    if offset and system.highest_return < np.inf:
        objective = _capped_return(formulation)
        offset = 0.0
    batches = {name: family.everything() for name, family in formulation.families.items()}
    joined = Batch.join(list(batches.values()))
    columns = formulation.columns
    program = Program(
        "maximize",
        objective,
        offset,
        joined.matrix(len(columns)),
        *joined.limits(),
        columns.lower,
        columns.upper,
        consecutive((name, len(batch)) for name, batch in batches.items()),
        columns.blocks,
        columns.points,
        tuple(formulation.nonlinear),
        Origins.of(formulation, joined),
    )
    return _flow(program) if form == "path" else program


def _capped_return(formulation: Formulation) -> np.ndarray:
    """Add a variable for the return, which the start slack cannot push past its range, and give its objective."""
    system = formulation.system
    weights = formulation.objective
    used = np.flatnonzero(weights)
    column = formulation.columns.add("J", 1, upper=system.highest_return)
    terms = Terms(np.zeros(len(used) + 1, np.intp), np.append(column, used), np.append(1.0, -weights[used]))
    formulation.families["return"] = Listed(Batch.of([terms], np.zeros(1, np.intp), upper=system.start_slack))
    return np.append(np.zeros(len(weights)), 1.0)


def _flow(dual: Program) -> Program:
    """The minimum-cost flow whose node potentials are the variables of `dual`."""
    # Each arc leaves one node, and its entry there is the row's only positive one.
    worth = 1 / dual.matrix.max(axis=1).toarray().ravel() if dual.matrix.nnz else np.zeros(0)
    incidence = csr_array((diags_array(worth) @ dual.matrix).T)
    incidence.data = np.sign(incidence.data)
    return replace(
        dual,
        sense="minimize",
        objective=worth * dual.row_upper,
        matrix=incidence,
        row_lower=dual.objective,
        row_upper=dual.objective,
        lower=np.zeros(len(worth)),
        upper=np.full(len(worth), np.inf),
        rows={name.replace("v", "nodes", 1): part for name, part in dual.columns.items()},
        columns={name.replace("envelope", "arcs"): part for name, part in dual.rows.items()},
        points={},
        is_flow=True,
    )

"""Which model takes a formulation. Each solver is loaded only when it is chosen."""

from typing import Literal

from lipopt.formulations.building.cone_rows import ConeRows
from lipopt.formulations.building.formulation import Formulation, UnsupportedBackendError
from lipopt.formulations.building.rows import Columns
from lipopt.solvers.lp.backends.base import Model

Approach = Literal["simplex", "interior", "flow"]


def approaches(formulation: Formulation, backend: str | None) -> tuple[Approach, ...]:
    """The ways to solve `formulation`, the usual one first. A named backend never hands over to another solver."""
    if formulation.nonlinear and backend == "HIGHS":
        raise UnsupportedBackendError("HIGHS cannot take the cones of this class. Leave out backend, or name CLARABEL.")
    if formulation.nonlinear or backend == "CLARABEL":
        return ("interior",)
    return ("simplex",) if backend else ("simplex", "interior")


def new_model(columns: Columns, cone_rows: ConeRows, unit: float, approach: Approach, backend: str | None) -> Model:
    """A model with no rows yet."""
    backend = backend or ("CLARABEL" if approach == "interior" else "HIGHS")
    if backend == "HIGHS":
        from lipopt.solvers.lp.backends.highs import FlowModel, RowModel

        return (FlowModel if approach == "flow" else RowModel)(columns, unit)
    if backend == "CLARABEL":
        from lipopt.solvers.lp.backends.clarabel import ClarabelModel

        return ClarabelModel(columns, unit, cone_rows)
    from lipopt.solvers.lp.backends.cvxpy import CvxpyModel

    return CvxpyModel(columns, unit, cone_rows, backend, flow=approach == "flow")

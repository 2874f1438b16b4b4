"""Values of Q that attain the optimum of the point-value program, and their extension to further points."""

from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.rows import equal_rows
from lipopt._utils.runtime import Runtime
from lipopt.errors import SolverError
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.point_value import layer_points, point_values
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Pinned
from lipopt.solvers.lp.backends.base import Status
from lipopt.solvers.lp.row_generation import Generation
from lipopt.system.bellman import BellmanSystem

_TOLERANCE = 1e-7


def optimal_values(system: BellmanSystem, backend: str | None, runtime: Runtime) -> list[Floats]:
    """An optimal Q at the `layer_points` of each layer."""
    formulation = point_values(system, sifted=False)
    values = _solved(formulation, formulation.objective, backend, runtime)
    if values is None:
        raise SolverError("The point-value program did not converge, so no Q is known to attain the bound.")
    return values


def extended(
    system: BellmanSystem, values: Floats, time: int, points: Points, backend: str | None, runtime: Runtime
) -> Floats:
    """Values at `points` that the class allows beside `values`, which are at the `layer_points` of layer `time`."""
    given = layer_points(system, time)[0]
    places = _places(given, points)
    if (places < len(given)).all():
        return values[places]
    room = _TOLERANCE * system.tolerance_scale(float(np.abs(values).max()))
    free = np.full(len(points), np.inf)
    pins = Condition(Pinned(given, values - room, values + room)), Condition(Pinned(points, -free, free))
    layers = list(system.layers)
    layers[time] = replace(layers[time], conditions=layers[time].conditions + pins)
    wider = replace(system, layers=tuple(layers))
    formulation = point_values(wider, sifted=False)
    found = _solved(formulation, np.zeros(len(formulation.columns)), backend, runtime)
    if found is None:
        raise SolverError(
            "These values do not extend to the new points, as can happen where a class's rows are only necessary. "
            "Add the points to the problem with `& Known(states, actions)`, and solve again."
        )
    return np.append(values, found[time][len(given) :])[places]


def _places(given: Points, points: Points) -> Indices:
    """Where each of `points` is among the `given` distinct ones, with new ones numbered on from there."""
    return equal_rows(np.concatenate([given.joined, points.joined]))[1][len(given) :]


def _solved(formulation: Formulation, objective: Floats, backend: str | None, runtime: Runtime) -> list[Floats] | None:
    generation = Generation(formulation, formulation.seed(), backend, proves=bool(objective.any()))
    x = np.zeros(0)
    for solution in generation.solutions(objective, _TOLERANCE, runtime):
        x = solution.x
    columns = formulation.columns
    return [x[columns.blocks[name]] for name in columns.points] if generation.status is Status.OPTIMAL else None

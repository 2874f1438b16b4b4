"""The equality program with a variable that multiplies the class's constants, which it minimises."""

from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.errors import AssumptionError
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import Batch, single_columns
from lipopt.formulations.point_value import point_values
from lipopt.formulations.separation.families import Listed, TangentRows
from lipopt.solvers.lp.backends.base import Status
from lipopt.solvers.lp.infeasibility import listing, ranked_rows
from lipopt.solvers.lp.row_generation import Generation
from lipopt.system.bellman import BellmanSystem

_TOLERANCE = 1e-8


def least_scale(system: BellmanSystem, fixed: Floats, growth: Floats, runtime: Runtime) -> tuple[float, bool]:
    """Minimise the scale k, where the slack is `fixed` + k · `growth`, each (layers, n).

    Returns a floor on k, and whether it is optimal.
    """
    formulation = point_values(system, free_scale=True)
    _split_slack(formulation, fixed.ravel(), growth.ravel())
    _free_gradient_limits(formulation)
    seed = formulation.seed()
    formulation.columns.units[formulation.scale] = 1 / _reach(formulation, Batch.join(list(seed.values())))
    objective = -1.0 * (np.arange(len(formulation.columns)) == formulation.scale)
    generation = Generation(formulation, seed, proves=True)
    floor = 0.0
    for solution in generation.solutions(objective, _TOLERANCE, runtime):
        if solution.status is Status.INFEASIBLE:
            raise no_constant_fits(ranked_rows(generation.by_source(np.abs(solution.duals))))
        floor = max(floor, -solution.bound)
    return floor, generation.status is Status.OPTIMAL


def no_constant_fits(rows: Indices) -> AssumptionError:
    return AssumptionError(
        f"No constant fits: at any scale, no function of the class meets the Bellman equation at rows "
        f"{listing(rows)}. Declare the log's errors with noise=Noise(...), or check those rows.",
        rows,
    )


def _reach(formulation: Formulation, seed: Batch) -> float:
    """About how far a scale of 1 lets Q move."""
    rules = (each.rule for each in formulation.system.layers[0].conditions if formulation.nonlinear)
    radii = [rule.extent for rule in rules]
    limits = np.abs(np.concatenate([seed.lower, seed.upper, radii]))
    return float(limits[limits < np.inf].max(initial=0.0)) or 1.0


def _split_slack(formulation: Formulation, fixed: Floats, growth: Floats) -> None:
    """Give each Bellman row with slack two sides, in which only the slack's `growth` follows the scale."""
    for name, family in formulation.families.items():
        if name.startswith("bellman"):
            rows = family.everything()
            loose = rows.where(rows.upper > 0)
            still = fixed[loose.sources]
            moving = growth[loose.sources]
            free = np.full(len(loose), np.inf)
            above = replace(loose, centre=loose.centre + still, lower=-free, upper=moving)
            below = replace(loose, centre=loose.centre - still, lower=-moving, upper=free)
            formulation.families[name] = Listed(Batch.join([rows.where(rows.upper == 0), above, below]))


def _free_gradient_limits(formulation: Formulation) -> None:
    """A Lipschitz constant's limit on a gradient follows the scale too, which only a row can do."""
    columns = formulation.columns
    for name, family in list(formulation.families.items()):
        if isinstance(family, TangentRows):
            limited = family.gradients[columns.upper[family.gradients] < np.inf]
            rows = single_columns(limited, columns.lower[limited], columns.upper[limited], 0.0)
            formulation.families[f"{name}_limits"] = Listed(rows)
            columns.lower[limited], columns.upper[limited] = -np.inf, np.inf

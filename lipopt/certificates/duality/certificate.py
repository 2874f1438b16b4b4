"""A dual solution, kept in terms that outlast the solver."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen


class Multipliers(NamedTuple):
    """Some rows of one family, by their ascending keys, and a multiplier for each."""

    keys: Indices
    values: Floats


@dataclass(frozen=True, eq=False)
class DualCertificate:
    """The proof of one side's bound: multipliers that add rows of its program up to the objective.

    It names the rows and does not hold them, so a check writes them again from the problem.

    Attributes
    ----------
    form
        The form of the program.
    rows
        The multipliers of each family of rows. With none, the certificate proves only the range.
    cones
        The multipliers of all the rows of the nonlinear constraints, or none.
    sizes : (variables,)
        The size at which a residual at rounding level is charged, on a variable without a limit.
    easing
        How far every row's limits were moved outward, in units of Q.
    sized_by_cones
        Which of two scalings the rows of the nonlinear constraints have.
    """

    form: str
    rows: Mapping[str, Multipliers] = field(default_factory=dict)
    cones: Floats = field(default_factory=lambda: np.zeros(0))
    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    easing: float = 0.0
    sized_by_cones: bool = False

    def __post_init__(self) -> None:
        for array in (self.cones, self.sizes, *(part for each in self.rows.values() for part in each)):
            frozen(array)

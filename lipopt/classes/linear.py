"""Functions that are close to a weighted sum of known features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats
from lipopt._utils.validation import as_constant, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import FeatureMetric
from lipopt.geometry.points import BATCH_ROWS, Points, require_row_wise
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Basis, Spanned

# Up to this condition number, the weights magnify a solver's tolerance too little to need a rotation.
_WORST_CONDITION = 1e3
# Features that are dependent to within this many units in the last place count as dependent.
_RANK_ROUNDING = 64 * EPSILON
# A feature takes a few operations to compute, and the rotation a few more.
_FEATURE_ROUNDING = 4 * EPSILON


@dataclass(frozen=True)
class LinearInFeatures(FunctionClass):
    """|Q(s, a) − features(s, a) · w| ≤ tolerance everywhere, for some weights w.

    Parameters
    ----------
    features
        From states (m, ds) and actions (m, da) to (m, k). Include a constant feature if Q needs one. Each step
        of a finite horizon has weights of its own.
    """

    features: Callable[[Floats, Floats], Any]
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.features):
            raise InputError(f"features must be a function of (states, actions), not {self.features!r}.")
        assign(self, tolerance=as_constant("the tolerance", self.tolerance))

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(Spanned("features", self._basis, self.tolerance, features=self._features)),)

    def _features(self, points: Points) -> Floats:
        return FeatureMetric(self.features).coordinates(points)

    def _basis(self, points: Points) -> Basis:
        require_row_wise("The feature map", self._features, points.sample(BATCH_ROWS))
        return _well_conditioned(self._features(points))

    def describe(self, setting: Setting) -> str:
        return "Q is linear in the given features" + (f", to within {self.tolerance:.6g}" if self.tolerance else "")

    def _scaled(self, factor: float) -> "LinearInFeatures":
        return replace(self, tolerance=self.tolerance * factor)


def _well_conditioned(features: Floats) -> Basis:
    """A basis of the same span. Nearly dependent features need huge weights, which magnify a solver's tolerance."""
    tolerance = np.ones(len(features))
    sizes = np.abs(features).max(axis=0)
    sizes[sizes == 0] = 1.0
    _, strengths, directions = np.linalg.svd(np.linalg.qr(features / sizes, mode="r"), full_matrices=False)
    independent = strengths > _RANK_ROUNDING * strengths[0]
    if (_WORST_CONDITION * strengths[independent] >= strengths[0]).all():
        # They may be sparse, which a rotation would lose.
        return Basis(features, tolerance)
    rotation = directions[independent].T / strengths[independent]
    # A weak direction is what is left when large features cancel, and their rounding does not cancel.
    rounding = _FEATURE_ROUNDING * np.abs(rotation).sum(axis=0)
    return Basis(features @ (rotation / sizes[:, None]), tolerance, rounding)

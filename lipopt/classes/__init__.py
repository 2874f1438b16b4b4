"""Function classes: what is assumed about Q."""

from lipopt.classes.base import FunctionClass
from lipopt.classes.convex import Concave, Convex
from lipopt.classes.custom import CustomClass
from lipopt.classes.holder import Holder
from lipopt.classes.kernel import KernelBall
from lipopt.classes.known import Known
from lipopt.classes.linear import LinearInFeatures
from lipopt.classes.lipschitz import Lipschitz
from lipopt.classes.local import LocalLipschitz
from lipopt.classes.modulus import Modulus
from lipopt.classes.monotone import Monotone
from lipopt.classes.per_step import PerStep
from lipopt.classes.residual import Residual
from lipopt.classes.smooth import Smooth
from lipopt.classes.system import LipschitzSystem
from lipopt.classes.system_slopes import SystemSlopes
from lipopt.classes.tabular import Tabular
from lipopt.rules.constraints import Rows

__all__ = [
    "Concave",
    "Convex",
    "CustomClass",
    "FunctionClass",
    "Holder",
    "KernelBall",
    "Known",
    "LinearInFeatures",
    "Lipschitz",
    "LipschitzSystem",
    "LocalLipschitz",
    "Modulus",
    "Monotone",
    "PerStep",
    "Residual",
    "Rows",
    "Smooth",
    "SystemSlopes",
    "Tabular",
]

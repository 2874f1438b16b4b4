"""Solvers. Each bounds one Bellman system from above."""

from lipopt.solvers.base import SideResult, Solver
from lipopt.solvers.lp.solver import LP
from lipopt.solvers.minplus.solver import MinPlus
from lipopt.solvers.minplus.value_iteration import ValueIteration

__all__ = ["LP", "MinPlus", "SideResult", "Solver", "ValueIteration"]

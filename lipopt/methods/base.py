"""What `solve`, `formulate` and `verify` ask of a kind of proof."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from lipopt.problems import Problem
from lipopt.results.bounds import Bounds, Side
from lipopt.results.verification import Checker
from lipopt.solvers.base import SolverLike

if TYPE_CHECKING:
    from lipopt.formulations.export.program import Program


class Method(ABC):
    """A kind of proof."""

    @abstractmethod
    def handles(self, problem: Problem, solver: SolverLike) -> bool:
        """Whether this is the method for `problem` and the solver that the user asked for."""

    @abstractmethod
    def solve(self, problem: Problem, solver: SolverLike, check: bool, earlier: Bounds | None) -> Bounds:
        """Bound the return, and if `check`, test the assumptions against the log.

        `earlier` is this method's result for a problem that differs only in its class, range or noise.
        """

    @abstractmethod
    def formulate(self, problem: Problem, side: Side, form: str) -> "Program":
        """The explicit program behind one side's bound."""

    @abstractmethod
    def checker(self, bounds: Bounds, backend: str | None) -> Checker:
        """What derives one of this method's results again. Its `optimal` solves with `LP(backend=backend)`."""

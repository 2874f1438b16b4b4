"""The tests that read rows in pairs, and need no solve."""

from lipopt.problems import Problem
from lipopt.refutation.determinism import refute_determinism
from lipopt.refutation.system_constants import refute_system_constants
from lipopt.system.bellman import BellmanSystem


def refute_directly(problem: Problem, system: BellmanSystem) -> None:
    """Raise if two rows contradict determinism or a constant of the system."""
    refute_determinism(problem, system)
    refute_system_constants(problem, system)

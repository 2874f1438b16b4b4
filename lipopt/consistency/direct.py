"""The tests that read rows in pairs, and need no solve."""

from lipopt.bellman import BellmanSystem
from lipopt.consistency.determinism import refute_determinism
from lipopt.consistency.neighbours import refute_system_constants
from lipopt.problems import Problem


def refute_directly(problem: Problem, system: BellmanSystem) -> None:
    """Raise if two rows contradict determinism or a constant of the system."""
    refute_determinism(problem, system)
    refute_system_constants(problem, system)

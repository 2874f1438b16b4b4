"""The reach solver: its options, and the loop that refines a graph until that stops paying."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant, as_count, assign
from lipopt.certificates.reach import ReachCertificate
from lipopt.errors import InputError
from lipopt.solvers.base import SolverOptions, check_limits
from lipopt.system.reachability import ReachProblem

Boxes = Literal["auto", "cells", "tubes"]


class Search(NamedTuple):
    """What the search for a graph found.

    Attributes
    ----------
    boxes
        The kind of graph: "cells" or "tubes".
    stop
        Why it stopped: "tolerance", "time", or the budget of "nodes" or of "edges".
    gain
        What the last fourfold growth of the graph took off the width.
    history : (rounds, 2)
        The best bounds on minus the return and on the return after each round, before the check.
    """

    certificate: ReachCertificate
    boxes: str
    stop: str
    gain: float
    history: Floats
    searches: int


@dataclass(frozen=True, kw_only=True)
class Reach(SolverOptions):
    """Bounds from the slopes of one step, by a graph of boxes around all that the policy can reach.

    It refines the graph where that buys width. The interval is valid wherever it stops.

    Parameters
    ----------
    tol
        It stops once four times as many nodes have taken less than this part off the width.
    nodes
        The most nodes in a graph, besides the initial states. By default, as many as take some seconds.
    time_limit
        Seconds after which to finish the round, and check the best graph so far.
    boxes
        "cells" are one partition of the states for all times, for a discounted problem. "tubes" are drawn afresh
        around each time's reachable states. "auto" tries both on a small budget, and goes on with the better.
    workers
        Threads to use. By default, one for each core. The answer does not depend on it.
    progress
        Whether a long solve shows a bar, on a terminal or in a notebook.
    """

    tol: float = 0.02
    nodes: int | None = None
    time_limit: float | None = None
    boxes: Boxes = "auto"
    workers: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        assign(self, tol=as_constant("tol", self.tol))
        if self.nodes is not None:
            assign(self, nodes=as_count("nodes", self.nodes))
        check_limits(self)
        if self.boxes not in get_args(Boxes):
            raise InputError(f"boxes must be one of {get_args(Boxes)}, not {self.boxes!r}.")

    def find_graph(self, reach: ReachProblem, runtime: Runtime) -> Search:
        """The best graph that these options allow. Its values still have to be checked."""
        from lipopt.solvers.reach.refinement import refine

        return refine(self, reach, runtime)

"""The loop that grows a graph until that stops paying, and the race between the two kinds of graph."""

import math

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.memory import require_memory
from lipopt._utils.runtime import Runtime
from lipopt.errors import SolverError
from lipopt.solvers.reach.cells import Cells
from lipopt.solvers.reach.expansion import Expander
from lipopt.solvers.reach.graph import SolvedGraph, TooManyEdgesError
from lipopt.solvers.reach.rows import affordable_searches
from lipopt.solvers.reach.solver import Reach, Search
from lipopt.solvers.reach.tubes import Tubes
from lipopt.system.reachability import ReachProblem

# Each kind of graph gets at least this part of its budget before they are compared.
_TRIAL_SHARE = 1 / 100
# Small graphs are a rough guide, so the second kind must beat the likelier one by this factor, unless that is stuck.
_CLEAR_LEAD = 0.8
# A graph this small says little about a larger one, unless its boxes are already this fine beside their images.
_FEWEST_TO_JUDGE = 4096
_FINE = 0.1
# Boxes this large beside their images still set the width, however little the last rounds gained. At the reward
# range's own bound nothing is gained until the boxes are fine enough, so more patience is needed there.
_COARSE = 0.85
_COARSE_AT_CAP = 0.35
# Measured on systems of two and four dimensions, with the next graph being built beside the last.
_NODE_BYTES = 500
_NODE_BYTES_PER_DIMENSION = 100
# The last graph's values are found to this part of its width, times its nodes. That is as good as exact for any
# graph whose program could be solved to compare, and spares a large one many sweeps.
_ACCURACY_PER_NODE = 1e-11


def refine(options: Reach, reach: ReachProblem, runtime: Runtime) -> Search:
    kinds = _kinds(options, reach)
    affordable = max(affordable_searches(reach.model), _FEWEST_TO_JUDGE)
    budgets = [options.nodes or min(kind.usual_nodes(reach.model.state_dims), affordable) for kind in kinds]
    node_bytes = _NODE_BYTES + _NODE_BYTES_PER_DIMENSION * reach.model.state_dims
    nodes = max(budgets) + len(reach.starts)
    require_memory(nodes * node_bytes, f"A graph of {nodes:,} nodes", "Give Reach fewer nodes=.")

    expander = Expander(reach, runtime, max(budgets))
    history: list[Floats] = []
    runs = []
    for kind, budget in zip(kinds, budgets, strict=True):
        runs.append(_Run(kind(expander, budget), options.tol, history))
        runs[-1].advance(max(_TRIAL_SHARE * budget, min(_FEWEST_TO_JUDGE, budget / 4)))
        if runs[-1].stop == "time" or (runs[-1].stop == "tolerance" and not runs[-1].best.at_caps.any()):
            break
    favourite = runs[0].best
    lead = 1.0 if favourite.at_caps.any() else _CLEAR_LEAD
    winner = runs[-1] if runs[-1].best.beats(favourite, lead) else runs[0]
    del runs, favourite
    winner.advance(math.inf)

    best = winner.best
    best.settle(_ACCURACY_PER_NODE * len(best.graph) * best.width)
    assert winner.stop is not None
    return Search(
        best.certificate(), winner.name, winner.stop, winner.gain, np.array(history), expander.finder.searches
    )


def _kinds(options: Reach, reach: ReachProblem) -> list[type[Cells | Tubes]]:
    """The kinds of graph to try, the likelier first."""
    if reach.horizon.steps is not None:
        if options.boxes == "cells":
            raise SolverError('Cells serve all times at once, and so need a discounted problem. Use boxes="tubes".')
        return [Tubes]
    if options.boxes != "auto":
        return [Cells if options.boxes == "cells" else Tubes]
    return [Cells, Tubes] if reach.model.state_dims <= 2 else [Tubes, Cells]


class _Run:
    """One kind of graph, refined round by round.

    Attributes
    ----------
    best
        The narrowest graph so far.
    stop
        Why it has stopped for good, or None.
    """

    def __init__(self, builder: Cells | Tubes, tol: float, history: list[Floats]) -> None:
        self._builder = builder
        self._tol = tol
        self._history = history
        self._runtime = builder.expander.runtime
        self._starts = len(builder.expander.reach.starts)
        self._widths: dict[int, float] = {}
        self.name = type(builder).__name__.lower()
        self.stop: str | None = None
        self.best = builder.first()
        self._record(self.best)

    @property
    def gain(self) -> float:
        """What the last fourfold growth took off the width, or inf if there has been none."""
        earlier = (width for nodes, width in self._widths.items() if 3.5 * nodes <= self._nodes)
        return min(earlier, default=math.inf) - self.best.width

    def advance(self, nodes: float) -> None:
        """Refine until the graph has `nodes`, or there is a reason to stop."""
        while self.stop is None:
            if self._converged():
                self.stop = "tolerance"
            elif self._runtime.expired():
                self.stop = "time"
            elif not self._builder.has_room(self._nodes):
                self.stop = "nodes"
            elif self._nodes >= nodes:
                return
            else:
                self._grow()

    def _grow(self) -> None:
        try:
            finer = self._builder.refined(self._latest)
        except TooManyEdgesError:
            self.stop = "edges"
            return
        if finer is None:
            self.stop = "tolerance"
        elif finer.settled:
            self._record(finer)

    def _record(self, solved: SolvedGraph) -> None:
        self._latest = solved
        self._nodes = len(solved.graph) - self._starts
        if solved.beats(self.best):
            self.best = solved
        self._widths[self._nodes] = self.best.width
        self._history.append(min([self.best.bounds, *self._history[-1:]], key=sum))
        self._runtime.advance(note=f"{self._nodes:,} {self.name}, width {self._history[-1].sum():.4g}")

    def _converged(self) -> bool:
        best = self.best
        # On an exact log the width falls for ever, so it is also judged beside the return itself.
        if best.width <= self._tol**2 / 4 * np.abs(best.bounds).max() and not best.infinite.any():
            return True
        if self.gain > self._tol * best.width:
            return False
        if self._nodes < _FEWEST_TO_JUDGE:
            return self._latest.coarseness() < _FINE
        return self._latest.coarseness() < (_COARSE_AT_CAP if best.at_caps.any() else _COARSE)

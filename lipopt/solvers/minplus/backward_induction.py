"""Backward induction: the Viterbi recursion of Fonteneau, Murphy, Wehenkel and Ernst (2009), their Table II."""

from collections.abc import Callable

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import Certificate, Choice
from lipopt.certificates.check import price_successors, safe_backup, start_bound
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.base import SideResult
from lipopt.system.bellman import BellmanSystem

Step = Callable[[int, Floats], tuple[Floats, Choice]]
"""From a time and the following layer's q (n,), proven bounds (m,) at that time's successors, and their choice."""


def backward_induction(
    system: BellmanSystem, step: Step, runtime: Runtime
) -> tuple[tuple[Floats, ...], tuple[Choice, ...]]:
    """Each layer's q and choice, in order of time. They are found from the last step back to the first."""
    q = np.zeros(len(system.anchors))
    layers = []
    choices = []
    for time in system.backwards():
        values, choice = step(time, q)
        q = safe_backup(system, time, values)
        layers.append(q)
        choices.append(choice)
        runtime.advance()
    return tuple(reversed(layers)), tuple(reversed(choices))


def viterbi(system: BellmanSystem, runtime: Runtime) -> SideResult:
    """Solve a finite horizon, with one search for each step."""
    step = _BestAnchors(system, runtime)
    q, choices = backward_induction(system, step, runtime)
    start_envelope = Envelope(system.anchors, runtime, expected_pairs(system))
    _, starts = start_envelope(system.layers[0], system.starts.points, q[0])
    bound = start_bound(system, q[0], starts)
    return SideResult(
        bound,
        converged=not runtime.expired(),
        certificate=Certificate(q, choices, starts),
        history=(bound,),
        statistics={"searches": step.searches + 1},
    )


class _BestAnchors:
    """The `Step` that searches the envelope. Past the time limit it keeps its last choice, which is still valid."""

    def __init__(self, system: BellmanSystem, runtime: Runtime) -> None:
        self.searches = 0
        self._system = system
        self._runtime = runtime
        self._envelope = Envelope(system.anchors, runtime, expected_pairs(system))
        self._choice = Choice(np.zeros(0, np.intp))

    def __call__(self, time: int, q: Floats) -> tuple[Floats, Choice]:
        system = self._system
        queries = system.layers[time].successors
        reusable = len(self._choice.anchors) == len(queries)
        if not (reusable and self._runtime.expired()):
            _, self._choice = self._envelope(system.layers[system.following(time)], queries.points, q)
            self.searches += bool(len(queries))
        return price_successors(system, time, self._choice).values(q), self._choice

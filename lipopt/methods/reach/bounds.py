"""The result of a reach solve."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags, Floats
from lipopt.certificates.reach import ReachCertificate, proven_values
from lipopt.errors import AssumptionError
from lipopt.refutation.system_slopes import require_logged_actions
from lipopt.results.bounds import Bounds, Certificates, Interval
from lipopt.solvers.reach.solver import Reach, Search
from lipopt.system.reachability import ReachProblem, require_possible_starts


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReachBounds(Bounds):
    """Bounds from the slopes of one step. `converged` says that a finer graph would gain little.

    Attributes
    ----------
    search
        The solver's graph, and why it stopped there.
    """

    solver: Reach
    search: Search

    @property
    def graph(self) -> ReachCertificate:
        """The boxes that hold all that the policy can reach, with their values. It proves both sides."""
        return self.search.certificate

    @property
    def certificate(self) -> Certificates:
        return Certificates(self.graph, self.graph)

    @property
    def relaxation(self) -> str:
        return "reachable-set"

    @property
    def statistics(self) -> Mapping[str, float]:
        search = self.search
        counts = {"nodes": len(self.graph.times), "rounds": len(search.history), "searches": search.searches}
        return {**counts, **super().statistics}

    @property
    def history(self) -> Interval:
        """The bounds after each round. Only the last went through the checker, so the others are cut to hold it."""
        mirrored, upper = self.search.history[:-1].T
        low, high = self.problem.return_range()
        return Interval(
            np.append((-mirrored).clip(low, self.lower), self.lower),
            np.append(upper.clip(self.upper, high), self.upper),
        )

    @property
    def duals(self) -> Interval:
        return Interval(*(duals for duals, _ in self.traced_rows()))

    def traced_rows(self) -> list[tuple[Floats, Flags]]:
        """Each side's derivative by each row's reward, and the rows that bound the steps of its worst paths, (n,)."""
        from lipopt.solvers.reach.flows import traced_rows

        return traced_rows(ReachProblem.of(self.problem), self.graph)

    def _q_bounds(self, states: Floats, actions: Floats, time: int) -> Interval:
        return self._bounds_from(states, time, actions) if len(states) else Interval(np.zeros(0), np.zeros(0))

    def _value_bounds(self, states: Floats, time: int) -> Interval:
        if time == 0 and np.array_equal(states, self.problem.initial_states):
            return _interval(self.graph.values[:, : len(states)])
        return self._bounds_from(states, time, None)

    def _bounds_from(self, states: Floats, time: int, actions: Floats | None) -> Interval:
        """The graph holds only what its own starts can reach, so other states get a graph of their own."""
        reach = ReachProblem.of(self.problem).restarted(states, time, actions)
        require_possible_starts("states", reach)
        with self.solver.runtime() as runtime:
            graph = self.solver.find_graph(reach, runtime).certificate
            require_logged_actions(self.problem, graph)
            return _interval(proven_values(reach, graph, runtime.map)[:, : len(states)])

    def _record(self) -> dict[str, Any]:
        from lipopt.saving.graph import graph_record

        return graph_record(self.problem, self.graph)

    def _details(self) -> list[str]:
        search = self.search
        gained = ""
        if 0 < search.gain < math.inf and self.width < math.inf:
            gained = f" (its last fourfold growth took {search.gain:.2g} off the width)"
        advice = {
            "tolerance": "More nodes would gain little. More data on the policy's paths, or narrower slopes, would",
            "nodes": "It used its budget, so more nodes may help: raise Reach(nodes=)",
            "edges": "Its boxes are already far smaller than the log's gaps, so more data would help most",
            "time": "It ran out of time, so more nodes may help: raise time_limit",
        }[search.stop]
        lines = [f"graph: {len(self.graph.times):,} boxes, as {search.boxes}{gained}. {advice}"]
        if self.width == math.inf:
            lines.append(
                "note: the bound is infinite because a path may leave the graph: by the domain's edge, by an action "
                "label that no row shows, or by drifting far from the log. A finite reward_range would make it finite"
            )
        return lines


def _interval(values: Floats) -> Interval:
    lower, upper = -values[0], values[1].copy()
    if (crossed := np.flatnonzero(lower > upper)).size:
        raise AssumptionError.with_causes(
            f"The data refute the slopes or the reward range: at point {crossed[0]} the lower bound, "
            f"{lower[crossed[0]]:.6g}, is above the upper, {upper[crossed[0]]:.6g}."
        )
    return Interval(lower, upper)

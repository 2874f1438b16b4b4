"""A graph of boxes, its values on both sides, and where its worst paths run."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.certificates.check import steps_from
from lipopt.certificates.reach import NOWHERE, Cuts, ReachCertificate, exit_values, unbounded_nodes
from lipopt.solvers.reach import kernels
from lipopt.solvers.reach.expansion import Expander, Expansion
from lipopt.solvers.reach.iteration import Iteration
from lipopt.solvers.reach.kernels import Backup, Links
from lipopt.system.step import BATCH, Box, Numbers

# Nearly worst paths are followed for this many times 1 / (1 − γ) steps, after which 5% of the discount is left.
_PATH_STEPS = 3
_FEWEST_PATHS = 64
# Steps that show how the paths spread over time and box sizes, if not over single boxes.
_SURVEY_EFFORT = 100_000
# How far a path strays from the worst, as in `kernels.walk`. Both half and twice this gave wider intervals.
_WOBBLE = 1.0
# A bound within this part of the width of its cap counts as stuck there.
_NEAR_CAP = 0.01
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# An image usually meets about ten nodes. Far more means boxes much smaller than the gaps in the log.
_EDGES_PER_NODE = 48


class Graph(NamedTuple):
    """Nodes with their times, their branches, and the cuts that lead to them. The starts come first."""

    nodes: Box
    times: Numbers
    expansion: Expansion
    cuts: Cuts

    def __len__(self) -> int:
        return len(self.times)


class TooManyEdgesError(Exception):
    """The graph's boxes are so small beside their images that its edges do not fit the budget."""


class _Linked(NamedTuple):
    """What a batch of branches adds to a graph."""

    rewards: Floats
    exits: Floats
    degrees: Indices
    successors: Numbers


class SolvedGraph:
    """A graph with its edges and values.

    Parameters
    ----------
    guess : (2, N), optional
        Values to start from, which a graph with cycles needs. Without one, every edge must lead to a later node.
    accuracy
        How far the values may be from the graph's own.

    Attributes
    ----------
    values : (2, N)
    bounds : (2,)
        Their means over the starts. They are not proven, and infinite caps have a finite stand-in.
    settled
        False if the time ran out before the values reached their accuracy.
    """

    def __init__(
        self, expander: Expander, graph: Graph, budget: float, guess: Floats | None = None, accuracy: float = 0.0
    ) -> None:
        self._expander = expander
        self.graph = graph
        reach = expander.reach
        branches = graph.expansion.branches
        self._edges_left = _EDGES_PER_NODE * (budget + len(reach.starts))
        parts = expander.runtime.map(self._link, range(0, max(len(branches.owners), 1), 4 * BATCH))
        linked = _Linked(*(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)))
        self._rewards = linked.rewards
        self._exits = linked.exits
        self.links = Links.of(branches, len(graph), linked.degrees, linked.successors)

        self._cyclic = guess is not None
        self.values = np.zeros((2, len(graph))) if guess is None else guess
        self._backups = [Backup.empty(len(branches.owners)) for _ in range(2)]
        self.settled = self.settle(accuracy)
        self.bounds = self.values[:, : len(reach.starts)] @ reach.weights

    @property
    def width(self) -> float:
        return float(self.bounds.sum())

    @property
    def infinite(self) -> Flags:
        """Whether each bound is really infinite, (2,)."""
        infinite: Flags = self._unbounded[:, np.flatnonzero(self._expander.reach.weights)].sum(axis=1) > 0
        return infinite

    @property
    def at_caps(self) -> Flags:
        """Whether each bound is about where the ranges alone put it, (2,)."""
        stuck: Flags = self.infinite | (self.bounds >= self._expander.reach.horizon.caps[:, 0] - _NEAR_CAP * self.width)
        return stuck

    def beats(self, other: "SolvedGraph", lead: float = 1.0) -> bool:
        """Whether this has fewer infinite bounds than `other`, or as many and at most `lead` times its width."""
        return (int(self.infinite.sum()), self.width) <= (int(other.infinite.sum()), lead * other.width)

    def _link(self, first: int) -> _Linked:
        graph, reach = self.graph, self._expander.reach
        batch = slice(first, first + 4 * BATCH)
        entries = graph.expansion.branches.entries[batch]
        outcomes = reach.model.outcomes(graph.expansion.limits[batch].T)
        sources = outcomes.sources
        moved = entries[sources]
        counts, successors = successors_of(graph.cuts, outcomes.pieces, moved, self._edges_left)
        self._edges_left -= len(successors)
        if self._edges_left < 0:
            raise TooManyEdgesError
        # The next search from an entry further down is shorter. Two pieces need one entry for both.
        alone = np.bincount(sources)[sources] == 1
        entries[sources[alone]] = moved[alone]

        following = reach.horizon.after(graph.times[graph.expansion.branches.owners[batch]])
        exits = exit_values(outcomes, sources[moved == NOWHERE], reach.horizon.caps[:, following])
        degrees = np.bincount(sources, counts, len(entries)).astype(np.intp)
        return _Linked(outcomes.rewards, exits, degrees, successors)

    def settle(self, accuracy: float) -> bool:
        """Bring the values within `accuracy` of the graph's own, and say whether there was time for that."""
        return all(self._expander.runtime.map(lambda side: self._settle_side(side, accuracy), range(2)))

    def _settle_side(self, side: int, accuracy: float) -> bool:
        horizon = self._expander.reach.horizon
        largest = self._expander.stand_in
        rewards = np.where(self._rewards[side] == np.inf, largest, self._rewards[side])
        exits = np.where(self._exits[side] == np.inf, largest * horizon.length, self._exits[side])
        caps = horizon.caps[side, self.graph.times]
        bare = np.flatnonzero(np.diff(self.links.branch_starts) == 0)
        self.values[side, bare] = np.nan_to_num(caps[bare], posinf=largest * horizon.length)
        iteration = Iteration(self.links, rewards, exits, caps, horizon.gamma, self.values[side], self._backups[side])
        if self._cyclic:
            return iteration.converge(accuracy / horizon.length, self._expander.runtime)
        # Without cycles, one sweep is backward induction.
        iteration.sweep()
        return True

    def visits(self, effort: int = _SURVEY_EFFORT) -> Floats:
        """The discounted flow (2, b) through each branch along nearly worst paths, from `effort` steps a side."""
        reach = self._expander.reach
        horizon = reach.horizon
        steps = horizon.steps or min(int(_PATH_STEPS * horizon.length), _SURVEY_EFFORT)
        count = max(min(effort, 16 * len(self.graph)) // steps, _FEWEST_PATHS)
        # Evenly spaced quantiles give each start its share of the paths. The offset changes from graph to graph.
        quantiles = (np.arange(count) + len(self.graph) * _GOLDEN_RATIO % 1) / count
        starts = np.searchsorted(reach.weights.cumsum()[:-1], quantiles)
        visits = np.zeros(self._rewards.shape)

        def walk(side: int) -> None:
            given = self.links, self._backups[side], self.values[side], horizon.gamma
            kernels.walk(*given, starts, len(self.graph), steps, _WOBBLE, visits[side])

        self._expander.runtime.map(walk, range(2))
        return visits / count

    def coarseness(self) -> float:
        """The size of the boxes on the worst paths over that of their images. Near 0, the log's gaps set the width."""
        flow = self.visits().sum(axis=0)
        used = np.flatnonzero(flow)
        branches, limits = self.graph.expansion.take(used)
        upper, lower = np.split(limits, 2, axis=1)
        sizes = self._expander.sizes(self.graph.nodes.take(branches.owners))
        image_sizes = self._expander.sizes(Box(-lower[:, :-1], upper[:, :-1]))
        # The starts are points, and say nothing of the other boxes.
        if not (boxes := np.flatnonzero(sizes)).size:
            return 0.0
        return float(np.average(sizes[boxes] / np.maximum(sizes, image_sizes)[boxes], weights=flow[used[boxes]]))

    @cached_property
    def _unbounded(self) -> Flags:
        """Where the values (2, N) rest on a stand-in, and are really infinite."""
        links, horizon = self.links, self._expander.reach.horizon
        owners = self.graph.expansion.branches.owners
        unbounded = np.zeros(self.values.shape, bool)
        for side in np.flatnonzero(horizon.caps[:, 0] == np.inf):
            sources = np.arange(len(owners)).repeat(np.diff(links.edge_starts))
            infinite = np.maximum(self._rewards[side], self._exits[side]) == np.inf
            caps = horizon.caps[side, self.graph.times]
            unbounded[side] = unbounded_nodes(owners, sources, links.successors, infinite, caps)
        return unbounded

    def certificate(self) -> ReachCertificate:
        """The part of the graph that the starts can reach, with true infinities in place of their stand-ins."""
        graph = self.graph
        values = np.where(self._unbounded, np.inf, self.values)
        whole = ReachCertificate(graph.nodes, graph.times, graph.expansion.branches, graph.cuts, values)
        # A tube holds nothing that the starts cannot reach.
        return _restricted(whole, self._reachable()) if self._cyclic else whole

    def _reachable(self) -> Flags:
        from scipy.sparse import csr_array

        links, count = self.links, len(self.graph)
        row_starts = links.edge_starts[links.branch_starts]
        edges = csr_array((np.ones(len(links.successors)), links.successors, row_starts), (count, count))
        return np.isfinite(steps_from(np.arange(len(self._expander.reach.starts)), edges))


def _restricted(whole: ReachCertificate, kept: Flags) -> ReachCertificate:
    """A certificate with only the nodes that are `kept` (N,). The places of the others lead nowhere."""
    numbers = np.where(kept, kept.cumsum() - 1, ~NOWHERE).astype(np.int32)
    branches = whole.branches.take(np.flatnonzero(kept[whole.branches.owners]))
    branches = branches._replace(owners=numbers[branches.owners], entries=renumbered(branches.entries, numbers))
    cuts = whole.cuts._replace(children=renumbered(whole.cuts.children, numbers))
    nodes = whole.nodes.take(np.flatnonzero(kept))
    return ReachCertificate(nodes, whole.times[kept], branches, cuts, whole.values[:, kept])


def successors_of(cuts: Cuts, pieces: Box, entries: Numbers, most: float = math.inf) -> tuple[Indices, Numbers]:
    """How many nodes each piece meets, and those nodes. It stops short once it has found more than `most`."""
    count = len(entries)
    counts = np.zeros(count, np.intp)
    stack = np.empty(len(cuts.axes) + 1, np.int32)
    lists = [np.zeros(0, np.int32)]
    first = 0
    room = 8 * count
    while first < count and sum(map(len, lists)) <= most:
        found = np.empty(room, np.int32)
        stop = kernels.find_successors(cuts, pieces, entries, first, count, stack, counts, found)
        lists.append(found[: counts[first:stop].sum()])
        first = stop
        room *= 2
    return counts, np.concatenate(lists)


def renumbered(places: Numbers, numbers: Numbers | Indices) -> Numbers:
    """`places`, after each node i has become node `numbers[i]`."""
    is_node = (places < 0) & (places != NOWHERE)
    moved = places.copy()
    moved[is_node] = ~numbers[~places[is_node]]
    return moved

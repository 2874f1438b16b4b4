"""How weight flows from cell to cell, as the rows seen so far show it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.methods.weighting.arcs import cheapest_heads
from lipopt.methods.weighting.corrections import linear_solver
from lipopt.methods.weighting.weights.sites import Sites
from lipopt.policies.base import Queries
from lipopt.system.bellman import BellmanSystem, Layer

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Routes:
    """The cells to which the starts and the first `rows` rows lead. A query goes to its nearest site in `layer`."""

    def __init__(self, system: BellmanSystem, layer: Layer, sites: Sites, rows: int, runtime: Runtime) -> None:
        self.system = system
        self.sites = sites
        self.runtime = runtime
        self._layer = layer
        self.starts = self._matrix(system.starts, system.starts.count)
        # Under a stationary policy, the layers share their successors.
        distinct = {each.successors: None for each in system.layers}
        self.successors = {queries: self._matrix(queries, rows) for queries in distinct}

    def _matrix(self, queries: Queries, owners: int) -> "csr_array":
        """The weight that each of the first `owners` sends to each cell, (owners, cells)."""
        from scipy.sparse import csr_array

        count = int(np.searchsorted(queries.owners, owners))
        nearest = cheapest_heads(self._layer, queries.points[:count], self.sites.points, self.runtime)[0]
        placed = np.flatnonzero(nearest >= 0)
        edges = np.searchsorted(queries.owners[placed], np.arange(owners + 1))
        return csr_array(
            (queries.weights[placed], self.sites.cells[nearest[placed]], edges), (owners, len(self.sites.centres))
        )


class CellFlows:
    """A Markov chain on the cells, whose `servers` (cells, cells) say which cells carry the flow into each.

    Attributes
    ----------
    masses : (cells,)
        The planned weight of the rows counted in each cell.
    """

    def __init__(self, routes: Routes, servers: "csr_array") -> None:
        self._routes = routes
        self._system = routes.system
        self._servers = servers
        self.masses = np.zeros(len(routes.sites.centres))
        self._moves: dict[Queries, csr_array] = {}
        self._arrivals: dict[Queries, csr_array] = {}
        self._steps: dict[Queries, csr_array] = {}
        self._solve: Callable[[Floats], Floats] | None = None

    def count(self, first: int, cells: Indices, planned: Floats) -> None:
        """Learn from the rows from `first` on, which lie in `cells` with `planned` weights."""
        from scipy.sparse import csr_array, eye_array

        used = np.flatnonzero(planned)
        count = len(self.masses)
        members = csr_array((planned[used], (cells[used], used)), (count, len(planned)))
        self.masses = self.masses + np.bincount(cells[used], planned[used], count)
        for queries, routes in self._routes.successors.items():
            if len(queries):
                moves = members @ routes[first : first + len(planned)]
                self._moves[queries] = self._moves[queries] + moves if queries in self._moves else moves
        per_mass = np.divide(self._system.gamma, self.masses, out=np.zeros(count), where=self.masses > 0)
        for queries, moves in self._moves.items():
            self._arrivals[queries] = csr_array(moves.multiply(per_mass[:, None]).T)
            self._steps[queries] = csr_array(self._servers.T @ self._arrivals[queries])
        if self._system.discounted and self._steps:
            self._solve = linear_solver(eye_array(count, format="csr") - self._steps[self._system.layers[0].successors])

    def at_start(self, starts: Floats) -> Floats:
        """The imbalance of each layer and cell, (layers, cells), that the mass `starts` (cells,) makes by itself."""
        imbalance = np.zeros((len(self._system.layers), len(self.masses)))
        imbalance[0] = starts @ self._servers
        return imbalance

    def required(self, imbalance: Floats) -> Floats:
        """The weight that each layer and cell must carry to cancel `imbalance`, and what it sends on in turn."""
        if self._solve is not None:
            return self._solve(imbalance[0])[None]
        carried = imbalance.copy()
        for time, layer in enumerate(self._system.layers[:-1]):
            if layer.successors in self._steps:
                carried[time + 1] += self._steps[layer.successors] @ carried[time]
        return carried

    def onward(self, carried: Floats) -> Floats:
        """The flow into each cell, (layers, cells), from the weight `carried` by each layer and cell."""
        sent = np.zeros_like(carried)
        for time, layer in enumerate(self._system.layers):
            if layer.successors in self._arrivals:
                sent[time] = self._arrivals[layer.successors] @ carried[time]
        return sent

    def change(self, first: int, cells: Indices, weights: Floats) -> Floats:
        """What `weights` (layers, m) on the rows from `first` on really do to the imbalance, (layers, cells)."""
        system = self._system
        placed = np.maximum(cells, 0)
        change = -np.array([np.bincount(placed, own * (cells >= 0), len(self.masses)) for own in weights], np.float64)
        for queries, routes in self._routes.successors.items():
            times = [time for time, layer in enumerate(system.layers) if layer.successors is queries and len(queries)]
            if times:
                sent = weights[times] @ routes[first : first + len(cells)] @ self._servers
                change[[system.following(time) for time in times]] += system.gamma * sent
        return change

"""The best weights for a given flow through some cells: Armstrong and Kolesár's problem, solved through its dual.

To match flows f_k with weights at the least cost plus Σ w²/(2 gain), give each cell a level b_k, and each row the
weight gain · max(0, max_k b_k − c_ik). The levels maximise f·b − gain/2 · Σ_i max(...)², which is concave. A soft
maximum makes it smooth, and shares each row among the cells that tie for it.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.methods.weighting.arcs import Arcs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The levels need only be good: the batches, or the corrections, make up for what the flows still miss.
_MISSED_FLOW = 5e-3
_CONJUGATE_STEPS = 40
# Shares below this add nothing to the curvature but fill.
_FAINT = 1e-3


class Service(NamedTuple):
    """Each row's height above its costs, (rows,), and each arc's share of its row, (arcs,)."""

    heights: Floats
    shares: Floats


class LevelProblem:
    """The dual over `arcs` from rows to cells, which are sorted by row. Rows are numbered as they come."""

    def __init__(self, arcs: Arcs, cells: int, softness: float) -> None:
        self.arcs = arcs
        self._cells = cells
        self._softness = softness
        begins = np.diff(arcs.tails, prepend=-1) > 0
        self._firsts = np.flatnonzero(begins)
        self.owners = np.cumsum(begins) - 1
        self.rows = arcs.tails[self._firsts]

    def service(self, levels: Floats) -> Service:
        margins = levels[self.arcs.heads] - self.arcs.costs
        tops = np.maximum.reduceat(margins, self._firsts)
        odds = np.exp((margins - tops[self.owners]) / self._softness)
        totals = np.add.reduceat(odds, self._firsts)
        return Service(np.maximum(tops + self._softness * np.log(totals), 0.0), odds / totals[self.owners])

    def masses(self, service: Service) -> Floats:
        """The height that each arc carries."""
        carried: Floats = service.shares * service.heights[self.owners]
        return carried

    def solve(self, levels: Floats, demands: Floats, ceiling: float, steps: int) -> Floats:
        """The levels at which each cell gets its demand, a flow over the gain, or is at `ceiling`. By damped Newton."""
        service = self.service(levels)
        radius = max(4 * self._softness, float(service.heights.max(initial=0.0)) / 4)
        for _ in range(steps):
            gradient = demands - np.bincount(self.arcs.heads, self.masses(service), self._cells)
            gradient[(levels >= ceiling) & (gradient > 0)] = 0.0
            if np.abs(gradient).sum() <= _MISSED_FLOW * demands.sum():
                break
            step = self._newton_step(service, gradient, radius)
            trial = np.minimum(levels + step.clip(-radius, radius), ceiling)
            served = self.service(trial)
            gained = (
                demands @ (trial - levels) - (served.heights @ served.heights - service.heights @ service.heights) / 2
            )
            promised = gradient @ (trial - levels)
            radius *= 2.0 if gained > promised / 2 else 1.0 if gained > promised / 8 else 0.25
            if gained > 0:
                levels, service = trial, served
        return levels

    def _newton_step(self, service: Service, gradient: Floats, radius: float) -> Floats:
        from scipy.sparse import csr_array

        used = np.flatnonzero((service.shares > _FAINT) & (service.heights[self.owners] > 0))
        edges = np.searchsorted(self.owners[used], np.arange(len(self.rows) + 1))
        shares = csr_array((service.shares[used], self.arcs.heads[used], edges), (len(self.rows), self._cells))
        stiffness = service.heights / self._softness
        # A cell that serves no row has no curvature, and the last term moves it by the radius.
        diagonal = stiffness @ shares + np.abs(gradient) / radius
        coupling = shares.T.tocsr() @ csr_array(shares.multiply((1 - stiffness)[:, None]))
        return _conjugate_gradients(coupling, diagonal, gradient)


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _conjugate_gradients(coupling: "csr_array", diagonal: Floats, right: Floats) -> Floats:
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import cg

    matrix = coupling + diags_array(diagonal)
    pivots = matrix.diagonal()
    inverse = diags_array(np.divide(1.0, pivots, out=np.zeros_like(pivots), where=pivots > 0))
    step: Floats = cg(matrix, right, rtol=0.03, maxiter=_CONJUGATE_STEPS, M=inverse)[0]
    return np.nan_to_num(step)

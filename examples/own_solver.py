"""Plug an outside solver into lipopt, and cross-validate it.

The solver below writes the reduced program of a discounted problem with all its rows, and gives it to SciPy's
`linprog`. It then reads a choice of anchors from the solution, so that `certify` makes its bound rigorous.
"""

import numpy as np
from _command import parser
from scipy import sparse
from scipy.optimize import linprog

import lipopt
from lipopt.certificates import CAP, Certificate, Choice, certify
from lipopt.testing import Synthetic, check_solver


def costs(layer, queries, anchors):
    """The most that Q at each query can exceed Q at each anchor, (m, n)."""
    limits = [
        each.rule.matrix(queries, anchors) + np.reshape(each.offset(queries), (-1, 1)) - each.offset(anchors)
        for each in layer.conditions
    ]
    return np.min(limits, axis=0)


def choose(layer, queries, anchors, q):
    sums = costs(layer, queries, anchors) + q
    return Choice(np.where(sums.min(axis=1) < layer.high, sums.argmin(axis=1), CAP))


class Linprog(lipopt.Solver):
    def solve(self, system):
        layer = system.layers[0]
        anchors = system.anchors
        queries = layer.successors.points
        if not system.discounted or system.equality or not len(queries):
            raise lipopt.SolverError("Linprog takes only discounted problems with a future and an envelope class.")
        cost = costs(layer, queries, anchors)
        gains = system.rewards + layer.slack
        k, j = np.nonzero(cost < np.inf)
        rows = sparse.eye_array(len(queries), format="csr")[k] - system.gamma * system.transition_matrix(0)[j]
        # The tolerances of linprog are absolute, and its variables are not negative unless it is told.
        unit = np.abs(gains).max() or 1.0
        limits = (None, layer.high / unit)
        found = linprog(-np.ones(len(queries)), rows, (cost[k, j] + gains[j]) / unit, bounds=limits)
        if not found.success:
            raise lipopt.SolverError(f"linprog failed: {found.message}")
        q = system.backup(0, unit * found.x)
        successors, starts = (choose(layer, points, anchors, q) for points in (queries, system.starts.points))
        bound, certificate = certify(system, Certificate((q,), (successors,), starts))
        return lipopt.SideResult(bound, certificate=certificate)


def main():
    quick = parser(__doc__, figures=False).parse_args().quick
    system = Synthetic()
    problem = lipopt.Discounted(
        system.log(40 if quick else 200), system.policy, [[-0.5], [0.8]], gamma=0.95, function_class=lipopt.Lipschitz(2)
    )
    ours = lipopt.solve(problem, Linprog())
    print(f"Linprog:  {ours!r}\nMin-plus: {lipopt.solve(problem)!r}")
    print(lipopt.verify(ours))
    print(check_solver(Linprog(), problems=20 if quick else 200))


if __name__ == "__main__":
    main()

"""Nonlinear constraints as rows in cones, scaled so that the units of the rewards and the coordinates drop out.

cvxpy writes w² ≤ u·v as ‖(u − v, 2w)‖ ≤ u + v, mostly with v = 1. Where u is far from 1, one of the two drowns in
those sums, and no scaling of rows or columns can save it. So u and v are first brought to one size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, diags_array, hstack

from lipopt._utils.arrays import Floats, Indices
from lipopt.certificates.duality.cones import Cone, Exponential, Power, SecondOrder, Semidefinite
from lipopt.errors import InputError
from lipopt.formulations.building.cone_constraints import in_cones

Nonlinear = Callable[[Any], list[Any]]
"""A function from all the columns, as one cvxpy expression, to cvxpy constraints."""


@dataclass(frozen=True, eq=False)
class ConeRows:
    """Rows as in a `ConeProgram`, over a program's columns and then some auxiliary ones.

    Attributes
    ----------
    units
        The natural sizes of the auxiliary columns, relative to that of Q.
    size_of_q
        The size of Q that the rows were scaled for.
    """

    matrix: csr_array
    lower: Floats
    upper: Floats
    units: Floats
    size_of_q: float
    cones: tuple[Cone, ...] = ()


def cone_rows(nonlinear: Sequence[Nonlinear], units: Floats, size_of_q: float) -> ConeRows:
    """The rows of `nonlinear`, for columns of these `units`. Each has entries of at most about 1 in them.

    A `size_of_q` of 0 stands for the size that the constraints' own constants give it.
    """
    if not nonlinear:
        return ConeRows(csr_array((0, len(units))), np.zeros(0), np.zeros(0), np.zeros(0), size_of_q)
    matrix, limits, equalities, cones = _translated(nonlinear, len(units))
    auxiliary = np.zeros(matrix.shape[1] - len(units))
    # The limits are one more column, of a variable that is 1.
    rows = csr_array(hstack([matrix, csr_array(limits[:, None])], format="csr"))
    blocks = _Blocks.of(rows, cones)
    rows = blocks.mixed(rows, 1.0)
    if not size_of_q:
        sizes = blocks.natural_units(rows, np.append(np.zeros(matrix.shape[1]), 1.0))
        size_of_q = float((sizes[: len(units)] / units).max()) or 1.0
    all_units = blocks.natural_units(rows, np.concatenate([units, auxiliary, [1 / size_of_q]]))
    all_units[all_units == 0] = 1.0
    rows = blocks.mixed(diags_array(blocks.scales(rows, all_units)) @ rows, 0.5)
    upper = rows[:, [-1]].toarray().ravel()
    lower = np.where(np.arange(len(upper)) < equalities, upper, -np.inf)
    return ConeRows(rows[:, :-1], lower, upper, all_units[len(units) : -1], size_of_q, cones)


def natural_units(matrix: csr_array, units: Floats) -> Floats:
    """`units`, where each 0 becomes the size at which its variable weighs as much in some row as the others do."""
    units = _Blocks.of(matrix, ()).natural_units(matrix, units)
    return np.where(units > 0, units, 1.0)


def perspective(write: Nonlinear, x: Any, scale: Any) -> list[Any]:
    """Constraints under which `x` / `scale` meets those of `write`. The scale can be 0, or a variable."""
    import cvxpy

    matrix, limits, equalities, cones = _translated([write], x.size)
    if auxiliary := matrix.shape[1] - x.size:
        x = cvxpy.hstack([x, cvxpy.Variable(auxiliary)])
    return in_cones(scale * limits - matrix @ x, equalities, cones)


def _translated(nonlinear: Sequence[Nonlinear], width: int) -> tuple[csr_array, Floats, int, tuple[Cone, ...]]:
    """cvxpy's standard form: the matrix and the limits, how many rows are equalities, and the cones of the last."""
    import cvxpy

    x = cvxpy.Variable(width)
    problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(x)), [each for write in nonlinear for each in write(x)])
    data = problem.get_problem_data(cvxpy.CLARABEL)[0]
    # The objective only marks the program's own columns, which go first.
    matrix = csr_array(data["A"])[:, np.argsort(data["c"] == 0, kind="stable")]
    matrix.eliminate_zeros()
    if not (np.isfinite(matrix.data).all() and (data["b"] > -np.inf).all()):
        raise InputError("The class's nonlinear constraints hold NaN or infinity.")
    dims = data["dims"]
    cones = (
        *(SecondOrder(size) for size in dims.soc),
        *(Semidefinite(order * (order + 1) // 2) for order in dims.psd),
        *[Exponential(3)] * dims.exp,
        *(Power(3, (float(exponent), 1 - float(exponent))) for exponent in dims.p3d),
        *(Power(len(each) + 1, tuple(map(float, each))) for each in getattr(dims, "pnd", ())),
    )
    says_something = data["b"] < np.inf
    if not says_something[dims.zero + dims.nonneg :].all() or not says_something[: dims.zero].all():
        raise InputError("The class's nonlinear constraints hold infinity.")
    return matrix[says_something], data["b"][says_something], dims.zero, cones


@dataclass(frozen=True, eq=False)
class _Blocks:
    """Which rows must share a scale.

    Attributes
    ----------
    groups : (rows,)
        The first row of each row's group. A cone is one group, except that a product has three: u, v and w.
    products
        The first row of each second-order cone that states w² ≤ u·v.
    linear_rows
        How many rows come before the cones.
    """

    groups: Indices
    products: Indices
    linear_rows: int

    @staticmethod
    def of(rows: csr_array, cones: tuple[Cone, ...]) -> "_Blocks":
        sizes = np.array([cone.size for cone in cones], np.intp)
        linear_rows = rows.shape[0] - int(sizes.sum())
        firsts = linear_rows + np.cumsum(sizes) - sizes
        groups = np.append(np.arange(linear_rows), np.repeat(firsts, sizes))
        candidates = firsts[np.array([isinstance(cone, SecondOrder) and cone.size > 2 for cone in cones], bool)]
        # Two rows that differ only in signs have a sum and a difference that are exact.
        unlike = abs(abs(rows[candidates]) - abs(rows[candidates + 1])).sum(axis=1)
        products = candidates[unlike == 0]
        groups[np.isin(groups, products)] += 2
        groups[products] = products
        groups[products + 1] = products + 1
        return _Blocks(groups, products, linear_rows)

    def mixed(self, rows: csr_array, factor: float) -> csr_array:
        """`rows`, with `factor` times the sum and the difference of each product's first two in their place."""
        u = self.products
        v = self.products + 1
        diagonal = np.ones(len(self.groups))
        diagonal[u] = factor
        diagonal[v] = -factor
        across = coo_array((np.full(2 * len(u), factor), (np.append(u, v), np.append(v, u))), (len(diagonal),) * 2)
        mixed = csr_array((diags_array(diagonal) + across) @ rows)
        mixed.eliminate_zeros()
        return mixed

    def natural_units(self, rows: csr_array, units: Floats) -> Floats:
        """Spread the known `units` from row to row, to the columns that have 0. Those out of reach keep it."""
        entries = rows.tocoo()
        magnitudes = np.abs(entries.data)
        # A linear row's limit may be far from binding, so it sets a unit only where nothing else does.
        limit_of_linear_row = (entries.col == len(units) - 1) & (entries.row < self.linear_rows)
        has_limits = self.linear_rows < len(self.groups)
        for heeded in (~(limit_of_linear_row & has_limits), True):
            while True:
                sizes = self._sizes(entries.row, magnitudes * units[entries.col] * heeded)[entries.row]
                linked = (sizes > 0) & (units[entries.col] == 0) & (magnitudes > 0)
                if not linked.any():
                    break
                weights = np.zeros(len(units))
                np.maximum.at(weights, entries.col[linked], magnitudes[linked] / sizes[linked])
                units = np.divide(1, weights, out=units.copy(), where=weights > 0)
        return units

    def scales(self, rows: csr_array, units: Floats) -> Floats:
        """A factor for each row that keeps every cone as it is. They are powers of two, and so round nothing."""
        entries = rows.tocoo()
        terms = np.abs(entries.data) * units[entries.col]
        limit_of_linear_row = (entries.col == len(units) - 1) & (entries.row < self.linear_rows)
        exponents = np.frexp(self._sizes(entries.row, terms * ~limit_of_linear_row))[1]
        u = self.products
        exponents[u] += (exponents[u] + exponents[u + 1]) % 2
        exponents[u + 2] = (exponents[u] + exponents[u + 1]) // 2
        return np.ldexp(1.0, -exponents[self.groups])

    def _sizes(self, row: NDArray[np.integer], terms: Floats) -> Floats:
        """The largest term of each row's group, (rows,). Two known parts of a product give the third."""
        sizes = np.zeros(len(self.groups))
        np.maximum.at(sizes, self.groups[row], terms)
        u, v, w = (sizes[self.products + part] for part in range(3))
        with np.errstate(divide="ignore", invalid="ignore"):
            for part, implied in enumerate((w / v * w, w / u * w, np.sqrt(u) * np.sqrt(v))):
                unknown = (sizes[self.products + part] == 0) & np.isfinite(implied)
                sizes[self.products[unknown] + part] = implied[unknown]
        return sizes[self.groups]

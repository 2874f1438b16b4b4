"""Functions of limited norm in a reproducing kernel Hilbert space.

With a factor L of the Gram matrix, the values of such a function are L u for some ‖u‖ ≤ radius. A factor of lower
rank leaves a remainder K − L Lᵀ, which can move the value at p by at most radius · sqrt(remainder_pp).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats
from lipopt._utils.memory import require_memory
from lipopt._utils.validation import as_constant, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import call_pairwise
from lipopt.geometry.points import BATCH_ROWS, Points, require_row_wise
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Basis, Spanned

# Some dozens of units in the last place: a smaller pivot is rounding.
_RANK_ROUNDING = 1e-14
# A kernel computed in single precision is this far from positive semidefinite.
_KERNEL_ROUNDING = 1e-5
# From that of double precision to that of single, since a kernel does not say which it uses.
_PIVOT_TOLERANCES = (_RANK_ROUNDING, 1e-10, _KERNEL_ROUNDING / 10)
# Room for about a dozen N × N arrays of doubles: the Gram matrix, its factor, and the solver's copies.
_BYTES_PER_PAIR = 100


@dataclass(frozen=True)
class KernelBall(FunctionClass):
    """Q has norm at most `radius` in the Hilbert space of `kernel`. The program is a cone, which Clarabel solves.

    Parameters
    ----------
    kernel : function or float
        A positive semidefinite kernel, from joined points (m, d) and (n, d) to (m, n). A number ℓ stands for the
        Gaussian kernel exp(−‖x − x'‖² / 2ℓ²).
    """

    kernel: Callable[[Floats, Floats], Any] | float
    radius: float

    def __post_init__(self) -> None:
        assign(self, radius=as_constant("the radius", self.radius))
        if not callable(self.kernel):
            assign(self, kernel=as_constant("a kernel's length scale", self.kernel))
            if self.kernel == 0:
                raise InputError("A kernel's length scale must be positive.")

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(Spanned("kernel", self._basis, self.radius, in_ball=True)),)

    def _gram(self, points: Points) -> Floats:
        from scipy.spatial.distance import cdist

        if callable(self.kernel):
            sample = points.sample(BATCH_ROWS)
            require_row_wise("The kernel", partial(call_pairwise, "the kernel", self.kernel, anchors=sample), sample)
            return call_pairwise("the kernel", self.kernel, points, points)
        # Squares of the coordinates themselves could overflow.
        placed = (points.joined - points.joined[0]) / self.kernel
        gram: Floats = np.exp(-cdist(placed, placed, "sqeuclidean") / 2)
        return gram

    def _basis(self, points: Points) -> Basis:
        count = len(points)
        require_memory(
            _BYTES_PER_PAIR * count**2,
            f"A KernelBall on {count:,} points",
            "Use fewer rows: any subset of them still gives a valid interval.",
        )
        return _factor(self._gram(points))

    def describe(self, setting: Setting) -> str:
        kernel = "the given kernel" if callable(self.kernel) else f"a Gaussian kernel of length {self.kernel:.6g}"
        return f"Q has norm at most {self.radius:.6g} under {kernel}"

    def _scaled(self, factor: float) -> "KernelBall":
        return replace(self, radius=self.radius * factor)


def _factor(gram: Floats) -> Basis:
    """A pivoted Cholesky factor (N, rank), and the square root of the diagonal that it leaves over, (N,)."""
    from scipy.linalg.lapack import dpstrf

    size = float(np.abs(gram).max())
    if size == np.inf:
        raise InputError("the kernel returned infinity.")
    # Pivots below the kernel's own precision would only magnify its noise.
    for precision in _PIVOT_TOLERANCES:
        packed, pivots, rank, _ = dpstrf(gram, tol=precision * size, lower=True)
        factor = np.tril(packed)[np.argsort(pivots), :rank]
        left = gram - factor @ factor.T
        if np.abs(left).max() <= 10 * precision * size:
            error = max(-left.diagonal().min(), EPSILON * size)
            return Basis(factor, np.sqrt(np.abs(left.diagonal()) + error))
    raise InputError("The kernel must be symmetric and positive semidefinite, and at these points it is not.")

"""Pictures of results. Each function draws on `ax`, or on new axes, and returns them.

matplotlib is imported only when new axes are needed.
"""

from lipopt.plot.intervals import comparison, convergence, sample_size, sensitivity
from lipopt.plot.reach import reachable
from lipopt.plot.spaces import best_sequence, envelope, influence, landscape

__all__ = [
    "best_sequence",
    "comparison",
    "convergence",
    "envelope",
    "influence",
    "landscape",
    "reachable",
    "sample_size",
    "sensitivity",
]

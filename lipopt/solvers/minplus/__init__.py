"""The fast solvers: dynamic programming over choices of anchors, by the envelope search."""

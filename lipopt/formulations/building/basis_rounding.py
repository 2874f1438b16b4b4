"""A tolerance for the rounding of features that nearly cancel, as powers of a coordinate far from its origin do.

That rounding moves Q in proportion to the weights, which the class does not limit. So it is taken at the smallest
weights that fit the Bellman equation.
"""

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.separation.families import SpanRows


def allow_for_basis_rounding(formulation: Formulation) -> None:
    """Widen the tolerance of each span in a point-value formulation by what its basis's rounding can do to Q."""
    spans = [family for family in formulation.families.values() if isinstance(family, SpanRows)]
    if all(span.basis.rounding is None for span in spans):
        return
    q = np.zeros(len(formulation.columns))
    per_layer = len(spans) // len(formulation.system.layers)
    for time in formulation.system.backwards():
        for span in spans[time * per_layer : (time + 1) * per_layer]:
            weights = _fitted_weights(formulation, time, span, q)
            q[span.values.columns] = span.basis.values @ weights - span.values.constant
            if span.basis.rounding is not None:
                span.basis = span.basis._replace(tolerance=span.basis.tolerance + span.basis.rounding @ np.abs(weights))


def _fitted_weights(formulation: Formulation, time: int, span: SpanRows, q: Floats) -> Floats:
    """Least squares on the Bellman rows of one layer, given the later layers' `q`, and damped at the rounding."""
    system = formulation.system
    first = span.values.columns[0]
    anchors = formulation.anchors[time] - first
    successors = formulation.queries[time + 1].columns
    ahead = system.gamma * system.transition_matrix(time)
    design = span.basis.values[anchors]
    target = system.rewards + span.values.constant[anchors]
    if system.discounted:
        design = design - ahead @ span.basis.values[successors - first]
        target = target - ahead @ span.values.constant[successors - first]
    else:
        target = target + ahead @ q[successors]
    if span.basis.rounding is not None:
        design = np.vstack([design, np.diag(span.basis.rounding)])
        target = np.append(target, np.zeros(len(span.basis.rounding)))
    weights: Floats = np.linalg.lstsq(design, target)[0]
    return weights

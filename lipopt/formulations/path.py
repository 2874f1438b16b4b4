"""The shortest-path program of the Viterbi search, which is the dual of the reduced one.

Each initial state is a source, and each (step, transition) is a node that stands for its next state. The arc to
transition j at step t costs γ^t (c + r_j + slack_j). Arcs to a terminated one or at the last step end in the sink,
and a reward range gives every node one more arc there. The upper bound is the cost of the cheapest flow.
"""

import numpy as np

from lipopt.formulations.building.formulation import Formulation, UnsupportedFormError
from lipopt.formulations.building.rows import single_columns
from lipopt.formulations.reduced import reduced
from lipopt.formulations.separation.families import Listed
from lipopt.system.bellman import BellmanSystem

_LEAST_DISCOUNT = 1e-200


def potentials(system: BellmanSystem) -> Formulation:
    """The dual of the path program: a free variable for each node, and a row for each arc."""
    if reason := _obstacle(system):
        raise UnsupportedFormError(f'The path form does not apply, because {reason}. Use form="reduced" or "points".')
    formulation = reduced(system, present_values=True)
    columns = formulation.columns
    if (capped := np.flatnonzero(columns.upper < np.inf)).size:
        formulation.families["range"] = Listed(single_columns(capped, -np.inf, 0.0, columns.upper[capped]))
        columns.upper[capped] = np.inf
    return formulation


def _obstacle(system: BellmanSystem) -> str:
    if system.discounted:
        return "a Discounted problem has no last step, and so no layered graph: it needs a FiniteHorizon"
    if not (system.starts.single and all(layer.successors.single for layer in system.layers)):
        return "a stochastic policy splits each path: it needs a deterministic one"
    if len(system.layers[0].envelopes) < len(system.layers[0].conditions):
        return "the function class has no pairwise cost to put on the arcs"
    if system.gamma > 0 and system.gamma ** len(system.layers) < _LEAST_DISCOUNT:
        return "γ^t underflows within the horizon"
    return ""

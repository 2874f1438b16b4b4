"""The imbalance as an explicit program: the class's rows and the range, no Bellman rows, and the objective m."""

from dataclasses import replace

import numpy as np

from lipopt.methods.weighting.imbalance.measure import Measure
from lipopt.policies.base import Queries
from lipopt.system.bellman import BellmanSystem, Layer


def imbalance_system(system: BellmanSystem, layer: Layer, measure: Measure) -> BellmanSystem:
    """A one-step system whose return is ⟨`measure`, Q⟩, for the Q of `layer`. Any solver of programs can take it.

    Its starts are the measure's points. Its one row has infinite slack, and so only sets the unit of the tolerances.
    """
    if not len(measure.masses):
        measure = Measure(system.anchors[:1], np.zeros(1), 0.0)
    nothing = Queries(measure.points[:0], np.zeros(0, np.intp), np.zeros(0), 1)
    return replace(
        system,
        anchors=measure.points[:1],
        rewards=np.full(1, system.tolerance_scale(0.0)),
        gamma=0.0,
        discounted=True,
        layers=(replace(layer, successors=nothing, slack=np.full(1, np.inf)),),
        starts=Queries.at(measure.points),
        start_weights=measure.masses,
        start_slack=0.0,
        equality=True,
        signed=True,
    )

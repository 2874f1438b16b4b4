"""The cost of a choice of anchors, worked out afresh in double precision with a bound on its rounding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, times
from lipopt.certificates.certificate import CAP, OWN_CENTRE, Blend, Choice, require_well_formed
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition, Cost
from lipopt.rules.smooth import SmoothCondition, hull_rounding, smooth_conditions
from lipopt.system.bellman import Layer

_CHUNK_NUMBERS = 1 << 16


@dataclass(frozen=True, eq=False)
class PricedChoice:
    """A choice with its costs: Q(z_k) ≤ (the chosen q) + cost_k.

    `rounding` (m,) bounds the error of each cost, and `drift`, one number or (m,), the relative error of the chosen q.
    """

    choice: Choice
    cost: Floats
    rounding: Floats
    drift: Floats | float

    @np.errstate(over="ignore")
    def values(self, q: Floats, opposite: Floats | None = None) -> Floats:
        """The bound at each query, rounded up. Negative weights prove nothing without `opposite`."""
        chosen = self.choice.average(q, opposite)
        if self.choice.blend is None:
            magnitude = np.abs(chosen)
        else:
            magnitude = self.choice.average(np.abs(q), None if opposite is None else np.abs(opposite))
        values: Floats = chosen + self.cost + (self.drift * magnitude + self.rounding)
        return values


def price_choice(layer: Layer, anchors: Points, queries: Points, choice: Choice) -> PricedChoice:
    """Price `choice` for `queries` of `layer`'s Q, each by the cheapest condition that applies."""
    count = len(queries)
    require_well_formed(choice, count, len(anchors))
    if choice.blend is not None:
        choice = Choice(choice.anchors, choice.blend.trimmed())
    width = 0 if choice.blend is None else choice.blend.anchors.shape[1]
    dims = max([anchors.dims] + [cost.dims(anchors) for _, cost in layer.costs])
    step = _CHUNK_NUMBERS // (dims * max(1, width // 4)) + 1
    if count <= step:
        cost, size, drift = _cheapest(layer, anchors, queries, choice)
    else:
        chunks = (slice(first, first + step) for first in range(0, count, step))
        costs, sizes, drifts = zip(
            *(_cheapest(layer, anchors, queries[k], choice.take(k)) for k in chunks), strict=True
        )
        cost, size, drift = np.concatenate(costs), np.concatenate(sizes), np.concatenate(drifts) if width else 0.0
    capped = choice.anchors == CAP
    cost[capped], size[capped] = layer.high, 0.0
    return PricedChoice(choice, cost, size * (EPSILON * (dims + 12 + 6 * width)), drift + EPSILON * (2 + 6 * width))


class _Price(NamedTuple):
    """A cost, the magnitude of its terms, and the part of q to add."""

    cost: Floats
    size: Floats
    drift: Floats | float = 0.0


def _cheapest(layer: Layer, anchors: Points, queries: Points, choice: Choice) -> _Price:
    cost = np.full(len(queries), np.inf)
    size = np.zeros(len(queries))
    drift = np.zeros(len(queries)) if choice.blend else 0.0
    for condition, price in _prices(layer, anchors, queries, choice) if len(queries) else ():
        if condition.baselines:
            here = condition.offset(queries)
            price = _Price(price.cost + here, price.size + np.abs(here), price.drift)
        cheaper = price.cost < cost
        np.putmask(cost, cheaper, price.cost)
        np.putmask(size, cheaper, price.size)
        if choice.blend:
            drift = np.where(cheaper, price.drift, drift)
    return _Price(cost, size, drift)


def _prices(layer: Layer, anchors: Points, queries: Points, choice: Choice) -> Iterator[tuple[Condition, _Price]]:
    for condition, cost in layer.costs:
        yield condition, _pair_price(condition, cost, anchors, queries, choice)
    if choice.blend:
        for smooth in smooth_conditions(layer.conditions):
            yield smooth.condition, _blend_price(smooth, anchors, queries, choice.blend)


def _pair_price(condition: Condition, rule: Cost, anchors: Points, queries: Points, choice: Choice) -> _Price:
    """The price less the chosen anchors' offset. At the cap it is that of the last row, and is not used."""
    chosen = anchors[choice.anchors]
    cost = rule.paired(queries, chosen)
    if choice.blend:
        cost = np.where(np.einsum("kw->k", np.abs(choice.blend.weights[:, 1:])) == 0, cost, np.inf)
    if not condition.baselines:
        return _Price(cost, np.abs(cost))
    there = condition.offset(chosen)
    return _Price(cost - there, np.abs(cost) + np.abs(there))


def _blend_price(smooth: SmoothCondition, anchors: Points, queries: Points, blend: Blend) -> _Price:
    condition, rule, limit = smooth
    scales = rule.metric.scales(anchors)
    sizes = np.abs(blend.weights)
    centres = queries.joined
    if (blend.centres != OWN_CENTRE).any():
        centres = np.where((blend.centres == OWN_CENTRE)[:, None], centres, anchors.joined[blend.centres])
    offsets = anchors.joined.take(blend.anchors, axis=0) - centres[:, None]
    target = queries.joined - centres
    if (scales != 1).any():
        offsets, target = times(offsets, scales), times(target, scales)
        offsets[sizes == 0] = 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.einsum("kw,kw->k", sizes, np.einsum("kwc,kwc->kw", offsets, offsets))
        squares += np.einsum("kc,kc->k", target, target)
        miss = np.abs(np.einsum("kw,kwc->kc", blend.weights, offsets) - target)
        terms = np.einsum("kw,kwc->kc", sizes, np.abs(offsets)) + np.abs(target)
    rounding = EPSILON * (sizes.shape[1] + 4) * terms
    drift: Floats | float = 0.0
    if limit < np.inf:
        hop = times(limit, np.einsum("kc->k", miss + rounding))
    else:
        drift, hop = hull_rounding(rule, anchors, miss, rounding)
    cost = np.where(squares < np.inf, times(rule.constant / 2, squares) + hop, np.inf)
    if not condition.baselines:
        return _Price(cost, cost, drift)
    there = np.asarray(condition.offset(anchors)).take(blend.anchors)
    spread = np.einsum("kw,kw->k", sizes, np.abs(there))
    return _Price(cost + drift * spread - np.einsum("kw,kw->k", blend.weights, there), cost + spread, drift)

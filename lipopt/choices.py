"""Which anchors bound Q at each query, and at what cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lipopt.arrays import EPSILON, Floats, Indices, times
from lipopt.bellman import Layer
from lipopt.conditions import Condition, Cost
from lipopt.curvature import SmoothCondition, hull_rounding, smooth_conditions
from lipopt.errors import VerificationError
from lipopt.points import Points

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CAP = -1
"""The choice of the top of Q's range, in place of an anchor."""

OWN_CENTRE = -1
"""The choice of the query itself as a blend's centre."""

_CHUNK_NUMBERS = 1 << 16


class Blend(NamedTuple):
    """The second-order envelope's choice for m queries.

    Attributes
    ----------
    anchors, weights : (m, w)
        The weights sum to 1. A negative one extrapolates, and leans on the opposite side's q, which bounds −Q.
    centres : (m,)
        The row about which Taylor's bound is taken, or `OWN_CENTRE`.
    """

    anchors: Indices
    weights: Floats
    centres: Indices

    @staticmethod
    def of_single(anchors: Indices, width: int) -> "Blend":
        """All the weight on one anchor (m,) for each query."""
        weights = np.zeros((len(anchors), width))
        weights[:, 0] = 1.0
        return Blend(np.repeat(anchors, width).reshape(-1, width), weights, np.full(len(anchors), OWN_CENTRE))

    def trimmed(self) -> "Blend":
        """The same blend without the columns that no query uses, of which there are many in high dimension."""
        used = np.einsum("kw->w", np.abs(self.weights)) != 0
        used[0] = True
        return self if used.all() else Blend(self.anchors[:, used], self.weights[:, used], self.centres)


@dataclass(frozen=True, eq=False)
class Choice:
    """What bounds Q at each of m queries.

    `anchors` (m,) holds a row of the log, or `CAP`. With a `blend`, it repeats the blend's first column.
    """

    anchors: Indices
    blend: Blend | None = None

    def take(self, queries: Indices | slice) -> "Choice":
        """The choice for some of the queries."""
        blend = self.blend and Blend(
            self.blend.anchors[queries], self.blend.weights[queries], self.blend.centres[queries]
        )
        return Choice(self.anchors[queries], blend)

    def put(self, queries: Indices, other: "Choice") -> None:
        """Overwrite the choice for some of the queries, while it is being built."""
        self.anchors[queries] = other.anchors
        for mine, theirs in zip(self.blend or (), other.blend or (), strict=True):
            mine[queries] = theirs

    def average(self, q: Floats, opposite: Floats | None = None) -> Floats:
        """Each query's weighted sum of q (n,), and of `opposite` where a weight is negative. It is 0 at the cap."""
        if self.blend is None:
            chosen = q.take(self.anchors)
            chosen[self.anchors == CAP] = 0.0
            return chosen
        weights, terms = self.blend.weights, q.take(self.blend.anchors)
        if weights.min(initial=0.0) < 0:
            terms = np.where(weights < 0, -np.inf if opposite is None else -opposite.take(self.blend.anchors), terms)
        return np.where(self.anchors == CAP, 0.0, np.einsum("kw->k", times(weights, terms)))

    def matrix(self, rows: int, opposite: bool = False) -> "csr_array":
        """Each query's positive weights on `rows` anchors, (m, rows), or the sizes of its negative ones."""
        from scipy.sparse import csr_array

        blend = self.blend or Blend.of_single(self.anchors, 1)
        weights = -blend.weights if opposite else blend.weights
        used = (weights > 0) & (self.anchors != CAP)[:, None]
        edges = np.append(0, np.cumsum(used)[used.shape[1] - 1 :: used.shape[1]])
        return csr_array((weights[used], blend.anchors[used], edges), shape=(len(self.anchors), rows))


@dataclass(frozen=True, eq=False)
class Links:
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


def link(layer: Layer, anchors: Points, queries: Points, choice: Choice) -> Links:
    """Price `choice` for `queries` of `layer`'s Q, each by the cheapest condition that applies."""
    count = len(queries)
    _require_well_formed(choice, count, len(anchors))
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
    return Links(choice, cost, size * (EPSILON * (dims + 12 + 6 * width)), drift + EPSILON * (2 + 6 * width))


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


def _require_well_formed(choice: Choice, count: int, rows: int) -> None:
    def in_range(chosen: Indices) -> bool:
        return chosen.dtype.kind == "i" and chosen.min(initial=0) >= CAP and chosen.max(initial=0) < rows

    if np.shape(choice.anchors) != (count,) or not in_range(choice.anchors):
        raise VerificationError(f"The certificate must choose a row or the cap for each of {count:,} queries.")
    if (blend := choice.blend) and not (
        blend.anchors.shape == blend.weights.shape == (count, *blend.anchors.shape[1:2])
        and blend.centres.shape == (count,)
        and in_range(blend.anchors)
        and in_range(blend.centres)
        and (blend.anchors[:, 0] == choice.anchors).all()
        and (
            np.abs(np.einsum("kw->k", blend.weights) - 1)
            <= EPSILON * blend.weights.shape[1] * np.einsum("kw->k", np.abs(blend.weights))
        ).all()
    ):
        raise VerificationError("The certificate's blends must be rows of the log, with weights that sum to 1.")

"""The upper envelope of a layer's conditions, by whichever search suits each."""

from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import CAP, Blend, Choice
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost
from lipopt.rules.smooth import smooth_conditions
from lipopt.search.backend import local_search
from lipopt.search.brute_force import DenseSearch
from lipopt.search.candidates import RepeatedSearch, Search, Shortlist
from lipopt.search.distributed import RemoteSearch
from lipopt.system.bellman import BellmanSystem, Layer

if TYPE_CHECKING:
    from lipopt.search.smooth.search import BlendSearch

# Queries below which a cluster is not worth a round trip.
_WORTH_SENDING = 2000
# Policy iteration without shortlists takes 13 to 30 searches.
_USUAL_ROUNDS = 20


def expected_pairs(system: BellmanSystem) -> float:
    """About how many pairs dense searches would visit for one side, counting a new cost as several."""
    queries = max(len(system.layers[0].successors), len(system.anchors)) + len(system.starts)
    if system.discounted:
        searches = _USUAL_ROUNDS
    else:
        # Each step has new costs, and under a time-varying policy new distances too.
        moving = system.policy.at(0) is not system.policy
        searches = (4 if moving else 2) * len(system.layers)
    return len(system.anchors) * queries * searches


class Envelope:
    """min(high, min_j q_j + c(z, x_j)) at a set of queries, for a q that changes from call to call.

    Parameters
    ----------
    pairs
        About how many pairs dense searches would visit in the whole job. It decides between NumPy and the
        compiled search, which find the same minimum.
    repeated
        Promises the same layer and queries in every call, which allows quick searches.
    """

    def __init__(self, anchors: Points, runtime: Runtime, pairs: float, repeated: bool = False) -> None:
        self._anchors = anchors
        self._runtime = runtime
        self._pairs = pairs
        self._repeated = repeated
        self._searches: dict[int, Search | RepeatedSearch] = {}
        self._metrics: dict[int, object] = {}
        self._blend_searches: list[BlendSearch] = []

    def __call__(
        self,
        layer: Layer,
        queries: Points,
        q: Floats,
        *,
        ceiling: Floats | None = None,
        opposite: Floats | None = None,
        exact: bool = True,
    ) -> tuple[Floats, Choice]:
        """The envelope (m,) and the choice that gives it.

        `ceiling` (m,) replaces the top of Q's range. `opposite` (n,) bounds −Q, and lets blends extrapolate.
        Unless `exact`, or past the time limit, the search is quick and its choice may not be the best.
        """
        values = np.full(len(queries), layer.high) if ceiling is None else ceiling.copy()
        chosen = np.full(len(queries), CAP)
        for index, condition in enumerate(layer.conditions if len(queries) else ()):
            if (cost := condition.rule.cost) is None:
                continue
            if condition.baselines:
                here = condition.offset(queries)
                shifted = values - here
                found = np.full(len(queries), CAP)
                self._lower(index, cost, queries, q - condition.offset(self._anchors), shifted, found, exact)
                np.copyto(values, shifted + here, where=found != CAP)
                np.copyto(chosen, found, where=found != CAP)
            else:
                self._lower(index, cost, queries, q, values, chosen, exact)
        return values, self._blended(layer, queries, q, opposite, values, chosen)

    @property
    def is_dense(self) -> bool:
        """Whether its searches so far all read a stored matrix of costs."""
        return {type(search) for search in self._searches.values()} == {DenseSearch}

    def has_shortlists(self, layer: Layer) -> bool:
        """Whether a quick search reads nothing but lists."""
        return all(isinstance(self._searches.get(index), RepeatedSearch) for index in range(len(layer.conditions)))

    def listed_anchors(self, layer: Layer, queries: Points) -> Indices:
        """The anchors in any query's shortlist, in order. Before the first search these are the nearest ones."""
        listed = np.zeros(len(self._anchors), bool)
        for index, condition in enumerate(layer.conditions):
            if (cost := condition.rule.cost) and isinstance(
                search := self._search(index, cost, queries), RepeatedSearch
            ):
                listed[search.shortlist.anchors] = True
        return np.flatnonzero(listed)

    def shortlists(self, layer: Layer, queries: Points) -> Shortlist:
        """The lists of every condition, side by side, for a layer that `has_shortlists`."""
        lists = []
        for index, condition in enumerate(layer.conditions):
            search = self._searches[index]
            assert isinstance(search, RepeatedSearch)
            anchors, costs = search.shortlist
            if condition.baselines:
                here, there = (np.asarray(condition.offset(points)) for points in (queries, self._anchors))
                costs = costs + (here[:, None] - there.take(anchors))
            lists.append(Shortlist(anchors, costs))
        return lists[0] if len(lists) == 1 else Shortlist(*map(np.hstack, zip(*lists, strict=True)))

    def _blended(
        self, layer: Layer, queries: Points, q: Floats, opposite: Floats | None, values: Floats, chosen: Indices
    ) -> Choice:
        """The choice `chosen`, with blends in its place wherever they lower `values`."""
        smooth = smooth_conditions(layer.conditions)
        if not smooth or not len(queries):
            return Choice(chosen)
        from lipopt.search.smooth.search import BlendSearch

        if not self._blend_searches or self._blend_searches[0].queries is not queries:
            self._blend_searches = [
                BlendSearch(each.rule, self._anchors, queries, self._runtime, self._repeated) for each in smooth
            ]
        width = max(search.width for search in self._blend_searches)
        blend = Blend.of_single(chosen, width)
        for (condition, rule, limit), search in zip(smooth, self._blend_searches, strict=True):
            here = condition.offset(queries)
            there = condition.offset(self._anchors)
            shifted = values - here
            search.lower(rule, limit, q - there, None if opposite is None else opposite + there, shifted, blend)
            np.copyto(values, shifted + here, where=shifted < values - here)
        return Choice(blend.anchors[:, 0].copy(), blend)

    def _lower(
        self, index: int, cost: Cost, queries: Points, q: Floats, values: Floats, chosen: Indices, exact: bool
    ) -> None:
        search = self._search(index, cost, queries)
        if isinstance(search, RepeatedSearch):
            search.lower(q, values, chosen, exact)
        else:
            search.find(cost, queries, q, values, 1).take_leaders(q, values, chosen)

    def _search(self, index: int, cost: Cost, queries: Points) -> Search | RepeatedSearch:
        """The search for condition number `index`, which is made on first use."""
        # The steps of a horizon can have metrics of their own.
        if index not in self._searches or self._metrics[index] != cost.measured_in:
            self._metrics[index] = cost.measured_in
            self._searches[index] = fresh = self._search_for(cost, queries)
            if self._repeated and fresh.shortlist_length(queries):
                self._searches[index] = RepeatedSearch(fresh, cost, queries, self._anchors, self._runtime)
            elif self._repeated and isinstance(fresh, DenseSearch) and cost.mirrored() == cost:
                # One matrix of costs serves both sides.
                self._searches[index] = self._runtime.shared(("dense", index, self._anchors, queries), lambda: fresh)
        return self._searches[index]

    def _search_for(self, cost: Cost, queries: Points) -> Search:
        if self._runtime.client is not None and len(queries) >= _WORTH_SENDING:
            return RemoteSearch(self._anchors, self._runtime)
        return local_search(cost, self._anchors, queries, self._runtime, self._pairs)

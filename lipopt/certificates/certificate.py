"""What a search proposes: which anchors bound Q at each query, and the values that follow."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices, frozen, times
from lipopt.errors import VerificationError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CAP = -1
"""The choice of the top of Q's range, in place of an anchor."""

OWN_CENTRE = -1
"""The choice of the query itself as a blend's centre."""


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
class Certificate:
    """The proof of one side's bound, in the terms of that side's system: the lower side's q bounds −Q.

    Attributes
    ----------
    q
        For each layer, upper bounds (n,) on Q at the anchors. Infinity claims nothing.
    successors
        For each layer, the choice for its successor queries.
    starts
        The choice for the initial states' queries.
    opposite
        The other side's certificate, if `starts` extrapolates from it.
    """

    q: tuple[Floats, ...]
    successors: tuple[Choice, ...]
    starts: Choice
    opposite: "Certificate | None" = None

    def freeze(self) -> None:
        """Make every array read-only, because a result's later answers rest on them."""
        for q in self.q:
            frozen(q)
        for choice in (*self.successors, self.starts):
            for array in (choice.anchors, *(choice.blend or ())):
                frozen(array)


def require_well_formed(choice: Choice, count: int, rows: int) -> None:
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

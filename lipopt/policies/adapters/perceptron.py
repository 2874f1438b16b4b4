"""What a network can do on boxes of states, from its weights alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.errors import InputError
from lipopt.policies.adapters.layers import Dense, Enclosure, Layer, cosines_and_sines
from lipopt.policies.adapters.network import Batched
from lipopt.policies.adapters.tracing import UnreadableError
from lipopt.policies.base import Policy
from lipopt.policies.categorical import Categorical
from lipopt.policies.deterministic import Deterministic
from lipopt.policies.possible import PossibleActions, centres_of

# The units of so many boxes stay in the processor's cache.
_BOXES = 512
# Boxes of each call at whose centres the network itself must do what its layers allow.
_CHECKED = 32
# The error of a softmax in a probability, in roundings for each label.
_SOFTMAX_ROUNDINGS = 8


class Perceptron(NamedTuple):
    """A network as layers, and the relative error of one of its operations.

    Attributes
    ----------
    output
        "actions"; "scores", of which the first largest is chosen; or "logits".
    exploration
        With scores, the chance of a uniformly random label instead.
    """

    layers: list[Layer]
    precision: float
    output: Literal["actions", "scores", "logits"]
    exploration: float | None = None

    def limits(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Limits on each action, or on each label's probability, on boxes with corners (m, ds)."""
        units = Enclosure.of_boxes(low, high, self.precision)
        hidden = units
        for layer in self.layers:
            hidden = units
            units = layer(hidden, self.precision)
        if self.output == "actions":
            return units.low, units.high
        leads = self._leads(hidden, units)
        labels = leads.shape[1]
        if self.output == "scores":
            possible = (leads >= 0).all(axis=2)
            certain = possible & (possible.sum(axis=1, keepdims=True) == 1)
            chance = self.exploration or 0.0
            return (1 - chance) * certain + chance / labels, (1 - chance) * possible + chance / labels
        # A label's probability is 1 / Σ_j exp(logit j − its own).
        with np.errstate(over="ignore"):
            least = 1 / np.exp(leads).sum(axis=1)
            most = 1 / np.exp(-leads).sum(axis=2)
        rounding = _SOFTMAX_ROUNDINGS * labels * self.precision
        return (least - rounding).clip(min=0.0), (most + rounding).clip(max=1.0)

    def _leads(self, hidden: Enclosure, scores: Enclosure) -> Floats:
        """The most (m, labels, labels) that each label's score can exceed each other's, from the last layer's input."""
        leads = scores.high[:, :, None] - scores.low[:, None, :]
        last = self.layers[-1] if self.layers else None
        for label in range(leads.shape[1]):
            own = slice(label, label + 1)
            remainders = scores.remainders[:, own] + scores.remainders
            if isinstance(last, Dense):
                # Scores mostly move together, so most of the hidden units' remainders cancel.
                rounding = last.rounding(hidden, self.precision)
                remainders = hidden.remainders @ np.abs(last.weights[:, own] - last.weights)
                remainders += rounding[:, own] + rounding
            moves = np.abs(scores.slopes[..., own] - scores.slopes).sum(axis=0)
            leads[:, label] = np.minimum(leads[:, label], scores.centres[:, own] - scores.centres + moves + remainders)
            leads[:, label, label] = 0.0
        return leads


@dataclass(frozen=True, eq=False)
class FromWeights:
    """A policy's `on_boxes`. The network is read when it is first needed, since only `Reach` needs it.

    Attributes
    ----------
    read
        Gives the network as a perceptron, or raises `UnreadableError`.
    function
        The policy's own function of states, which gives actions, labels or probabilities.
    stated
        Whether the policy has a Lipschitz constant to fall back on.
    """

    read: Callable[[], Perceptron]
    function: Batched
    stated: bool

    @cached_property
    def _network(self) -> Perceptron | str:
        try:
            return self.read()
        except UnreadableError as error:
            return str(error)

    def __call__(self, low: Floats, high: Floats) -> PossibleActions | None:
        checked = slice(None, None, len(low) // _CHECKED + 1)
        answers = self.function(centres_of(low[checked], high[checked]))
        network = self._network
        if isinstance(network, str):
            if self.stated:
                return None
            _refuse(network)
        if (angles := self.function.angles_among(low.shape[1])) is not None:
            network = network._replace(layers=cosines_and_sines(angles) + network.layers)
        parts = [network.limits(low[at : at + _BOXES], high[at : at + _BOXES]) for at in range(0, len(low), _BOXES)]
        least, most = map(np.concatenate, zip(*parts, strict=True))

        if network.output == "scores" and network.exploration is None:
            answers = (answers == np.arange(least.shape[1])).astype(np.float64)
        if (
            answers.shape != least[checked].shape
            or not ((least[checked] <= answers) & (answers <= most[checked])).all()
        ):
            _refuse("it does not compute what its layers say")
        if network.output == "actions":
            return PossibleActions.within(least, most)
        return PossibleActions.among(np.arange(least.shape[1], dtype=np.float64)[:, None], least, most)


def bounded(
    kind: type[Deterministic | Categorical], function: Batched, read: Callable[[], Perceptron], **options: Any
) -> Policy:
    """A policy of this `kind` that plays `function`, and is bounded on boxes by the perceptron that `read` gives."""
    return kind(function, **options, on_boxes=FromWeights(read, function, options["lipschitz"] is not None))


def _refuse(reason: str) -> NoReturn:
    raise InputError(
        f"The network cannot be bounded on a box of states from its weights, because {reason}. That takes one chain "
        "of linear layers and common activations. Give the adapter the policy's constant as lipschitz=, or, if it "
        "takes the label with the top score, wrap its scores as Greedy(scores, lipschitz=)."
    )

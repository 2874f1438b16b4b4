"""Policies from d3rlpy algorithms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt.data.observations import Layout, each_array
from lipopt.errors import InputError
from lipopt.policies.adapters.layers import TANH, Layer, Scale
from lipopt.policies.adapters.network import BATCH_SIZE, Batched, snapshot
from lipopt.policies.adapters.perceptron import Perceptron, bounded
from lipopt.policies.adapters.tracing import UnreadableError, layers_of, numbers, precision_of
from lipopt.policies.base import Policy
from lipopt.policies.categorical import Categorical
from lipopt.policies.deterministic import Deterministic
from lipopt.policies.gaussian import Gaussian

# What `sample_action` does, by the class that implements it.
_SAMPLING = {
    "SACImpl": "squashed",
    "DiscreteSACImpl": "categorical",
    **dict.fromkeys(("AWACImpl", "CRRImpl", "IQLImpl"), "clipped"),
    **dict.fromkeys(("BCBaseImpl", "BCQImpl", "DDPGImpl", "DQNImpl", "PLASImpl", "PLASWithPerturbationImpl"), "greedy"),
}
# Their `predict` chooses among random candidates.
_RANDOM_PREDICT = ("BCQImpl", "BEARImpl", "CRRImpl")
# The module that `predict` follows, by the class that implements it.
_ACTORS = {
    "DDPGBaseImpl": "policy",
    "DiscreteSACImpl": "policy",
    "BCImpl": "imitator",
    "DiscreteBCImpl": "imitator",
    "DQNImpl": "q_funcs",
}
# The last layer of each kind of module, after its encoder, and what that gives.
_HEADS: dict[str, tuple[str, Any]] = {
    "DeterministicPolicy": ("_fc", "actions"),
    "NormalPolicy": ("_mu", "actions"),
    "CategoricalPolicy": ("_fc", "scores"),
    "DiscreteMeanQFunction": ("_fc", "scores"),
}


def from_d3rlpy(
    algorithm: Any,
    *,
    deterministic: bool = True,
    atoms: Any = None,
    lipschitz: float | None = None,
    angles: Any = None,
    batch_size: int = BATCH_SIZE,
) -> Policy:
    """The policy that ``algorithm.predict`` plays, with its observation and action scalers applied.

    Parameters
    ----------
    algorithm
        A built Q-learning algorithm of d3rlpy 2. It is copied.
    deterministic
        False gives the policy of ``sample_action`` instead.
    atoms, lipschitz
        As in `Gaussian`.
    angles
        The pairs (cos, sin) that were given to ``data.with_angles``, for a network that was trained on those.
    batch_size
        The most states in one forward pass.
    """
    name = type(algorithm).__name__
    if not hasattr(algorithm, "sample_action"):
        raise InputError(
            f"algorithm must be a Q-learning algorithm of d3rlpy, not a {name}. A transformer's action depends on "
            "more than the state."
        )
    if algorithm.impl is None:
        raise InputError(f"This {name} has no network. Fit it, load it, or call build_with_dataset first.")
    kind = "greedy" if deterministic else _SAMPLING.get(_implementer(algorithm.impl.inner_sample_action))
    if kind is None:
        raise InputError(f"The distribution of {name} is not known. Pass deterministic=True, or use Sampled.")
    if kind == "greedy" and _implementer(algorithm.impl.inner_predict_best_action) in _RANDOM_PREDICT:
        raise InputError(
            f"{name}.predict chooses among random candidates, so it is not deterministic. Use "
            "Sampled(algorithm.predict, action_bounds=(low, high))."
        )
    network = _Network(snapshot(algorithm), kind)
    layout = _layout(algorithm.impl.observation_shape)
    network.algorithm.impl.modules.set_eval()

    def batched(function: Any) -> Batched:
        return Batched(function, layout, batch_size, angles)

    if kind == "greedy":
        return bounded(Deterministic, batched(network.actions), network.perceptron, lipschitz=lipschitz)
    if kind == "categorical":
        return bounded(Categorical, batched(network.probabilities), network.perceptron, lipschitz=lipschitz)
    if type(algorithm.action_scaler).__name__ not in ("NoneType", "MinMaxActionScaler"):
        raise InputError("Only MinMaxActionScaler is known to keep a Gaussian policy Gaussian. Use Sampled.")
    limit: dict[str, Any] = {"squash" if kind == "squashed" else "clip": network.box()}
    return Gaussian(batched(network.mean), batched(network.std), atoms=atoms, lipschitz=lipschitz, **limit)


@dataclass(frozen=True, eq=False)
class _Network:
    algorithm: Any
    kind: str

    def actions(self, observations: Any) -> Any:
        return self.algorithm.predict(observations)

    def probabilities(self, observations: Any) -> Any:
        return self._run(observations).probs

    def mean(self, observations: Any) -> Any:
        output = self._run(observations)
        if self.kind == "squashed":
            return output.mu
        low, high = self.box()
        return low + (high - low) * (output.squashed_mu.cpu().numpy() + 1) / 2

    def std(self, observations: Any) -> Any:
        output = self._run(observations)
        std = output.logstd.exp().expand_as(output.mu).cpu().numpy()
        low, high = self.box()
        return std if self.kind == "squashed" else std * (high - low) / 2

    def box(self) -> tuple[Any, Any]:
        """The actions that the network's −1 and 1 stand for."""
        scaler = self.algorithm.action_scaler
        return (-1.0, 1.0) if scaler is None else (np.ravel(scaler.minimum), np.ravel(scaler.maximum))

    def perceptron(self) -> Perceptron:
        impl = self.algorithm.impl
        name = _ACTORS.get(_implementer(impl.inner_predict_best_action))
        if name is None:
            raise UnreadableError(f"{type(self.algorithm).__name__} chooses its action with several networks")
        actor = getattr(impl.modules, name)
        if name == "q_funcs":
            if len(actor) > 1:
                raise UnreadableError("it averages several critics")
            actor = actor[0]
        if type(actor).__name__ not in _HEADS or type(actor._encoder).__name__ != "VectorEncoder":
            raise UnreadableError(f"it is a {type(actor).__name__} on a {type(actor._encoder).__name__}")
        head, output = _HEADS[type(actor).__name__]
        layers = _scaling(self.algorithm.observation_scaler) + layers_of(actor._encoder._layers, getattr(actor, head))
        if output == "actions":
            if type(self.algorithm.action_scaler).__name__ not in ("NoneType", "MinMaxActionScaler"):
                raise UnreadableError(f"it has a {type(self.algorithm.action_scaler).__name__}")
            layers += [TANH, Scale.onto(*map(numbers, self.box()))]
        return Perceptron(layers, precision_of(actor), "logits" if self.kind == "categorical" else output)

    def _run(self, observations: Any) -> Any:
        torch = require("torch", "integration")
        impl = self.algorithm.impl
        tensors = each_array(lambda array: torch.tensor(array, dtype=torch.float32, device=impl.device), observations)
        scaler = self.algorithm.observation_scaler
        return impl.modules.policy(tensors if scaler is None else scaler.transform(tensors))


def _scaling(scaler: Any) -> list[Layer]:
    kind = type(scaler).__name__
    if kind == "StandardObservationScaler":
        return [Scale.standardising(numbers(scaler.mean), numbers(scaler.std) + scaler.eps)]
    if kind == "MinMaxObservationScaler":
        low = numbers(scaler.minimum)
        return [Scale.standardising(low, numbers(scaler.maximum) - low), Scale(2.0, -1.0)]
    if scaler is not None:
        raise UnreadableError(f"it has a {kind}")
    return []


def _implementer(method: Any) -> str:
    return str(method.__qualname__.partition(".")[0])


def _layout(shape: Any) -> Layout:
    if np.isscalar(shape[0]):
        return Layout(shape=tuple(shape))
    return Layout("tuple", keys=tuple(range(len(shape))), parts=tuple(map(_layout, shape)))

"""Policies from d3rlpy algorithms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt.data.observations import Layout, each_array
from lipopt.errors import InputError
from lipopt.policies.adapters.network import BATCH_SIZE, Batched, snapshot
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


def from_d3rlpy(
    algorithm: Any,
    *,
    deterministic: bool = True,
    atoms: Any = None,
    lipschitz: float | None = None,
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
        return Batched(function, layout, batch_size)

    if kind == "greedy":
        return Deterministic(batched(network.actions), lipschitz=lipschitz)
    if kind == "categorical":
        return Categorical(batched(network.probabilities), lipschitz=lipschitz)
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

    def _run(self, observations: Any) -> Any:
        torch = require("torch", "integration")
        impl = self.algorithm.impl
        tensors = each_array(lambda array: torch.tensor(array, dtype=torch.float32, device=impl.device), observations)
        scaler = self.algorithm.observation_scaler
        return impl.modules.policy(tensors if scaler is None else scaler.transform(tensors))


def _implementer(method: Any) -> str:
    return str(method.__qualname__.partition(".")[0])


def _layout(shape: Any) -> Layout:
    if np.isscalar(shape[0]):
        return Layout(shape=tuple(shape))
    return Layout("tuple", keys=tuple(range(len(shape))), parts=tuple(map(_layout, shape)))

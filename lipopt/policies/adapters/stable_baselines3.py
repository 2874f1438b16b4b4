"""Policies from Stable-Baselines3 models."""

import copy
import inspect
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt.data.observations import Layout
from lipopt.errors import InputError
from lipopt.policies.adapters.layers import TANH, Layer, Scale, clip
from lipopt.policies.adapters.network import BATCH_SIZE, Batched, snapshot
from lipopt.policies.adapters.perceptron import Perceptron, bounded
from lipopt.policies.adapters.tracing import UnreadableError, layers_of, numbers, precision_of
from lipopt.policies.base import Policy
from lipopt.policies.categorical import Categorical
from lipopt.policies.deterministic import Deterministic
from lipopt.policies.gaussian import Gaussian

# Each joint action is a query at every state. This allows twelve binary choices.
_MOST_JOINT_ACTIONS = 4096


def from_stable_baselines3(
    model: Any,
    *,
    deterministic: bool = False,
    vec_normalize: Any = None,
    atoms: Any = None,
    lipschitz: float | None = None,
    angles: Any = None,
    batch_size: int = BATCH_SIZE,
) -> Policy:
    """The policy that ``model.predict`` plays, on states and actions in the environment's own units.

    Parameters
    ----------
    model
        A model such as PPO, A2C, SAC, TD3, DDPG or DQN. Its network is copied.
    deterministic
        As in ``predict``, which samples by default.
    vec_normalize
        The ``VecNormalize`` that the model was trained with, or False to pass states as they are.
        By default, that of the model's environment.
    atoms, lipschitz
        As in `Gaussian`.
    angles
        The pairs (cos, sin) that were given to ``data.with_angles``, for a network that was trained on those.
    batch_size
        The most states in one forward pass.
    """
    if not isinstance(model, require("stable_baselines3.common.base_class", "integration").BaseAlgorithm):
        raise InputError(f"model must be a Stable-Baselines3 model, such as PPO, not a {type(model).__name__}.")
    if hasattr(model.policy, "lstm_actor") or "action_masks" in inspect.signature(model.predict).parameters:
        raise InputError("A recurrent or masked policy is not a function of the state alone.")
    layout = _layout(model.observation_space)
    space = model.action_space
    network = _Network(snapshot(model.policy), _normalizer(model, vec_normalize), getattr(model, "exploration_rate", 0))
    network.policy.set_training_mode(False)

    def batched(function: Any) -> Batched:
        return Batched(function, layout, batch_size, angles)

    td3 = require("stable_baselines3.td3.policies", "integration").TD3Policy
    if deterministic or isinstance(model.policy, td3):
        return bounded(Deterministic, batched(network.actions), network.greedy_perceptron, lipschitz=lipschitz)
    if model.use_sde:
        raise InputError(
            "With use_sde=True, one draw of noise lasts for many steps, so actions depend on more than the "
            "state. Pass deterministic=True."
        )
    if hasattr(model, "exploration_rate"):
        return bounded(Categorical, batched(network.epsilon_greedy), network.sampling_perceptron, lipschitz=lipschitz)
    kind = type(getattr(getattr(model.policy, "actor", model.policy), "action_dist", None)).__name__
    if kind in ("DiagGaussianDistribution", "SquashedDiagGaussianDistribution"):
        limit = {"squash" if kind.startswith("Squashed") else "clip": (space.low.ravel(), space.high.ravel())}
        return Gaussian(batched(network.mean), batched(network.std), atoms=atoms, lipschitz=lipschitz, **limit)
    if kind in ("CategoricalDistribution", "MultiCategoricalDistribution", "BernoulliDistribution"):
        chances = batched(network.probabilities)
        return bounded(
            Categorical, chances, network.sampling_perceptron, actions=_joint_actions(space), lipschitz=lipschitz
        )
    raise InputError(
        f"The distribution of {type(model).__name__} is not known. Pass deterministic=True, or use Sampled."
    )


@dataclass(frozen=True, eq=False)
class _Network:
    policy: Any
    normalizer: "_Normalizer | None"
    epsilon: float

    def actions(self, observations: Any) -> Any:
        return self.policy.predict(self._normalized(observations), deterministic=True)[0]

    def epsilon_greedy(self, observations: Any) -> Any:
        labels = np.arange(self.policy.action_space.n)
        greedy = self.actions(observations).reshape(-1, 1) == labels
        return (1 - self.epsilon) * greedy + self.epsilon / len(labels)

    def mean(self, observations: Any) -> Any:
        return self._distribution(observations).loc

    def std(self, observations: Any) -> Any:
        return self._distribution(observations).scale

    def probabilities(self, observations: Any) -> Any:
        """The chance of each joint action. Its coordinates are drawn independently."""
        distribution = self._distribution(observations)
        parts = distribution if isinstance(distribution, list) else [distribution]
        factors = [part.probs.cpu().double().numpy() for part in parts]
        if type(distribution).__name__ == "Bernoulli":
            factors = [np.column_stack([1 - chance, chance]) for chance in factors[0].T]
        joint = factors[0]
        for factor in factors[1:]:
            joint = (joint[:, :, None] * factor[:, None, :]).reshape(len(joint), -1)
        return joint

    def greedy_perceptron(self) -> Perceptron:
        policy = self.policy
        space = policy.action_space
        layers = self._layers()
        if type(space).__name__ == "Discrete":
            return Perceptron(layers, precision_of(policy), "scores")
        if type(space).__name__ != "Box":
            raise UnreadableError(f"its actions are {type(space).__name__}")
        box = numbers(space.low), numbers(space.high)
        # A TD3 actor has its tanh among its modules, and the others in their distributions.
        if policy.squash_output and hasattr(getattr(policy, "actor", policy), "action_dist"):
            layers.append(TANH)
        layers.append(Scale.onto(*box) if policy.squash_output else clip(*box))
        return Perceptron(layers, precision_of(policy), "actions")

    def sampling_perceptron(self) -> Perceptron:
        greedy = self.greedy_perceptron()
        return (
            greedy._replace(exploration=self.epsilon)
            if hasattr(self.policy, "q_net")
            else greedy._replace(output="logits")
        )

    def _layers(self) -> list[Layer]:
        """From a state to the scores, or to the mean action before it is squashed or clipped."""
        policy = self.policy
        if type(policy.observation_space).__name__ != "Box":
            raise UnreadableError(f"its observations are {type(policy.observation_space).__name__}, and not a Box")
        actor = getattr(policy, "actor", None)
        if hasattr(policy, "q_net"):
            modules = [policy.q_net.features_extractor, policy.q_net.q_net]
        elif hasattr(actor, "latent_pi"):
            modules = [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu]
        elif hasattr(actor, "mu"):
            modules = [policy.actor.features_extractor, policy.actor.mu]
        elif hasattr(getattr(policy, "mlp_extractor", None), "policy_net"):
            modules = [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
        else:
            raise UnreadableError(f"the layout of a {type(policy).__name__} is not known")
        return (self.normalizer.layers() if self.normalizer else []) + layers_of(*modules)

    def _distribution(self, observations: Any) -> Any:
        """The torch distribution of the action, before any clipping or squashing."""
        tensor, _ = self.policy.obs_to_tensor(self._normalized(observations))
        if hasattr(self.policy, "get_distribution"):
            return self.policy.get_distribution(tensor).distribution
        mean, log_std, _ = self.policy.actor.get_action_dist_params(tensor)
        return self.policy.actor.action_dist.proba_distribution(mean, log_std).distribution

    def _normalized(self, observations: Any) -> Any:
        return observations if self.normalizer is None else self.normalizer(observations)


@dataclass(frozen=True, eq=False)
class _Normalizer:
    """The statistics of a `VecNormalize`, without its environments, which cannot always be copied."""

    statistics: Any
    epsilon: float
    limit: float

    @classmethod
    def of(cls, wrapper: Any) -> "_Normalizer":
        return cls(copy.deepcopy(wrapper.obs_rms), wrapper.epsilon, wrapper.clip_obs)

    def __call__(self, observations: Any) -> Any:
        if not isinstance(observations, dict):
            return self._scaled(observations, self.statistics)
        return observations | {key: self._scaled(observations[key], part) for key, part in self.statistics.items()}

    def layers(self) -> list[Layer]:
        deviations = np.sqrt(numbers(self.statistics.var) + self.epsilon)
        return [Scale.standardising(numbers(self.statistics.mean), deviations), clip(-self.limit, self.limit)]

    def _scaled(self, values: Any, moments: Any) -> Any:
        return np.clip((values - moments.mean) / np.sqrt(moments.var + self.epsilon), -self.limit, self.limit)


def _layout(space: Any) -> Layout:
    if space.shape is None:
        keys = tuple(sorted(space.spaces))
        return Layout("dict", keys=keys, parts=tuple(_layout(space[key]) for key in keys))
    if require("stable_baselines3.common.preprocessing", "integration").is_image_space(space):
        raise InputError(
            "Stable-Baselines3 may reorder an image's axes, so flat states do not say which pixel is which. "
            "Wrap model.predict in a function that reshapes them."
        )
    return Layout(shape=space.shape)


def _normalizer(model: Any, given: Any) -> _Normalizer | None:
    if given is False:
        return None
    normalizer = model.get_vec_normalize_env() if given is None else given
    # A saved on-policy model keeps this trace of VecNormalize. An off-policy one has it in any case.
    if normalizer is None and model._last_original_obs is not None and hasattr(model, "rollout_buffer"):
        raise InputError(
            "This model was trained under VecNormalize, whose statistics are saved apart from it. Pass them as "
            "vec_normalize=, or pass False if observations were not normalised."
        )
    if normalizer is not None and not hasattr(normalizer, "normalize_obs"):
        raise InputError(f"vec_normalize must be a VecNormalize or False, not {given!r}.")
    return None if normalizer is None or not normalizer.norm_obs else _Normalizer.of(normalizer)


def _joint_actions(space: Any) -> Any:
    if type(space).__name__ == "MultiBinary":
        counts = [2] * math.prod(space.shape)
    else:
        counts = np.ravel(space.nvec if hasattr(space, "nvec") else space.n).tolist()
    if len(counts) > 1 and math.prod(counts) > _MOST_JOINT_ACTIONS:
        raise InputError(
            f"The policy has {math.prod(counts):,} joint actions, and at most {_MOST_JOINT_ACTIONS:,} can be listed. "
            "Pass deterministic=True, or use Sampled."
        )
    return list(itertools.product(*map(range, counts)))

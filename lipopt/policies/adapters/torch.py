"""Policies from torch modules."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal, get_args

from lipopt._utils.optional import require
from lipopt.data.observations import Layout, each_array
from lipopt.errors import InputError
from lipopt.policies.adapters.network import BATCH_SIZE, Batched, snapshot
from lipopt.policies.adapters.perceptron import Perceptron, bounded
from lipopt.policies.adapters.tracing import UnreadableError, layers_of, precision_of
from lipopt.policies.base import Policy
from lipopt.policies.categorical import Categorical
from lipopt.policies.deterministic import Deterministic
from lipopt.policies.gaussian import Gaussian

Output = Literal[
    "actions", "q-values", "logits", "probabilities", "categorical", "mean", "mean-std", "mean-log-std", "normal"
]


def from_torch(
    module: Any,
    output: Output = "actions",
    *,
    std: Any = None,
    clip: Any = None,
    squash: Any = None,
    atoms: Any = None,
    lipschitz: float | None = None,
    layout: Layout | None = None,
    angles: Any = None,
    batch_size: int = BATCH_SIZE,
) -> Policy:
    """Turn a module into a policy, which runs a copy of it in eval mode, on its device and in its precision.

    Parameters
    ----------
    module
        A ``torch.nn.Module`` that takes a batch of states.
    output
        What it returns. "actions" and "q-values" (the largest is chosen) give a `Deterministic` policy.
        "logits", "probabilities" and "categorical" (a ``distributions.Categorical``) give a `Categorical` one.
        "mean", the pairs "mean-std" and "mean-log-std", and "normal" (a ``distributions.Normal``) give a
        `Gaussian` one.
    std
        For "mean", as in `Gaussian`.
    clip, squash, atoms, lipschitz
        As in `Gaussian`.
    layout
        ``data.layout``, for a module that takes nested or many-dimensional observations.
    angles
        The pairs (cos, sin) that were given to ``data.with_angles``, for a network that was trained on those.
    batch_size
        The most states in one forward pass.
    """
    if not isinstance(module, require("torch", "integration").nn.Module):
        raise InputError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
    if output not in get_args(Output):
        raise InputError(f"output must be one of {', '.join(map(repr, get_args(Output)))}, not {output!r}.")
    if (std is None) == (output == "mean"):
        raise InputError('Pass std= with output="mean", and only then.')
    forward = _Forward(snapshot(module).eval(), output)

    def batched(function: Any) -> Batched:
        return Batched(function, layout, batch_size, angles)

    if output in ("mean", "mean-std", "mean-log-std", "normal"):
        spread = batched(forward.std) if std is None else std
        return Gaussian(batched(forward.mean), spread, clip=clip, squash=squash, atoms=atoms, lipschitz=lipschitz)
    if any(option is not None for option in (clip, squash, atoms)):
        raise InputError(f"clip=, squash= and atoms= are for Gaussian policies, not for output={output!r}.")
    read = partial(forward.perceptron, layout)
    if output in ("actions", "q-values"):
        return bounded(Deterministic, batched(forward.actions), read, lipschitz=lipschitz)
    return bounded(Categorical, batched(forward.probabilities), read, lipschitz=lipschitz)


@dataclass(frozen=True, eq=False)
class _Forward:
    module: Any
    output: Output

    def actions(self, observations: Any) -> Any:
        result = self._tensor(self._run(observations))
        return result.argmax(dim=-1) if self.output == "q-values" else result

    def probabilities(self, observations: Any) -> Any:
        result = self._run(observations)
        if self.output == "categorical":
            result = self._distribution(result, "Categorical").logits
        if self._tensor(result).ndim != 2:
            raise InputError(f"The module must give shape (states, labels), not {tuple(result.shape)}.")
        return result if self.output == "probabilities" else result.cpu().double().softmax(dim=1)

    def perceptron(self, layout: Layout | None) -> Perceptron:
        if layout is not None and (layout.kind != "array" or len(layout.shape) > 1):
            raise UnreadableError("its observations are not flat")
        if self.output == "categorical":
            raise UnreadableError('it returns a distribution, and not its logits, for output="logits"')
        layers = layers_of(self.module, softmax=self.output == "probabilities")
        output: Any = {"actions": "actions", "q-values": "scores"}.get(self.output, "logits")
        return Perceptron(layers, precision_of(self.module), output)

    def mean(self, observations: Any) -> Any:
        result = self._run(observations)
        return self._tensor(result) if self.output == "mean" else self._moments(result)[0]

    def std(self, observations: Any) -> Any:
        mean, std = self._moments(self._run(observations))
        try:
            return std.expand_as(mean)
        except RuntimeError as error:
            raise InputError(
                f"The module's std has shape {tuple(std.shape)}, but its mean {tuple(mean.shape)}."
            ) from error

    def _run(self, observations: Any) -> Any:
        torch = require("torch", "integration")
        tensors = chain(self.module.parameters(), self.module.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
        return self.module(each_array(lambda array: torch.tensor(array).to(like), observations))

    def _moments(self, result: Any) -> tuple[Any, Any]:
        if self.output == "normal":
            normal = self._distribution(result, "Normal")
            return normal.loc, normal.scale
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self._mismatch(result, "a pair of tensors")
        mean, spread = map(self._tensor, result)
        return mean, spread.exp() if self.output == "mean-log-std" else spread

    def _distribution(self, result: Any, name: str) -> Any:
        distributions = require("torch.distributions", "integration")
        if name == "Normal" and type(result) is distributions.Independent:
            result = result.base_dist
        # A subclass may draw differently, as squashed and truncated normals do.
        if type(result) is not getattr(distributions, name):
            raise self._mismatch(result, f"a torch.distributions.{name}")
        return result

    def _tensor(self, result: Any) -> Any:
        if not require("torch", "integration").is_tensor(result):
            raise self._mismatch(result, "a tensor")
        return result

    def _mismatch(self, result: Any, expected: str) -> InputError:
        return InputError(
            f"With output={self.output!r} the module must return {expected}, not a {type(result).__name__}. "
            "Say what it returns with output=. Any other distribution needs Sampled."
        )

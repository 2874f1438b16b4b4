"""Reading a torch module as a chain of layers. Whatever is not plainly such a chain is refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.optional import require
from lipopt.policies.adapters import layers
from lipopt.policies.adapters.layers import Dense, Layer, Scale
from lipopt.policies.adapters.network import snapshot

# Marks a softmax, which is never applied: probabilities are bounded from the differences between logits.
_SOFTMAX = Scale()


class UnreadableError(Exception):
    """A network is not a perceptron. The message completes "... because"."""


def numbers(value: Any) -> Floats:
    """A tensor, an array or a number, as a flat array."""
    return np.array(value.detach().cpu().double().numpy() if hasattr(value, "detach") else value, np.float64).ravel()


def precision_of(module: Any) -> float:
    """The relative error of one operation in the module's coarsest number type."""
    torch = require("torch", "integration")
    types = {each.dtype for each in (*module.parameters(), *module.buffers()) if each.is_floating_point()}
    # Bounding is done in double precision, with a few operations for each of the network's.
    return float(max(torch.finfo(each).eps / 2 for each in types or {torch.float32}) + 8 * np.finfo(np.float64).eps)


def layers_of(*modules: Any, softmax: bool = False) -> list[Layer]:
    """The layers of `modules` in eval mode, applied one after another.

    With `softmax` they must end in one, and the layers before it are returned.
    """
    found = _traced(modules)
    if softmax and (not found or found.pop() is not _SOFTMAX):
        raise UnreadableError("its probabilities do not come from a final softmax")
    if _SOFTMAX in found:
        raise UnreadableError("it has a softmax, and does not return probabilities")
    return found


def _traced(modules: tuple[Any, ...]) -> list[Layer]:
    torch = require("torch", "integration")
    # Tracing runs the module's own code, which may leave its marks on it.
    chain = torch.nn.Sequential(*map(snapshot, modules)).eval()
    if any(part._forward_hooks or part._forward_pre_hooks for part in chain.modules()):
        raise UnreadableError("it has hooks, which can change what its layers do")
    try:
        traced = require("torch.fx", "integration").symbolic_trace(chain)
    except Exception as error:
        raise UnreadableError(f"torch.fx cannot trace it ({error})") from error

    found: list[Layer] = []
    constants: dict[Any, Any] = {}
    latest, *nodes = traced.graph.nodes
    for node in nodes:
        if node.op == "get_attr":
            owner, _, name = node.target.rpartition(".")
            constants[node] = getattr(traced.get_submodule(owner), name)
            continue
        if [each for each in node.all_input_nodes if each not in constants] != [latest]:
            raise UnreadableError("it has branches, and is not one chain of layers")
        arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), constants.get)
        if node.op == "call_module":
            found += _of_module(traced.get_submodule(node.target))
        elif node.op != "output":
            found += _of_call(
                getattr(node.target, "__name__", node.target), node.args[:1] == (latest,), arguments, options
            )
        elif node.args[0] is not latest:
            raise UnreadableError("it returns more than one tensor")
        latest = node
    return found


def _of_module(module: Any) -> list[Layer]:
    name = type(module).__name__
    if name == "Linear":
        weights = numbers(module.weight).reshape(module.weight.shape).T.copy()
        return [Dense(weights, np.zeros(weights.shape[1]) if module.bias is None else numbers(module.bias))]
    if name == "BatchNorm1d" and module.running_mean is not None:
        standardising = Scale.standardising(
            numbers(module.running_mean), (numbers(module.running_var) + module.eps) ** 0.5
        )
        return [standardising, *([Scale(numbers(module.weight), numbers(module.bias))] if module.affine else [])]
    if name in ("Identity", "Dropout"):
        return []
    settings = {"LeakyReLU": ["negative_slope"], "ELU": ["alpha"], "Softmax": ["dim"], "Flatten": ["start_dim"]}
    settings |= {"Hardtanh": ["min_val", "max_val"], "ReLU6": ["min_val", "max_val"]}
    function = {"LeakyReLU": "leaky_relu", "ReLU6": "hardtanh"}.get(name, name.lower())
    return _of_call(function, True, (None, *(getattr(module, each) for each in settings.get(name, ()))), {}, name)


def _of_call(
    function: str, units_first: bool, arguments: Any, options: dict[str, Any], shown: str | None = None
) -> list[Layer]:
    """The layers of a call whose `arguments` hold None in the place of the units."""
    given = arguments[1:] if units_first else arguments[:1]
    readers = _READERS if units_first else _REFLECTED
    options = {name: value for name, value in options.items() if name not in ("inplace", "_stacklevel")}
    try:
        return readers[function](*given, **options)
    except (KeyError, TypeError):
        raise UnreadableError(f"it uses {shown or function}") from None


def _constant(value: Any) -> Floats:
    """A number, or one for each unit."""
    if value is None or sum(size > 1 for size in np.shape(value)[:-1]):
        raise TypeError
    return numbers(value)


def _clamp(min: Any = None, max: Any = None) -> list[Layer]:
    return [layers.clip(-np.inf if min is None else _constant(min), np.inf if max is None else _constant(max))]


def _softmax(dim: int | None = None, dtype: None = None) -> list[Layer]:
    if dim not in (1, -1, None) or dtype is not None:
        raise TypeError
    return [_SOFTMAX]


_Reader = Callable[..., list[Layer]]
_READERS: dict[str, _Reader] = {
    "relu": lambda: [layers.RELU],
    "tanh": lambda: [layers.TANH],
    "sigmoid": lambda: [layers.SIGMOID],
    "silu": lambda: [layers.SILU],
    "leaky_relu": lambda negative_slope=0.01: [layers.leaky_relu(negative_slope)],
    "elu": lambda alpha=1.0: [layers.elu(alpha)],
    "hardtanh": lambda min_val=-1.0, max_val=1.0: [layers.clip(min_val, max_val)],
    "clamp": _clamp,
    "clip": _clamp,
    "softmax": _softmax,
    "add": lambda other: [Scale(offsets=_constant(other))],
    "sub": lambda other: [Scale(offsets=-_constant(other))],
    "mul": lambda other: [Scale(_constant(other))],
    "truediv": lambda other: [Scale(1 / _constant(other))],
    "neg": lambda: [Scale(-1.0)],
    # These leave each state's numbers in their order.
    "flatten": lambda start_dim=0: [],
    "squeeze": lambda dim=None: [],
}
# For a constant on the left, as in 2 * x.
_REFLECTED: dict[str, _Reader] = {
    "add": _READERS["add"],
    "mul": _READERS["mul"],
    "sub": lambda other: [Scale(-1.0, _constant(other))],
}

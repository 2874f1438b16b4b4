"""What the adapters share: a private copy of a network, called on batches of flat states."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.optional import require
from lipopt._utils.validation import as_count, as_floats
from lipopt.data.angles import Angles
from lipopt.data.observations import Layout
from lipopt.errors import InputError

# States in one forward pass, so that a network's activations do not grow with the log.
BATCH_SIZE = 4096


@dataclass(frozen=True, eq=False)
class Batched:
    """A function of states (m, ds) that calls `function` on one batch at a time, without gradients.

    With a `layout`, `function` receives observations of that structure in place of flat states.
    With `angles`, it receives those pairs of columns as cosines and sines, where the states hold angles.
    """

    function: Callable[[Any], Any]
    layout: Layout | None
    batch_size: int
    angles: Any = None

    def __post_init__(self) -> None:
        as_count("batch_size", self.batch_size)

    def angles_among(self, state_dims: int) -> Angles | None:
        if self.angles is None:
            return None
        return Angles.of(self.angles, state_dims + np.size(np.array(self.angles, object)) // 2)

    def __call__(self, states: Any) -> Floats:
        flat = as_floats("states", states)
        if flat.ndim == 2 and (angles := self.angles_among(flat.shape[1])) is not None:
            flat = angles.observations(flat)
        if flat.ndim != 2 or not len(flat) or (self.layout and flat.shape[1] != self.layout.size):
            needed = f"{self.layout.size}), for observations {self.layout}" if self.layout else "dimensions)"
            raise InputError(
                f"The network needs states of shape (rows, {needed}, not {flat.shape}. A log from with_angles needs "
                "the same pairs here, as angles=, and any other log needs none."
            )
        outputs = []
        with require("torch", "integration").no_grad():
            for start in range(0, len(flat), self.batch_size):
                batch = flat[start : start + self.batch_size]
                output = self.function(self.layout.nest(batch) if self.layout else batch)
                outputs.append(_rows(output, len(batch)))
        return np.concatenate(outputs)


def _rows(output: Any, count: int) -> Floats:
    array = as_floats("the network's output", output)
    # A network that squeezes its output loses the first axis on a batch of one.
    if array.shape[:1] != (count,) and count != 1:
        raise InputError(f"The network gave shape {array.shape} for {count} states. It must give a row for each.")
    return array.reshape(count, -1)


def snapshot(network: Any) -> Any:
    """Copy `network`, so that neither eval mode reaches the user's object nor further training ours."""
    torch = require("torch", "integration")

    class Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        """Networks keep results of their last forward pass, which torch refuses to copy."""

        def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
            if function is torch.Tensor.__deepcopy__ and not arguments[0].is_leaf:
                return arguments[0].detach().clone()
            return function(*arguments, **options or {})

    try:
        with Detaching():
            return copy.deepcopy(network)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The {type(network).__name__} cannot be copied ({error}). Wrap it in a function of states instead."
        ) from error

"""The learned metric of Tang et al. (2020), appendix D: a small network, trained by fitted Q evaluation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import lipopt
from lipopt import Floats

# Units in each hidden layer.
HIDDEN = 100
# Settings of the training, chosen here.
_BATCH = 128
_STEPS_PER_ROUND = 40
_LEARNING_RATE = 3e-3


@dataclass(frozen=True)
class Network:
    """Q(x) = w · Φ(x) + b, where Φ joins the input x to the second of two hidden ReLU layers.

    `encode` makes the input from (states, actions). `weights` holds each layer's matrix and then its bias.
    """

    encode: Callable[[Floats, Floats], Floats]
    weights: list[Floats]

    def features(self, states: Floats, actions: Floats) -> Floats:
        return forward(self.weights, self.encode(states, actions))[1]

    def __call__(self, states: Floats, actions: Floats) -> Floats:
        return forward(self.weights, self.encode(states, actions))[2]

    @property
    def slope(self) -> float:
        """The norm of the last layer: the network's own Lipschitz constant in its feature metric."""
        return float(np.linalg.norm(self.weights[4]))

    def classes(self) -> dict[str, lipopt.FunctionClass]:
        """The paper's class, and the part of it that lies around the network."""
        metric = lipopt.FeatureMetric(self.features)
        return {
            "Lipschitz": lipopt.Lipschitz(2 * self.slope, metric),
            "Residual": lipopt.Residual(self, lipopt.Lipschitz(self.slope, metric)),
        }


def forward(weights: list[Floats], inputs: Floats) -> tuple[Floats, Floats, Floats]:
    """The first hidden layer, the features and the output."""
    first = np.maximum(inputs @ weights[0] + weights[1], 0)
    features = np.hstack([inputs, np.maximum(first @ weights[2] + weights[3], 0)])
    return first, features, features @ weights[4] + weights[5]


def gradients(weights: list[Floats], inputs: Floats, targets: Floats) -> list[Floats]:
    """The gradient of half the mean squared error by each array of `weights`."""
    first, features, outputs = forward(weights, inputs)
    dims = inputs.shape[1]
    by_output = (outputs - targets) / len(inputs)
    by_second = np.outer(by_output, weights[4][dims:]) * (features[:, dims:] > 0)
    by_first = by_second @ weights[2].T * (first > 0)
    layers = ((inputs, by_first), (first, by_second), (features, by_output))
    return [part for below, above in layers for part in (below.T @ above, above.sum(axis=0))]


def initial_weights(dims: int, level: float, rng: np.random.Generator) -> list[Floats]:
    """Weights of a network that is nearly constant at `level`."""
    return [
        rng.normal(0, np.sqrt(2 / dims), (dims, HIDDEN)),
        np.zeros(HIDDEN),
        rng.normal(0, np.sqrt(2 / HIDDEN), (HIDDEN, HIDDEN)),
        np.zeros(HIDDEN),
        rng.normal(0, 0.01, dims + HIDDEN),
        np.array([level]),
    ]


def fit(data, policy, gamma: float, encode, rounds: int, decay: float, rng: np.random.Generator) -> Network:
    """Fitted Q evaluation: in each round, Adam moves the network towards the backup of the round before.

    Without weight `decay`, the features keep their random start, and distances between them say little about Q.
    """
    queries = policy.queries(data.next_states, data.actions.shape[1])
    # Single precision halves the training time.
    inputs = encode(data.states, data.actions).astype(np.float32)
    successors = encode(queries.points.states, queries.points.actions).astype(np.float32)
    weights = [w.astype(np.float32) for w in initial_weights(inputs.shape[1], data.rewards.mean() / (1 - gamma), rng)]
    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
    for step in range(rounds * _STEPS_PER_ROUND):
        if step % _STEPS_PER_ROUND == 0:
            targets = (data.rewards + gamma * queries.average(forward(weights, successors)[2])).astype(np.float32)
        rows = rng.integers(len(inputs), size=_BATCH)
        rate = _LEARNING_RATE * (1 - step / (rounds * _STEPS_PER_ROUND))
        rate *= (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        slopes = gradients(weights, inputs[rows], targets[rows])
        for weight, mean, square, slope in zip(weights, means, squares, slopes, strict=True):
            # The small constant keeps a dead unit's averages out of the slow subnormal range.
            mean += 0.1 * (slope + 1e-15 - mean)
            square += 0.001 * (slope * slope - square)
            weight -= rate * mean / (np.sqrt(square) + 1e-8)
        for matrix in weights[::2]:
            matrix *= 1 - rate * decay
    return Network(encode, [w.astype(np.float64) for w in weights])

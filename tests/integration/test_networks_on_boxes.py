"""Bounds on networks from their weights, against what the libraries themselves play."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from support.networks import LOPSIDED, Noise, built, trained

import lipopt
from lipopt import InputError, from_d3rlpy, from_stable_baselines3, from_torch

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::UserWarning")]


def assert_encloses(policy, action_dims, dims=3, middle=5.0):
    """At corners and inner points of boxes of all sizes. On the smallest, the limits must also be nearly exact."""
    rng = np.random.default_rng(0)
    sizes = np.repeat([30, 3, 0.3, 0.01, 0], 200)[:, None]
    low = middle + rng.uniform(-3, 3, (len(sizes), dims)) - sizes / 2
    high = low + sizes * rng.random(low.shape)
    possible = policy.possible_actions(low, high, action_dims)
    for places in (*rng.random((10, *low.shape)), *rng.integers(2, size=(10, *low.shape))):
        queries = policy.queries(low + places * (high - low), action_dims)
        actions = queries.points.actions
        inside = ((possible.low[:, None] <= actions) & (actions <= possible.high[:, None])).all(axis=2)
        chances = (inside & (possible.owners[:, None] == queries.owners)) @ queries.weights
        np.testing.assert_allclose(np.bincount(possible.owners, chances), 1)
        assert (possible.least - 1e-12 <= chances).all()
        assert (chances <= possible.most + 1e-12).all()
    points = sizes[possible.owners, 0] == 0
    assert (possible.high - possible.low)[points].max() < 2e-3
    assert possible.most[points].sum() < 1.01 * 200


def perceptron(activation, last=lambda values: values):
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.full((3,), 5.0))
            self.first = nn.Linear(3, 16)
            self.rest = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 16, bias=False), nn.Tanh())
            self.head = nn.Linear(16, 3)
            self.activation = activation

        def forward(self, states):
            return last(self.head(self.rest(self.activation(self.first((states - self.mean) / 0.5)))))

    torch.manual_seed(0)
    network = Network()
    nn.init.normal_(network.rest[0].weight)
    nn.init.normal_(network.rest[0].running_mean)
    return network


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "ELU", "SiLU", "Tanh", "Sigmoid", "Hardtanh"])
@pytest.mark.parametrize("output", ["actions", "q-values", "logits"])
def test_torch_modules(name, output):
    from torch import nn

    assert_encloses(from_torch(perceptron(getattr(nn, name)()), output), 3 if output == "actions" else 1)


def test_torch_functions_and_other_precisions():
    import torch
    from torch.nn import functional

    assert_encloses(from_torch(perceptron(functional.relu, lambda y: 1 - 2 * torch.tanh(y))), 3)
    assert_encloses(from_torch(perceptron(lambda x: functional.leaky_relu(x, 0.3), lambda y: y.clamp(max=0.1))), 3)
    assert_encloses(from_torch(perceptron(functional.elu, lambda y: functional.softmax(y, -1)), "probabilities"), 1)
    assert_encloses(from_torch(perceptron(torch.sigmoid, lambda y: -y.tanh()).double(), "q-values"), 1)


def test_angles_reach_the_network_as_cosines_and_sines():
    import torch

    network = perceptron(torch.relu).eval()
    policy = from_torch(network, angles=(2, 0))
    expected = network(torch.tensor([[np.sin(0.3), 4.0, np.cos(0.3)]]).float()).detach()
    np.testing.assert_allclose(policy(np.array([[4.0, 0.3]])), expected)
    assert_encloses(policy, 3, dims=2)


def test_small_boxes_lose_little_to_the_relaxation():
    import torch

    policy = from_torch(perceptron(torch.tanh).double())
    low = np.random.default_rng(0).uniform(4, 6, (50, 3))
    possible = policy.possible_actions(low, low + 1e-3, 3)
    corners = np.array([policy(low + 1e-3 * np.array(corner)) for corner in np.ndindex(2, 2, 2)])
    assert np.sum(possible.high - possible.low) < 1.1 * np.ptp(corners, axis=0).sum()


def test_what_is_not_a_perceptron_is_refused_or_takes_its_constant():
    import torch
    from torch import nn

    hooked = perceptron(torch.relu)
    hooked.head.register_forward_hook(lambda module, inputs, output: 2 * output)

    def in_place(values):
        values += 1
        values.mul_(2)
        return values

    box = np.zeros((1, 3)), np.ones((1, 3))
    for network, reason in [
        (perceptron(nn.LayerNorm(16)), "uses LayerNorm"),
        (perceptron(torch.sin), "uses sin"),
        (perceptron(lambda x: x * x), "uses mul"),
        (perceptron(lambda x: 1 / x), "uses truediv"),
        (perceptron(lambda x: x + x.relu()), "branches"),
        (perceptron(in_place), "uses mul_"),
        (perceptron(lambda x: x if x.sum() > -1e9 else -x), "cannot trace"),
        (perceptron(nn.Softmax(1)), "softmax"),
        (hooked, "hooks"),
    ]:
        with pytest.raises(InputError, match=f"because .*{reason}.*lipschitz="):
            from_torch(network).possible_actions(*box, 3)
        possible = from_torch(network, lipschitz=2.0).possible_actions(*box, 3)
        np.testing.assert_allclose(possible.high - possible.low, 2 * 3**0.5)


def test_a_network_that_does_more_than_its_layers_is_refused():
    import torch

    network = perceptron(torch.relu, lambda y: y + 1 if isinstance(y, torch.Tensor) else y)
    with pytest.raises(InputError, match="does not compute what its layers say"):
        from_torch(network).possible_actions(np.ones((1, 3)), np.ones((1, 3)), 3)


@pytest.mark.parametrize(
    ("algorithm", "space", "deterministic", "options"),
    [(name, LOPSIDED, True, {}) for name in ("PPO", "SAC", "TD3", "DDPG")]
    + [("SAC", LOPSIDED, True, {"use_sde": True})]
    + [(name, spaces.Discrete(3), greedy, {}) for name in ("DQN", "A2C") for greedy in (True, False)],
)
@pytest.mark.parametrize("normalized", [False, True])
def test_stable_baselines3(algorithm, space, deterministic, options, normalized):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: Noise(space)]), clip_obs=1.0) if normalized else Noise(space)
    policy = from_stable_baselines3(trained(algorithm, env, **options), deterministic=deterministic)
    assert_encloses(policy, 2 if space is LOPSIDED else 1)
    assert_encloses(pickle.loads(pickle.dumps(policy)), 2 if space is LOPSIDED else 1)


@pytest.mark.parametrize("name", ["SAC", "CQL", "IQL", "TD3PlusBC", "BC", "DQN", "DiscreteCQL", "DiscreteBC"])
def test_d3rlpy(name):
    assert_encloses(from_d3rlpy(built(name)), 1 if "Discrete" in name or "DQN" in name else 2)


def test_d3rlpy_sampling_and_min_max_scaling():
    from d3rlpy.algos import DiscreteSACConfig
    from d3rlpy.preprocessing import MinMaxObservationScaler

    algorithm = DiscreteSACConfig(observation_scaler=MinMaxObservationScaler([1, 2, 3], [9, 8, 7])).create()
    algorithm.create_impl((3,), 3)
    assert_encloses(from_d3rlpy(algorithm, deterministic=False), 1)


def test_what_the_libraries_cannot_bound():
    for policy, reason in [
        (from_d3rlpy(built("PLAS")), "several networks"),
        (from_stable_baselines3(trained("PPO", Noise(nested=True)), deterministic=True), "Dict"),
        (from_stable_baselines3(trained("PPO", Noise(spaces.MultiDiscrete([2, 3])))), "MultiDiscrete"),
    ]:
        with pytest.raises(InputError, match=reason):
            policy.possible_actions(np.zeros((1, 3)), np.ones((1, 3)), 2)


def test_an_actor_is_bounded_on_pendulum_with_no_constant():
    import gymnasium

    model = trained("SAC", gymnasium.make("Pendulum-v1"))
    data = lipopt.collect("Pendulum-v1", steps=5000).with_angles((0, 1))
    runs = lipopt.collect("Pendulum-v1", from_stable_baselines3(model, deterministic=True), episodes=3)
    slopes = lipopt.SystemSlopes.estimate(data, periods=[2 * np.pi, None])
    policy = from_stable_baselines3(model, deterministic=True, angles=(0, 1))
    starts = runs.with_angles((0, 1)).initial_states
    bounds = lipopt.solve(lipopt.FiniteHorizon(data, policy, starts, horizon=10, function_class=slopes))
    truth = runs.rewards.reshape(3, 200)[:, :10].sum(axis=1).mean()
    assert bounds.lower < truth < bounds.upper < bounds.lower + 0.5 * abs(truth)
    assert lipopt.verify(bounds, method="certificate").valid

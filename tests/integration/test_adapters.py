"""Adapted policies against the libraries' own predictions and draws."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import ks_2samp
from support.networks import LOPSIDED, Noise, built, trained

from lipopt import InputError, Transitions
from lipopt.data import collect
from lipopt.policies import Categorical, Deterministic, Gaussian
from lipopt.policies.adapters import from_d3rlpy, from_stable_baselines3, from_torch

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::UserWarning")]

STATES = np.array([[4.0, 6.0, 9.0], [6.5, 3.0, 1.0]])
DRAWS = 40_000
ATOMS = (400, 400)


def assert_draws_like(policy, draw):
    """Compare the queries that a solver would use with a library's own actions."""
    rng = np.random.default_rng(0)
    for state in STATES:
        theirs = np.asarray(draw(np.tile(state, (DRAWS, 1))), float).reshape(DRAWS, -1)
        queries = policy.queries(state[None], theirs.shape[1])
        ours = queries.points.actions[rng.choice(len(queries), DRAWS, p=queries.weights)]
        if isinstance(policy, Deterministic):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
            continue
        # Rounding merges the two sides' copies of a clipped action. The product checks the joint law.
        for mine, other in zip((*ours.T, ours.prod(axis=1)), (*theirs.T, theirs.prod(axis=1)), strict=True):
            assert ks_2samp(mine.round(5), other.round(5), method="asymp").statistic < 0.02


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "space", "kind"),
    [
        ("PPO", LOPSIDED, Gaussian),
        ("SAC", LOPSIDED, Gaussian),
        ("TD3", LOPSIDED, Deterministic),
        ("DDPG", LOPSIDED, Deterministic),
        ("A2C", spaces.Discrete(3), Categorical),
        ("PPO", spaces.MultiDiscrete([2, 3]), Categorical),
        ("PPO", spaces.MultiBinary(3), Categorical),
    ],
)
def test_stable_baselines3(algorithm, space, kind, deterministic):
    model = trained(algorithm, Noise(space))
    policy = from_stable_baselines3(model, deterministic=deterministic, atoms=ATOMS)
    assert type(policy) is (Deterministic if deterministic else kind)
    assert model.policy.training
    policy = pickle.loads(pickle.dumps(policy))
    assert_draws_like(policy, lambda states: model.predict(states, deterministic=deterministic)[0])


def test_dqn_explores_as_predict_does():
    model = trained("DQN", Noise(spaces.Discrete(3)), exploration_final_eps=0.3)
    # One coin decides for a whole batch, so draw in small ones.
    assert_draws_like(
        from_stable_baselines3(model), lambda states: [model.predict(few)[0] for few in np.split(states, 10_000)]
    )


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
@pytest.mark.parametrize("nested", [False, True])
def test_vec_normalize(algorithm, nested):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    keys = ["z"] if nested else None
    env = VecNormalize(DummyVecEnv([lambda: Noise(nested=nested)]), clip_obs=1.0, norm_obs_keys=keys)
    model = trained(algorithm, env)
    observe = (lambda states: {"a": states[:, :1], "z": states[:, 1:]}) if nested else np.array
    policy = from_stable_baselines3(model, atoms=ATOMS)
    assert_draws_like(policy, lambda states: model.predict(env.normalize_obs(observe(states)))[0])
    before = policy.mean(STATES)
    model.learn(64)
    np.testing.assert_array_equal(policy.mean(STATES), before)


def test_a_loaded_model_needs_its_statistics(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([Noise]))
    (model := trained("PPO", env)).save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model")
    with pytest.raises(InputError, match="vec_normalize="):
        from_stable_baselines3(loaded)
    expected = from_stable_baselines3(model).mean(STATES)
    np.testing.assert_array_equal(from_stable_baselines3(loaded, vec_normalize=env).mean(STATES), expected)
    assert (from_stable_baselines3(loaded, vec_normalize=False).mean(STATES) != expected).all()


def test_what_stable_baselines3_cannot_give():
    model = trained("SAC", Noise(), use_sde=True)
    with pytest.raises(InputError, match="use_sde"):
        from_stable_baselines3(model)
    policy = from_stable_baselines3(model, deterministic=True)
    assert_draws_like(policy, lambda states: model.predict(states, deterministic=True)[0])
    with pytest.raises(InputError, match=r"shape \(rows, 3\)"):
        policy(np.zeros((2, 4)))
    with pytest.raises(InputError, match="8,192 joint actions"):
        from_stable_baselines3(trained("A2C", Noise(spaces.MultiBinary(13))))
    with pytest.raises(InputError, match="must be a Stable-Baselines3 model"):
        from_stable_baselines3(model.policy)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, Gaussian) for name in ("SAC", "CQL", "CalQL", "BEAR", "IQL", "AWAC", "CRR")]
    + [(name, Deterministic) for name in ("DDPG", "TD3", "TD3PlusBC", "ReBRAC", "BC", "PLAS", "PLASWithPerturbation")]
    + [(name, Deterministic) for name in ("DQN", "DoubleDQN", "DiscreteCQL", "DiscreteBCQ", "DiscreteBC")]
    + [("DiscreteSAC", Categorical)],
)
def test_d3rlpy(name, kind):
    algorithm = built(name)
    policy = from_d3rlpy(algorithm, deterministic=False, atoms=ATOMS)
    assert type(policy) is kind
    assert all(module.training for module in algorithm.impl.modules.get_torch_modules().values())
    assert_draws_like(policy, algorithm.sample_action)
    if name not in ("BEAR", "CRR"):
        assert_draws_like(pickle.loads(pickle.dumps(from_d3rlpy(algorithm))), algorithm.predict)


def test_d3rlpy_with_tuple_observations_and_no_scalers():
    algorithm = built("IQL", scaled=False, parts=True)
    for deterministic, draw in ((True, algorithm.predict), (False, algorithm.sample_action)):
        policy = from_d3rlpy(algorithm, deterministic=deterministic, atoms=ATOMS)
        assert_draws_like(policy, lambda states, draw=draw: draw([states[:, :1], states[:, 1:]]))


def test_d3rlpy_after_fitting():
    import d3rlpy
    from d3rlpy.preprocessing import MinMaxActionScaler, MinMaxObservationScaler

    log = collect(Noise(), steps=50)
    dataset = d3rlpy.dataset.MDPDataset(log.states, log.actions, log.rewards, np.arange(50) == 49)
    scalers = {"observation_scaler": MinMaxObservationScaler(), "action_scaler": MinMaxActionScaler()}
    algorithm = d3rlpy.algos.CQLConfig(batch_size=4, **scalers).create()
    algorithm.fit(dataset, 2, 2, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    assert_draws_like(from_d3rlpy(algorithm, deterministic=False, atoms=ATOMS), algorithm.sample_action)


def test_what_d3rlpy_cannot_give():
    import d3rlpy

    for name in ("BCQ", "BEAR", "CRR"):
        algorithm = built(name)
        assert (algorithm.predict(STATES) != algorithm.predict(STATES)).any()
        with pytest.raises(InputError, match="random candidates"):
            from_d3rlpy(algorithm)
    with pytest.raises(InputError, match="no network"):
        from_d3rlpy(d3rlpy.algos.SACConfig().create())
    with pytest.raises(InputError, match="transformer"):
        from_d3rlpy(d3rlpy.algos.DecisionTransformerConfig().create())


def headed(head):
    """A small network in training mode, whose four outputs go through `head`."""
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())

        def forward(self, states):
            self.last = self.body(states)
            return head(self.last)

    torch.manual_seed(0)
    return Network()


@pytest.mark.parametrize(
    "output",
    ["actions", "q-values", "logits", "probabilities", "categorical", "mean", "mean-std", "mean-log-std", "normal"],
)
def test_torch(output):
    import torch
    from torch import distributions

    def label(values):
        return distributions.Categorical(logits=values)

    def normal(values):
        return distributions.Independent(distributions.Normal(values[:, :2], values[:, 2:].exp()), 1)

    head, draw, options = {
        "actions": (lambda y: y, lambda y: y, {}),
        "q-values": (lambda y: y, lambda y: y.argmax(1), {}),
        "logits": (lambda y: y, lambda y: label(y).sample(), {}),
        "probabilities": (lambda y: y.softmax(1), lambda y: label(y).sample(), {}),
        "categorical": (label, lambda y: label(y).sample(), {}),
        "mean": (lambda y: y[:, :2], lambda y: torch.normal(y[:, :2], 0.3), {"std": 0.3}),
        "mean-std": (
            lambda y: (y[:, :2], y[:, 2:].exp()),
            lambda y: normal(y).sample().clamp(-1, 2),
            {"clip": (-1, 2)},
        ),
        "mean-log-std": (lambda y: y.chunk(2, 1), lambda y: 1 + normal(y).sample().tanh(), {"squash": (0, 2)}),
        "normal": (normal, lambda y: normal(y).sample(), {}),
    }[output]
    module = headed(head)
    module(torch.randn(5, 3))
    policy = from_torch(module, output, **options, atoms=ATOMS if "mean" in output or output == "normal" else None)
    assert module.training
    assert_draws_like(policy, lambda states: draw(module.eval().body(torch.tensor(states).float()).detach()))


def test_torch_batches_without_gradients_and_ignores_later_training():
    import torch

    calls = []
    module = headed(lambda values: calls.append((len(values), values.requires_grad)) or values.squeeze())
    policy = from_torch(module.double(), batch_size=4)
    states = np.arange(27.0).reshape(9, 3) / 27
    before = policy(states)
    assert calls == [(4, False), (4, False), (1, False)]
    np.testing.assert_allclose(before, module.eval()(torch.tensor(states)).detach(), rtol=1e-12)
    torch.nn.init.zeros_(module.body[0].weight)
    np.testing.assert_array_equal(policy(states), before)


def test_torch_gets_nested_observations_back():
    import torch

    class Difference(torch.nn.Module):
        def forward(self, seen):
            return seen["goal"] - seen["at"]

    observations = {"goal": [[5, 6]], "at": [[1, 4]]}
    data = Transitions(observations, [[0, 0]], [0], observations)
    assert from_torch(Difference(), layout=data.layout)(data.states).tolist() == [[4, 2]]


def test_what_torch_cannot_give():
    from torch import distributions

    for head, output, message in [
        (lambda y: (y, y), "actions", "must return a tensor, not a tuple"),
        (lambda y: y, "mean-std", "a pair of tensors"),
        (lambda y: distributions.LogNormal(y, 1), "normal", "not a LogNormal"),
        (lambda y: y + distributions.Normal(y, 1).sample(), "actions", "two different answers"),
        (lambda y: y.sum(), "actions", "a row for each"),
    ]:
        with pytest.raises(InputError, match=message):
            from_torch(headed(head), output).queries(STATES, 4)
    for arguments, message in [
        ({"output": "mean"}, "std="),
        ({"clip": (0, 1)}, "Gaussian"),
        ({"output": "x"}, "one of"),
    ]:
        with pytest.raises(InputError, match=message):
            from_torch(headed(None), **arguments)

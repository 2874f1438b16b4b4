"""Small models of the reinforcement-learning libraries, which are imported only when one is made."""

import gymnasium
import numpy as np
from gymnasium import spaces

LOPSIDED = spaces.Box(np.float32([-1, 0]), np.float32([0.5, 3]))


class Noise(gymnasium.Env):
    """Random observations that are far from standardised."""

    def __init__(self, action_space=LOPSIDED, nested=False):
        self.action_space = action_space
        parts = [("z", spaces.Box(0, 10, (2,))), ("a", spaces.Box(0, 10, (1,)))]
        self.observation_space = spaces.Dict(parts) if nested else spaces.Box(0, 10, (3,))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def trained(algorithm, env, **options):
    import stable_baselines3
    import torch

    options |= {"n_steps": 16} if algorithm in ("PPO", "A2C") else {"learning_starts": 24, "buffer_size": 99}
    nested = isinstance(env.observation_space, spaces.Dict)
    model = getattr(stable_baselines3, algorithm)(
        "MultiInputPolicy" if nested else "MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **options
    ).learn(32)
    with torch.no_grad():  # a new policy is nearly the same at every state
        for parameter in model.policy.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def built(name, scaled=True, parts=False):
    import d3rlpy
    import torch
    from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler

    d3rlpy.seed(0)
    discrete = "Discrete" in name or "DQN" in name
    options = {}
    if scaled:
        options["observation_scaler"] = StandardObservationScaler(np.full(3, 5.0), np.full(3, 0.7))
    if scaled and not discrete:
        options["action_scaler"] = MinMaxActionScaler(LOPSIDED.low, LOPSIDED.high)

    class Joining(d3rlpy.models.VectorEncoderFactory):
        """d3rlpy leaves encoders for tuple observations to its users."""

        def create(self, shape):
            return joined(super().create((3,)))

        def create_with_action(self, shape, *arguments, **options):
            return joined(super().create_with_action((3,), *arguments, **options))

    def joined(encoder):
        encoder.register_forward_pre_hook(lambda _, inputs: (torch.cat(list(inputs[0]), 1), *inputs[1:]))
        return encoder

    small = (Joining if parts else d3rlpy.models.VectorEncoderFactory)([8], dropout_rate=0.3)
    config = getattr(d3rlpy.algos, f"{name}Config")
    options |= {field: small for field in config.__dataclass_fields__ if field.endswith("encoder_factory")}
    algorithm = config(**options).create()
    algorithm.create_impl([(1,), (2,)] if parts else (3,), 3 if discrete else 2)
    return algorithm

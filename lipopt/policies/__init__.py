"""The policies whose return can be bounded."""

from lipopt.policies.adapters import from_d3rlpy, from_stable_baselines3, from_torch
from lipopt.policies.base import Policy
from lipopt.policies.categorical import Categorical
from lipopt.policies.deterministic import Deterministic, TimeVarying
from lipopt.policies.gaussian import Gaussian
from lipopt.policies.greedy import Greedy
from lipopt.policies.possible import PossibleActions
from lipopt.policies.sampled import Sampled

__all__ = [
    "Categorical",
    "Deterministic",
    "Gaussian",
    "Greedy",
    "Policy",
    "PossibleActions",
    "Sampled",
    "TimeVarying",
    "from_d3rlpy",
    "from_stable_baselines3",
    "from_torch",
]

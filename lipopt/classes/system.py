"""Q's modulus, derived from constants of the dynamics, the reward and the policy.

With N steps left, V_N has the constant ℓ_N = (ρ_s + ρ_a L_h) Σ_{t<N} (γK)^t, where K = f_s + f_a L_h, and
Q_N changes by at most (ρ_s + γ f_s ℓ_{N−1}) ‖Δs‖ + (ρ_a + γ f_a ℓ_{N−1}) ‖Δa‖. Equal constants for state
and action give Fonteneau's L_N. The discounted case is the limit.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, geometric_sum, times
from lipopt._utils.validation import as_constants, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric, PerAction, SumOfNorms
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost

Constants = float | tuple[float, float]


@dataclass(frozen=True)
class LipschitzSystem(FunctionClass):
    """The next state and the reward change by at most c_s ‖Δs‖ + c_a ‖Δa‖, and no episode terminates.

    The policy must state its own constant, with `lipschitz=`.

    Parameters
    ----------
    dynamics, reward : float or (state, action) pair
        One number is Fonteneau's constant, for both terms. A pair is tighter.

    Notes
    -----
    Action labels are never compared, unless a pair or a positive policy constant treats them as numbers.
    `scaled` multiplies the reward's constants, and so Q's, and leaves the dynamics' alone.
    """

    dynamics: Constants
    reward: Constants

    def __post_init__(self) -> None:
        for name in ("dynamics", "reward"):
            constants = as_constants(f"the {name} constant", getattr(self, name)).tolist()
            if len(constants) > 2:
                raise InputError(f"{name} must be one number or a (state, action) pair, not {constants}.")
            assign(self, **{name: constants[0] if len(constants) == 1 else tuple(constants)})

    @property
    def dynamics_pair(self) -> tuple[float, float]:
        return _pair(self.dynamics)

    @property
    def reward_pair(self) -> tuple[float, float]:
        return _pair(self.reward)

    def metric_for(self, setting: Setting) -> Metric:
        numeric = setting.policy_lipschitz or isinstance(self.dynamics, tuple) or isinstance(self.reward, tuple)
        return PerAction() if setting.data.discrete_actions and not numeric else SumOfNorms()

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        if setting.policy_lipschitz is None:
            raise InputError(
                "LipschitzSystem needs the policy's Lipschitz constant. "
                "Give it as in Deterministic(policy, lipschitz=0.5). A Greedy policy has none, and needs "
                "SystemSlopes."
            )
        f_s, f_a = self.dynamics_pair
        rho_s, rho_a = self.reward_pair
        gamma = setting.gamma
        growth = (f_s + f_a * setting.policy_lipschitz) * (1 + 2 * EPSILON)
        reward_slope = rho_s + rho_a * setting.policy_lipschitz
        ratio = float(times(gamma, growth))
        metric = self.metric_for(setting)
        if setting.steps_left is not None:
            value_slope = float(times(reward_slope, geometric_sum(ratio, setting.steps_left - 1)))
        elif reward_slope == 0:
            value_slope = 0.0
        elif ratio < 1:
            value_slope = reward_slope / (1 - ratio)
        else:
            reward_width = setting.reward_range[1] - setting.reward_range[0]
            if reward_width == math.inf:
                raise InputError(
                    f"With these constants γ·(f_s + f_a·L_h) = {ratio:.4g} ≥ 1, so Q need not be Lipschitz. "
                    "Give a finite reward_range, separate (state, action) constants, or a FiniteHorizon."
                )
            # The curve carries the size of the dynamics' constants, so that its argument cannot overflow.
            size = max(f_s, f_a)
            curve = _Saturating(gamma, growth, reward_slope * size, reward_width)
            cost = MetricCost(metric, (rho_s, rho_a), reward_width, curve, (f_s / size, f_a / size))
            return (Condition(cost),)
        slopes = (
            rho_s + float(times(gamma * f_s, value_slope)),
            rho_a + float(times(gamma * f_a, value_slope)),
        )
        return (Condition(MetricCost(metric, slopes)),)

    def describe(self, setting: Setting) -> str:
        return (
            f"the dynamics, reward and policy have Lipschitz constants {self.dynamics}, {self.reward} and "
            f"{setting.policy_lipschitz} in the metric {self.metric_for(setting)!r}"
        )

    def _scaled(self, factor: float) -> "LipschitzSystem":
        state, action = (factor * constant for constant in self.reward_pair)
        return replace(self, reward=(state, action) if isinstance(self.reward, tuple) else state)


def _pair(constants: Constants) -> tuple[float, float]:
    return constants if isinstance(constants, tuple) else (constants, constants)


@dataclass(frozen=True)
class _Saturating:
    """Σ_{t≥1} γ^t min(reward_width, slope · growth^(t−1) · gap): runs drift apart until rewards differ fully."""

    gamma: float
    growth: float
    slope: float
    reward_width: float

    def __call__(self, gap: Floats) -> Floats:
        first = times(self.slope, gap)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            steps = np.ceil((np.log(self.reward_width) - np.log(first)) / math.log(self.growth))
        # Any number of growing terms gives an upper bound, because the tail is added in full.
        steps = np.nan_to_num(np.maximum(steps, 0), nan=0.0, posinf=0.0)
        growing = times(times(self.gamma, first), geometric_sum(self.gamma * self.growth, steps))
        tail = self.reward_width * self.gamma ** (steps + 1) / (1 - self.gamma)
        return np.where(first > 0, growing + tail, 0.0)

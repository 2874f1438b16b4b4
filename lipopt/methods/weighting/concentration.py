"""How large Σ w_i ε_i can be, for predictable weights, at any stopping time.

For a `rate` λ fixed beforehand, sub-Gaussian errors give λ Σ w ε ≤ ln(2/δ) + Σ (λ w σ)²/2 on each side.

Where returns lie in [lo, hi], most of that sum can be replaced by something far smaller. Let ψ(v) = (v − lo)(hi − v),
and Y = r + γ V(s'). A row's variance is the mean of ψ(Q) − ψ(Y), and ψ(Y) is at least about γ ψ(V(s')). Along the flow
of the weights these terms cancel, and leave ψ(J): the law of total variance, for all the steps together. A
`variance_rate` κ charges κ times that, and by Fan, Grama and Liu's inequality frees each row whose weight is small
enough from its sub-Gaussian term.
"""

import math
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt.system.bellman import BellmanSystem

# The search for the rates tries these multiples of the sub-Gaussian optimum, and frees these shares of the weight.
_RATES = np.geomspace(1, 16, 17)
_FREED = (0.5, 0.7, 0.85, 0.95, 1.0)
_SAMPLE_ROWS = 2000


class Rates(NamedTuple):
    """The λ and κ of the exponential supermartingale. They must not depend on the noise that they bound."""

    rate: float
    variance_rate: float = 0.0


def row_scales(weights: Floats, scales: Floats) -> Floats:
    """The scale of each row's weighted error, (n,), from weights (layers, n) and each layer's scale."""
    sizes: Floats = times(np.abs(weights), scales[:, None]).sum(axis=0)
    return sizes


def spans_of(system: BellmanSystem) -> Floats:
    return np.array([layer.high - layer.low for layer in system.layers])


def noise_bound(
    weights: Floats, scales: Floats, spans: Floats, rates: Rates, risk: float, copies: float = 1.0
) -> float:
    """The bound on each side, less the part that κ charges for the variance. Each row stands for so many `copies`."""
    sizes = row_scales(weights, scales)
    if not sizes.any():
        return 0.0
    steepest = rates.rate + float(times(rates.variance_rate, spans.max()))
    terms = (steepest * sizes) ** 2 / 2
    if rates.variance_rate:
        needed = _freeing_rates(weights, spans, steepest)
        terms *= 1 - np.divide(rates.variance_rate, needed, out=np.ones(len(terms)), where=needed > rates.variance_rate)
    return (math.log(2 / risk) + copies * float(terms.sum())) / rates.rate


def _freeing_rates(weights: Floats, spans: Floats, steepest: float) -> Floats:
    """The least κ that frees each row from its sub-Gaussian term, (n,), or inf if none does."""
    reach = steepest * row_scales(weights, spans)
    usable = (reach < 1) & (weights >= 0).all(axis=0)
    # (−ln(1 − b) − b)/b² is at most this, which loses no digits for a small b.
    curvature = 0.5 + reach / (3 * np.where(usable, 1 - reach, 1.0))
    return np.where(usable, steepest**2 * weights.sum(axis=0) * curvature, np.inf)


def best_rates(weights: Floats, scales: Floats, spans: Floats, variance: float, risk: float, copies: float) -> Rates:
    """The rates that give the least bound for planned `weights`, if the returns' variance is charged at `variance`."""
    used = np.flatnonzero(weights.any(axis=0))
    total = copies * float((row_scales(weights, scales) ** 2).sum())
    plain = Rates(math.sqrt(2 * math.log(2 / risk) / total) if total else 1.0)
    if not total or not variance < math.inf:
        return plain
    sample = weights[:, used[:: len(used) // _SAMPLE_ROWS + 1]]
    copies *= len(used) / sample.shape[1]
    sizes = np.abs(sample).sum(axis=0)
    thresholds = np.quantile(sizes, _FREED, weights=sizes, method="inverted_cdf")
    trials = [plain]
    for rate in plain.rate * _RATES:
        for threshold in thresholds:
            row = sample[:, sizes == threshold][:, :1]
            # κ raises the slope that it must pay for, by little.
            first = _freeing_rates(row, spans, rate)[0]
            if (
                first < math.inf
                and (needed := _freeing_rates(row, spans, rate + 1.2 * first * spans.max())[0]) < math.inf
            ):
                trials.append(Rates(float(rate), float(needed)))

    def bound(rates: Rates) -> float:
        return noise_bound(sample, scales, spans, rates, risk, copies) + rates.variance_rate / rates.rate * variance

    return min(trials, key=bound)


def largest_variance(low: float, high: float, least: float, most: float) -> float:
    """The largest ψ, for the range [`low`, `high`], over means between `least` and `most`."""
    mean = min(max((low + high) / 2, least), most)
    return max((mean - low) * (high - mean), 0.0)


def variance_shed(system: BellmanSystem, time: int) -> Floats:
    """The least that ψ(r + γ V(s')) − γ ψ(V(s')) can be for each row of layer `time`, (n,), whatever V(s') is."""
    layer = system.layers[time]
    ahead = system.layers[system.following(time)]
    gamma = system.gamma
    rewards = system.rewards
    shed = np.maximum((rewards - layer.low) * (layer.high - rewards), 0.0)
    if not len(layer.successors):
        return shed
    rows = layer.successors.owners
    reward = rewards[rows]
    # The difference is a convex parabola in V(s'), or a line at γ = 1.
    slope = layer.low + layer.high - ahead.low - ahead.high - 2 * reward
    lowest = -slope / (2 * (1 - gamma)) if gamma < 1 else np.where(slope > 0, -np.inf, np.inf)
    value = lowest.clip((layer.low - reward) / gamma, (layer.high - reward) / gamma).clip(ahead.low, ahead.high)
    target = reward + gamma * value
    shed[rows] = (target - layer.low) * (layer.high - target) - gamma * (value - ahead.low) * (ahead.high - value)
    return shed


def untuned_bound(squares: Floats, firsts: Floats, risks: Floats) -> Floats:
    """Robbins's bound on several |Σ v ε|, from each one's Σ (v σ)² and its first such term. It needs no rate."""
    totals = squares + firsts
    return np.sqrt(totals * np.log(totals / (firsts * risks**2)))

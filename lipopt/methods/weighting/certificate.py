"""The proof of a confidence interval, and the interval that it gives. Nothing here searches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, times
from lipopt.certificates.duality.certificate import DualCertificate
from lipopt.errors import VerificationError
from lipopt.methods.weighting.concentration import Rates, largest_variance, noise_bound, spans_of, variance_shed
from lipopt.methods.weighting.corrections import RISK_SHARE, corrected, correction_noise
from lipopt.methods.weighting.imbalance.measure import Measure, imbalance
from lipopt.methods.weighting.imbalance.plans import Limits, Plan, arc_costs, leftovers, plan_bound
from lipopt.methods.weighting.imbalance.programs import imbalance_system
from lipopt.system.bellman import BellmanSystem

# Each round shrinks the interval by the variance that the last one leaves possible.
_VARIANCE_ROUNDS = 30

ImbalanceProof = Plan | DualCertificate
Pair = tuple[float, float]


@dataclass(frozen=True, eq=False)
class WeightCertificate:
    """The proof of both sides.

    Attributes
    ----------
    weights : (layers, n)
        The predictable weights.
    coefficients : (layers, functions)
        The corrections to them, which need not be predictable.
    rates
        The constants of the noise term, fixed on the pilot.
    proofs
        For the lower side and then the upper, each layer's proof about its imbalance.
    estimated_noise
        The noise term, if it was estimated from the log.
    """

    weights: Floats
    coefficients: Floats
    rates: Rates
    proofs: tuple[tuple[ImbalanceProof, ...], tuple[ImbalanceProof, ...]]
    estimated_noise: float | None = None


class Terms(NamedTuple):
    """The parts of an interval. Each pair is what is taken off for the lower side, and what is added for the upper.

    Attributes
    ----------
    estimate
        The weighted sum of the rewards.
    biases
        What the class allows where the weights do not follow the policy.
    slack
        What atoms and rounding can add.
    """

    estimate: float
    biases: Pair
    slack: float
    noise: float

    @property
    def sides(self) -> Pair:
        """Upper bounds on minus the return and on the return."""
        margin = self.slack + self.noise
        return self.biases[0] + margin - self.estimate, self.biases[1] + margin + self.estimate


def limits_of(system: BellmanSystem, time: int) -> Limits:
    layer = system.layers[time]
    return Limits(layer.low, layer.high, system.size_of_q)


def proven_terms(
    system: BellmanSystem, scales: Floats, risk: float, certificate: WeightCertificate, biases: Pair | None = None
) -> Terms:
    """The interval that `certificate` proves, or that its weights give if the imbalance is within `biases`."""
    _require_well_formed(system, certificate)
    weights = corrected(system, certificate.weights, certificate.coefficients)
    measures = [imbalance(system, weights, time) for time in range(len(weights))]
    if biases is None:
        lower, upper = certificate.proofs
        biases = _bias(system.mirrored(), measures, lower), _bias(system, measures, upper)
    rewards = weights.sum(axis=0) * system.rewards
    slack = system.start_slack + _slack(system, np.abs(weights)) + 64 * EPSILON * float(np.abs(rewards).sum())
    terms = Terms(float(rewards.sum()), biases, slack, certificate.estimated_noise or 0.0)
    if certificate.estimated_noise is not None:
        return terms
    rates = certificate.rates
    noise = noise_bound(certificate.weights, scales, spans_of(system), rates, risk * (1 - RISK_SHARE))
    noise += correction_noise(system, certificate.weights, certificate.coefficients, scales, risk * RISK_SHARE)
    if not rates.variance_rate:
        return terms._replace(noise=float(noise))
    unbalanced = _unbalanced_variance(system, certificate, weights, measures)
    first = system.layers[0]
    least, most = first.low, first.high
    for _ in range(_VARIANCE_ROUNDS):
        variance = largest_variance(first.low, first.high, least, most) + unbalanced
        terms = terms._replace(noise=float(noise + rates.variance_rate / rates.rate * max(variance, 0.0)))
        least, most = -terms.sides[0], terms.sides[1]
    return terms


def _slack(system: BellmanSystem, sizes: Floats) -> float:
    return sum(float(times(own, layer.slack).sum()) for own, layer in zip(sizes, system.layers, strict=True))


def _bias(system: BellmanSystem, measures: list[Measure], proofs: tuple[ImbalanceProof, ...]) -> float:
    total = 0.0
    for time, (layer, measure, proof) in enumerate(zip(system.layers, measures, proofs, strict=True)):
        if isinstance(proof, Plan):
            total += plan_bound(layer, measure, proof, limits_of(system, time))
        else:
            from lipopt.solvers.lp.dual_proofs import certify_dual

            total += certify_dual(imbalance_system(system, layer, measure), proof).bound
    return total


def _unbalanced_variance(
    system: BellmanSystem, certificate: WeightCertificate, weights: Floats, measures: list[Measure]
) -> float:
    """What Σ w (ψ(Q) − ψ(Y)) can exceed ψ(J) by. ψ changes by at most the range's width times the change in Q."""
    positive = np.maximum(certificate.weights, 0.0)
    spans = spans_of(system)
    peak = float(spans.max()) ** 2 / 4
    total = (
        float(spans.max()) * (_slack(system, positive) + system.start_slack) + peak * np.abs(positive - weights).sum()
    )
    for time, (layer, measure, plan) in enumerate(zip(system.layers, measures, certificate.proofs[1], strict=True)):
        total -= positive[time] @ variance_shed(system, time)
        if not isinstance(plan, Plan) or plan.cells is not None:
            total += peak * np.maximum(-measure.masses, 0.0).sum()
            continue
        rise, fall = (arc_costs(layer, measure.points, each.sources, each.sinks) for each in (plan, plan.reversed()))
        total += plan.flows @ np.minimum(times(spans[time], np.maximum(rise, fall)), peak)
        total += peak * np.maximum(-leftovers(measure, plan), 0.0).sum()
    return float(total)


def _require_well_formed(system: BellmanSystem, certificate: WeightCertificate) -> None:
    shape = (len(system.layers), len(system.anchors))
    numbers = (certificate.weights, certificate.coefficients, *certificate.rates)
    if certificate.weights.shape != shape or not all(np.isfinite(each).all() for each in numbers):
        raise VerificationError(f"The certificate must have finite weights of shape {shape}.")
    rate, variance_rate = certificate.rates
    if not (rate > 0 and variance_rate >= 0 and (certificate.estimated_noise or 0.0) >= 0):
        raise VerificationError(
            "The certificate's rate must be positive, and its other constants must not be negative."
        )
    if variance_rate and (not np.isfinite(spans_of(system)).all() or system.signed):
        raise VerificationError("A variance rate needs a finite range of returns, and starts of positive weight.")

"""From the Bellman system of a random problem to a certificate: choose the weights, correct them, and plan the rest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.memory import require_memory
from lipopt._utils.runtime import Runtime
from lipopt.certificates.duality.certificate import DualCertificate
from lipopt.data.random_noise import RandomNoise
from lipopt.errors import InputError, SolverError
from lipopt.methods.weighting.certificate import ImbalanceProof, Terms, WeightCertificate, limits_of, proven_terms
from lipopt.methods.weighting.concentration import Rates, best_rates, largest_variance, spans_of
from lipopt.methods.weighting.corrections import RISK_SHARE, balancing_coefficients, corrected, correction_noise
from lipopt.methods.weighting.estimation import estimated_noise, residuals
from lipopt.methods.weighting.imbalance.measure import Measure, imbalance
from lipopt.methods.weighting.imbalance.plans import gathering_condition
from lipopt.methods.weighting.imbalance.programs import imbalance_system
from lipopt.methods.weighting.imbalance.transport import EFFORT, cheap_plan
from lipopt.methods.weighting.order import LogOrder
from lipopt.methods.weighting.scales import error_scales, require_scales
from lipopt.methods.weighting.weights.cone import cone_weights, is_small
from lipopt.methods.weighting.weights.nearness import Nearness
from lipopt.methods.weighting.weights.rules import (
    Pilot,
    Weighting,
    independent_weights,
    pilot_rows,
    predictable_weights,
)
from lipopt.problems import Problem
from lipopt.solvers import LP, MinPlus
from lipopt.solvers.base import SolverLike, SolverOptions
from lipopt.system.bellman import BellmanSystem

# The weights, a few copies of them, and a plan for each side.
_BYTES_PER_WEIGHT = 150
# Without any noise, weights are still spread as if it were this part of the rewards' spread.
_LEAST_SCALE = 1e-3
# With the total variance, the noise term is about this many times that of weights all of the typical size.
_VARIANCE_PRICE = 1.6
# The imbalance that noise leaves adds about this much to the cost that the design foresees.
_FORESEEN_COST = 1.3
# Repairs, and the narrower designs of later stages, make Σ w² about this many times what the pilot foretells.
_REPAIRS = 1.5


def choose_solver(solver: SolverLike | None, system: BellmanSystem) -> SolverOptions:
    """The options that `solver` stands for. The min-plus search makes transport plans, and the LP takes any class."""
    has_plans = all(layer.costs and all(each.rule.has_envelope for each in layer.conditions) for layer in system.layers)
    if solver is None or solver == "auto":
        solver = "minplus" if has_plans else "lp"
    chosen = {"minplus": MinPlus(), "lp": LP()}.get(solver) if isinstance(solver, str) else solver
    if not isinstance(chosen, MinPlus | LP):
        raise InputError(f'With RandomNoise, solver must be "auto", "minplus", "lp" or such an object, not {solver!r}.')
    if isinstance(chosen, MinPlus) and not has_plans:
        raise SolverError('MinPlus has no transport plan for this function class. Use solver="auto" or solver="lp".')
    return chosen


def _sees_all(problem: Problem, noise: RandomNoise) -> bool:
    """Whether the weights may read every anchor and successor, since none depends on the noise."""
    return noise.independent and (problem.one_step or noise.deterministic_dynamics)


@dataclass(frozen=True, eq=False)
class WeightSolver:
    """Finds the certificate for one system. With `lp`, that solver bounds the imbalance, and otherwise plans do."""

    problem: Problem
    noise: RandomNoise
    system: BellmanSystem
    scales: Floats
    order: LogOrder
    lp: LP | None
    runtime: Runtime

    @staticmethod
    def of(problem: Problem, system: BellmanSystem, solver: SolverOptions, runtime: Runtime) -> "WeightSolver":
        """The search for `system`, which has the log and the class of `problem`. It refuses what cannot be bounded."""
        noise = problem.random_noise
        assert noise is not None
        order = LogOrder(problem.data)
        order.require_usable(noise, problem.gamma, needs_order=not _sees_all(problem, noise))
        scales = error_scales(problem, noise, system)
        require_scales(problem, noise, scales)
        return WeightSolver(problem, noise, system, scales, order, solver if isinstance(solver, LP) else None, runtime)

    def terms(self, share: float = 1.0) -> Terms:
        """The interval that takes this `share` of the risk."""
        risk = share * self.noise.risk
        return proven_terms(self.system, self.scales, risk, self.certificate(risk)[0])

    def certificate(self, risk: float, earlier: WeightCertificate | None = None) -> tuple[WeightCertificate, bool]:
        """A certificate that fails with chance `risk`, and whether its search ran to the end.

        With the weights and rates of an `earlier` one, both rest on one event.
        """
        system = self.system
        shape = len(system.layers), len(system.anchors)
        require_memory(
            _BYTES_PER_WEIGHT * math.prod(shape), "Weights for {:,} steps of {:,} rows".format(*shape), "Use fewer."
        )
        weights, rates = (earlier.weights, earlier.rates) if earlier else self._weights(risk)
        coefficients = self._coefficients(weights, risk)
        final = corrected(system, weights, coefficients)
        sides = [self._proofs(time, imbalance(system, final, time)) for time in range(len(weights))]
        lower, upper, converged = zip(*sides, strict=True)
        estimate = self._estimated_noise(weights, final - weights, risk) if self.noise.estimated else None
        return WeightCertificate(weights, coefficients, rates, (lower, upper), estimate), all(converged)

    @cached_property
    def nearness(self) -> Nearness:
        return Nearness.of(self.system, self.problem.data.discrete_actions, self._pilot, self._spread)

    @cached_property
    def _sees_all(self) -> bool:
        return _sees_all(self.problem, self.noise)

    @cached_property
    def _spanned(self) -> bool:
        return any(each.rule.is_span for each in self.system.layers[0].conditions)

    @cached_property
    def _pilot(self) -> int:
        return len(self.system.anchors) if self._sees_all else pilot_rows(self.order.planned_rows())

    @cached_property
    def _spread(self) -> float:
        """A rough size for the variation of Q, which owes nothing to the noise of any weighted row."""
        sizes = [float(self.scales.max()), float(spans_of(self.system).max())]
        if self.noise.estimated or not self._sees_all:
            sizes.insert(0, float(self.system.rewards[: self._pilot].std()) * self.system.effective_horizon)
        return next((size for size in sizes if 0 < size < math.inf), 1.0)

    @cached_property
    def typical_scales(self) -> Floats:
        """The scales that the weights are chosen for: the declared ones, or the pilot's own."""
        scales = self.scales
        if self.noise.estimated:
            errors = residuals(self.system, self.nearness.layer, np.ones(self._pilot), self.runtime)
            # A pilot that shows next to no noise has more likely missed it.
            guess = np.sqrt((errors**2).mean(axis=1) + self._spread**2 / self._pilot**2 / self.system.effective_horizon)
            scales = np.minimum(scales, guess)
        return np.maximum(scales, _LEAST_SCALE * self._spread)

    def _weights(self, risk: float) -> tuple[Floats, Rates]:
        system = self.system
        quantile = self._quantile(risk)
        states = system.starts.points.states[system.starts.firsts]
        seen_at = np.zeros(len(states), np.intp) if self._sees_all else self.order.seen_at(states)
        task = Weighting(
            system,
            self.nearness,
            partial(self._price, quantile=quantile),
            seen_at,
            self.order.planned_rows(),
            self.runtime,
        )
        if not self._sees_all:
            weights, pilot = predictable_weights(task)
            return weights, self._rates(pilot, risk, from_pilot=True)
        by_levels = self.problem.one_step and all(
            each.rule.cost and each.rule.mirrored() == each.rule for each in system.layers[0].conditions
        )
        best = None if by_levels or not is_small(system) else cone_weights(system, self.typical_scales, quantile)
        weights, pilot = independent_weights(task) if best is None else (best, Pilot(best, 1.0, 0.0))
        # Corrections see only anchors here, and so can be part of the weights.
        weights = corrected(system, weights, self._coefficients(weights, risk, free=True))
        return weights, self._rates(replace(pilot, weights=weights), risk, from_pilot=False)

    def _quantile(self, risk: float) -> float:
        from scipy.special import ndtri

        return float(ndtri(1 - risk / 2)) if self.noise.estimated else math.sqrt(2 * math.log(2 / risk))

    @cached_property
    def _uses_variance(self) -> bool:
        """Whether the noise term can use the total variance, which needs a range, and plans between single points."""
        plain = self.lp is None and gathering_condition(self.system.layers[0]) is None
        bounded = np.isfinite(spans_of(self.system)).all()
        return bool(plain and bounded and not self.system.signed and not self.noise.estimated)

    def _price(self, planned: Floats, copies: float, quantile: float) -> float:
        """About what the noise term would be, for weights that add up to `planned` over the layers."""
        price = quantile * float(self.typical_scales.mean()) * math.sqrt(copies * (planned @ planned))
        if self._uses_variance and planned.any():
            deviation = float(spans_of(self.system).max()) / 2
            return min(price, _VARIANCE_PRICE * quantile * deviation * math.sqrt(planned @ planned / planned.sum()))
        return price

    def _rates(self, pilot: Pilot, risk: float, from_pilot: bool) -> Rates:
        system = self.system
        weights = pilot.weights
        if not weights.any():
            # The pilot held nothing of use, so the rest of the log probably holds little.
            weights = np.zeros((len(system.layers), 1)) + system.effective_horizon / len(system.layers) / pilot.copies
        variance = math.inf
        if self._uses_variance:
            layer = system.layers[0]
            span = layer.high - layer.low
            sizes = weights.sum(axis=0)
            mean = pilot.copies * float(sizes @ system.rewards[: len(sizes)])
            doubt = span * math.sqrt(pilot.copies * sizes.max()) / 2 if from_pilot else math.inf
            cost = _FORESEEN_COST * pilot.mean_cost * pilot.copies * float(sizes.sum())
            variance = largest_variance(layer.low, layer.high, mean - doubt, mean + doubt) + span * cost
        scales = np.where(self.scales < math.inf, self.scales, self.typical_scales)
        copies = pilot.copies * (_REPAIRS if from_pilot else 1.0)
        return best_rates(weights, scales, spans_of(system), variance, risk, copies)

    def _coefficients(self, weights: Floats, risk: float, free: bool = False) -> Floats:
        """Corrections to `weights`, unless their noise would cost more than leaving the imbalance to the range."""
        system = self.system
        coefficients, mended = balancing_coefficients(system, weights)
        span = float(spans_of(system).max())
        if self._spanned or span == math.inf:
            return coefficients
        noise = correction_noise(system, weights, coefficients, self.typical_scales, risk * RISK_SHARE)
        worthwhile = noise / (2 if free or self.noise.estimated else 1) < mended * span / 2
        return coefficients if worthwhile else np.zeros_like(coefficients)

    def _proofs(self, time: int, measure: Measure) -> tuple[ImbalanceProof, ImbalanceProof, bool]:
        """The lower and the upper side's proof about one layer's imbalance, and whether their search ran to the end."""
        layer = self.system.layers[time]
        self.runtime.advance()
        if self.lp is not None:
            hurried = replace(self.lp, time_limit=self.runtime.remaining, form="points")
            sides = hurried.solve_sides(imbalance_system(self.system, layer, measure))
            lower, upper = (side.dual_certificate or DualCertificate("points") for side in sides)
            return lower, upper, all(side.converged for side in sides)
        limits = limits_of(self.system, time)
        effort = EFFORT // len(self.system.layers)
        plan = cheap_plan(layer, measure, limits, self.runtime, effort)
        if all(each.rule.mirrored() == each.rule and not each.baselines for each in layer.conditions):
            return plan, plan, not self.runtime.expired()
        mirrored = cheap_plan(layer.mirrored(), measure, limits.mirrored(), self.runtime, effort)
        return mirrored, plan, not self.runtime.expired()

    def _estimated_noise(self, weights: Floats, corrections: Floats, risk: float) -> float:
        sizes = (np.abs(weights) + np.abs(corrections)).sum(axis=0)
        errors = residuals(self.system, self.nearness.layer, sizes, self.runtime) if sizes.any() else weights
        # Corrections have seen the noise. Those along features are large, so theirs is added in full.
        parts = (weights, corrections) if self._spanned else (weights + corrections,)
        return sum(estimated_noise(self.system, each, errors, self.scales, risk) for each in parts)

    def testing_scales(self) -> Floats:
        """Scales for the test of the class: the declared ones, or else half the range of the log's residuals."""
        if np.isfinite(self.scales).all():
            return self.scales
        errors = residuals(
            self.system, self.nearness.layer, np.ones(min(len(self.system.anchors), 20_000)), self.runtime
        )
        ranges: Floats = np.maximum(np.ptp(errors, axis=1), np.ptp(self.system.rewards))
        return np.minimum(self.scales, ranges / 2)

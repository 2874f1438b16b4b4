"""Lipschitz value iteration, as published by Tang, Feng, Zhang, Peng and Liu (2020)."""

import itertools
from dataclasses import dataclass

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_count, assign
from lipopt.certificates.certificate import CAP, Certificate, Choice
from lipopt.certificates.check import certify, price_successors
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.base import SideResult
from lipopt.solvers.minplus.base import EnvelopeSolver, falling_to
from lipopt.solvers.minplus.finite_start import finite_start
from lipopt.solvers.minplus.policy_evaluation import proven_values
from lipopt.system.bellman import BellmanSystem

# By default the subsampled form stops when it has drawn each row about this many times per 1/(1 − γ).
_SUBSAMPLED_PASSES = 20
# Sweeps stop just inside their limit, so most of the tolerance is left for the certificate's widening.
_TOLERANCE_SHARE = 1 / 8
# The relative rounding of the few operations in one row's update.
_SWEEP_ROUNDING = 16 * EPSILON


@dataclass(frozen=True, kw_only=True)
class ValueIteration(EnvelopeSolver):
    """Tang's algorithm. Every iterate is a valid bound, and they only ever tighten.

    A finite horizon takes one sweep for each step, which is Fonteneau's recursion.

    Parameters
    ----------
    subsample
        Rows to draw for each sweep, which then takes the envelope over those rows and updates them alone.
        This form can stall above the optimum, so only a full sweep at the end can call it converged.
    seed
        Seeds those draws.
    max_iter
        The most sweeps. By default full sweeps run to the tolerance, and subsampled ones for
        20 · rows / (subsample · (1 − γ)) sweeps.
    tol, time_limit, workers, progress, client, search
        As for `MinPlus`.
    """

    subsample: int | None = None
    seed: int | None = 0
    max_iter: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in (("subsample", 1), ("seed", 0), ("max_iter", 0)):
            if getattr(self, name) is not None:
                assign(self, **{name: as_count(name, getattr(self, name), least)})

    def _iterate(self, system: BellmanSystem, earlier: Certificate | None, runtime: Runtime) -> SideResult:
        layer = system.layers[0]
        rows = len(system.anchors)
        envelope = Envelope(system.anchors, runtime, expected_pairs(system))
        start_envelope = Envelope(system.anchors, runtime, expected_pairs(system))
        q, chosen = _starting_point(system, envelope, runtime)
        subsample = self.subsample if self.subsample and self.subsample < rows else None
        limit = self.max_iter
        if limit is None and subsample:
            limit = round(_SUBSAMPLED_PASSES * rows / subsample * system.effective_horizon)
        rng = np.random.default_rng(self.seed)
        history = []
        converged = False
        for sweep in itertools.count():
            values, starts = start_envelope(layer, system.starts.points, q)
            history.append(system.objective(values))
            last = sweep == limit or runtime.expired()
            if subsample and not last:
                _sweep_subset(system, np.sort(rng.choice(rows, subsample, replace=False)), q, chosen, runtime)
            else:
                values, choice = envelope(layer, layer.successors.points, q)
                update = system.backup(0, values)
                falls = update < q
                converged = self._has_settled(system, q[falls], update[falls], history[-1]) and not runtime.expired()
                if converged or last:
                    break
                np.copyto(chosen, choice.anchors, where=falls[layer.successors.owners])
                np.minimum(q, update, out=q)
            runtime.advance()
        if converged and any(cost.is_curved for _, cost in layer.costs):
            # Sweeps may have read a curve from a table, and widening for that error would cost the tolerance.
            q = proven_values(system, Choice(chosen))
        bound, certificate = certify(system, Certificate((q,), (Choice(chosen),), starts))
        statistics = {"sweeps": len(history) - 1}
        return SideResult(bound, converged, certificate, falling_to(bound, history[:-1]), statistics=statistics)

    def _has_settled(self, system: BellmanSystem, q: Floats, update: Floats, bound: float) -> bool:
        """A sweep that lowers no q by more than δ leaves each within δ/(1 − γ) of the optimum."""
        allowed = _TOLERANCE_SHARE * self.tol * system.tolerance_scale(bound) * (1 - system.gamma)
        return bool((q - update <= allowed + _SWEEP_ROUNDING * np.abs(update)).all())


def _starting_point(system: BellmanSystem, envelope: Envelope, runtime: Runtime) -> tuple[Floats, Indices]:
    """The paper's q_0, in which every row's queries choose that row itself, or the cap where that is less."""
    queries = system.layers[0].successors
    continues = queries.average(np.ones(len(queries)))
    own_costs = price_successors(system, 0, Choice(queries.owners)).cost
    with np.errstate(over="ignore"):
        q = system.backup(0, own_costs) / (1 - system.gamma * continues)
    capped = system.backup(0, np.full(len(queries), system.layers[0].high))
    chosen = np.where((capped < q)[queries.owners], CAP, queries.owners)
    q = np.minimum(q, capped)
    if np.isinf(q).any():
        choice = finite_start(system, envelope, runtime).choice
        other = proven_values(system, choice)
        chosen = np.where((other < q)[queries.owners], choice.anchors, chosen)
        q = np.minimum(q, other)
    return q, chosen


def _sweep_subset(system: BellmanSystem, rows: Indices, q: Floats, chosen: Indices, runtime: Runtime) -> None:
    """Lower q, and renew the choice, on `rows` by the envelope over `rows` alone."""
    layer = system.layers[0]
    queries = layer.successors
    theirs = np.flatnonzero(np.isin(queries.owners, rows, kind="table"))
    envelope = Envelope(system.anchors[rows], runtime, len(rows) * len(theirs))
    values = np.zeros(len(queries))
    values[theirs], choice = envelope(layer, queries.points[theirs], q[rows])
    update = system.backup(0, values)
    falls = np.zeros(len(q), bool)
    falls[rows] = update[rows] < q[rows]
    renewed = falls[queries.owners[theirs]]
    chosen[theirs[renewed]] = np.where(choice.anchors == CAP, CAP, rows[choice.anchors])[renewed]
    q[falls] = update[falls]

"""The record of a confidence interval, for `Bounds.save`."""

import math

import numpy as np

from lipopt import check
from lipopt._utils.arrays import Floats
from lipopt.check import Record
from lipopt.methods.weighting.certificate import ImbalanceProof, WeightCertificate, limits_of
from lipopt.methods.weighting.corrections import RISK_SHARE, FreeFunctions, corrected
from lipopt.methods.weighting.imbalance.measure import Measure, imbalance
from lipopt.methods.weighting.imbalance.plans import Plan
from lipopt.methods.weighting.imbalance.programs import imbalance_system
from lipopt.methods.weighting.scales import error_scales
from lipopt.problems import Problem
from lipopt.saving.duals import add_arcs, add_duals, begin_side
from lipopt.saving.layers import Table, exceeds, system_record, tables_of
from lipopt.saving.problem import refuse
from lipopt.system.bellman import BellmanSystem


def weights_record(problem: Problem, system: BellmanSystem, proof: WeightCertificate) -> Record:
    noise = problem.random_noise
    assert noise is not None
    tables = tables_of(system)
    weights = corrected(system, proof.weights, proof.coefficients)
    labels, functions = _free_functions(system, proof)
    for time, table in enumerate(tables):
        measure = imbalance(system, weights, time)
        for sign, own, proofs in zip(check.SIGNS, (system.mirrored(), system), proof.proofs, strict=True):
            _add_imbalance(table, sign, own, measure, proofs[time])
        corrections = proof.coefficients[time].reshape(labels.max() + 1, -1) if functions.size else np.zeros((1, 0))
        table.extra |= {"weights": proof.weights[time], "corrections": corrections}
    record = system_record(problem, system, "random", tables)
    record["random"] = {
        "risk": noise.risk,
        "reward_scale": math.inf if noise.reward is None else noise.reward,
        "deviations": np.full(system.anchors.state_dims, math.inf if noise.next_state is None else noise.next_state),
        "rate": proof.rates.rate,
        "variance_rate": proof.rates.variance_rate,
        "correction_share": RISK_SHARE,
        "labels": labels,
        "functions": functions,
    }
    if proof.estimated_noise is None:
        _state_underived_scales(record, error_scales(problem, noise, system))
    else:
        record["random"]["estimated_noise"] = proof.estimated_noise
    return record


def _free_functions(system: BellmanSystem, proof: WeightCertificate) -> tuple[check.Array, Floats]:
    """Each row's label (n,), and the values there of its label's correcting functions (n, count)."""
    rows = len(system.anchors)
    if not proof.coefficients.any():
        return np.zeros(rows, np.intp), np.zeros((rows, 0))
    values = FreeFunctions(system.layers[0], system.anchors).at(system.anchors)
    functions = values.data.reshape(rows, -1)
    return values.indices[:: functions.shape[1]] // functions.shape[1], functions


def _add_imbalance(table: Table, sign: int, system: BellmanSystem, measure: Measure, proof: ImbalanceProof) -> None:
    if not isinstance(proof, Plan):
        add_duals([table], sign, imbalance_system(system, system.layers[table.time], measure), proof)
        return
    if proof.cells is not None:
        refuse("a plan that gathers points under Smooth", 'Solve with solver="lp", whose duals it covers.')
    begin_side(table, sign, limits_of(system, table.time).size)
    numbers = table.numbers(measure.points)
    add_arcs(table, sign, numbers[proof.sources], numbers[proof.sinks], proof.flows)


@np.errstate(all="ignore")
def _state_underived_scales(record: Record, scales: Floats) -> None:
    checker = check.RandomSystem(check.Problem(record))
    for layer, ahead in check.layers(checker.problem):
        if exceeds(checker.error_scale(layer, ahead).high, scales[layer.time]):
            layer.record["scale"] = scales[layer.time]

"""What a solver's multipliers prove about a formulation: the way to a `DualCertificate`, and the check of one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lipopt._utils.arrays import EPSILON, Floats
from lipopt.certificates.duality.certificate import DualCertificate, Multipliers
from lipopt.certificates.duality.check import ConeProgram, Proof, dual_bound
from lipopt.certificates.duality.polish import polished, row_sizes
from lipopt.errors import VerificationError
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import Batch
from lipopt.formulations.export.forms import FORMS
from lipopt.formulations.export.origins import Origins
from lipopt.formulations.export.program import block_of_each, consecutive
from lipopt.solvers.lp.backends.base import Model, Solution
from lipopt.system.bellman import BellmanSystem

# A residual that stands is charged at this many times its variable's size in the solution.
_SIZE_MARGIN = 8.0
# A ray has no solution to go by. Q can exceed the rows' limits by as much as the horizon.
_RAY_SIZE = 1e3

CONFLICT_ROUNDING = 1e-9
"""A conflict below this share of the largest reward, for each row in it, can be the rounding of doubles."""


def with_bound(formulation: Formulation, model: Model, objective: Floats, solution: Solution) -> Solution:
    """An optimal `solution` with its multipliers polished, and with the bound that they prove."""
    program = formulation.relaxation(objective, model.matrix, *model.limits())
    usual = formulation.system.tolerance_scale(float(objective @ solution.x)) or model.unit
    if formulation.scale is not None:
        usual = formulation.system.tolerance_scale(0.0) or model.unit
    sizes = _SIZE_MARGIN * np.maximum(np.abs(np.append(solution.x, solution.auxiliary)), usual * program.units)
    return _polished(program, solution, sizes)


def with_conflict(formulation: Formulation, model: Model, ray: Solution) -> Solution:
    """The same for the `ray` of an infeasible model. A negative bound proves a conflict that is not just rounding."""
    easing = max(model.easing, CONFLICT_ROUNDING * formulation.system.tolerance_scale(0.0))
    program = formulation.relaxation(np.zeros(len(model.columns)), model.matrix, *model.limits(easing))
    sizes = np.abs(np.append(model.origin, ray.auxiliary)) + _RAY_SIZE * model.unit * program.units
    return _polished(program, ray, sizes)


def _polished(program: ConeProgram, solution: Solution, sizes: Floats) -> Solution:
    multipliers, proof = polished(program, np.append(solution.duals, solution.cone_duals), sizes)
    duals, cone_duals = np.split(multipliers, [len(solution.duals)])
    return replace(solution, duals=duals, cone_duals=cone_duals, sizes=sizes, bound=proof.bound)


def in_order(formulation: Formulation, draft: DualCertificate) -> DualCertificate:
    """`draft`, with the ascending keys under which its families can write its rows again."""
    rows = {name: _summed(formulation.families[name].unblended(each)) for name, each in draft.rows.items()}
    return replace(draft, rows=rows)


def finished(formulation: Formulation, draft: DualCertificate) -> tuple[Proof, DualCertificate]:
    """The bound on the return and its certificate, from a `draft` whose keys are the solver's, in any order."""
    draft = in_order(formulation, draft)
    rows = draft.rows
    multipliers, proof = polished(_program(formulation, draft), _multipliers(draft), draft.sizes)
    *values, cones = np.split(multipliers, np.cumsum([len(each.keys) for each in rows.values()], dtype=np.intp))
    rows = {name: Multipliers(each.keys, new) for (name, each), new in zip(rows.items(), values, strict=True)}
    return _of_return(formulation.system, proof), replace(draft, rows=rows, cones=cones)


def certify_dual(system: BellmanSystem, certificate: DualCertificate) -> Proof:
    """The upper bound on the return of `system` that `certificate` proves. It takes no solver and no search."""
    if not certificate.rows and not certificate.cones.size:
        return Proof(system.highest_return)
    if certificate.form not in FORMS:
        raise VerificationError(f"The certificate's form must be one of {list(FORMS)}, not {certificate.form!r}.")
    if not certificate.easing >= 0 or not (certificate.sizes > 0).all():
        raise VerificationError("The certificate's sizes must be positive, and its easing must not be negative.")
    formulation = _formulation(system, certificate)
    program = _program(formulation, certificate)
    multipliers = _multipliers(certificate)
    if multipliers.shape != program.row_upper.shape or certificate.sizes.shape != program.units.shape:
        raise VerificationError("The certificate does not have the shape of this problem's program.")
    return _of_return(system, dual_bound(program, multipliers, certificate.sizes))


def traced_rows(system: BellmanSystem, certificate: DualCertificate) -> dict[str, Any]:
    """A table of the rows that `certificate` names, with their multipliers and origins, the largest first."""
    formulation = _formulation(system, certificate)
    blocks = consecutive((name, len(each.keys)) for name, each in certificate.rows.items())
    duals = _multipliers(replace(certificate, cones=np.zeros(0)))
    origins = Origins.of(formulation, _named_rows(formulation, certificate))
    table = {"block": block_of_each(blocks), "dual": duals, **origins.table()}
    order = np.argsort(-np.abs(duals), kind="stable")[: np.count_nonzero(duals)]
    return {name: column[order] for name, column in table.items()}


def _formulation(system: BellmanSystem, certificate: DualCertificate) -> Formulation:
    formulation = FORMS[certificate.form](system if certificate.form == "points" else replace(system, equality=False))
    formulation.sized_by_cones = certificate.sized_by_cones
    return formulation


def _named_rows(formulation: Formulation, certificate: DualCertificate) -> Batch:
    batches = []
    for name, (keys, values) in certificate.rows.items():
        family = formulation.families.get(name)
        known = family is not None and keys.shape == values.shape and ((keys >= 0) & (keys < family.size[0])).all()
        if family is None or not known or not np.array_equal((batch := family.named(keys)).keys, keys):
            raise VerificationError(f"The certificate names rows of {name!r} that this problem's program lacks.")
        batches.append(batch)
    return Batch.join(batches)


def _program(formulation: Formulation, certificate: DualCertificate) -> ConeProgram:
    """The relaxation of just the rows that `certificate` names."""
    rows = _named_rows(formulation, certificate)
    matrix: csr_array = rows.matrix(len(formulation.columns))
    lower, upper = rows.limits()
    room = certificate.easing * row_sizes(matrix, formulation.columns.units)
    return formulation.relaxation(formulation.objective, matrix, lower - room, upper + room)


def _multipliers(certificate: DualCertificate) -> Floats:
    return np.concatenate([*(each.values for each in certificate.rows.values()), certificate.cones])


def _summed(multipliers: Multipliers) -> Multipliers:
    keys, places = np.unique(multipliers.keys, return_inverse=True)
    return Multipliers(keys, np.bincount(places, multipliers.values, len(keys)).astype(np.float64))


def _of_return(system: BellmanSystem, proof: Proof) -> Proof:
    bound = proof.bound + system.start_slack
    if system.start_slack and bound < math.inf:
        bound += EPSILON * abs(bound)
    high = system.highest_return
    return proof._replace(bound=bound) if bound < high else Proof(high)

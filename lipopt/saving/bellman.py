"""The record of bounds on a deterministic system, each side by its choices or by its duals."""

import numpy as np

from lipopt.certificates.certificate import CAP, Certificate
from lipopt.check import SIGNS, Record
from lipopt.problems import Problem
from lipopt.saving.layers import Table, system_record, tables_of
from lipopt.saving.problem import refuse
from lipopt.solvers.base import SideResult, Sides
from lipopt.system.bellman import BellmanSystem


def bellman_record(problem: Problem, system: BellmanSystem, sides: Sides) -> Record:
    tables = tables_of(system)
    systems = (system.mirrored(), system)
    ways = [_add_side(tables, *each) for each in zip(SIGNS, systems, sides, strict=True)]
    return system_record(problem, system, "deterministic", tables) | {"by": ways}


def _add_side(tables: list[Table], sign: int, system: BellmanSystem, side: SideResult) -> str:
    """Put one side's proof in `tables`, and name its kind."""
    if side.bound >= system.highest_return:
        return "range"
    if side.certificate is not None:
        _add_choices(tables, sign, system, side.certificate)
        return "choices"
    if side.dual_certificate is None:
        refuse("the result of a solver that gives no certificate", 'Solve with solver="auto" or solver="lp".')
    from lipopt.saving.duals import add_duals

    for table, weights in zip(tables, add_duals(tables, sign, system, side.dual_certificate), strict=True):
        table.sides[sign > 0]["weights"] = weights
    return "duals"


def _add_choices(tables: list[Table], sign: int, system: BellmanSystem, certificate: Certificate) -> None:
    for table in tables:
        proof = table.sides[sign > 0]
        arriving = certificate.successors[max(table.time - 1, 0)]
        for name, queries, choice in (
            ("starts", table.starts, certificate.starts),
            ("arrivals", table.arrivals, arriving),
        ):
            if queries is None:
                proof[name] = np.zeros(0, np.intp)
                continue
            if choice.blend is not None:
                refuse("Smooth's second-order envelope", 'Solve with solver="lp", whose duals it covers.')
            # The checker cuts every value to the range, so any row can stand for the cap.
            proof[name] = np.where(choice.anchors == CAP, 0, choice.anchors)
            chosen = np.flatnonzero(choice.anchors != CAP)
            table.pairs.append((table.first(name) + chosen, choice.anchors[chosen], sign))
        if system.discounted:
            proof["q"] = certificate.q[0][: system.logged]

"""Each bound as a program that can be read, exported, changed and solved."""

from dataclasses import replace
from typing import TYPE_CHECKING, get_args

from lipopt.assembly import build_system
from lipopt.errors import InputError
from lipopt.problems import Problem
from lipopt.sequences import Side, side_index
from lipopt.solvers.lp import Form

if TYPE_CHECKING:
    from lipopt.formulations.program import Program


def formulate(problem: Problem, side: Side = "upper", form: Form = "points") -> "Program":
    """The program, with all its rows, whose optimum is one side's bound.

    Parameters
    ----------
    form
        "points" has a variable for Q at every distinct point, and takes every problem. "reduced" has one for each
        query, and takes envelope classes, and `Smooth` as the fast solver relaxes it. "path" is a minimum-cost
        flow, for an envelope class, a finite horizon and a deterministic policy.

    Raises
    ------
    TooLargeError
        The rows would not fit in memory. `solve(problem, solver="lp")` holds only those that it needs.
    """
    from lipopt.formulations.forms import full_program

    if not isinstance(problem, Problem):
        raise InputError(f"formulate needs a Discounted or FiniteHorizon problem, not {type(problem).__name__}.")
    if form not in get_args(Form):
        raise InputError(f"form must be one of {get_args(Form)}, not {form!r}.")
    upper = side_index(side)
    system = build_system(problem)
    if form != "points" and problem.bellman == "auto":
        system = replace(system, equality=False)
    if upper:
        return full_program(system, form)
    # The mirrored program's variables stand for −Q. A flow has no sign to restore.
    program = full_program(system.mirrored(), form).negated()
    return program if form == "path" else program.reflected()

"""The names of the numerical solvers, which are cvxpy's."""

from lipopt.errors import InputError

DIRECT = ("HIGHS", "CLARABEL")
"""The solvers that lipopt requires, and calls without cvxpy."""


def installed_backends() -> list[str]:
    import cvxpy

    return list(dict.fromkeys([*DIRECT, *cvxpy.installed_solvers()]))


def as_backend(name: object) -> str:
    """`name` as cvxpy spells it, if that solver is installed."""
    if isinstance(name, str) and (name.upper() in DIRECT or name.upper() in installed_backends()):
        return name.upper()
    raise InputError(
        f"backend must name a solver that cvxpy has installed, not {name!r}. Those are {installed_backends()}. "
        "SCIP comes with the package pyscipopt, GLPK with cvxopt, and CBC, which runs CLP, with cylp."
    )

"""When facts join a system as rows, and how a refutation names them."""

from lipopt.errors import AssumptionError
from lipopt.problems import Problem
from lipopt.solvers.minplus.base import EnvelopeSolver
from lipopt.system.bellman import BellmanSystem
from lipopt.system.facts import with_fact_rows, without_facts


def as_solved(problem: Problem, system: BellmanSystem, solver: object) -> BellmanSystem:
    """The system that `solver` gets. Facts are rows of it wherever the rest of the class is solved by its envelope."""
    rules = [each.rule for each in without_facts(system.layers[0].conditions)]
    by_envelope = all(rule.has_envelope if isinstance(solver, EnvelopeSolver) else rule.cost for rule in rules)
    return with_fact_rows(system) if rules and by_envelope and problem.bellman == "auto" else system


def naming_facts(refutation: AssumptionError, logged: int) -> AssumptionError:
    """`refutation`, with only the log's rows as its `rows`, and a word on any others that it names."""
    facts = [f"row {row} is known point {row - logged}" for row in refutation.rows if row >= logged]
    if not facts:
        return refutation
    rows = [row for row in refutation.rows if row < logged]
    return AssumptionError(f"{refutation} Check Known too: {'; '.join(facts)}.", rows, refutation.excess)

"""Agreement of outside solvers with min-plus: python benchmarks/solvers.py files, or backends.

`files` needs glpsol, clp and pyscipopt. `backends` needs cvxopt, cylp and pyscipopt.
"""

import argparse
import math
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import lipopt
from lipopt.system.build import build_system
from lipopt.testing import random_problem

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.outside import READERS

TOLERANCE = 1e-6


def cases(count):
    """Each side of each seeded problem, in each form that applies, with the bound that the form must give."""
    for seed in range(count):
        problem = random_problem(seed)
        system = build_system(problem)
        is_graph = not system.discounted and all(queries.single for _, queries in system.query_sets())
        for side, own in (("lower", system.mirrored()), ("upper", system)):
            fast = lipopt.MinPlus().solve(own).bound
            # Without the triangle inequality the point-value program can be narrower than min-plus.
            points = lipopt.LP("points").solve(own)
            expected = {"points": fast if points.certificate else points.bound, "reduced": fast}
            for form, bound in (expected | {"path": fast} if is_graph else expected).items():
                yield (seed, side, form), problem, own, bound


def gap(found, bound, system):
    return 0.0 if found == bound else abs(found - bound) / system.tolerance_scale(bound)


def files(count, names):
    """The optimum of each exported file. An infinite bound must have none."""
    with tempfile.TemporaryDirectory() as folder:
        for (seed, side, form), problem, system, bound in cases(count):
            program = lipopt.formulate(problem, side, form)
            for ending in ("mps", "lp"):
                written = program.write(Path(folder) / f"program.{ending}")
                for name in names or READERS:
                    optimum = (1 if side == "upper" else -1) * written.factor * READERS[name](written.path)
                    found = math.inf if math.isnan(optimum) else optimum
                    yield f"{name} on .{ending}", (seed, side, form), gap(found, bound, system)


def backends(count, names):
    """The bound that each backend proves, on generated rows."""
    for (seed, side, form), _, system, bound in cases(count):
        for name in names or ("HIGHS", "GLPK", "CBC", "SCIP"):
            try:
                result = lipopt.LP(form, backend=name).solve(system)
                yield name, (seed, side, form), gap(result.bound, bound, system) if result.converged else math.inf
            except lipopt.SolverError:
                yield name, (seed, side, form), math.inf


if __name__ == "__main__":
    parts = {part.__name__: part for part in (files, backends)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("problems", type=int, nargs="?", default=200)
    parser.add_argument("solvers", nargs="*")
    options = parser.parse_args()
    gaps = defaultdict(dict)
    for solver, case, size in parts[options.part](options.problems, options.solvers):
        gaps[solver][case] = size
    for solver, own in gaps.items():
        apart = {case: size for case, size in own.items() if not size <= TOLERANCE}
        print(f"{solver}: {len(own)} programs, largest gap {max(own.values()):.1e}; beyond {TOLERANCE:g}: {apart}")
    sys.exit(any(not size <= TOLERANCE for own in gaps.values() for size in own.values()))

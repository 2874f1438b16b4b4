"""Agreement and speed of the explicit programs. Run one part at a time: python benchmarks/programs.py agreement"""

import argparse
import resource
import time

import numpy as np
import workloads
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import lipopt
from lipopt.system.build import build_system
from lipopt.testing import Synthetic, random_problem


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def warm_up():
    """Load HiGHS, and the compiled search that the refutation test of a large log uses."""
    lipopt.solve(workloads.discounted(20, 2), "lp")
    lipopt.solve(workloads.discounted(10_000, 4))


def synthetic(rows, function_class, seed=0):
    system, starts = Synthetic(), np.random.default_rng(1).uniform(-1, 1, (100, 1))
    return lipopt.Discounted(system.log(rows, seed), system.policy, starts, gamma=0.95, function_class=function_class)


def agreement(count=1000):
    """Min-plus against value iteration and each form, on both sides of seeded random problems."""
    worst, compared, infinite, narrower = {}, {}, 0, 0
    for seed in range(count):
        system = build_system(random_problem(seed))
        reference = lipopt.MinPlus().solve_sides(system)
        infinite += any(side.bound == np.inf for side in reference)
        solvers = {"value iteration": lipopt.ValueIteration(), "reduced": lipopt.LP(), "points": lipopt.LP("points")}
        if not system.discounted and system.starts.single and system.layers[0].successors.single:
            solvers["path"] = lipopt.LP("path")
        scale = max(system.tolerance_scale(side.bound) for side in reference)
        for name, solver in solvers.items():
            sides = solver.solve_sides(system)
            assert all(side.converged for side in sides), (seed, name)
            gaps = [
                0 if a.bound == b.bound else (b.bound - a.bound) / scale for a, b in zip(reference, sides, strict=True)
            ]
            if sides[1].certificate is None:
                # Without the triangle inequality the point-value program may be narrower, but never wider.
                assert max(gaps) <= 1e-6, (seed, name)
                narrower += 1
                continue
            worst[name] = max(worst.get(name, 0), *map(abs, gaps))
            compared[name] = compared.get(name, 0) + 1
    for name, gap in worst.items():
        print(f"{name}: {compared[name]} problems, largest relative gap {gap:.1e}")
    print(f"{infinite} of {count} have an infinite bound; {narrower} lack the triangle inequality and are no wider")
    assert max(worst.values()) <= 1e-6


def all_pairs(rows=400):
    """One side of the all-pairs program through cvxpy on HiGHS, against both sides of solver="lp"."""
    import cvxpy

    warm_up()
    problem = synthetic(rows, lipopt.Lipschitz(2.0))
    bounds, ours = timed(lipopt.solve, problem, "lp")
    program = lipopt.formulate(problem).to_cvxpy()
    value, theirs = timed(program.solve, cvxpy.HIGHS)
    print(f"upper bound {bounds.upper:.8f} against {value:.8f}")
    print(f"both sides in {ours:.3f} s, against {theirs:.1f} s for one: {2 * theirs / ours:.0f} times faster")


def sweeps(rows=10_000):
    """The LP in 4 dimensions, in dense NumPy sweeps."""
    warm_up()
    problem = workloads.discounted(rows, 4)
    bounds, ours = timed(lipopt.solve, problem, "lp")
    memory, system = peak_gigabytes(), bounds.system
    z, x = system.layers[0].successors.points.joined, system.anchors.joined

    def sweep():
        return [(2 * cdist(part, x) + system.rewards).min(axis=1) for part in np.array_split(z, rows // 50)]

    dense = min(timed(sweep)[1] for _ in range(3))
    print(
        f"{ours:.2f} s, or {ours / dense:.1f} sweeps of {dense:.2f} s; {memory:.2f} GB; converged: {bounds.converged}"
    )


def path(rows=2000, horizon=20):
    """The arcs that the path form holds."""
    warm_up()
    problem = workloads.finite_horizon(rows, 4, horizon=horizon)
    bounds, ours = timed(lipopt.solve, problem, lipopt.LP("path"))
    held, arcs = max(side.statistics["rows"] for side in bounds.sides), rows * (rows * (horizon - 1) + 100)
    print(f"{ours:.1f} s and {peak_gigabytes():.2f} GB; {held:,} arcs of {arcs:,} a side")
    print(f"{bounds!r} against {lipopt.solve(problem)!r}")


def certificate(rows=1_000_000):
    """The certificate check as a share of the fast solve."""
    warm_up()
    bounds, solving = timed(lipopt.solve, workloads.discounted(rows, 2))
    checking = timed(lipopt.verify, bounds, "certificate")[1]
    print(f"{checking:.2f} s to check and {solving:.2f} s to solve: {checking / solving:.2f} of it")


def fixed_neighbours(problem, slope, curvature, sign, neighbours=12):
    """One side of the smooth program on each point's nearest neighbours, through linprog."""
    system = build_system(problem)
    points = np.vstack(
        [each.joined for each in (system.anchors, system.layers[0].successors.points, system.starts.points)]
    )
    (count, dims), n = points.shape, len(system.anchors)
    heads, tails = (
        np.repeat(np.arange(count), neighbours),
        cKDTree(points).query(points, neighbours + 1)[1][:, 1:].ravel(),
    )
    offsets, pick = points[tails] - points[heads], sparse.eye_array(count, format="csr")
    lengths, rise = np.linalg.norm(offsets, axis=1), pick[tails] - pick[heads]
    taylor = sparse.hstack([rise, *(-sparse.diags_array(offsets[:, c]) @ pick[heads] for c in range(dims))])
    values = sparse.eye_array(count, taylor.shape[1], format="csr")
    steps = rise @ values
    found = linprog(
        -sign * system.mu @ values[2 * n :],
        sparse.vstack([taylor, -taylor, steps, -steps]),
        np.concatenate([curvature / 2 * lengths**2] * 2 + [slope * lengths] * 2),
        values[:n] - system.gamma * values[n : 2 * n],
        system.rewards,
        bounds=(None, None),
    )
    assert found.success, found.message
    return -sign * found.fun


def smooth(rows=1000):
    """The smooth LP against a fixed 12-neighbour LP, both sides each."""
    warm_up()
    problem = synthetic(rows, lipopt.Lipschitz(2.0) & lipopt.Smooth(2.05))
    # This log is long enough to load the search for blends.
    lipopt.solve(synthetic(500, problem.function_class, seed=1), "lp")
    bounds, ours = timed(lipopt.solve, problem, "lp")
    print(f"{bounds!r} in {ours:.1f} s", flush=True)
    ends, theirs = timed(lambda: [fixed_neighbours(problem, 2.0, 2.05, sign) for sign in (-1, 1)])
    print(f"12 neighbours: [{ends[0]:.6f}, {ends[1]:.6f}] in {theirs:.1f} s")
    print(f"{theirs / ours:.1f} times faster, and {(ends[1] - ends[0]) / bounds.width:.1f} times narrower")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, all_pairs, sweeps, path, certificate, smooth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("size", type=int, nargs="?", help="rows, or problems for the agreement")
    options = parser.parse_args()
    parts[options.part](*[options.size] * (options.size is not None))

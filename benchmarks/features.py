"""The costly features against the simplest work of their size, each as a ratio within this run.

Usage: python benchmarks/features.py [SECTION ...] [--seeds SEED ...] [--one-thread]

Each cell lists one figure for each seed. With --one-thread, times are of the CPU, which a busy machine disturbs less.
"""

import argparse
import time
from functools import partial

import numpy as np
from baselines import Dense, seconds
from workloads import barely_consistent, cart_pole, discounted, finite_horizon, labelled

import lipopt


class Bench:
    """Times on one seed's logs."""

    def __init__(self, seed, one_thread):
        self.seed = seed
        self._workers = 1 if one_thread else None
        self._clock = time.process_time if one_thread else time.perf_counter

    def problem(self, rows, dims):
        return discounted(rows, dims, seed=self.seed)

    def seconds(self, function):
        return seconds(function, clock=self._clock)

    def solve(self, problem):
        solver = lipopt.MinPlus(workers=self._workers, progress=False)
        # A slow solve is timed only once, and must not include compilation.
        lipopt.solve(problem.replace(data=problem.data[:3000]), solver)
        return self.seconds(partial(lipopt.solve, problem, solver))

    def floor_in_solves(self, problem):
        """The time to find the floor, and its ratio to a solve at the problem's constant or twice the floor."""
        floors = []
        taken = self.seconds(lambda: floors.append(lipopt.smallest_consistent_constant(problem)))
        constant = max(problem.function_class.constant, 2 * floors[0])
        return taken, taken / self.solve(problem.replace(function_class=lipopt.Lipschitz(constant)))

    def nearest_queries(self, plain, **changes):
        """The time to solve `plain` with `changes`, and its ratio to one nearest query on the log."""
        taken = self.solve(plain.replace(**changes))
        return taken, taken / self.seconds(partial(Dense(plain).nearest_query, self._workers or -1))


def plain(bench):
    for dims in (2, 3, 4):
        yield f"The plain solve; 100,000 rows, {dims} dimensions", *bench.nearest_queries(bench.problem(100_000, dims))


def gaussian(bench):
    problem = bench.problem(50_000, 4)
    policy = lipopt.Gaussian(problem.policy, 0.1)
    yield "`Gaussian`, deviation 0.1; 50,000 rows", *bench.nearest_queries(problem, policy=policy)


def smooth(bench):
    problem = bench.problem(50_000, 4)
    # The reward's curvature is at most 1, and each step shrinks a difference of states.
    both = problem.function_class & lipopt.Smooth(20.0)
    yield "`Lipschitz & Smooth`; 50,000 rows", *bench.nearest_queries(problem, function_class=both)


def norms(bench):
    problem = bench.problem(20_000, 4)
    constant = problem.function_class.constant
    # A period of over twice the log's range would never wrap. This one does, and twice the constant is not refuted.
    period = 1.5 * np.ptp(problem.data.states[:, 0])
    for name, function_class in {
        "`Manhattan`": lipopt.Lipschitz(constant, lipopt.Manhattan()),
        "`Chebyshev`": lipopt.Lipschitz(2 * constant, lipopt.Chebyshev()),
        "A period": lipopt.Lipschitz(2 * constant, lipopt.Euclidean(periods=[period, None, None, None])),
    }.items():
        yield f"{name}; 20,000 rows", *bench.nearest_queries(problem, function_class=function_class)


def horizon(bench):
    yield "Horizon 50; 100,000 rows", *bench.nearest_queries(finite_horizon(100_000, 4, seed=bench.seed))


def near_floor(bench):
    small, large = (bench.solve(barely_consistent(rows, bench.seed)) for rows in (10_000, 100_000))
    yield "A constant near the floor; 100,000 rows", large, large / small


def categorical(bench):
    problem = labelled(100_000, bench.seed)
    taken = bench.solve(problem)
    yield "`Categorical` with `PerAction`; 100,000 rows", taken, taken / bench.solve(bench.problem(100_000, 4)) / 2


def floor(bench):
    for name, problem in {"CartPole": cart_pole(100_000, bench.seed), "linear": bench.problem(100_000, 4)}.items():
        yield f"`smallest_consistent_constant`; {name}, 100,000 rows", *bench.floor_in_solves(problem)


def dimensions(bench):
    for dims in (23, 100):
        problem = bench.problem(20_000, dims)
        taken = bench.solve(problem)
        yield f"{dims} dimensions; 20,000 rows", taken, taken / bench.seconds(Dense(problem).nearest_by_products)


SECTIONS = {
    **dict.fromkeys((plain, gaussian, smooth, norms, horizon), "nearest queries"),
    near_floor: "× the time at 10,000",
    categorical: "plain solves for each label",
    floor: "solves",
    dimensions: "brute-force nearest queries",
}

if __name__ == "__main__":
    named = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(named))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="SEED")
    parser.add_argument("--one-thread", action="store_true")
    arguments = parser.parse_args()
    benches = [Bench(seed, arguments.one_thread) for seed in arguments.seeds]
    print("| Work | Seconds | Measured |\n|---|---|---|")
    for section in map(named.__getitem__, arguments.sections or named):
        for results in zip(*map(section, benches), strict=True):
            works, times, ratios = zip(*results, strict=True)
            cells = " / ".join(f"{each:.2g}" for each in times), " / ".join(f"{each:.3g}" for each in ratios)
            print(f"| {works[0]} | {cells[0]} | {cells[1]} {SECTIONS[section]} |", flush=True)

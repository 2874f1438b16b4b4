"""The fast solver against the dense baselines, each as a ratio within this run.

Usage: python benchmarks/targets.py [SECTION ...] [--door FILE]
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time as clock
from pathlib import Path

import numpy as np
from baselines import Dense, seconds
from workloads import discounted, finite_horizon, logged

import lipopt
from lipopt.testing import Synthetic


def report(work, time, ratio, unit):
    places = 2 if ratio < 10 else 1 if ratio < 100 else 0
    print(f"| {work} | {time:.3g} s | {ratio:,.{places}f}{unit} |", flush=True)


def solve_seconds(problem, solver="auto"):
    return seconds(lambda: lipopt.solve(problem, solver))


def in_new_process(code, **environment):
    """What `code` prints."""
    environment = os.environ | environment
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{code}"
    return subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True).stdout


def sweep(_):
    for rows, dims in ((100_000, 4), (100_000, 8)):
        problem = discounted(rows, dims)
        time = solve_seconds(problem)
        report(f"{rows:,} rows, {dims} dimensions", time, time / Dense(problem).best_sweep_seconds(), " sweeps")


def door(arguments):
    if arguments.door:
        problem = logged(arguments.door)
        time = solve_seconds(problem)
        report("the door log", time, time / Dense(problem).best_sweep_seconds(), " sweeps")


def horizon(_):
    problem = finite_horizon(100_000, 4)
    work = "horizon 50, 100,000 rows, 4 dimensions"
    time = solve_seconds(problem)
    dense = Dense(problem)
    report(work, time, 2 * 49 * dense.best_sweep_seconds() / time, "× faster than dense Viterbi")


def large(_):
    for rows in (100_000, 1_000_000):
        for dims in (2, 3, 4):
            problem = discounted(rows, dims)
            time = solve_seconds(problem)
            ratio = time / Dense(problem).nearest_query_seconds()
            report(f"{rows:,} rows, {dims} dimensions", time, ratio, " nearest queries")


def memory(_):
    code = """
import lipopt, workloads
bounds = lipopt.solve(workloads.discounted(1_000_000, 4))
print(bounds.seconds, next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""
    time, kibibytes = map(float, in_new_process(code).split())
    report("1,000,000 rows, 4 dimensions, the whole process", time, kibibytes * 1024 / 1e9, " GB")


def report_by_regime(work, trials, baseline):
    """Value iteration ends in a few sweeps where its start is already right, and otherwise takes over a thousand."""
    for regime, many in (("over 500 sweeps", True), ("its start nearly right", False)):
        if chosen := [trial for trial in trials if (trial[2] > 500) == many]:
            time, ratio, sweeps = np.median(chosen, axis=0)
            label = f"{work}; {regime} ({len(chosen)} of {len(trials)} logs, median {sweeps:,.0f} sweeps)"
            report(label, time, ratio, f"× as fast as {baseline}")


def iteration(_):
    each = Dense(discounted(10_000, 4)).best_sweep_seconds()
    trials = []
    for seed in range(8):
        problem = discounted(10_000, 4, seed=seed)
        time = solve_seconds(problem)
        # This tolerance makes it stop where the promised 1e-6 is just proven.
        sweeps = lipopt.solve(problem, lipopt.ValueIteration(tol=8e-6)).statistics["sweeps"]
        trials.append((time, sweeps * each / time, sweeps))
    report_by_regime("10,000 rows, 4 dimensions", trials, "value iteration")


def discount(_):
    low, high = (solve_seconds(discounted(100_000, 4, gamma=gamma)) for gamma in (0.9, 0.9999))
    report("γ = 0.9999, 100,000 rows, 4 dimensions", high, high / low, "× the time at γ = 0.9")


def smooth(_):
    system = Synthetic()
    plain = lipopt.Lipschitz(2.0)
    for rows, seeds in ((1000, 101), (100_000, 7)):
        widths, times = [], []
        for seed in range(seeds):
            starts = np.random.default_rng([seed, 1]).uniform(-1, 1, 20)
            problem = lipopt.Discounted(system.log(rows, seed), system.policy, starts, gamma=0.95, function_class=plain)
            wide = lipopt.solve(problem)
            narrow = lipopt.solve(problem.replace(function_class=plain & lipopt.Smooth(2.05)))
            widths.append(wide.width / narrow.width)
            times.append((narrow.seconds, narrow.seconds / wide.seconds))
        time, slower = np.median(times, axis=0)
        work = f"`Lipschitz & Smooth`, synthetic, {rows:,} rows"
        report(f"{work}, median of {seeds} seeds", time, np.median(widths), "× narrower than `Lipschitz`")
    report(work, time, slower, "× the time of `Lipschitz`")


def atoms(_):
    for rows, dims in ((1000, 2), (30_000, 2), (30_000, 4), (5000, 8)):
        problem = discounted(rows, dims)
        alone = solve_seconds(problem)
        for count in (8, 32):
            time = solve_seconds(problem.replace(policy=lipopt.Gaussian(problem.policy, 0.2, atoms=count)))
            report(f"{count} atoms, {rows:,} rows, {dims} dimensions", time, time / alone, " solves")


def choice(_):
    """What a loop of small solves gains by asking for the k-d tree, once its kernels are loaded."""
    for rows in (100, 500, 2000):
        problem = discounted(rows, 4)
        automatic, tree = (solve_seconds(problem, lipopt.MinPlus(search=name)) for name in ("auto", "kdtree"))
        report(f'`search="kdtree"`, {rows:,} rows, 4 dimensions', tree, automatic / tree, "× as fast as `auto`")


def cluster(_):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as workers, Client(workers) as client:
        lipopt.solve(discounted(10_000, 4), lipopt.MinPlus(client=client))
        for rows, dims in ((1_000_000, 4), (50_000, 23)):
            problem = discounted(rows, dims)
            work = f"two Dask workers, {rows:,} rows, {dims} dimensions"
            used = clock.process_time()
            bounds = lipopt.solve(problem, lipopt.MinPlus(client=client))
            used = clock.process_time() - used
            report(work, bounds.seconds, bounds.seconds / solve_seconds(problem), "× the time in one process")
            report(work, bounds.seconds, used, " CPU seconds in the caller and scheduler")


def start(_):
    solve = "import lipopt, workloads; lipopt.solve(workloads.discounted({}, 4)); "
    time = seconds(lambda: in_new_process(solve.format(500) + "assert 'numba' not in sys.modules"), 5)
    ratio = time / seconds(lambda: in_new_process("import scipy.spatial"), 5)
    report("import, then 500 rows, in a new process", time, ratio, "× importing scipy.spatial")
    smooth = "import lipopt, workloads as w; p = w.discounted(1000, 2); f = p.function_class & lipopt.Smooth(20); "
    with tempfile.TemporaryDirectory() as cache:
        for work, code in (
            ("the first large solve after installing", solve.format(10_000)),
            ("then the first with `Smooth`", smooth + "lipopt.solve(p.replace(function_class=f))"),
        ):
            first, second = (seconds(functools.partial(in_new_process, code, NUMBA_CACHE_DIR=cache), 1) for _ in "12")
            report(work, first, first - second, " s of compilation")


PARTS = (iteration, sweep, door, horizon, large, memory, discount, smooth, atoms, choice, cluster, start)
SECTIONS = {section.__name__: section for section in PARTS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--door", help="the Minari file of D4RL's door/human-v2")
    arguments = parser.parse_args()
    lipopt.solve(discounted(10_000, 4))
    print("| work | time | measured |\n|---|---|---|")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments)

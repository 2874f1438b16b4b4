"""Widths, coverage and speed of the intervals for random systems, beside the usual estimators on the same logs.

python benchmarks/random_systems.py widths [--job-training FOLDER]
python benchmarks/random_systems.py coverage [--seeds 400]
python benchmarks/random_systems.py rivals
python benchmarks/random_systems.py speed
"""

import argparse
import resource
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

import lipopt

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import random_systems as systems

RISK = 0.05
ONE_THREAD = lipopt.MinPlus(workers=1)
SMOOTH = lipopt.Lipschitz(2) & lipopt.Smooth(2.05)
WIDTHS = {
    "FrozenLake, 100,000 rows": partial(systems.frozen_lake, 100_000),
    "the same, estimated": partial(systems.frozen_lake, 100_000, estimated=True),
    "noisy synthetic, 10,000 rows": partial(systems.noisy_synthetic, 10_000),
    "noisy synthetic, 100,000 rows": partial(systems.noisy_synthetic, 100_000),
    "10,000 rows, estimated": partial(systems.noisy_synthetic, 10_000, estimated=True),
    "100,000 rows, estimated": partial(systems.noisy_synthetic, 100_000, estimated=True),
    "the same, with Smooth(2.05)": partial(systems.noisy_synthetic, 100_000, function_class=SMOOTH, estimated=True),
    "treatment, 100,000 rows, independent": partial(systems.treatment, 100_000, independent=True),
}


def job_training(folder):
    """LaLonde's (1986) data in Dehejia and Wahba's (1999) files, as Armstrong and Kolesár analyse them."""
    control, treated = (np.loadtxt(Path(folder) / f"nswre74_{group}.txt") for group in ("control", "treated"))

    def contexts(table):
        return np.column_stack([table[:, 1:6], table[:, 7:9] / 1000, table[:, 7:9] == 0])

    data = lipopt.Transitions.from_bandit(contexts(control), control[:, 0], control[:, 9] / 1000)
    metric = lipopt.Manhattan([0.15, 0.6, 2.5, 2.5, 2.5, 0.5, 0.5, 0.1, 0.1, 0])
    options = {"function_class": lipopt.Lipschitz(1, metric), "noise": lipopt.RandomNoise(5.5, independent=True)}
    return lipopt.FiniteHorizon(data, lambda states: np.zeros(len(states)), contexts(treated), horizon=1, **options)


def report(name, intervals):
    """`intervals` holds (lower, upper, truth), or None for a refutation."""
    lower, upper, truth = np.array([each for each in intervals if each]).T
    covered = np.mean((lower <= truth) & (truth <= upper))
    refuted = len(intervals) - len(truth)
    print(f"| {name} | {np.median(upper - lower):.3g} | {covered:.1%} | {refuted} | {len(intervals)} |", flush=True)


def ours(problem, truth):
    try:
        bounds = lipopt.solve(problem, ONE_THREAD)
    except lipopt.AssumptionError:
        return None
    return bounds.lower, bounds.upper, truth


def widths(options):
    for name, case in WIDTHS.items():
        report(name, [ours(*case(seed)) for seed in options.range(60 if "10,000" in name else 12)])
    if options.job_training:
        print(f"| job training | {lipopt.solve(job_training(options.job_training)).width:.4g} | | | |")


def coverage(options):
    for name, case in systems.HARD_CASES.items():
        for estimated in (False, True):
            intervals = [ours(*case(seed, estimated=estimated)) for seed in options.range(400)]
            report(name + ", estimated" * estimated, intervals)


def importance_sampling(data, gamma):
    """Each finished episode's per-decision estimate, and the largest that one can be."""
    ratios = (data.actions[:, 0] == systems.lake_policy(data.states)) / (0.5 + 0.5 / 4)
    lengths = np.diff(np.flatnonzero(data.terminated), prepend=-1)
    estimates = np.add.reduceat(data.rewards, np.cumsum(lengths) - lengths)[: len(lengths)]
    followed = np.minimum.reduceat(ratios, np.cumsum(lengths) - lengths) > 0
    estimates = estimates * followed * ratios.max() ** lengths * gamma ** (lengths - 1.0)
    # The ratio has no limit on an endless lake. The longest logged episode stands in, which flatters the method.
    return estimates, (ratios.max() * gamma) ** lengths.max() / gamma


def fitted_q(data, counts, gamma):
    """The value of the start in the model that the rows, each taken `counts` times, fit."""
    followed = counts * (data.actions[:, 0] == systems.lake_policy(data.states))
    states, after = data.states[:, 0].astype(int), data.next_states[:, 0].astype(int)
    visits = np.maximum(np.bincount(states, followed, 16), 1)
    moves = np.bincount(16 * states + after, followed * ~data.terminated, 256).reshape(16, 16) / visits[:, None]
    return np.linalg.solve(np.eye(16) - gamma * moves, np.bincount(states, followed * data.rewards, 16) / visits)[0]


def usual_intervals(problem, seed):
    """Three intervals for the lake. Unlike ours, the first two need the logger's probabilities."""
    data = problem.data[: np.flatnonzero(problem.data.terminated)[-1] + 1]
    estimates, largest = importance_sampling(data, problem.gamma)
    count = len(estimates)
    hoeffding = largest * np.sqrt(np.log(2 / RISK) / (2 * count))
    surprise = np.log(4 / RISK)
    bernstein = np.sqrt(2 * estimates.var(ddof=1) * surprise / count) + 7 * largest * surprise / (3 * (count - 1))
    rng = np.random.default_rng(seed)
    values = [fitted_q(data, rng.poisson(size=count)[data.episodes], problem.gamma) for _ in range(200)]
    return {
        "importance sampling, Hoeffding": np.clip(estimates.mean() + np.array([-1, 1]) * hoeffding, 0, 1),
        "importance sampling, empirical Bernstein": np.clip(estimates.mean() + np.array([-1, 1]) * bernstein, 0, 1),
        "bootstrapped fitted Q (approximate)": np.quantile(values, [RISK / 2, 1 - RISK / 2]),
    }


def rivals(options):
    results = {}
    for seed in options.range(40):
        problem, truth = systems.frozen_lake(100_000, seed)
        found = {name: (*ends, truth) for name, ends in usual_intervals(problem, seed).items()}
        found["lipopt"] = ours(problem, truth)
        found["lipopt, estimated"] = ours(problem.replace(noise=lipopt.RandomNoise(estimated=True)), truth)
        for name, interval in found.items():
            results.setdefault(name, []).append(interval)
    for name, intervals in results.items():
        report(name, intervals)


def rotating(rows, rng):
    """Episodes of 20 steps of a noisy linear system with three coordinates of state and one of action."""
    turn = 0.9 * np.linalg.qr(rng.normal(size=(3, 3)))[0]
    states, steps = rng.normal(size=(rows // 20, 3)), []

    def policy(states):
        return np.tanh(states[:, :1])

    for _ in range(20):
        actions = policy(states) + rng.normal(0, 0.3, (len(states), 1))
        after = states @ turn + 0.1 * actions + rng.normal(0, 0.1, states.shape)
        steps.append(np.hstack([states, actions, np.cos(states[:, :1]) + rng.normal(0, 0.3, actions.shape), after]))
        states = after
    data = lipopt.Transitions(*np.split(np.stack(steps, axis=1).reshape(rows, -1), [3, 4, 5], axis=1))
    options = {"gamma": 0.9, "function_class": lipopt.Lipschitz(6), "noise": lipopt.RandomNoise(0.3, 0.1)}
    return lipopt.Discounted(data, lipopt.Deterministic(policy, 1), rng.normal(size=(100, 3)), **options)


def speed(options):
    """CPU time on one thread, against building SciPy's tree of the anchors and asking it once for each row."""
    rng = np.random.default_rng(options.first)
    lipopt.solve(rotating(20_000, rng))
    for name, problem in (
        ("independent, 100,000 rows", systems.treatment(100_000, options.first, independent=True)[0]),
        ("4 dimensions, 100,000 rows", rotating(100_000, rng)),
        ("4 dimensions, 1,000,000 rows", rotating(1_000_000, rng)),
    ):
        data = problem.data
        queries = np.column_stack([data.next_states, problem.policy(data.next_states)])
        started = time.process_time()
        cKDTree(np.hstack([data.states, data.actions])).query(queries)
        nearest = time.process_time() - started
        bounds = lipopt.solve(problem, ONE_THREAD)
        seconds = time.process_time() - started - nearest
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{name}: {seconds:.2f} s, {seconds / nearest:.1f} nearest queries, {peak:.2f} GB, width {bounds.width:.3g}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["widths", "coverage", "rivals", "speed"])
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--job-training", help="a folder with nswre74_control.txt and nswre74_treated.txt")
    options = parser.parse_args()
    options.range = lambda usual: range(options.first, options.first + (options.seeds or usual))
    if options.part != "speed":
        print("| case | median width | covered | refuted | seeds |\n|---|---|---|---|---|")
    {"widths": widths, "coverage": coverage, "rivals": rivals, "speed": speed}[options.part](options)

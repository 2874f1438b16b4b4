"""Time and peak memory of every public feature, at a small size, a usual size and ten times that.

Usage: python benchmarks/survey.py [WORD ...] [--logs FILE ...]

Only cases whose name holds one of the words are run. Each runs in a forked process on Linux, after a warm-up, and
its memory is the growth of that process's peak. "growth" is the last time over the one before: 10 is linear.
"""

import argparse
import ctypes
import io
import multiprocessing
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from loading import FORMATS, random_log
from matplotlib.figure import Figure
from random_systems import rotating, systems
from scipy.spatial.distance import cdist
from workloads import SHAPES, barely_consistent, discounted, finite_horizon, labelled, logged

import lipopt
from lipopt import plot
from lipopt.testing import Synthetic

LARGE, MEDIUM, SMALL, TINY = (300, 10_000, 100_000), (300, 2000, 20_000), (30, 100, 1000), (10, 30, 300)
STORED = (1000, 100_000, 1_000_000)
# Slopes cannot be estimated from a smaller log.
ESTIMABLE = (1000, 10_000, 100_000)


def solving(make, solver="auto"):
    return lambda rows: partial(lipopt.solve, make(rows), solver)


def varied(**changes):
    """The usual problem, with each named argument replaced by a function of that problem."""

    def make(rows):
        problem = discounted(rows, 4)
        return problem.replace(**{name: change(problem) for name, change in changes.items()})

    return make


def with_class(function_class):
    return solving(varied(function_class=lambda problem: function_class(problem.function_class.constant)))


def synthetic(function_class):
    system = Synthetic()
    return lambda rows: lipopt.Discounted(
        system.log(rows), system.policy, np.linspace(-1, 1, 20), gamma=0.95, function_class=function_class
    )


def time_varying(rows):
    problem = finite_horizon(rows, 4, horizon=20)
    return problem.replace(policy=lipopt.TimeVarying(lambda t, s: problem.policy(s) + 0.1 * np.cos(t), lipschitz=0.5))


def sampled(problem):
    def draw(states, rng):
        return problem.policy(states) + rng.uniform(-0.1, 0.1, (len(states), 1))

    return lipopt.Sampled(draw, action_bounds=(-1.1, 1.1), draws=8)


def on_result(function, make=lambda rows: discounted(rows, 4)):
    return lambda rows: partial(function, lipopt.solve(make(rows)))


def on_problem(function, make=lambda rows: discounted(rows, 4)):
    return lambda rows: partial(function, make(rows))


def on_curve(function):
    return lambda rows: partial(function, lipopt.sensitivity(discounted(rows, 4, looseness=0.25), [1, 2, 4]))


def on_influence(function):
    return lambda rows: partial(function, lipopt.influence(discounted(rows, 4)))


def drawn(picture):
    return lambda result: picture(result, ax=Figure().subplots()).figure.savefig(io.BytesIO(), format="png")


def short(rows):
    return finite_horizon(rows, 4, horizon=20)


def grid_world(rows):
    """A random walk with a drift, on a grid that grows with the log. Such a chain mixes slowly."""
    rng, side = np.random.default_rng(0), int((rows / 8) ** 0.5)
    states, actions = rng.integers(side, size=(rows, 2)), rng.integers(4, size=rows)
    following = np.clip(states + np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[actions], 0, side - 1)
    log = lipopt.Transitions(states, actions, -np.ones(rows), following, (following == side - 1).all(axis=1))
    policy = lipopt.Categorical(lambda states: np.tile([0.4, 0.4, 0.1, 0.1], (len(states), 1)))
    return lipopt.Discounted(log, policy, [[0, 0]], gamma=0.999, function_class=lipopt.Lipschitz(5.0))


def smooth_surface(rows):
    problem = discounted(rows, 4, "surface")
    return problem.replace(function_class=problem.function_class & lipopt.Smooth(20))


def loading(write):
    def prepare(rows):
        return write(Path(tempfile.mkdtemp(dir=SCRATCH.name)) / "log", random_log(rows, 11, 3, "float32"))[1]

    return prepare


def from_steps(rows):
    names = ("states", "actions", "rewards", "terminated", "truncated")
    steps = random_log(rows, 11, 3, "float32").values()
    return partial(lipopt.Transitions.from_steps, **dict(zip(names, steps, strict=True)))


def written(problem):
    lipopt.formulate(problem).write(Path(SCRATCH.name) / "program.mps")


def features(states, actions):
    return np.hstack([states, actions, np.sin(states), np.tanh(actions)])


def fourier(states, actions):
    return np.cos(np.hstack([states, actions]) @ np.mgrid[-2:3, -2:3].reshape(2, -1) / 2 + 0.3)


def bowl(states, actions):
    return np.cos(states).sum(axis=1)


def laplace_kernel(x, y):
    return np.exp(-cdist(x, y))


def all_pairs(points, values):
    return [values[:, None] - values[None, :] <= 2 * cdist(points, points)]


def two_policies(problem):
    return lipopt.compare({"given": problem, "idle": problem.replace(policy=lambda states: 0 * states[:, :1])})


def with_a_fact(problem):
    data = problem.data[:1]
    lower, upper = lipopt.solve(problem).q_bounds(data.states, data.actions)
    return problem.function_class & lipopt.Known(data.states, data.actions, (lower + upper) / 2, upper)


def class_for_each_step(rows):
    return short(rows).replace(function_class=[lipopt.Lipschitz(20.0 - 0.9 * step) for step in range(20)])


def saved(bounds):
    bounds.save(Path(SCRATCH.name) / "bounds.proof")
    lipopt.load_bounds(Path(SCRATCH.name) / "bounds.proof")


def noisy(rows, **changes):
    return rotating(rows, np.random.default_rng(0)).replace(**changes)


def random_system(case, **options):
    return lambda rows: case(rows, 0, **options)[0]


def treatment_difference(problem):
    policies = {"wide": problem, "cautious": problem.replace(policy=systems.treat_right_of(0.4))}
    return lipopt.compare(policies).difference("wide", "cautious")


def sloped(rows, make=lambda rows: discounted(rows, 3, gamma=0.9)):
    problem = make(rows)
    return problem.replace(function_class=lipopt.SystemSlopes.estimate(problem.data), reward_range=(-1, 1))


def sloped_horizon(rows):
    return sloped(rows, short)


SCRATCH = tempfile.TemporaryDirectory()
PLAIN = lipopt.Lipschitz(2.0)
PERIODS = [4.0, None, None, None]
TREATMENT = random_system(systems.treatment, independent=True)
CASES = {
    **{f"data: {shape}": (solving(partial(discounted, dims=4, shape=shape)), LARGE) for shape in SHAPES},
    **{f"data: {dims} dimensions": (solving(partial(discounted, dims=dims)), LARGE) for dims in (2, 8)},
    **{f"data: {dims} dimensions": (solving(partial(discounted, dims=dims)), MEDIUM) for dims in (23, 100)},
    "data: a surface in 23 dimensions": (solving(partial(discounted, dims=23, shape="surface")), LARGE),
    "constant: barely consistent": (solving(barely_consistent), LARGE),
    "constant: 100 times too loose": (solving(partial(discounted, dims=4, looseness=100)), LARGE),
    "problem: γ = 0.9999": (solving(partial(discounted, dims=4, gamma=0.9999)), LARGE),
    "problem: horizon 20": (solving(short), LARGE),
    "problem: reward range": (solving(varied(reward_range=lambda _: (-1, 1))), LARGE),
    "problem: noise": (solving(varied(noise=lambda _: lipopt.Noise(0.01, 0.01, 0.01, 0.01))), LARGE),
    "problem: every row a start": (solving(varied(initial_states=lambda p: p.data.states)), LARGE),
    "problem: a grid world": (solving(grid_world), LARGE),
    "problem: Bellman equality": (solving(varied(bellman=lambda _: "equality")), SMALL),
    "policy: TimeVarying, horizon 20": (solving(time_varying), LARGE),
    "policy: Categorical, PerAction": (solving(labelled), LARGE),
    "policy: Gaussian, default atoms": (solving(varied(policy=lambda p: lipopt.Gaussian(p.policy, 0.05))), LARGE),
    "policy: Sampled, 8 draws": (solving(varied(policy=sampled)), LARGE),
    "metric: Manhattan": (with_class(lambda c: lipopt.Lipschitz(c, lipopt.Manhattan())), LARGE),
    "metric: Chebyshev": (with_class(lambda c: lipopt.Lipschitz(2 * c, lipopt.Chebyshev())), LARGE),
    "metric: a period": (with_class(lambda c: lipopt.Lipschitz(2 * c, lipopt.Euclidean(periods=PERIODS))), LARGE),
    "metric: SumOfNorms": (with_class(lambda c: lipopt.Lipschitz(c, lipopt.SumOfNorms())), LARGE),
    "metric: FeatureMetric": (with_class(lambda c: lipopt.Lipschitz(c, lipopt.FeatureMetric(features))), LARGE),
    "metric: a callable": (with_class(lambda c: lipopt.Lipschitz(c, cdist)), MEDIUM),
    "class: Holder": (with_class(lambda c: lipopt.Holder(c, 0.7)), LARGE),
    "class: Modulus": (with_class(lambda c: lipopt.Modulus(lambda d: c * np.log1p(d))), LARGE),
    "class: LipschitzSystem, γK ≥ 1": (
        solving(varied(function_class=lambda _: lipopt.LipschitzSystem(0.8, 1.0), reward_range=lambda _: (-1, 1))),
        LARGE,
    ),
    "class: Monotone & Lipschitz": (
        solving(
            synthetic(PLAIN & lipopt.Residual(lambda s, a: -3 * s[:, 0], lipopt.Monotone([0]) & lipopt.Lipschitz(5)))
        ),
        LARGE,
    ),
    "class: LocalLipschitz": (with_class(lambda c: lipopt.LocalLipschitz(lambda s, a: c + bowl(s, a), 1.0)), LARGE),
    "class: Residual": (with_class(lambda c: lipopt.Residual(bowl, lipopt.Lipschitz(c + 2))), LARGE),
    "class: Lipschitz & Smooth, 2 dimensions": (solving(synthetic(PLAIN & lipopt.Smooth(2.05))), LARGE),
    "class: Lipschitz & Smooth, 4 dimensions": (with_class(lambda c: lipopt.Lipschitz(c) & lipopt.Smooth(20)), LARGE),
    "class: Lipschitz & Smooth, a surface": (solving(smooth_surface), MEDIUM),
    "class: Smooth alone": (solving(synthetic(lipopt.Smooth(2.05))), LARGE),
    "class: Convex & Lipschitz": (
        solving(synthetic(PLAIN & lipopt.Residual(lambda s, a: -(s**2 + a**2)[:, 0], lipopt.Convex()))),
        (30, 200, 2000),
    ),
    "class: LinearInFeatures": (solving(synthetic(lipopt.LinearInFeatures(fourier, tolerance=0.3))), LARGE),
    "class: KernelBall": (solving(synthetic(lipopt.KernelBall(laplace_kernel, radius=100.0))), TINY),
    "class: CustomClass, all pairs": (solving(synthetic(lipopt.CustomClass(all_pairs))), (5, 15, 150)),
    "class: Known": (solving(varied(function_class=with_a_fact)), LARGE),
    "class: one for each of 20 steps": (solving(class_for_each_step), LARGE),
    "random: finite-sample": (solving(noisy), LARGE),
    "random: estimated": (solving(partial(noisy, noise=lipopt.RandomNoise(estimated=True))), LARGE),
    "random: Lipschitz & Smooth": (
        solving(random_system(systems.noisy_synthetic, function_class=PLAIN & lipopt.Smooth(2.05))),
        LARGE,
    ),
    "random: by the LP": (solving(noisy, "lp"), (100, 300, 3000)),
    "random: Tabular": (solving(random_system(systems.frozen_lake)), LARGE),
    "random: Tabular, horizon 20": (solving(random_system(systems.frozen_lake, horizon=20)), LARGE),
    "random: independent": (solving(TREATMENT), LARGE),
    "random: a difference": (on_problem(treatment_difference, TREATMENT), LARGE),
    "random: an exact difference": (
        on_problem(treatment_difference, random_system(systems.treatment, exact=True)),
        LARGE,
    ),
    "random: verify": (on_result(partial(lipopt.verify, method="certificate"), noisy), LARGE),
    "random: saved and loaded": (on_result(saved, noisy), LARGE),
    "random: sensitivity, 3 scales": (on_problem(partial(lipopt.sensitivity, scales=[1, 2, 4]), noisy), LARGE),
    "random: influence": (on_result(lipopt.influence, noisy), LARGE),
    "slopes: estimate": (on_problem(lambda p: lipopt.SystemSlopes.estimate(p.data)), ESTIMABLE),
    "slopes: 3 dimensions, γ = 0.9": (solving(sloped), ESTIMABLE),
    "slopes: horizon 20": (solving(sloped_horizon), ESTIMABLE),
    "slopes: verify": (on_result(partial(lipopt.verify, method="certificate"), sloped), ESTIMABLE),
    "slopes: saved and loaded": (on_result(saved, sloped), ESTIMABLE),
    "slopes: influence": (on_result(lipopt.influence, sloped), ESTIMABLE),
    "slopes: plot": (on_result(drawn(plot.reachable), sloped), ESTIMABLE),
    "solver: value iteration": (solving(partial(discounted, dims=4, gamma=0.9), "value-iteration"), MEDIUM),
    "solver: LP": (solving(partial(discounted, dims=4), "lp"), MEDIUM),
    "solver: LP on Clarabel": (solving(partial(discounted, dims=4), lipopt.LP(backend="CLARABEL")), SMALL),
    "solver: LP, horizon 20": (solving(short, "lp"), SMALL),
    "solver: LP, Lipschitz & Smooth": (solving(synthetic(PLAIN & lipopt.Smooth(2.05)), "lp"), SMALL),
    "program: all pairs, written as MPS": (on_problem(written), TINY),
    "result: q_bounds at every row": (
        on_result(lambda b: b.q_bounds(b.problem.data.states, b.problem.data.actions)),
        LARGE,
    ),
    "result: value_bounds at every row": (on_result(lambda b: b.value_bounds(b.problem.data.states)), LARGE),
    "result: for_population": (on_result(lipopt.Bounds.for_population, varied(reward_range=lambda _: (-1, 1))), LARGE),
    "result: best_sequence, scored": (
        on_result(lambda b: lipopt.score_sequence(b.problem, b.best_sequence()), short),
        LARGE,
    ),
    "result: extremal": (on_result(lambda b: b.extremal("upper")), LARGE),
    "result: saved and loaded": (on_result(saved), LARGE),
    "analysis: cross_validate": (on_problem(partial(lipopt.cross_validate, backends=["HIGHS", "CLARABEL"])), SMALL),
    "analysis: verify": (on_result(lipopt.verify), LARGE),
    "analysis: smallest_consistent_constant": (on_problem(lipopt.smallest_consistent_constant), LARGE),
    "analysis: the same, horizon 20": (on_problem(lipopt.smallest_consistent_constant, short), LARGE),
    "analysis: the same, Categorical": (on_problem(lipopt.smallest_consistent_constant, labelled), SMALL),
    "analysis: raise_until_uncrossed": (
        on_problem(lipopt.raise_until_uncrossed, partial(discounted, dims=4, looseness=1 / 64)),
        LARGE,
    ),
    "analysis: largest_scale": (on_curve(lambda curve: curve.largest_scale(curve.lower[:2].mean())), LARGE),
    "analysis: width_limit": (on_result(lipopt.width_limit), LARGE),
    "analysis: fonteneau_limit": (on_problem(lipopt.fonteneau_limit, short), LARGE),
    "analysis: 10 suggestions": (on_influence(lipopt.Influence.suggestions), LARGE),
    "analysis: sensitivity, 20 scales": (on_problem(partial(lipopt.sensitivity, scales=np.linspace(1, 4, 20))), LARGE),
    "analysis: compare": (on_problem(two_policies), LARGE),
    "analysis: influence": (on_result(lipopt.influence), LARGE),
    "analysis: cautious_plan": (on_problem(lipopt.cautious_plan, short), LARGE),
    "analysis: optimal_value_bounds": (
        on_problem(lambda p: lipopt.optimal_value_bounds(p, actions=2, function_class=p.function_class), labelled),
        LARGE,
    ),
    **{f"plot: {f.__name__}": (on_result(drawn(f)), LARGE) for f in (plot.envelope, plot.landscape, plot.influence)},
    "plot: best_sequence": (on_result(drawn(plot.best_sequence), short), LARGE),
    "plot: sensitivity": (on_curve(drawn(plot.sensitivity)), LARGE),
    **{f"loader: {name}": (loading(write), STORED) for name, write in FORMATS.items()},
    "data: with_history(3)": (on_problem(lambda p: p.data.with_history(3)), LARGE),
    "loader: from_steps": (from_steps, STORED),
}


def megabytes(field):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def measure(prepare, rows):
    job = prepare(rows)
    # Hand freed memory back, and forget the peak so far.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, started = megabytes("VmRSS"), time.perf_counter()
    job()
    return time.perf_counter() - started, megabytes("VmHWM") - before


def in_a_fork(prepare, rows):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(measure(prepare, rows)))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        child.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--logs", nargs="*", default=[], metavar="FILE", help="real logs that lipopt.load reads")
    arguments = parser.parse_args()
    for path in arguments.logs:
        problem = logged(path)
        sizes = (300, len(problem.data) // 10, len(problem.data))
        CASES[f"data: {Path(path).name}"] = (solving(lambda rows, p=problem: p.replace(data=p.data[:rows])), sizes)
    lipopt.solve(discounted(10_000, 4))
    print("| feature | rows | seconds | peak MB | growth |\n|---|---|---|---|---|")
    for name, (prepare, sizes) in CASES.items():
        if any(word in name for word in arguments.words or [""]):
            prepare(min(sizes[1], 3000))()
            times, peaks = zip(*(in_a_fork(prepare, rows) for rows in sizes), strict=True)
            cells = [f"{rows:,}" for rows in sizes], [f"{each:.2g}" for each in times], [f"{peaks[-1]:.0f}"]
            print(
                f"| {name} | {' | '.join(' / '.join(cell) for cell in cells)} | {times[2] / times[1]:.0f} |", flush=True
            )

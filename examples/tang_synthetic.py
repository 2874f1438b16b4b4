"""The synthetic system of Tang et al. (2020), whose Q is known: convergence, rows, subsamples and landscapes.

Needs the `plot` extra.
"""

import math

import matplotlib.pyplot as plt
import numpy as np
from _command import parser, save

import lipopt
from lipopt import plot
from lipopt.testing.systems import Synthetic

SYSTEM = Synthetic(gamma=0.95, std=math.exp(-5))
POLICY = lipopt.Gaussian(SYSTEM.policy, SYSTEM.std)
STARTS = np.linspace(-1, 1, 101)[:, None]
TRUTH = float(SYSTEM.value(STARTS).mean())
# `Synthetic` states the slope and the curvature of its Q.
CLASSES = {"Lipschitz": lipopt.Lipschitz(2.0), "Lipschitz & Smooth": lipopt.Lipschitz(2.0) & lipopt.Smooth(2.05)}


def problem_with(rows: int, seed: int = 0, name: str = "Lipschitz"):
    return lipopt.Discounted(SYSTEM.log(rows, seed), POLICY, STARTS, gamma=SYSTEM.gamma, function_class=CLASSES[name])


def convergence(ax, rows: int, sweeps: int) -> None:
    problem = problem_with(rows)
    slow = lipopt.solve(problem, lipopt.ValueIteration(max_iter=sweeps))
    fast = lipopt.solve(problem)
    for name, bounds in (("value iteration", slow), ("MinPlus", fast)):
        widths = bounds.history.upper - bounds.history.lower
        close = np.flatnonzero(widths <= 1.01 * fast.width)
        when = f"from iteration {close[0]}" if close.size else "at no iteration"
        print(f"{name} on {rows:,} rows: width {bounds.width:.4f}, within 1% of the optimum {when}")
        plot.convergence(bounds, truth=TRUTH, label=name, ax=ax)
    ax.set(title=f"Convergence, {rows:,} rows")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set_xlim(left=0)


def width_against_rows(ax, sizes: list[int], seeds: int) -> None:
    print("class                 rows  median width  held the truth")
    for name in CLASSES:
        widths = []
        for rows in sizes:
            results = [lipopt.solve(problem_with(rows, seed, name)) for seed in range(seeds)]
            widths.append(np.median([bounds.width for bounds in results]))
            held = sum(bounds.lower <= TRUTH <= bounds.upper for bounds in results)
            print(f"{name:18} {rows:7,} {widths[-1]:13.4g}  {held} of {seeds}")
        ax.loglog(sizes, widths, "o-", markersize=4, label=name)
    ax.set(title="Width against rows", xlabel="rows in the log", ylabel="median width")
    ax.legend(fontsize="small")


def subsamples(ax, rows: int, sizes: list[int], sweeps: int) -> None:
    problem = problem_with(rows)
    for size in sizes:
        bounds = lipopt.solve(problem, lipopt.ValueIteration(subsample=size, max_iter=sweeps))
        print(f"{sweeps} sweeps over {size:,} of {rows:,} rows: width {bounds.width:.3f}")
        ax.plot(bounds.history.upper - bounds.history.lower, label=f"{size:,} rows a sweep")
    ax.set(title=f"Subsampled sweeps, {rows:,} rows", xlabel="sweep", ylabel="width", ylim=(0, None))
    ax.legend(fontsize="small")


def landscapes(sizes: list[int]):
    figure, axes = plt.subplots(1, len(sizes), figsize=(11, 3), sharey=True, layout="constrained")
    for ax, rows in zip(axes, sizes, strict=True):
        plot.envelope(lipopt.solve(problem_with(rows)), limits=(-1.2, 1.2), truth=SYSTEM.value, ax=ax)
        ax.set_title(f"{rows:,} rows")
        ax.label_outer()
        ax.get_legend().set_visible(ax is axes[-1])
    return figure


def main():
    options = parser(__doc__).parse_args()
    rows, sweeps = (100, 30) if options.quick else (1000, 200)
    print(f"The true return is {TRUTH:.4f}.")
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    convergence(axes[0], rows, sweeps)
    width_against_rows(axes[1], *(([30, 100], 1) if options.quick else ([100, 300, 1000, 3000, 10_000], 5)))
    subsamples(axes[2], rows, [rows // 20, rows // 5, rows // 2, rows], sweeps)
    save(figure, options.figures, "synthetic.png")
    save(landscapes([30, 100] if options.quick else [30, 100, 300, 1000]), options.figures, "synthetic-values.png")


if __name__ == "__main__":
    main()

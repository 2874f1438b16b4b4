"""The worth of the suggestions, and the decisions against simulation.

Run: python benchmarks/analysis.py [suggestions] [decisions] [--seeds K]
"""

import argparse
import itertools
from bisect import bisect_left
from collections import Counter

import numpy as np

import lipopt
from lipopt.testing.systems import Regulator, Synthetic

STARTS = np.random.default_rng(0).uniform(-1, 1, (100, 1))
BATCHES = (1, 10, 50)


def synthetic(rows, seed):
    system = Synthetic()
    log = system.log(rows, seed)
    return lipopt.Discounted(log, system.policy, STARTS, gamma=0.95, function_class=lipopt.Lipschitz(2.0))


def rows_to_halve(problem, system, batch):
    """The rows, logged at `batch` suggestions between solves, that halve the width."""
    bounds = lipopt.solve(problem)
    goal, data = bounds.width / 2, problem.data
    while bounds.width > goal:
        advice = lipopt.influence(bounds).suggestions(batch)
        data += system.transitions(advice.states, advice.actions)
        bounds = lipopt.solve(problem.replace(data=data))
    return len(data) - len(problem.data)


def behaviour_rows_to_halve(problem, system, seed):
    """The same for more episodes like the log's own, to the row. More rows never widen the interval."""
    goal, more = lipopt.solve(problem).width / 2, system.log(100 * len(problem.data), seed)

    def halves(rows):
        return lipopt.solve(problem.replace(data=problem.data + more[:rows])).width <= goal

    return bisect_left(range(len(more)), True, 1, key=halves)


def suggestions(options):
    print("Rows that halve the synthetic system's width: the median over seeds, and the worst ratio to behaviour data")
    print(f"{'rows':>6}{'behaviour':>11}" + "".join(f"{f'{batch} at a time':>20}" for batch in BATCHES))
    for rows in (100, 300, 1000):
        counts = []
        for seed in range(options.seeds // 10):
            problem, system = synthetic(rows, seed), Synthetic()
            behaviour = behaviour_rows_to_halve(problem, system, 1000 + seed)
            counts.append([behaviour, *(rows_to_halve(problem, system, batch) for batch in BATCHES)])
        medians, worst = np.median(counts, axis=0), np.max([np.divide(each, each[0]) for each in counts], axis=0)
        cells = (f"{f'{median:g} ({ratio:.2f})':>20}" for median, ratio in zip(medians[1:], worst[1:], strict=True))
        print(f"{rows:>6}{medians[0]:>11g}{''.join(cells)}", flush=True)


def decisions(options):
    """Random logs, starts and policies on the regulator, against its simulated returns."""
    system, constants = Regulator(), lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25))
    actions, horizon, gamma = np.array([-1.0, 0.0, 1.0]), 6, 0.9
    sequences = np.array(list(itertools.product(actions, repeat=horizon)))
    tally = Counter()
    for seed in range(options.seeds):
        rng = np.random.default_rng(seed)
        rows, start = int(10 ** rng.uniform(1.5, 3.7)), rng.uniform(-1, 1, (1, 1))
        data = system.transitions(rng.uniform(-1, 1, (rows, 1)), rng.uniform(-2, 2, (rows, 1)))
        setting = {"horizon": horizon, "gamma": gamma, "function_class": constants}

        plan = lipopt.cautious_plan(data, start, **setting)
        tally["plans below their bound"] += system.simulate(start, gamma, horizon, plan.policy())[0] < plan.lower

        optimal = lipopt.optimal_value_bounds(data, start, actions=actions, **setting)
        everywhere = np.repeat(start, len(sequences), axis=0)
        best = system.simulate(everywhere, gamma, horizon, lambda t, _: sequences[:, [t]]).max()
        tally["optimal values outside their interval"] += not optimal.lower <= best <= optimal.upper

        policies = {f"policy {k}": affine(*rng.uniform(-1, 1, 2)) for k in range(3)}
        result = lipopt.compare({k: lipopt.FiniteHorizon(data, f, start, **setting) for k, f in policies.items()})
        returns = {name: system.simulate(start, gamma, horizon, policy)[0] for name, policy in policies.items()}
        tally["winners named"] += result.winner is not None
        tally["wrong winners"] += result.winner not in (None, max(returns, key=returns.get))
    print(f"{options.seeds} seeds:", "; ".join(f"{count} {what}" for what, count in tally.items()))


def affine(gain, offset):
    return lipopt.TimeVarying(lambda _, states: gain * states + offset, lipschitz=abs(gain))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (suggestions, decisions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=200, help="for decisions; suggestions use a tenth")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)

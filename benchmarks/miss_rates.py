"""How often intervals miss the true return, over many seeds, and what the default atoms cost in width.

    python benchmarks/miss_rates.py [--seeds 200]

The scenarios are those of the tests, which run them on fewer seeds.
"""

import argparse
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import lipopt
from lipopt.testing import Synthetic

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.scenarios import NOISES, SCENARIOS, noisy, plain_draws, population, sampled
from support.systems import STARTS, World, holds


def count(name, scenario, seeds, solve=lipopt.solve):
    outcomes, widths = Counter(), []
    for seed in range(seeds):
        problem, truth = scenario(seed)
        try:
            bounds = solve(problem)
        except lipopt.AssumptionError:
            outcomes["refuted"] += 1
        else:
            outcomes["missed"] += not holds(bounds, truth)
            widths.append(bounds.width)
    width = f"{np.median(widths):.3g}" if widths else "-"
    print(f"| {name} | {outcomes['missed']} | {outcomes['refuted']} | {width} |", flush=True)


def miss_rates(seeds):
    print(f"| scenario | missed of {seeds} | refuted | median width |\n|---|---|---|---|")
    for name, scenario in SCENARIOS.items():
        count(name, scenario, seeds)
    for name in NOISES:
        count(f"undeclared noise, {name}", partial(noisy, name), seeds, lambda p: lipopt.solve(p.replace(noise=None)))
    count("Sampled, confidence 0.95", sampled, seeds)
    count("Sampled, confidence 0.8, one step", partial(sampled, gamma=0.0, confidence=0.8), seeds)
    count("plain sampled next actions", plain_draws, seeds)
    count("for_population(0.8)", population, seeds, lambda problem: lipopt.solve(problem).for_population(0.8))


def slack_share(name, data, policy, starts):
    problem = lipopt.Discounted(data, policy, starts, gamma=0.95, function_class=lipopt.Lipschitz(2.2))
    bounds = lipopt.solve(problem)
    system = bounds.system
    # With a fixed spread every row has the same slack, and it moves each bound by a known amount.
    share = 2 * (system.start_slack + system.layers[0].slack[0] / (1 - problem.gamma)) / bounds.width
    print(f"| {name} | {len(data):,} | {policy.std[0]:g} | {system.policy.atoms_per_state} | {share:.0%} |", flush=True)


def default_atoms():
    print("\n| system | rows | std | atoms | slack's share of the width |\n|---|---|---|---|---|")
    for rows in (100, 1000, 10_000):
        for std in (0.01, 0.1, 0.5):
            system = Synthetic(0.95, std)
            slack_share("synthetic", system.log(rows), lipopt.Gaussian(system.policy, std), STARTS)
    for dims in ((3, 2), (17, 6)):
        for std in (0.05, 0.3):
            world = World(*dims)
            name = "{} + {} dimensions".format(*dims)
            slack_share(name, world.log(1000), lipopt.Gaussian(world.policy, std), world.states(5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=200)
    miss_rates(parser.parse_args().seeds)
    default_atoms()

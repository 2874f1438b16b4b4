"""Choose among three controllers from a log alone, logging more where it helps until one provably wins.

Run: python examples/choose_a_policy.py [--quick] [--picture FILE.png]
The picture needs the `plot` extra.
"""

import argparse

import numpy as np

import lipopt
from lipopt import plot
from lipopt.testing.systems import Regulator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a shorter horizon")
parser.add_argument("--picture", help="save a picture of the decision to this file")
options = parser.parse_args()

# The system stands in for a real one. It makes the log, and at the end it checks the answer.
system = Regulator()
rng = np.random.default_rng(0)
data = system.transitions(rng.uniform(-1, 1, (100, 1)), rng.uniform(-2, 2, (100, 1)))
starts = [[-0.9], [0.6], [0.9]]
horizon = 4 if options.quick else 10
constants = lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25))
policies = {
    "gentle": lipopt.Deterministic(lambda states: -0.3 * states, lipschitz=0.3),
    "biased": lipopt.Deterministic(lambda states: 0.3 - 0.3 * states, lipschitz=0.3),
    "steady push": lipopt.Deterministic(lambda states: np.full_like(states, 0.6), lipschitz=0.0),
}


def compare(log):
    problems = {
        name: lipopt.FiniteHorizon(log, policy, starts, horizon=horizon, function_class=constants)
        for name, policy in policies.items()
    }
    return lipopt.compare(problems)


first = result = compare(data)
print(first, end="\n\n")

while result.winner is None:
    for name in result.contenders:
        advice = lipopt.influence(result[name]).suggestions(5)
        data += system.transitions(advice.states, advice.actions)
    result = compare(data)
    print(f"With {len(data)} rows the contenders are: {', '.join(result.contenders)}.")

best = result[result.winner]
print("", result, sep="\n")

optimal = lipopt.optimal_value_bounds(best.problem, actions=np.linspace(-2, 2, 9))
print("", optimal, optimal.regret(best), sep="\n")

truth = {
    name: system.simulate(starts, 1.0, horizon, lambda _, states, policy=policy: policy(states)).mean()
    for name, policy in policies.items()
}
print("\nTrue returns, by simulation:", ", ".join(f"{name} {value:.3f}" for name, value in truth.items()))

if options.picture:
    import matplotlib.pyplot as plt

    figure, (before, after, margin) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    plot.comparison(first, truth=truth, ax=before).set_title("100 random rows")
    plot.comparison(result, truth=truth, ax=after).set_title(f"with {len(data) - 100} suggested rows")
    runner_up = max(bounds.upper for bounds in result.bounds.values() if bounds is not best)
    plot.sensitivity(lipopt.sensitivity(best.problem), threshold=runner_up, truth=truth[result.winner], ax=margin)
    margin.set_title("the winner against the next upper bound")
    figure.savefig(options.picture, dpi=110)

"""Bounds on a treatment policy in the HIV simulator, with the learned feature metric of Tang et al. (2020).

Needs the `plot` extra. The log follows the policy, but takes a random action one time in twenty.
"""

import _hiv as hiv
import matplotlib.pyplot as plt
import numpy as np
from _command import parser, save
from _episodes import log_episodes, simulated_returns
from _fitted_q import fit
from _trials import Trials

import lipopt

EXPLORATION = 0.05
# The best of 0.03, 0.3 and 1.5 in trial runs.
WEIGHT_DECAY = 0.03
# Roughly the middle of each log concentration's range.
CENTRE = np.array([5.7, 2.0, 2.5, 1.0, 3.0, 3.5])


def encode(states, actions):
    return np.hstack([states - CENTRE, actions == hiv.LABELS])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, help="logs of each size (default: 5)")
    arguments.add_argument("--sizes", type=int, nargs="+", help="trajectories in a log (default: 2 5 10 20)")
    options = arguments.parse_args()
    sizes = options.sizes or ([2] if options.quick else [2, 5, 10, 20])
    seeds = options.seeds or (1 if options.quick else 5)
    learning, start_count, rounds = ((2, 4), 5, 15) if options.quick else ((6, 20), 100, 250)

    rng = np.random.default_rng(0)
    greedy = hiv.learn_policy(*learning, rng)
    starts = hiv.draw_starts(start_count, rng)
    truth = simulated_returns(hiv.step, greedy, starts, hiv.GAMMA).mean()
    logging = simulated_returns(hiv.step, greedy.exploring(EXPLORATION, rng), starts, hiv.GAMMA).mean()
    print(f"The true return is {truth * hiv.REWARD_UNIT:.3g}. The logging policy earns {logging / truth:.2f} of that.")

    policy = lipopt.Deterministic(greedy)
    trials = Trials(policy, starts, hiv.GAMMA, truth)
    for size in sizes:
        for seed in range(seeds):
            rng = np.random.default_rng([size, seed])
            data = log_episodes(hiv.step, greedy.exploring(EXPLORATION, rng), hiv.draw_starts(size, rng), hiv.STEPS)
            trials.add(size, data, fit(data, policy, hiv.GAMMA, encode, rounds, WEIGHT_DECAY, rng).classes())
    trials.report()

    figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
    trials.draw(ax)
    ax.legend(fontsize="small")
    save(figure, options.figures, "hiv.png")


if __name__ == "__main__":
    main()

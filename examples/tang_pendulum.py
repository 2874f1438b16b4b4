"""Pendulum with a learned feature metric, beside importance sampling: Table 1 of Tang et al. (2020).

Needs the `plot` extra. Rewards are rescaled to [0, 1], so that a relative lower bound of 1 is perfect.
"""

import matplotlib.pyplot as plt
import numpy as np
from _command import parser, save
from _episodes import draw_from, log_episodes, simulated_returns
from _fitted_q import fit
from _pendulum import MAX_SPEED, MAX_TORQUE, REWARD_RANGE, Pendulum, angle_of, draw_starts
from _trials import Trials

import lipopt

GAMMA = 0.95
STEPS = 100
TORQUES = np.linspace(-MAX_TORQUE, MAX_TORQUE, 9)
# The chance that the behaviour policy takes a random torque.
EXPLORATION = 0.3
# The best of 0.1, 0.4 and 1.5 on a separate log.
WEIGHT_DECAY = 1.5
# Those that the paper tries for importance sampling.
THRESHOLDS = (0.001, 0.01, 0.1, 1.0, 10.0)
# The paper's relative lower bound for each number of trajectories, from its Table 1.
PAPER = {2: -0.131, 4: 0.343, 6: 0.536, 10: 0.698, 20: 0.805, 30: 0.850}


def step(states, actions):
    rewards, next_states = Pendulum().step(states, actions)
    return 1 - rewards / REWARD_RANGE[0], next_states


def target(states):
    """Pump energy in, then balance. The torque is rounded at random to one of its two neighbours in TORQUES."""
    angle, speed = angle_of(states), states[:, 2]
    missing_energy = 15 * (1 - states[:, 0]) - speed**2 / 2
    torque = np.where(np.abs(angle) < 0.5, -10 * angle - 2 * speed, 0.5 * missing_energy * speed)
    gaps = np.abs(np.clip(torque, -MAX_TORQUE, MAX_TORQUE)[:, None] - TORQUES)
    return np.maximum(1 - gaps / (TORQUES[1] - TORQUES[0]), 0)


def behaviour(states):
    return (1 - EXPLORATION) * target(states) + EXPLORATION / len(TORQUES)


def encode(states, actions):
    return np.hstack([states, actions]) / [1, 1, MAX_SPEED, MAX_TORQUE]


def thomas_bound(samples, threshold: float, risk: float = 0.05) -> float:
    """A lower confidence bound on the mean of nonnegative samples, by Thomas, Theocharous and Ghavamzadeh (2015).

    It is the empirical Bernstein bound for the samples cut off at `threshold`.
    """
    cut = np.minimum(samples, threshold)
    count = len(samples)
    log = np.log(2 / risk)
    return cut.mean() - np.sqrt(2 * log * cut.var(ddof=1) / count) - 7 * threshold * log / (3 * (count - 1))


def importance_sampling_bound(data) -> float:
    """The best of Thomas et al.'s bounds over the paper's thresholds, which apply to (1 − γ) · return."""
    taken = np.arange(len(data)), np.searchsorted(TORQUES, data.actions[:, 0])
    weights = (target(data.states)[taken] / behaviour(data.states)[taken]).reshape(-1, STEPS).prod(axis=1)
    returns = data.rewards.reshape(-1, STEPS) @ GAMMA ** np.arange(STEPS)
    return max(thomas_bound((1 - GAMMA) * returns * weights, each) for each in THRESHOLDS) / (1 - GAMMA)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, help="logs of each size (default: 10)")
    arguments.add_argument("--sizes", type=int, nargs="+", choices=PAPER, help="trajectories in a log (default: all)")
    options = arguments.parse_args()
    sizes = options.sizes or ([2, 4] if options.quick else list(PAPER))
    seeds = options.seeds or (1 if options.quick else 10)
    start_count, repeats, rounds = (30, 10, 15) if options.quick else (500, 100, 100)

    rng = np.random.default_rng(0)
    starts = draw_starts(start_count, rng)
    returns = simulated_returns(step, draw_from(target, TORQUES, rng), np.tile(starts, (repeats, 1)), GAMMA)
    truth = returns.mean()
    error = returns.reshape(repeats, -1).mean(axis=1).std(ddof=1) / np.sqrt(repeats)
    print(f"The true return is {truth:.3f} ± {error:.4f}, and rewards alone allow [0, {1 / (1 - GAMMA):.0f}].")

    policy = lipopt.Categorical(target, actions=TORQUES)
    trials = Trials(policy, starts, GAMMA, truth)
    thomas = {size: [] for size in sizes}
    for size in sizes:
        for seed in range(seeds):
            rng = np.random.default_rng([size, seed])
            data = log_episodes(step, draw_from(behaviour, TORQUES, rng), draw_starts(size, rng), STEPS)
            trials.add(size, data, fit(data, policy, GAMMA, encode, rounds, WEIGHT_DECAY, rng).classes())
            thomas[size].append(importance_sampling_bound(data) / truth)
    trials.report()
    print("trajectories  importance sampling  the paper's Lipschitz bound")
    for size in sizes:
        print(f"{size:12} {np.median(thomas[size]):20.2e}  {PAPER[size]:.3f}")

    figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
    trials.draw(ax)
    ax.plot(sizes, [PAPER[size] for size in sizes], "x", color="black", label="the paper's lower bound")
    ax.plot(sizes, [np.median(thomas[size]) for size in sizes], "s:", markersize=4, label="importance sampling")
    ax.legend(fontsize="small", loc=(0.6, 0.2))
    save(figure, options.figures, "pendulum.png")


if __name__ == "__main__":
    main()

"""Estimated slopes on real logs and trained networks, with default settings.

    python benchmarks/applications.py [--pendulum LOG] [--heater CSV] [--models FOLDER] [--only WORD]

LOG is the random Pendulum log that AgileRL publishes (pendulum_random_v1.1.0.h5), and CSV the two-heater log of
APMonitor's Temperature Control Lab (tclab_mimo.csv). Networks need the `integration` extra; they are trained, for a
few minutes, unless FOLDER holds them. A case whose file or folder is not given is left out.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from reach import POLE_LIMITS, Case, pendulum_step, true_return

import lipopt
from lipopt import Deterministic, Discounted, FiniteHorizon, Floats, Greedy, Noise, Problem, SystemSlopes, Transitions

# A problem, and its true return if that is known.
Job = Callable[[], tuple[Problem, float | None]]

PENDULUM = {"periods": [2 * np.pi, None], "stays_within": ([-np.pi, -8], [np.pi, 8])}
PENDULUM_REWARDS = (-16.2737, 0)
ROWS = 100_000
EPISODES = 20
DQN_OPTIONS = {"train_freq": 256, "gradient_steps": 128, "target_update_interval": 10, "exploration_fraction": 0.2}
# Algorithm, environment, steps of training, hidden units, other options.
MODELS = {
    "pendulum_sac": ("SAC", "Pendulum-v1", 8_000, 32, {"learning_rate": 2e-3, "gamma": 0.98, "batch_size": 128}),
    "cartpole_ppo": ("PPO", "CartPole-v1", 20_000, 32, {}),
    "cartpole_dqn": ("DQN", "CartPole-v1", 30_000, 64, {"learning_rate": 2e-3, "batch_size": 64, **DQN_OPTIONS}),
}


def mean_return(runs: Transitions, gamma: float, rewards: Floats | None = None, horizon: float = np.inf) -> float:
    steps = np.arange(len(runs)) - np.searchsorted(runs.episodes, runs.episodes)
    weights = gamma**steps * (steps < horizon)
    return float(weights @ (runs.rewards if rewards is None else rewards) / len(runs.initial_states))


def pendulum_log(path: str) -> tuple[Problem, float]:
    data = lipopt.load(path).with_angles((0, 1))
    policy = Deterministic(lambda states: np.clip(-0.8 * states[:, 1], -2, 2), lipschitz=0.8)
    slopes = SystemSlopes.estimate(data, **PENDULUM)
    problem = Discounted(
        data, policy, data.initial_states, gamma=0.95, function_class=slopes, reward_range=PENDULUM_REWARDS
    )
    return problem, true_return(Case("", problem, pendulum_step, ""))


def trained(folder: str, name: str) -> Any:
    import stable_baselines3

    algorithm, environment, steps, units, options = MODELS[name]
    kind = getattr(stable_baselines3, algorithm)
    path = Path(folder, f"{name}.zip")
    if not path.exists():
        kind("MlpPolicy", environment, seed=0, policy_kwargs={"net_arch": [units] * 2}, **options).learn(steps).save(
            path
        )
    return kind.load(path)


def pendulum_actor(folder: str) -> tuple[Problem, float]:
    model = trained(folder, "pendulum_sac")
    data = lipopt.collect("Pendulum-v1", steps=ROWS).with_angles((0, 1))
    actor = partial(lipopt.from_stable_baselines3, model, deterministic=True)
    runs = lipopt.collect("Pendulum-v1", actor(), episodes=EPISODES, seed=1).with_angles((0, 1))
    assumptions = {"function_class": SystemSlopes.estimate(data, **PENDULUM), "reward_range": PENDULUM_REWARDS}
    problem = Discounted(data, actor(angles=(0, 1)), runs.initial_states, gamma=0.95, **assumptions)
    return problem, mean_return(runs, problem.gamma)


def cartpole_network(folder: str, name: str) -> tuple[Problem, float]:
    import gymnasium

    policy = lipopt.from_stable_baselines3(trained(folder, name), deterministic=True)
    data = lipopt.collect("CartPole-v1", steps=ROWS)
    # Long enough for the discount to leave nothing.
    runs = lipopt.collect(gymnasium.make("CartPole-v1", max_episode_steps=1500), policy, episodes=EPISODES, seed=1)
    slopes = SystemSlopes.estimate(data, terminates_outside=(-POLE_LIMITS, POLE_LIMITS))
    problem = Discounted(data, policy, runs.initial_states, gamma=0.99, function_class=slopes, reward_range=(1, 1))
    return problem, mean_return(runs, problem.gamma)


def acrobot(horizon: int) -> tuple[Problem, float]:
    """Acrobot ends when its tip is high enough, which is no box. So the log goes on, and the height is the reward."""

    def height(states: Floats) -> Floats:
        return -np.cos(states[:, 0]) - np.cos(states[:, 0] + states[:, 1])

    def along_the_elbow(states: Floats) -> Floats:
        return states[:, -1:] * [-1, 1]

    policy = Greedy(along_the_elbow, lipschitz=[[0, 0, 0, 1]] * 2, actions=[0, 2])
    logged = lipopt.collect("Acrobot-v1", steps=ROWS).with_angles((0, 1), (2, 3))
    data = Transitions(logged.states, logged.actions, height(logged.states), logged.next_states)
    runs = lipopt.collect("Acrobot-v1", policy, episodes=EPISODES, seed=1).with_angles((0, 1), (2, 3))
    assert np.bincount(runs.episodes).min() >= horizon
    noise = Noise(3 * logged.rounding.state[:2].sum(), logged.rounding.state, 0, logged.rounding.next_state)
    limits = np.pi * np.array([1, 1, 4, 9])
    slopes = SystemSlopes.estimate(data, [2 * np.pi] * 2 + [None] * 2, stays_within=(-limits, limits), noise=noise)
    assumptions = {"function_class": slopes, "reward_range": (-2, 2), "noise": noise}
    problem = FiniteHorizon(data, policy, runs.initial_states, horizon=horizon, **assumptions)
    return problem, mean_return(runs, 1.0, height(runs.states), horizon)


def heater(path: str, stated: bool) -> tuple[Problem, None]:
    """The mean of the first temperature over one minute, with both heaters at half power, from the log's middle."""
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    horizon = 20
    data = Transitions.from_steps(table[:, 3:], table[:-1, 1:3], table[:-1, 3] / horizon, single_episode=True)
    # The sensors' steps are 0.03 °C, and readings scatter by about ten of them.
    noise = Noise(reward=0.3 / horizon, state=0.3, next_state=0.3)
    if stated:
        # Each temperature keeps most of itself for three seconds, and takes a little from the other and the heaters.
        dynamics = [[0.95, 0, 0, 0], [0, 0.95, 0, 0]], [[1, 0.02, 0.02, 0.005], [0.02, 1, 0.005, 0.02]]
        slopes = SystemSlopes(dynamics, ([1 / horizon, 0, 0, 0],) * 2)
    else:
        slopes = SystemSlopes.estimate(data, noise=noise)
    policy = Deterministic(lambda states: np.full((len(states), 2), 50.0), lipschitz=0)
    return FiniteHorizon(data, policy, data.states[[100]], horizon=horizon, function_class=slopes, noise=noise), None


def jobs(options: argparse.Namespace) -> Iterator[tuple[str, Job]]:
    if options.pendulum:
        yield "Pendulum log", partial(pendulum_log, options.pendulum)
    if options.models:
        yield "Pendulum network, SAC", partial(pendulum_actor, options.models)
        yield "CartPole network, PPO", partial(cartpole_network, options.models, "cartpole_ppo")
        yield "CartPole network, DQN", partial(cartpole_network, options.models, "cartpole_dqn")
    for horizon in (5, 10, 20):
        yield f"Acrobot, {horizon} steps", partial(acrobot, horizon)
    if options.heater:
        yield "heater, estimated", partial(heater, options.heater, False)
        yield "heater, stated", partial(heater, options.heater, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pendulum", metavar="LOG")
    parser.add_argument("--heater", metavar="CSV")
    parser.add_argument("--models", metavar="FOLDER")
    parser.add_argument("--only", metavar="WORD", default="", help="run the cases whose names hold this")
    options = parser.parse_args()
    print("| case | truth | interval | width | the range's width | graph | CPU seconds of the solve |")
    print("|---|---|---|---|---|---|---|")
    for name, job in jobs(options):
        if options.only not in name:
            continue
        try:
            problem, truth = job()
            started = time.process_time()
            bounds = lipopt.solve(problem)
        except lipopt.LipoptError as error:
            print(f"| {name} | refused: {error} |", flush=True)
            continue
        print(
            f"| {name} | {'unknown' if truth is None else f'{truth:.2f}'} | [{bounds.lower:.2f}, {bounds.upper:.2f}] "
            f"| {bounds.width:.3g} | {np.ptp(problem.return_range()):.3g} "
            f"| {bounds.statistics['nodes']:,} {bounds.search.boxes} | {time.process_time() - started:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

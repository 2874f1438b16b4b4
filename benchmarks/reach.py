"""Widths and times of the reach solver with stated slopes and default settings.

    python benchmarks/reach.py [--pendulum LOG] [--only WORD]

LOG is the random Pendulum log that AgileRL publishes (pendulum_random_v1.1.0.h5). Without it, its rows are left out.
Times are also given in *nearest queries*: one build of SciPy's k-d tree on the log, and one query for each row.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

import lipopt
from lipopt import Discounted, FiniteHorizon, Floats, Greedy, Problem, SystemSlopes, Transitions

Step = Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]


class Case(NamedTuple):
    name: str
    problem: Problem
    step: Step
    target: str


def pendulum_step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
    """Gym's Pendulum-v0, which moves the angle before it clips the speed."""
    angle, speed, torque = *states.T, actions[:, 0]
    faster = speed + 0.75 * np.sin(angle) + 0.15 * torque
    turned = (angle + 0.05 * faster + np.pi) % (2 * np.pi) - np.pi
    rewards = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    return np.column_stack([turned, faster.clip(-8, 8)]), rewards, np.zeros(len(states), bool)


def pendulum(path: str) -> Iterator[Case]:
    def as_angle(states: Floats) -> Floats:
        return np.column_stack([np.arctan2(states[:, 1], states[:, 0]), states[:, 2]])

    logged = lipopt.load(path)
    data = Transitions(as_angle(logged.states), logged.actions, logged.rewards, as_angle(logged.next_states))
    slopes = SystemSlopes(
        dynamics=([[0.95, 0.045, 0], [-0.9, 0, 0]], [[1.05, 0.055, 0.01], [0.9, 1, 0.2]]),
        reward=([-6.3, -1.6, -0.004], [6.3, 1.6, 0.004]),
        periods=[2 * np.pi, None],
        stays_within=([-np.inf, -8], [np.inf, 8]),
    )
    policy = lipopt.Deterministic(lambda states: np.clip(-0.8 * states[:, 1], -2, 2), lipschitz=0.8)
    starts = as_angle(logged.initial_states)
    problem = Discounted(data, policy, starts, gamma=0.95, function_class=slopes, reward_range=(-16.2737, 0))
    yield Case("Pendulum, γ = 0.95", problem, pendulum_step, "width 9, 100 queries")
    yield Case("Pendulum, γ = 0.99", problem.replace(gamma=0.99), pendulum_step, "width 70")
    yield Case("Pendulum, 5,000 rows", problem.replace(data=data[:5000]), pendulum_step, "width 22")


POLE_LIMITS = np.array([2.4, np.inf, np.pi / 15, np.inf])


def cartpole_step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
    _, speed, angle, spin = states.T
    push = (np.where(actions[:, 0] > 0, 10, -10) + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
    following = states + 0.02 * np.column_stack([speed, push - 0.05 * turn * np.cos(angle) / 1.1, spin, turn])
    return following, np.ones(len(states)), (np.abs(following) > POLE_LIMITS).any(axis=1)


def cartpole() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def reset(count: int) -> Floats:
        return rng.uniform(-0.05, 0.05, (count, 4))

    data = logged_steps(cartpole_step, reset, lambda states: rng.integers(2, size=len(states)), 500, 200)
    low = [[1, 0.02, 0, 0], [0, 1, -0.04, -0.002], [0, 0, 1, 0.02], [0, 0, 0.2, 0.997]]
    high = [[1, 0.02, 0, 0], [0, 1, 0.01, 0.002], [0, 0, 1, 0.02], [0, 0, 0.42, 1.003]]
    slopes = SystemSlopes((low, high), (np.zeros(4), np.zeros(4)), terminates_outside=(-POLE_LIMITS, POLE_LIMITS))
    starts = reset(100)
    for weights, target in (((0, 1, 1, 0), "third"), ((0, 0, 1, 0), "second"), ((0, 0, 1, 0.02), "first; lower 70")):
        scores = np.array([np.zeros(4), weights])
        policy = Greedy(lambda states, scores=scores: states @ scores.T, lipschitz=np.abs(scores))
        problem = Discounted(data, policy, starts, gamma=0.99, function_class=slopes, reward_range=(1, 1))
        yield Case(f"CartPole, w = {weights}", problem, cartpole_step, target)


def mountain_car_step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
    speed = np.clip(states[:, 1] + 0.001 * (actions[:, 0] - 1) - 0.0025 * np.cos(3 * states[:, 0]), -0.07, 0.07)
    place = np.clip(states[:, 0] + speed, -1.2, 0.6)
    speed[(place == -1.2) & (speed < 0)] = 0
    return np.column_stack([place, speed]), -np.ones(len(states)), place >= 0.5


def mountain_car() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def reset(count: int) -> Floats:
        return np.column_stack([rng.uniform(-0.6, -0.4, count), np.zeros(count)])

    def noisy_expert(states: Floats) -> Floats:
        return np.where(rng.random(len(states)) < 0.3, rng.integers(3, size=len(states)), 2 * (states[:, 1] >= 0))

    def scores(states: Floats) -> Floats:
        """For pushing right, and for pushing left: that wins where v < 0 and x > −0.9."""
        return np.column_stack([np.zeros(len(states)), np.minimum(-15 * states[:, 1], states[:, 0] + 0.9)])

    data = logged_steps(mountain_car_step, reset, noisy_expert, 20, 1000)
    slopes = SystemSlopes(
        dynamics=([[0.99, 0.95], [-0.009, 0.95]], [[1.01, 1.05], [0.009, 1.05]]),
        reward=([0, 0], [0, 0]),
        domain=([-1.2, -0.07], [0.6, 0.07]),
        terminates_outside=([-np.inf, -np.inf], [0.5, np.inf]),
    )
    policy = Greedy(scores, lipschitz=[[0, 0], [1, 15]], actions=[2, 0])
    problem = Discounted(data, policy, reset(100), gamma=0.99, function_class=slopes, reward_range=(-1, -1))
    yield Case("MountainCar", problem, mountain_car_step, "width 10")


def sine_step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
    rewards = np.exp(-(states**2 + actions**2) / 2)[:, 0]
    return np.clip(0.9 * np.sin(states) + 0.5 * actions, -1, 1), rewards, np.zeros(len(states), bool)


def long_horizon() -> Iterator[Case]:
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 1000, 1))
    following, rewards, _ = sine_step(states, actions)
    problem = FiniteHorizon(
        Transitions(states, actions, rewards, following),
        lipopt.TimeVarying(lambda time, states: -0.6 * states + 0.2 * np.cos(time), lipschitz=0.6),
        [0.8, -0.35],
        horizon=30,
        function_class=lipopt.LipschitzSystem((0.9, 0.5), (0.61, 0.61)),
        reward_range=(0, 1),
    )
    yield Case("horizon 30, LipschitzSystem", problem, sine_step, "width 1.4")


def logged_steps(
    step: Step, reset: Callable[[int], Floats], act: Callable[[Floats], Floats], runs: int, steps: int
) -> Transitions:
    states, rows = reset(runs), []
    for _ in range(steps):
        actions = act(states)[:, None]
        following, rewards, ended = step(states, actions)
        rows.append((states, actions, rewards, following, ended))
        states = np.where(ended[:, None], reset(runs), following)
    return Transitions(*map(np.concatenate, zip(*rows, strict=True)))


def true_return(case: Case) -> float:
    problem = case.problem
    states, weights, total = problem.initial_states, problem.start_weights, 0.0
    for time_step in range(problem.steps or int(20 / (1 - problem.gamma))):
        actions = problem.policy.at(time_step).sample(states, 1, np.random.default_rng(0))
        following, rewards, ended = case.step(states, actions)
        total += weights @ rewards
        weights = problem.gamma * weights * ~ended
        states = np.where(ended[:, None], states, following)
    return total


def nearest_query_seconds(data: Transitions) -> float:
    def once() -> float:
        started = time.process_time()
        cKDTree(np.hstack([data.states, data.actions])).query(np.hstack([data.next_states, data.actions[::-1]]))
        return time.process_time() - started

    return min(once() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pendulum", metavar="LOG")
    parser.add_argument("--only", metavar="WORD", default="", help="run the cases whose names hold this")
    options = parser.parse_args()
    cases = [*(pendulum(options.pendulum) if options.pendulum else ()), *cartpole(), *mountain_car(), *long_horizon()]
    print("| case | truth | interval | width | target | graph | CPU seconds | nearest queries | peak GB so far |")
    print("|---|---|---|---|---|---|---|---|---|")
    for case in (case for case in cases if options.only in case.name):
        # Compilation is not the solve's time.
        lipopt.solve(case.problem, lipopt.Reach(nodes=3000))
        started = time.process_time()
        bounds = lipopt.solve(case.problem, "reach")
        seconds = time.process_time() - started
        truth = true_return(case)
        assert bounds.lower <= truth <= bounds.upper
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"| {case.name} | {truth:.2f} | [{bounds.lower:.2f}, {bounds.upper:.2f}] | {bounds.width:.3g} "
            f"| {case.target} | {bounds.statistics['nodes']:,} {bounds.search.boxes} | {seconds:.1f} "
            f"| {seconds / nearest_query_seconds(case.problem.data):.0f} | {peak:.1f} |",
            flush=True,
        )
    if options.only in "CartPole":
        print(lipopt.compare({case.name: case.problem for case in cartpole()}))


if __name__ == "__main__":
    main()

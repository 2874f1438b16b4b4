"""How often an interval from estimated slopes misses the true return.

    python benchmarks/estimated_slopes.py [--rows N ...] [--logs 200] [--margins M ...] [--nodes 2000]

The logs are shared evenly among eight systems. Each gives an interval on the 8-step return from each of 25 starts,
which is a harder test than their mean over a long horizon: little is averaged out, and a small graph is nearly exact.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from reach import POLE_LIMITS, cartpole_step, mountain_car_step, pendulum_step, sine_step

import lipopt
from lipopt import Deterministic, Floats, Greedy, Noise, SystemSlopes, Transitions

HORIZON = 8
STARTS = 25
EPISODE_STEPS = 25
# A return is summed in another order than its bounds.
ARITHMETIC = 1e-9


class System(NamedTuple):
    step: Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]
    resets: Any
    actions: int | float
    policy: lipopt.Policy
    reward_range: tuple[float, float]
    known: dict[str, Any]
    disturbance: float = 0.0


def linear(gains: Any, limit: float = 1.0) -> Deterministic:
    return Deterministic(lambda states: np.clip(states @ gains, -limit, limit), lipschitz=np.abs([gains]))


def switching(gains: Any, actions: Any = None) -> Greedy:
    scores = np.array([np.zeros(len(gains)), gains])
    return Greedy(lambda states: states @ scores.T, lipschitz=np.abs(scores), actions=actions)


def pendulum(rng: np.random.Generator) -> System:
    known = {"periods": [2 * np.pi, None], "stays_within": ([-np.pi, -8], [np.pi, 8])}
    return System(pendulum_step, ([-np.pi, -1], [np.pi, 1]), 2.0, linear([0, rng.uniform(-1, 1)], 2), (-17, 0), known)


def cartpole(rng: np.random.Generator) -> System:
    def step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
        """With a cost on the spin, since few episodes end within the horizon."""
        following, _, ended = cartpole_step(states, actions)
        return following, np.cos(states[:, 3]), ended

    known = {"terminates_outside": (-POLE_LIMITS, POLE_LIMITS)}
    return System(step, ([-0.05] * 4, [0.05] * 4), 2, switching([0, 0, 1, rng.uniform(0, 0.5)]), (-1, 1), known)


def mountain_car(rng: np.random.Generator) -> System:
    def step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
        """With the position as the reward."""
        following, _, ended = mountain_car_step(states, actions)
        return following, states[:, 0], ended

    known = {"domain": ([-1.2, -0.07], [0.6, 0.07]), "terminates_outside": ([-np.inf, -np.inf], [0.5, np.inf])}
    return System(step, ([-1, -0.03], [0.2, 0.03]), 3, switching([0, 1], [0, 2]), (-1.2, 0.6), known)


def sine(rng: np.random.Generator) -> System:
    return System(sine_step, ([-1], [1]), 1.0, linear([rng.uniform(-1, 1)]), (0, 1), {"stays_within": ([-1], [1])})


def noisy_sine(rng: np.random.Generator) -> System:
    return sine(rng)._replace(disturbance=0.01, known={"noise": Noise(reward=0.02, next_state=0.02)})


def network(rng: np.random.Generator, dims: int = 3, bend: Callable[[Floats], Floats] = np.tanh) -> System:
    """A random network with one hidden layer gives the step and the reward."""
    inner = rng.normal(0, 1, (dims + 1, 8))
    offsets = rng.normal(0, 0.5, 8)
    outer = rng.normal(0, 0.1, (8, dims + 1))

    def step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
        outputs = bend(np.hstack([states, actions]) @ inner + offsets) @ outer
        return 0.6 * states + outputs[:, :-1], outputs[:, -1], np.zeros(len(states), bool)

    most = np.abs(outer[:, -1]).sum()
    return System(step, ([-1] * dims, [1] * dims), 1.0, linear(rng.normal(0, 0.7, dims)), (-most, most), {})


def kinked_network(rng: np.random.Generator) -> System:
    return network(rng, 2, lambda values: values.clip(-1, 1))


def pothole(rng: np.random.Generator) -> System:
    """A narrow dip in the reward, at a random place, which a small log can step over."""
    place = rng.uniform(-0.5, 0.5, 2)

    def step(states: Floats, actions: Floats) -> tuple[Floats, Floats, Floats]:
        following, rewards, ended = sine_step(states, actions)
        distances = np.hypot(states[:, 0] - place[0], actions[:, 0] - place[1])
        return following, rewards - (1 - distances / 0.05).clip(min=0), ended

    return sine(rng)._replace(step=step, reward_range=(-1, 1))


SYSTEMS = (pendulum, cartpole, mountain_car, sine, noisy_sine, network, kinked_network, pothole)


def logged(system: System, rows: int, rng: np.random.Generator) -> Transitions:
    """Episodes of random actions, in single precision. An integer `actions` counts labels, and a float is a limit."""
    runs = rows // EPISODE_STEPS
    resets = (*system.resets, (runs, len(system.resets[0])))
    states = rng.uniform(*resets)
    steps = []
    for _ in range(EPISODE_STEPS):
        if isinstance(system.actions, int):
            actions = rng.integers(system.actions, size=(runs, 1))
        else:
            actions = rng.uniform(-system.actions, system.actions, (runs, 1))
        following, rewards, ended = system.step(states, actions)
        following = following + system.disturbance * rng.uniform(-1, 1, following.shape)
        rewards = rewards + system.disturbance * rng.uniform(-1, 1, runs)
        steps.append((states, actions, rewards, following, ended))
        states = np.where(ended[:, None], rng.uniform(*resets), following)
    by_run = (np.concatenate(np.stack(column, axis=1)) for column in zip(*steps, strict=True))
    return Transitions(*(column.astype(np.float32) for column in by_run))


def true_returns(system: System, states: Floats, rng: np.random.Generator) -> Floats:
    """Along the path without disturbances, which is one of those that the interval must hold."""
    totals = np.zeros(len(states))
    alive = np.ones(len(states), bool)
    for _ in range(HORIZON):
        states, rewards, ended = system.step(states, system.policy.sample(states, 1, rng))
        totals += alive * rewards
        alive &= ~ended
    return totals


def trial(seed: int, rows: int, margin: float | None, nodes: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, rows])
    system = SYSTEMS[seed % len(SYSTEMS)](rng)
    data = logged(system, rows, rng)
    starts = rng.uniform(*system.resets, (STARTS, len(system.resets[0])))
    try:
        slopes = SystemSlopes.estimate(data, **system.known, margin=margin)
    except lipopt.InputError:
        return {"refused": 1}
    assumptions = {"function_class": slopes, "reward_range": system.reward_range, "noise": system.known.get("noise")}
    problem = lipopt.FiniteHorizon(data, system.policy, starts, horizon=HORIZON, **assumptions)
    bounds = lipopt.solve(problem, lipopt.Reach(nodes=nodes, progress=False))
    truths = true_returns(system, starts, rng)
    lower, upper = bounds.value_bounds(starts)
    missed = (truths < lower - ARITHMETIC) | (truths > upper + ARITHMETIC)
    return {
        "solved": 1,
        "mean missed": not bounds.lower <= truths.mean() <= bounds.upper,
        "any missed": missed.any(),
        "starts missed": missed.mean(),
        "broken": len(slopes.evidence.broken) / slopes.evidence.held_out,
        "width": bounds.width / np.ptp(problem.return_range()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 5000, 50_000])
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--margins", type=float, nargs="+", default=[None], help="by default, the library's own")
    parser.add_argument("--nodes", type=int, default=2000)
    options = parser.parse_args()
    print(
        "| rows | margin | refused | mean missed | any start missed | starts missed | held out, broken | width | in |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    seeds = range(options.first_seed, options.first_seed + options.logs)
    for rows in options.rows:
        for margin in options.margins:
            trials = {seed: Counter(trial(seed, rows, margin, options.nodes)) for seed in seeds}
            solved = [each for each in trials.values() if each["solved"]]
            means = {name: np.mean([each[name] for each in solved]) for name in ("starts missed", "broken")}
            counts = {name: sum(each[name] for each in solved) for name in ("mean missed", "any missed")}
            missing = Counter(SYSTEMS[seed % len(SYSTEMS)].__name__ for seed in seeds if trials[seed]["any missed"])
            print(
                f"| {rows:,} | {'default' if margin is None else margin} | {len(trials) - len(solved)} "
                f"| {counts['mean missed']} | {counts['any missed']} | {means['starts missed']:.2%} "
                f"| {means['broken']:.2%} | {np.median([each['width'] for each in solved] or np.nan):.1%} "
                f"| {', '.join(f'{name} {count}' for name, count in missing.items())} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Narrow intervals on Pendulum, from constants that vary by region and from a simulator's Q as a baseline.

The policy brakes the pendulum, and the log has random actions. Parts:

  within      Constants from imperfect simulators alone. Their gravity and mass are off by up to 2%, and the
              user allows for 3%. The first trial has gravity 2% off and the right mass.
  beyond      The same, but gravity and mass are off by 6% to 9%.
  overlooked  The mass is off by 3% to 6%, and the user allows for an error in gravity alone.
  true        Constants measured on the true Q, and checked densely.
  true-residual  The same for the true Q less that of a simulator with gravity 2% off.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from _command import parser
from _episodes import log_episodes
from _pendulum import MAX_TORQUE, REWARD_RANGE, DampingQ, Pendulum, damping, draw_starts
from _true_slopes import METRIC, TrueSlopes

import lipopt
from lipopt import LocalLipschitz

GAMMA = 0.95
# The error in gravity and mass that the user allows for.
ALLOWANCE = 0.03
PARTS = ("within", "beyond", "overlooked", "true", "true-residual")


def problem_for(data, function_class):
    return lipopt.Discounted(
        data, damping, data.initial_states, gamma=GAMMA, function_class=function_class, reward_range=REWARD_RANGE
    )


def classes_from(data, guess: Pendulum, uncertain: tuple[str, ...]):
    """What a user can do: simulate the best guess, and each uncertain parameter at both ends of its range."""
    models = [
        DampingQ(replace(guess, **{name: getattr(guess, name) * (1 + error)}), GAMMA)
        for name in uncertain
        for error in (-ALLOWANCE, ALLOWANCE)
    ]
    return {
        "Q": LocalLipschitz.from_models(data, models, metric=METRIC),
        "residual": LocalLipschitz.from_models(data, models, baseline=DampingQ(guess, GAMMA), metric=METRIC),
    }


def simulator_errors(part: str, trials: int) -> Iterator[tuple[float, float]]:
    """The relative errors of gravity and mass in each trial."""
    least, most = {"within": (0, 0.02), "beyond": (0.06, 0.09), "overlooked": ((0, 0.03), (0.02, 0.06))}[part]
    rng = np.random.default_rng(0)
    for trial in range(trials):
        errors = rng.uniform(least, most, 2) * rng.choice([-1, 1], 2)
        yield (0.02, 0.0) if (part, trial) == ("within", 0) else tuple(errors)


def from_simulators(data, truth: DampingQ, part: str, trials: int) -> None:
    starts = data.initial_states
    real = truth.pendulum
    values = truth(starts, damping(starts))
    print("gravity    mass  its estimate  class     interval               width  holds  starts inside")
    for gravity, mass in simulator_errors(part, trials):
        guess = replace(real, gravity=real.gravity * (1 + gravity), mass=real.mass * (1 + mass))
        estimate = DampingQ(guess, GAMMA)(starts, damping(starts)).mean()
        uncertain = ("gravity",) if part == "overlooked" else ("gravity", "mass")
        for name, function_class in classes_from(data, guess, uncertain).items():
            print(f"{gravity:+7.1%} {mass:+7.1%} {estimate:13.2f}  {name:8}", end="  ")
            try:
                bounds = lipopt.solve(problem_for(data, function_class))
                lower, upper = bounds.value_bounds(starts)
            except lipopt.AssumptionError:
                print("refuted by the log")
                continue
            holds = "yes" if bounds.lower <= values.mean() <= bounds.upper else "NO"
            inside = np.sum((lower <= values) & (values <= upper))
            print(f"[{bounds.lower:8.2f}, {bounds.upper:8.2f}] {bounds.width:7.2f}  {holds:5}  {inside}/{len(starts)}")


def from_the_truth(data, truth: DampingQ, baseline: DampingQ | None, rays: int) -> None:
    radius = LocalLipschitz.from_models(data, truth, metric=METRIC, neighbours=4).radius
    slopes = TrueSlopes(truth, baseline, radius)
    local = LocalLipschitz(slopes.constants, radius, METRIC, origin="measured on the true Q")
    # The check below is stronger than the solver's, which would need constants at the logged pairs as well.
    bounds = lipopt.solve(problem_for(data, lipopt.Residual(baseline, local) if baseline else local), check=False)
    print(f"[{bounds.lower:.2f}, {bounds.upper:.2f}], of width {bounds.width:.2f}")

    rng = np.random.default_rng(1)
    ratios = []
    for states in (data.next_states, data.initial_states):
        actions = damping(states)
        ratios.append(slopes.at_random(states, actions, rays, rng) / slopes.constants(states, actions)[:, None])
    ratio = np.vstack(ratios)
    print(
        f"Checked {rays} random rays, and any ridge that they cross, at each of the {len(ratio):,} queries: "
        f"{np.sum(ratio > 1)} violations in {ratio.size:,}. The steepest used {ratio.max():.0%} of its constant."
    )


def pendulum_behind(data) -> Pendulum:
    """The version of Pendulum that made a log."""
    if (data.states.shape[1], data.actions.shape[1]) == (3, 1):
        for pendulum in (Pendulum(version=1), Pendulum(version=0)):
            if np.allclose(pendulum.step(data.states, data.actions)[1], data.next_states, atol=1e-4):
                return pendulum
    raise SystemExit("This log does not follow the dynamics of Pendulum-v0 or Pendulum-v1.")


def random_log(episodes: int, steps: int):
    rng = np.random.default_rng(0)

    def behaviour(states):
        return rng.uniform(-MAX_TORQUE, MAX_TORQUE, (len(states), 1))

    return log_episodes(Pendulum().step, behaviour, draw_starts(episodes, rng), steps)


def main():
    arguments = parser(__doc__, figures=False)
    arguments.add_argument("log", nargs="?", help="a log of Pendulum (default: simulate 100,000 random steps)")
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments.add_argument("--trials", type=int, help="simulators to try in each of the first three parts")
    options = arguments.parse_args()
    trials = options.trials or (1 if options.quick else 10)
    rays = 6 if options.quick else 192

    data = lipopt.load(options.log) if options.log else random_log(*((20, 40) if options.quick else (500, 200)))
    pendulum = pendulum_behind(data)
    truth = DampingQ(pendulum, GAMMA)
    true_return = truth(data.initial_states, damping(data.initial_states)).mean()
    print(f"{len(data):,} transitions and {len(data.initial_states)} starts. The true return is {true_return:.2f}.")
    print(f"Rewards alone allow a width of {-REWARD_RANGE[0] / (1 - GAMMA):.0f}.")

    for part in options.parts:
        print(f"\n{part}")
        if part == "true":
            from_the_truth(data, truth, None, rays)
        elif part == "true-residual":
            from_the_truth(data, truth, DampingQ(replace(pendulum, gravity=1.02 * pendulum.gravity), GAMMA), rays)
        else:
            from_simulators(data, truth, part, trials)


if __name__ == "__main__":
    main()

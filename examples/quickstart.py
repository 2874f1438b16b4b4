"""Bound a policy's return on Gymnasium's Pendulum, from a log of random actions. Needs the `gym` extra."""

import sys

import numpy as np

import lipopt

GAMMA = 0.85
# The assumption: Q changes by at most CONSTANT per unit of distance. A log can refute that but never confirm
# it, so the constant must come from outside the log. The weights are for cos, sin, speed and torque.
CONSTANT = 80.0
METRIC = lipopt.Euclidean(weights=[1, 1, 0.3, 0.04])
SOURCE = "a dense search of this policy's Q in a simulator found no slope above 73, and 80 leaves a margin"


def policy(states):
    """Brake: push against the pendulum's speed."""
    return np.clip(-0.8 * states[:, 2], -2, 2)


def main():
    data = lipopt.collect("Pendulum-v1", steps=2_000 if "--quick" in sys.argv else 20_000, seed=0)

    # A simulator can also run the policy itself. The bound sees only the states that these runs start from.
    runs = lipopt.collect("Pendulum-v1", policy, episodes=20, seed=1)
    true_return = np.mean(runs.rewards.reshape(20, 200) @ GAMMA ** np.arange(200))

    problem = lipopt.Discounted(
        data,
        policy,
        runs.initial_states,
        gamma=GAMMA,
        function_class=lipopt.Lipschitz(CONSTANT, METRIC),
        reward_range=(-16.2737, 0),
    )
    bounds = lipopt.solve(problem)

    print(bounds, end="\n\n")
    print(f"Bounds from the log:    [{bounds.lower:.1f}, {bounds.upper:.1f}]")
    print(f"Simulated true return:  {true_return:.1f}")
    print("Rewards alone allow:    [{:.1f}, {:.1f}]".format(*problem.return_range()))
    print(f"The constant is assumed: {SOURCE}.")


if __name__ == "__main__":
    main()

"""Bound a policy's return on Gymnasium's Pendulum, from a log of random actions. Needs the `gym` extra."""

import sys

import numpy as np

import lipopt

GAMMA = 0.95
EPISODE_STEPS = 200


def brake(states):
    """Push against the pendulum's speed, which is the last coordinate."""
    return np.clip(-0.8 * states[:, -1], -2, 2)


def main():
    quick = "--quick" in sys.argv
    # Pendulum logs its angle as a cosine and a sine, in columns 0 and 1.
    data = lipopt.collect("Pendulum-v1", steps=5_000 if quick else 20_000, seed=0).with_angles((0, 1))

    # Only for comparison: a simulator runs the policy itself. The bound sees just the states that these runs start in.
    runs = lipopt.collect("Pendulum-v1", brake, episodes=20, seed=1).with_angles((0, 1))
    true_return = np.mean(runs.rewards.reshape(-1, EPISODE_STEPS) @ GAMMA ** np.arange(EPISODE_STEPS))

    # What we know without a model: the angle wraps, and the speed saturates at 8. The log shows the rest.
    slopes = lipopt.SystemSlopes.estimate(data, periods=[2 * np.pi, None], stays_within=([-np.pi, -8], [np.pi, 8]))
    problem = lipopt.Discounted(
        data,
        lipopt.Deterministic(brake, lipschitz=[0, 0.8]),
        runs.initial_states,
        gamma=GAMMA,
        function_class=slopes,
        reward_range=(-16.2737, 0),
    )
    # The default budget of nodes takes longer, and gives a narrower interval.
    bounds = lipopt.solve(problem, lipopt.Reach(nodes=30_000 if quick else 100_000))

    print(bounds, end="\n\n")
    print(f"Bounds from the log:    [{bounds.lower:.1f}, {bounds.upper:.1f}]")
    print(f"Simulated true return:  {true_return:.1f}")
    print("Rewards alone allow:    [{:.1f}, {:.1f}]".format(*problem.return_range()))


if __name__ == "__main__":
    main()

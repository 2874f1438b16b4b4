"""Bound a Stable-Baselines3 policy's return on Pendulum from a Minari dataset of random actions.

The script trains PPO briefly and records the dataset itself, so it downloads nothing.
"""

import argparse
import os
import tempfile

import gymnasium
import minari
import numpy as np
from stable_baselines3 import PPO

import lipopt

GAMMA = 0.8
WEIGHTS = np.array([1, 1, 0.3, 0.04])  # of cos, sin, speed and torque
# Pendulum's worst reward is −(π² + 0.1 · 8² + 0.001 · 2²), rounded down.
REWARD_RANGE = (-16.2737, 0)
# Random points miss the steepest slope, so the constant is this many times the one found.
MARGIN = 2


def record(episodes):
    """Save a Minari dataset of random actions, and load it as transitions."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        env = minari.DataCollector(gymnasium.make("Pendulum-v1"))
        env.action_space.seed(0)
        for episode in range(episodes):
            env.reset(seed=episode)
            for _ in range(env.spec.max_episode_steps):
                env.step(env.action_space.sample())
        env.create_dataset("pendulum/random-v0", algorithm_name="random", description="Uniformly random torques")
        env.close()
        return lipopt.load(minari.load_dataset("pendulum/random-v0"))


def observe(angle, speed):
    return np.column_stack([np.cos(angle), np.sin(angle), speed])


def true_q(model, angle, speed, torque):
    """Simulate Pendulum's equations for many starts at once, with the model's own `predict`."""
    total = 0.0
    for time in range(60):
        upright = (angle + np.pi) % (2 * np.pi) - np.pi
        total -= GAMMA**time * (upright**2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
        angle = angle + 0.05 * speed
        torque = model.predict(observe(angle, speed), deterministic=True)[0][:, 0]
    return total


def steepest_slope(model, count):
    """The largest gradient of Q, in the weighted metric, at random points."""
    points = np.random.default_rng(0).uniform([-np.pi, -8, -2], [np.pi, 8, 2], (count, 3))
    here = true_q(model, *points.T)
    distance = 1e-3
    slopes = [(true_q(model, *(points + nudge).T) - here) / distance for nudge in np.diag(distance / WEIGHTS[1:])]
    return np.linalg.norm(slopes, axis=0).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="train less, on a small dataset")
    training, episodes, points = (512, 25, 1000) if parser.parse_args().quick else (20_480, 300, 20_000)

    model = PPO("MlpPolicy", "Pendulum-v1", gamma=0.9, n_steps=512, seed=0, device="cpu").learn(training)
    data = record(episodes)
    print(data, end="\n\n")

    slope = steepest_slope(model, points)
    policy = lipopt.from_stable_baselines3(model, deterministic=True)
    problem = lipopt.Discounted(
        data,
        policy,
        data.initial_states,
        gamma=GAMMA,
        function_class=lipopt.Lipschitz(MARGIN * slope, lipopt.Euclidean(WEIGHTS)),
        reward_range=REWARD_RANGE,
        can_terminate=False,
    )
    bounds = lipopt.solve(problem)

    cosine, sine, speed = data.initial_states.T
    first = model.predict(data.initial_states, deterministic=True)[0][:, 0]
    truth = true_q(model, np.arctan2(sine, cosine), speed, first).mean()
    print(bounds)
    print(f"\nInterval [{bounds.lower:.1f}, {bounds.upper:.1f}]; simulated truth {truth:.1f}.")
    print(f"The reward range alone allows [{REWARD_RANGE[0] / (1 - GAMMA):.1f}, 0].")
    print(
        f"The constant is {MARGIN} times {slope:.1f}, the steepest slope of the simulated Q at {points:,} random\n"
        "points. That is an estimate, not a proof, and the interval holds only if it is large enough."
    )
    assert bounds.lower <= truth <= bounds.upper


if __name__ == "__main__":
    main()

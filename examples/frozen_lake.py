"""Bound the chance that a policy crosses Gymnasium's slippery lake, from a log that often ignores the policy.

Run: python examples/frozen_lake.py [--quick]
It needs the `gym` extra.
"""

import gymnasium
import numpy as np
from _command import parser

import lipopt

options = parser(__doc__, figures=False).parse_args()
GAMMA = 0.95
# The best move from each tile: left, down, right or up.
MOVES = np.array([0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])

lake = gymnasium.make("FrozenLake-v1").unwrapped
rng = np.random.default_rng(0)
tile, _ = lake.reset(seed=0)
steps = []
for _ in range(20_000 if options.quick else 100_000):
    # lipopt is never told how the logger chose.
    move = MOVES[tile] if rng.random() < 0.5 else rng.integers(4)
    after, reward, terminated, _, _ = lake.step(move)
    steps.append((tile, move, reward, after, terminated))
    tile = lake.reset()[0] if terminated else after

problem = lipopt.Discounted(
    lipopt.Transitions(*np.transpose(steps)),
    policy=lambda tiles: MOVES[tiles.astype(int)],
    initial_states=[0],
    gamma=GAMMA,
    function_class=lipopt.Tabular(),
    value_range=(0, 1),
    noise=lipopt.RandomNoise(),
)
bounds = lipopt.solve(problem)
print(bounds, end="\n\n")
approximate = lipopt.solve(problem.replace(noise=lipopt.RandomNoise(estimated=True)))
print(f"With the noise estimated from the log: [{approximate.lower:.4f}, {approximate.upper:.4f}]")

# The lake's own table of chances gives the truth.
values = np.zeros(16)
for _ in range(500):
    outcomes = (lake.P[tile][MOVES[tile]] for tile in range(16))
    values = np.array([sum(p * (r + GAMMA * values[to] * (not end)) for p, to, r, end in each) for each in outcomes])
print(f"The true value is {values[0]:.4f}.")
assert bounds.lower <= values[0] <= bounds.upper

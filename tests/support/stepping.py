"""Seeded random systems whose slopes are known, with kinks, walls, seams, endings, switching policies and noise."""

from dataclasses import dataclass

import numpy as np

import lipopt
from lipopt import Categorical, Deterministic, Greedy, Noise, Sampled, SystemSlopes, TimeVarying, Transitions

PERIOD = 2.0
LABELS = 3


class Kinked:
    """Outputs b + A x + Σ_j C_j · zigzag(x_j + phase_j), whose slopes are exactly A ± |C|. The zigzag has period 1."""

    def __init__(self, rng, linear, roughness):
        self.linear = linear
        self.rough = rng.normal(0, roughness, linear.shape) * (rng.random(linear.shape) < 0.7)
        self.phases = rng.random(linear.shape[1])
        self.offsets = rng.normal(0, 0.1, (LABELS, len(linear)))

    def __call__(self, inputs, labels=0):
        zigzag = np.abs((inputs + self.phases) % 1 - 0.5) - 0.25
        return self.offsets[labels] + inputs @ self.linear.T + zigzag @ self.rough.T

    @property
    def slopes(self):
        return self.linear - np.abs(self.rough), self.linear + np.abs(self.rough)

    @property
    def steepest(self):
        return np.abs(self.linear) + np.abs(self.rough)


@dataclass
class World:
    problem: lipopt.Problem
    step: object
    features: list

    def returns(self, states, times, rng, repeats=1):
        """The mean return from each of `states` at its own time, and its standard error."""
        problem = self.problem
        states, times = states.repeat(repeats, axis=0), times.repeat(repeats)
        total, weights = np.zeros(len(states)), np.ones(len(states))
        # Each path holds its disturbance at one end of its range, which is the worst that the noise can do.
        pushes = rng.choice([-1.0, 1.0], (len(states), states.shape[1] + 1))
        for count in range(problem.steps or int(np.log(1e-10) / np.log(problem.gamma))):
            actions = np.zeros((len(states), 1))
            for time in np.unique(times) if isinstance(problem.policy, TimeVarying) else [None]:
                now = slice(None) if time is None else times == time
                actions[now] = problem.policy.at((time or 0) + count).sample(states[now], 1, rng)
            following, rewards, ended = self.step(states, actions, pushes)
            weights *= times + count < (problem.steps or np.inf)
            total += weights * rewards
            weights *= problem.gamma * ~ended
            states = np.where(ended[:, None], states, following)
        total = total.reshape(-1, repeats)
        return total.mean(axis=1), total.std(axis=1) / np.sqrt(repeats)


def random_world(seed):
    rng = np.random.default_rng(seed)
    dims = 1 + seed % 4
    chances = {"labels": 0.5, "seam": 0.3, "wall": 0.3, "ending": 0.35, "noise": 0.3, "single": 0.2, "finite": 0.35}
    chances |= {"saturation": 0.4, "known": 0.2, "range": 0.8}
    has = {name: rng.random() < chance for name, chance in chances.items()}
    last = dims - 1
    has["wall"] &= not (has["seam"] and dims == 1)
    columns = dims + (not has["labels"])

    linear = rng.normal(0, 0.25 / np.sqrt(dims), (dims, columns)) + np.eye(dims, columns) * rng.uniform(0, 0.5)
    pays = rng.normal(0, 1, (1, columns))
    first = rng.choice([-1.0, 0.0]) if has["seam"] else -1.0
    if has["seam"]:
        linear[0] *= 0.3
        linear[:, 0], pays[:, 0] = np.eye(dims)[0], 0
    dynamics, reward = Kinked(rng, linear, rng.choice([0.01, 0.1])), Kinked(rng, pays, 0.5)
    if has["seam"]:
        dynamics.offsets[:, 0] += 0.2
    low, high = (each.copy() for each in dynamics.slopes)

    # Every coordinate is clipped somewhere, so that rewards have a range. Unless it saturates, the clip is a wall.
    limits = np.full(dims, 1.0 if has["saturation"] else 3.0)
    plain = np.arange(dims) >= has["seam"]
    domain = np.where(plain & (not has["saturation"]), limits, np.inf) * [[-1], [1]]
    if has["saturation"]:
        low[plain], high[plain] = np.minimum(low[plain], 0), np.maximum(high[plain], 0)
    if has["wall"]:
        domain[0, last] = rng.uniform(-0.9, -0.2)
    alive = np.full(dims, np.inf) * [[-1], [1]]
    if has["ending"]:
        axis = rng.integers(dims)
        alive[1, axis] = rng.uniform(0.1, 0.8) + (first + 1) * (axis == 0)
    disturbance = rng.choice([0.002, 0.02]) * has["noise"]

    def pay(states, actions):
        inputs = states if has["labels"] else np.hstack([states, actions])
        return reward(inputs, actions[:, 0].astype(int) if has["labels"] else 0)[:, 0]

    def step(states, actions, pushes):
        inputs = states if has["labels"] else np.hstack([states, actions])
        following = dynamics(inputs, actions[:, 0].astype(int) if has["labels"] else 0) + disturbance * pushes[:, 1:]
        following[:, plain] = following.clip(-limits, limits)[:, plain]
        if has["wall"]:
            # The wall throws the state elsewhere, which no slope could describe.
            following[following[:, last] <= domain[0, last]] = np.where(np.arange(dims) == last, domain[0, last], 0.9)
        if has["seam"]:
            following[:, 0] = (following[:, 0] - first) % PERIOD + first
        rewards = pay(states, actions) + disturbance * pushes[:, 0] * (not has["known"])
        return following, rewards, (following > alive[1]).any(axis=1)

    def draw_states(count):
        return rng.uniform(-1, 1, (count, dims)) + (first + 1) * ~plain

    count = int(rng.choice([30, 300, 2000]))
    states = draw_states(count)
    actions = rng.integers(LABELS, size=(count, 1)) * 1.0 if has["labels"] else rng.uniform(-1, 1, (count, 1))
    following, rewards, ended = step(states, actions, rng.choice([-1.0, 1.0], (count, dims + 1)))
    if rng.random() < 0.5:
        following[ended] = states[ended]
    blur = disturbance / 2 * rng.choice([-1, 1], states.shape) * ~(following == states)
    arrays = (states + blur, actions, rewards, following)
    data = Transitions(*(each.astype(np.float32 if has["single"] else float) for each in arrays), ended)

    within = np.where(plain, limits, 1.0) * [[-1], [1]] + (first + 1) * ~plain
    slopes = SystemSlopes(
        (low, high),
        [end[0] for end in reward.slopes],
        periods=[None if each else PERIOD for each in plain],
        domain=domain,
        stays_within=within,
        terminates_outside=alive if has["ending"] else None,
        known_reward=pay if has["known"] else None,
    )
    largest = np.abs(reward.offsets).max() + (reward.steepest * np.append(limits + 1, 1)[:columns]).sum() + disturbance
    kind, policy = _random_policy(rng, dims, has["labels"], has["finite"])
    arguments = {
        "gamma": rng.choice([0.9, 1.0] if has["finite"] else [0.5, 0.8, 0.9]),
        "function_class": slopes,
        "reward_range": (-largest, largest) if has["range"] else None,
        "noise": Noise(2 * disturbance, disturbance / 2, 0, 2 * disturbance) if has["noise"] else None,
    }
    if has["finite"]:
        problem = lipopt.FiniteHorizon(data, policy, draw_states(4), horizon=int(rng.integers(1, 12)), **arguments)
    else:
        problem = lipopt.Discounted(data, policy, draw_states(4), **arguments)
    return World(problem, step, [kind, *(name for name, present in has.items() if present)])


def _random_policy(rng, dims, labels, finite):
    # None of these is periodic, so each jumps at a seam.
    rule = Kinked(rng, rng.normal(0, 0.5, (LABELS if labels else 1, dims)), 0.2)
    constant = rule.steepest if rng.random() < 0.5 else np.linalg.norm(rule.steepest, axis=1).max()
    draw = rng.random()
    if draw < 0.1:
        if labels:
            return "sampled", Sampled(lambda s, rng: rng.integers(2, size=len(s)), action_bounds=(0, 1))
        return "sampled", Sampled(lambda s, rng: rng.choice([0.1, 0.3], len(s)), action_bounds=(0.1, 0.3))
    if draw < 0.3:

        def probabilities(states):
            chance = np.clip(0.5 + rule(states)[:, :1], 0, 1)
            return np.hstack([chance, 0.25 * (1 - chance), 0.75 * (1 - chance)])

        actions = np.array([0, 1, 2] if labels else [-0.5, 0, 0.5])
        distance = 1.75 * (actions[1] - actions[0])
        return "categorical", Categorical(probabilities, actions, distance * np.linalg.norm(rule.steepest[0]))
    if labels:
        return "greedy", Greedy(rule, lipschitz=constant)
    if finite:
        return "time-varying", TimeVarying(lambda time, s: np.clip(rule(s) + np.cos(time) / 3, -1, 1), constant)
    return "deterministic", Deterministic(lambda s: np.clip(rule(s), -1, 1), constant)


def misses(world, bounds, rng):
    """How many sampled states, one from each node, have a simulated return outside their node's bounds."""
    graph = bounds.graph
    # Corners are the hardest, but a state on the face of a domain or of a seam may belong to the next box.
    places = rng.choice([1e-9, rng.random(), 1 - 1e-9], graph.nodes.low.shape)
    states = graph.nodes.low + places * graph.nodes.widths
    mixing = "categorical" in world.features
    chosen = np.arange(len(states))[:: max(len(states) // 40, 1) if mixing else 1]
    returns, errors = world.returns(states[chosen], graph.times[chosen], rng, 400 if mixing else 1)
    # A rare branch can be missing from a whole sample, whose standard error then says nothing of it.
    leeway = 6 * errors + (0.02 * np.ptp(returns) + 0.02 if mixing else 1e-7)
    lower, upper = graph.values[:, chosen] * [[-1], [1]]
    return np.count_nonzero((returns < lower - leeway) | (returns > upper + leeway))


def spring_step(states, actions):
    """s' = 0.8 s + 0.1 sin 3s + 0.3 a, and the reward is cos s − 0.1 |a|."""
    return 0.8 * states + 0.1 * np.sin(3 * states) + 0.3 * actions, spring_reward(states, actions)


def spring_reward(states, actions):
    return (np.cos(states) - 0.1 * np.abs(actions))[:, 0]


def spring_slopes(**more):
    return SystemSlopes(**{"dynamics": ([[0.5, 0.3]], [[1.1, 0.3]]), "reward": ([-1, -0.1], [1, 0.1])} | more)


def brake(states):
    return -0.5 * states


def spring(rows=400, kind=lipopt.Discounted, **changes):
    """A problem in one dimension, whose graphs are small."""
    states, actions = np.random.default_rng(0).uniform(-2, 2, (2, rows, 1))
    following, rewards = spring_step(states, actions)
    arguments = {
        "data": Transitions(states, actions, rewards, following),
        "policy": Deterministic(brake, 0.5),
        "initial_states": [1.5, -0.7],
        "gamma": 0.8,
        "function_class": spring_slopes(),
        "reward_range": (-2, 1),
    }
    return kind(**arguments | changes)


def spring_values(problem, states, time=0, first_actions=None):
    states, total = np.reshape(states, (-1, 1)), 0.0
    for count in range((problem.steps or 200) - time):
        actions = problem.policy.at(time + count).sample(states, 1, np.random.default_rng(0))
        states, rewards = spring_step(states, actions if count or first_actions is None else first_actions)
        total += problem.gamma**count * rewards
    return total

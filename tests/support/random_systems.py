"""Random systems whose expected returns are known, each as (problem, truth) for a seed."""

import numpy as np

import lipopt
from lipopt.testing import Synthetic

LAKE = "SFFFFHFHFFFHHFFG"
LAKE_POLICY = np.array([0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
LAKE_ENDS = np.array([tile in "HG" for tile in LAKE])


def _lake_moves():
    """The three equally likely next states of each state and action: ahead, or to either side."""
    row, column = np.divmod(np.arange(16), 4)
    ahead = [(row, column - 1), (row + 1, column), (row, column + 1), (row - 1, column)]
    moves = np.array([4 * down.clip(0, 3) + across.clip(0, 3) for down, across in ahead]).T
    return np.stack([np.roll(moves, turn, axis=1) for turn in (1, 0, -1)], axis=2)


LAKE_MOVES = _lake_moves()


def lake_policy(states):
    return LAKE_POLICY[states[:, 0].astype(int)]


def lake_value(gamma, horizon=None):
    after = LAKE_MOVES[np.arange(16), LAKE_POLICY]
    values = np.zeros(16)
    for _ in range(horizon or 3000):
        values = ((after == 15) + gamma * ~LAKE_ENDS[after] * values[after]).mean(axis=1)
    return values[0]


def lake_log(rows, seed, greed=0.5):
    """Episodes of the slippery lake, one after another. With chance `greed` a step follows the policy."""
    rng = np.random.default_rng(seed)
    draws = zip(rng.random(rows) < greed, rng.integers(4, size=rows), rng.integers(3, size=rows), strict=True)
    moves, policy, ends = LAKE_MOVES.tolist(), LAKE_POLICY.tolist(), LAKE_ENDS.tolist()
    state, steps = 0, []
    for greedy, uniform, slip in zip(*(np.array(each).tolist() for each in zip(*draws, strict=True)), strict=True):
        action = policy[state] if greedy else uniform
        after = moves[state][action][slip]
        steps.append((state, action, after))
        state = 0 if ends[after] else after
    states, actions, next_states = np.array(steps).T
    return lipopt.Transitions(states, actions, next_states == 15, next_states, LAKE_ENDS[next_states])


def frozen_lake(rows, seed, horizon=None, **noise):
    gamma = 1.0 if horizon else 0.95
    options = {"gamma": gamma, "function_class": lipopt.Tabular(), "value_range": (0, 1)}
    options["noise"] = lipopt.RandomNoise(**noise)
    given = lake_log(rows, seed), lake_policy, [0]
    problem = (
        lipopt.FiniteHorizon(*given, horizon=horizon, **options) if horizon else lipopt.Discounted(*given, **options)
    )
    return problem, lake_value(gamma, horizon)


SYNTHETIC = Synthetic(0.9)
SYNTHETIC_STARTS = np.linspace(-1, 1, 20)[:, None]


def _synthetic_reward(states, actions):
    """The mean reward that keeps the system's Q when the next state is noisy, by quadrature."""
    nodes, chances = np.polynomial.hermite_e.hermegauss(9)
    after = SYNTHETIC.step(states, actions) + 0.1 * nodes
    ahead = SYNTHETIC.value(after.reshape(-1, 1)).reshape(after.shape) @ chances / chances.sum()
    return SYNTHETIC.q(states, actions) - 0.9 * ahead


def noisy_synthetic(rows, seed, episode_steps=10, function_class=None, **noise):
    rng = np.random.default_rng(seed)
    states, steps = rng.uniform(-1.2, 1.2, (rows // episode_steps, 1)), []
    for _ in range(episode_steps):
        actions = SYNTHETIC.policy(states) + rng.normal(0, 0.5, states.shape)
        rewards = _synthetic_reward(states, actions)[:, None] + rng.normal(0, 0.5, states.shape)
        after = SYNTHETIC.step(states, actions) + rng.normal(0, 0.1, states.shape)
        steps.append(np.hstack([states, actions, rewards, after]))
        states = after
    data = lipopt.Transitions(*np.stack(steps, axis=1).reshape(-1, 4).T)
    declared = {} if noise.get("estimated") else {"reward": 0.5, "next_state": 0.1}
    problem = lipopt.Discounted(
        data,
        lipopt.Deterministic(SYNTHETIC.policy, lipschitz=1.5),
        SYNTHETIC_STARTS,
        gamma=0.9,
        function_class=function_class or lipopt.Lipschitz(2),
        noise=lipopt.RandomNoise(**declared | noise),
    )
    return problem, SYNTHETIC.value(SYNTHETIC_STARTS).mean()


def outcome(contexts, treated):
    return 0.4 + 0.15 * np.sin(2 * contexts[:, 0]) + treated * (0.2 * contexts[:, 0] + 0.05 * contexts[:, 1])


def treat_right_of(threshold):
    return lambda contexts: 1 * (contexts[:, 0] > threshold)


def treatment(rows, seed, exact=False, starts=2000, **noise):
    """The log treats less and less as x₀ rises, and never past 0.6. The policy treats where x₀ > 0."""
    rng = np.random.default_rng(seed)
    contexts, population = rng.uniform(-1, 1, (rows, 2)), rng.uniform(-1, 1, (starts, 2))
    treated = (rng.random(rows) < 1 / (1 + np.exp(4 * contexts[:, 0]))) & (contexts[:, 0] <= 0.6)
    means = outcome(contexts, treated)
    problem = lipopt.FiniteHorizon(
        lipopt.Transitions.from_bandit(contexts, treated, means if exact else rng.random(rows) < means),
        treat_right_of(0),
        population,
        horizon=1,
        function_class=lipopt.Lipschitz(0.6),
        reward_range=(0, 1),
        noise=None if exact else lipopt.RandomNoise(**noise),
    )
    return problem, outcome(population, treat_right_of(0)(population)).mean()


def walk(rows, seed, reward, logger=None, horizon=None, **changes):
    """One long trajectory of s' = s/2 + a/2 + noise, under the policy a = 0. `reward` takes (s, a, noise, rng)."""
    rng = np.random.default_rng(seed)
    state, steps, earned = 0.0, [], 0.0
    for noise, draw in rng.normal(size=(rows, 2)).tolist():
        action = logger(earned, draw) if logger else 0.3 * draw
        earned = reward(state, action, noise, rng)
        steps.append((state, action, earned, state / 2 + action / 2 + 0.2 * noise))
        state = steps[-1][-1]
    given = lipopt.Transitions(*np.array(steps).T), lipopt.Deterministic(np.zeros_like, lipschitz=0), [0.2]
    if horizon:
        return lipopt.FiniteHorizon(*given, horizon=horizon, **changes)
    return lipopt.Discounted(*given, gamma=0.8, **changes)


def _declared(estimated, **scales):
    return lipopt.RandomNoise(estimated=True) if estimated else lipopt.RandomNoise(**scales)


def worst_function(rows, seed, estimated=False):
    """Q(s, a) = |a| rises at the class's full slope on both sides of the policy, so every row overstates it."""
    noise = _declared(estimated, reward=0.3, next_state=0.2)
    return walk(
        rows, seed, lambda s, a, _, rng: abs(a) + 0.3 * rng.normal(), function_class=lipopt.Lipschitz(1), noise=noise
    ), 0.0


def adaptive_logger(rows, seed, estimated=False):
    """After a high reward the logger follows the policy closely, and after a low one it strays."""
    options = {"function_class": lipopt.Lipschitz(0.1), "noise": _declared(estimated, reward=1.0, next_state=0.2)}
    problem = walk(
        rows,
        seed,
        lambda s, a, _, rng: rng.normal(),
        lambda earned, draw: draw * (0.02 if earned > 0 else 2),
        **options,
    )
    return problem, 0.0


def reward_is_the_noise(rows, seed, estimated=False, horizon=None):
    """Each reward is the disturbance of the next state, so later anchors give away earlier rewards. Q is 0."""
    options = {"function_class": lipopt.Lipschitz(0.05), "noise": _declared(estimated, reward=1.0, next_state=0.2)}
    return walk(rows, seed, lambda s, a, noise, _: noise, horizon=horizon, **options), 0.0


def rare_events(rows, seed, estimated=False):
    rng = np.random.default_rng(seed)
    contexts = rng.random(rows)
    data = lipopt.Transitions.from_bandit(contexts, rng.integers(2, size=rows), rng.random(rows) < 1 / 500)
    options = {"function_class": lipopt.Lipschitz(1e-4), "reward_range": (0, 1), "noise": _declared(estimated)}
    return lipopt.FiniteHorizon(data, treat_right_of(0.5), contexts, horizon=1, **options), 1 / 500


def few_rows(rows, seed, estimated=False):
    rng = np.random.default_rng(seed)
    contexts, labels = rng.random(rows), rng.integers(2, size=rows)
    data = lipopt.Transitions.from_bandit(contexts, labels, 0.1 * contexts + labels + rng.normal(size=rows))
    options = {"function_class": lipopt.Lipschitz(0.1), "noise": _declared(estimated, reward=1.0)}
    return lipopt.FiniteHorizon(data, treat_right_of(-1), [0.5], horizon=1, **options), 1.05


def lucky_steps(seed, rows=2000):
    """Two steps from 0. There the reward is 1 or −1, and is also where the step leads. Q is 0.

    The log has many rows at 0 and at 1, and none at −1, so weights balance best on the rows that were paid 1.
    """
    rng = np.random.default_rng(seed)
    states, signs = rng.integers(2, size=rows), rng.choice([-1.0, 1.0], rows)
    data = lipopt.Transitions(states, np.zeros(rows), signs * (states == 0), signs)
    options = {"function_class": lipopt.Lipschitz(0.3), "noise": lipopt.RandomNoise(reward=1.0), "value_range": (-2, 2)}
    return lipopt.FiniteHorizon(data, np.zeros_like, [0], horizon=2, **options), 0.0


def whole_log_interval(problem):
    """The same identity and noise term, with the weights that make the interval narrowest over the whole log."""
    import cvxpy

    data = problem.data
    grid = np.array([-1.0, 0.0, 1.0])
    at, to = (1.0 * (column == grid) for column in (data.states, data.next_states))
    first, second = cvxpy.Variable(len(data)), cvxpy.Variable(len(data))
    imbalances = (grid == 0) - first @ at, first @ to - second @ at
    bias = 0.3 * sum(cvxpy.norm1(cvxpy.cumsum(each)[:-1]) for each in imbalances)
    noise = np.sqrt(2 * np.log(40)) * cvxpy.norm(2 * cvxpy.abs(first) + cvxpy.abs(second))
    half = cvxpy.Problem(
        cvxpy.Minimize(bias + noise), [first >= 0, *(cvxpy.sum(each) == 0 for each in imbalances)]
    ).solve()
    estimate = (first.value + second.value) @ data.rewards
    return estimate - half, estimate + half


HARD_CASES = {
    "worst function of the class": lambda seed, **mode: worst_function(1000, seed, **mode),
    "adaptive logger": lambda seed, **mode: adaptive_logger(1000, seed, **mode),
    "one trajectory, reward is the next state's noise": lambda seed, **mode: reward_is_the_noise(1000, seed, **mode),
    "rare events": lambda seed, **mode: rare_events(2000, seed, **mode),
    "50 rows": lambda seed, **mode: few_rows(50, seed, **mode),
    "lake, random termination": lambda seed, **mode: frozen_lake(5000, seed, **mode),
    "lake, horizon 20": lambda seed, **mode: frozen_lake(5000, seed, horizon=20, **mode),
    "treatment, independent": lambda seed, **mode: treatment(1000, seed, starts=100, independent=True, **mode),
}

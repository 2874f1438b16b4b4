"""Problems on systems whose returns are known."""

from functools import partial

import numpy as np

import lipopt
from lipopt.testing.systems import Regulator, Synthetic

SYNTHETIC, REGULATOR = Synthetic(), Regulator()
STARTS = np.linspace(-1, 1, 7)[:, None]
CONSTANTS = lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25))
REWARD_RANGE = (-1.5, 1.0)


def synthetic(rows=200, seed=0, **changes):
    log = SYNTHETIC.log(rows, seed)
    problem = lipopt.Discounted(log, SYNTHETIC.policy, STARTS, gamma=0.95, function_class=lipopt.Lipschitz(2.0))
    return problem.replace(**changes)


def regulator_log(rows, seed=0):
    rng = np.random.default_rng(seed)
    return REGULATOR.transitions(rng.uniform(-1, 1, (rows, 1)), rng.uniform(-2, 2, (rows, 1)))


def affine(gain, offset=0.0):
    return lipopt.Deterministic(partial(np.polyval, [gain, offset]), lipschitz=abs(gain))


def regulator(rows=200, seed=0, **changes):
    problem = lipopt.FiniteHorizon(regulator_log(rows, seed), affine(-0.5), STARTS, horizon=6, function_class=CONSTANTS)
    return problem.replace(**changes)


def simulated(problem):
    """The true return of a problem's deterministic policy on the regulator."""
    returns = REGULATOR.simulate(
        problem.initial_states, problem.gamma, problem.steps, lambda t, states: problem.policy.at(t)(states)
    )
    return returns @ problem.start_weights


def labelled(rows=150, seed=0, **changes):
    """Three action labels, a random policy over the first two, and termination on the right."""
    rng = np.random.default_rng(seed)
    states, labels = rng.uniform(-1, 1, (rows, 1)), rng.integers(3, size=(rows, 1))
    moved = 0.7 * states + 0.2 * (labels - 1)
    data = lipopt.Transitions(states, labels, np.cos(states + labels)[:, 0], moved, moved[:, 0] > 0.7)
    policy = lipopt.Categorical(lambda at: np.tile([0.3, 0.7, 0.0], (len(at), 1)))
    problem = lipopt.Discounted(data, policy, STARTS, gamma=0.5, function_class=lipopt.Lipschitz(400.0))
    return problem.replace(**changes)


def sampled(mean=0.0, confidence=0.99):
    def sampler(states, rng):
        return mean + rng.uniform(-0.02, 0.02, states.shape)

    bounds = (mean - 0.02, mean + 0.02)
    return lipopt.Sampled(sampler, action_bounds=bounds, draws=3, confidence=confidence, lipschitz=0.0)


def _baseline(states, actions):
    return 0.8 * SYNTHETIC.q(states, actions)


VARIETY = {
    "lipschitz": synthetic,
    "gaussian": lambda: synthetic(policy=lipopt.Gaussian(SYNTHETIC.policy, 0.01, atoms=3)),
    "noise": lambda: synthetic(noise=lipopt.Noise(reward=0.01, state=0.002)),
    "holder": lambda: synthetic(function_class=lipopt.Holder(3.0, 0.7)),
    "local": lambda: synthetic(function_class=lipopt.LocalLipschitz(2.0, 0.15) & lipopt.Lipschitz(5.0)),
    "residual": lambda: synthetic(function_class=lipopt.Residual(_baseline, lipopt.Lipschitz(0.4))),
    "smooth": lambda: synthetic(60, function_class=lipopt.Lipschitz(2.0) & lipopt.Smooth(2.05)),
    "weighted starts": lambda: synthetic(initial_weights=[0.5, 0, 0, 0.2, 0, 0.3, 0]),
    "no future": lambda: synthetic(gamma=0.0, function_class=lipopt.Lipschitz(4.0)),
    "labels and termination": labelled,
    "capped": lambda: labelled(reward_range=(-1, 1), function_class=lipopt.Lipschitz(25.0)),
    "horizon": regulator,
    "one step": lambda: regulator(horizon=1),
    "capped horizon": lambda: regulator(60, reward_range=REWARD_RANGE, gamma=0.9),
    "time-varying": lambda: regulator(policy=lipopt.TimeVarying(lambda t, s: 0.1 * t - 0.5 * s, lipschitz=0.5)),
}

"""The HIV treatment model of Adams, Banks, Kwon and Tran (2004), and a policy for it.

A state is log10 of (T1, T2, T1*, T2*, V, E): two kinds of healthy cells, both infected, the virus, and the
immune response. An action is the label of a pair of drug efficacies, held for five days.
"""

from dataclasses import dataclass

import numba
import numpy as np
from _episodes import draw_from, run
from scipy.spatial import KDTree

from lipopt import Floats

# The two drugs' efficacies under each label: neither, the first, the second, and both.
EFFICACIES = np.array([(0.0, 0.0), (0.7, 0.0), (0.0, 0.3), (0.7, 0.3)])
LABELS = np.arange(len(EFFICACIES), dtype=float)
# The model's unhealthy equilibrium.
UNHEALTHY = np.array([163573.0, 5, 11945, 46, 63919, 24])
GAMMA = 0.98
# The length of a step.
DAYS = 5.0
# Steps in a trajectory.
STEPS = 200
# Rewards reach about 3.5e8. In this unit, returns are of a size that a network learns easily.
REWARD_UNIT = 1e9

# Steps of the integrator within one action.
_SUBSTEPS = 400
_NEIGHBOURS = 4


@numba.njit
def rates(x, first, second):
    """The change per day of the six concentrations `x`, under the two drugs' efficacies."""
    t1, t2, infected1, infected2, virus, immune = x
    infections1 = (1 - first) * 8e-7 * virus * t1
    infections2 = (1 - 0.34 * first) * 1e-4 * virus * t2
    infected = infected1 + infected2
    death = 0.7 + 1e-5 * immune
    return (
        1e4 - 0.01 * t1 - infections1,
        31.98 - 0.01 * t2 - infections2,
        infections1 - death * infected1,
        infections2 - death * infected2,
        (1 - second) * 100 * 0.7 * infected - 13 * virus - infections1 - infections2,
        1 + immune * (0.3 * infected / (infected + 100) - 0.25 * infected / (infected + 500) - 0.1),
    )


@numba.njit
def _plus(x, h, v):
    return x[0] + h * v[0], x[1] + h * v[1], x[2] + h * v[2], x[3] + h * v[3], x[4] + h * v[4], x[5] + h * v[5]


@numba.njit
def _treat(patients, efficacies):
    """Five days of the classical Runge-Kutta method, in place."""
    h = DAYS / _SUBSTEPS
    for row in range(len(patients)):
        p = patients[row]
        first = efficacies[row, 0]
        second = efficacies[row, 1]
        x = p[0], p[1], p[2], p[3], p[4], p[5]
        for _ in range(_SUBSTEPS):
            k1 = rates(x, first, second)
            k2 = rates(_plus(x, h / 2, k1), first, second)
            k3 = rates(_plus(x, h / 2, k2), first, second)
            k4 = rates(_plus(x, h, k3), first, second)
            x = _plus(x, h / 6, _plus(_plus(k1, 1.0, k4), 2.0, _plus(k2, 1.0, k3)))
        for index in range(6):
            p[index] = x[index]


def step(states: Floats, actions: Floats) -> tuple[Floats, Floats]:
    """The rewards (m,) and next states (m, 6) for states (m, 6) and labels (m, 1)."""
    patients = 10.0**states
    efficacies = EFFICACIES[actions[:, 0].astype(int)]
    _treat(patients, efficacies)
    rewards = -0.1 * patients[:, 4] - efficacies**2 @ [2e4, 2e3] + 1e3 * patients[:, 5]
    return rewards / REWARD_UNIT, np.log10(patients)


def draw_starts(count: int, rng: np.random.Generator) -> Floats:
    return np.log10(UNHEALTHY * rng.uniform(0.95, 1.05, (count, 6)))


@dataclass(frozen=True)
class Greedy:
    """Takes the best label by the mean Q (n, labels) of the nearest known states."""

    known: KDTree
    q: Floats

    def __call__(self, states: Floats) -> Floats:
        return LABELS[self.q[self.known.query(states, _NEIGHBOURS)[1]].mean(axis=1).argmax(axis=1), None]

    def exploring(self, chance: float, rng: np.random.Generator):
        """An actor that takes a random label with that chance."""
        return draw_from(lambda states: (1 - chance) * (self(states) == LABELS) + chance / len(LABELS), LABELS, rng)


def learn_policy(rounds: int, patients: int, rng: np.random.Generator) -> Greedy:
    """Fitted Q iteration with nearest neighbours. Each round adds the states that the last one's policy visits."""
    policy = Greedy(KDTree(draw_starts(_NEIGHBOURS, rng)), np.zeros((_NEIGHBOURS, len(LABELS))))
    batches = []
    for index in range(rounds):
        # Some patients start with a stronger immune response, or the first rounds would never see a recovery.
        starts = draw_starts(patients, rng)
        starts[::2, 5] += rng.uniform(0, 4, len(starts[::2]))
        visited = run(step, policy.exploring(0.15 if index else 1.0, rng), starts, STEPS // 2)[0].reshape(-1, 6)
        outcomes = step(np.repeat(visited, len(LABELS), axis=0), np.tile(LABELS, len(visited))[:, None])
        batches.append((visited, *outcomes))
        states, rewards, next_states = map(np.concatenate, zip(*batches, strict=True))
        known = KDTree(states)
        near = known.query(next_states, _NEIGHBOURS)[1].T
        q = np.zeros((len(LABELS), len(states)))
        for _ in range(STEPS):
            q = (rewards + GAMMA * q.max(axis=0)[near].mean(axis=0)).reshape(-1, len(LABELS)).T.copy()
        policy = Greedy(known, q.T)
    return policy

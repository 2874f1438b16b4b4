"""The optimal value where costs are infinite, against value iteration on plain arrays."""

import numpy as np
import pytest

import lipopt

STARTS = np.array([0.1, -0.3])
GAMMA = 0.5
SLOPE, RADIUS, CURVATURE = 300.0, 0.12, 3000.0


def within_radius(offsets, q):
    return np.min(q + SLOPE * np.abs(offsets), where=np.abs(offsets) <= RADIUS, initial=np.inf)


def between_two(offsets, q):
    """On a line, the best blend has one anchor on each side."""
    left, right = -offsets[offsets <= 0, None], offsets[offsets > 0]
    blends = (right * q[offsets <= 0, None] + left * q[offsets > 0]) / (left + right)
    return np.min(blends + CURVATURE / 2 * left * right, initial=np.inf)


def iterated(log, envelope, sign):
    states, labels = log.states[:, 0], log.actions[:, 0]

    def values(q, places):
        options = [[envelope(states[labels == a] - z, q[labels == a]) for z in places] for a in (0, 1)]
        return np.max(options, axis=0) if sign > 0 else np.min(options, axis=0)

    q = np.zeros(len(log))
    for _ in range(35):
        q = sign * log.rewards + GAMMA * values(q, log.next_states[:, 0])
    return sign * values(q, STARTS).mean()


@pytest.mark.parametrize(
    ("function_class", "envelope"),
    [(lipopt.LocalLipschitz(SLOPE, radius=RADIUS), within_radius), (lipopt.Smooth(CURVATURE), between_two)],
    ids=["local", "smooth"],
)
def test_stranded_rows_make_a_bound_infinite_only_where_they_must(function_class, envelope):
    finite = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        states, labels = rng.uniform(-1, 1, 40), rng.integers(2, size=40)
        log = lipopt.Transitions(states, labels, np.sin(states + labels), 0.95 * states + 0.1 * (labels - 1))
        best = lipopt.optimal_value_bounds(log, STARTS, gamma=GAMMA, function_class=function_class, actions=2)
        expected = [iterated(log, envelope, sign) for sign in (-1, 1)]
        assert [best.lower, best.upper] == pytest.approx(expected, rel=1e-6)
        finite += np.isfinite(expected).tolist()
    assert 0 < sum(finite) < len(finite)

"""Random problems that combine every feature, on systems whose returns and constants have closed forms."""

from dataclasses import dataclass

import numpy as np

import lipopt

CLASSES = ("lipschitz", "system", "holder", "local", "smooth", "residual", "smooth residual", "local residual")


@dataclass(frozen=True)
class Waves:
    """s' = drift·s + push·a and reward sin(wave·(s, a) + phase), under the policy N(gain·s + shift, std²).

    Every Q is then a sum of sines. With `stops`, the action is a label that moves nothing, and label 1
    terminates. The policy takes it with that chance.
    """

    drift: float
    push: float
    wave: tuple
    phase: float
    gain: float
    shift: float
    std: float
    gamma: float
    stops: float

    def terms(self, steps):
        """The size (t,), frequency (t, 2) and phase (t,) of each step's sine, had the episode gone on."""
        sizes, waves, phases = [1.0], [np.array(self.wave)], [self.phase]
        for time in range(1, steps or 120):
            by_state, by_action = waves[-1]
            survives = 1 - self.stops if time > 1 else 1.0
            sizes.append(sizes[-1] * self.gamma * survives * np.exp(-((by_action * self.std) ** 2) / 2))
            waves.append((by_state + by_action * self.gain) * np.array([self.drift, self.push]))
            phases.append(phases[-1] + by_action * self.shift)
        return np.array(sizes), np.array(waves), np.array(phases)

    def q(self, states, actions, steps):
        sizes, waves, phases = self.terms(steps)
        sines = np.sin(np.hstack([states, actions[:, :1]]) @ waves.T + phases)
        return np.where(actions[:, -1] == 1, sines[:, 0], sines @ sizes) if self.stops else sines @ sizes

    def value(self, states, steps):
        nodes, weights = np.polynomial.hermite_e.hermegauss(24)
        queries = [self.mean(states) + self.std * node for node in nodes]
        labels = ((0.0, 1 - self.stops), (1.0, self.stops))
        return sum(
            weight * chance * self.q(states, np.hstack([actions, np.full_like(actions, label)]), steps)
            for actions, weight in zip(queries, weights / weights.sum(), strict=True)
            for label, chance in labels
        )

    def derivative_limit(self, order, steps):
        sizes, waves, _ = self.terms(steps)
        return float(sizes @ np.linalg.norm(waves, axis=1) ** order)

    def mean(self, states):
        return self.gain * states + self.shift

    def step(self, states, actions):
        """The rewards (m,) and the next states (m, 1)."""
        return np.sin(np.hstack([states, actions]) @ self.wave + self.phase), self.drift * states + self.push * actions

    def play(self, start, plans):
        """The return of each sequence of actions in `plans` (m, steps)."""
        states, returns, alive = np.tile(start, (len(plans), 1)), 0.0, True
        for time, actions in enumerate(plans.T):
            rewards, states = self.step(states, actions[:, None])
            returns = returns + alive * self.gamma**time * rewards
            alive = alive & ((actions != 1) | (not self.stops))
        return returns


def random_case(seed):
    """A problem whose assumptions all hold, with its world."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    kind, steps = CLASSES[seed % len(CLASSES)], pick(None, None, 1, 2, 5)
    stops = 0.0 if kind == "system" else pick(0.0, 0.0, 0.3)
    drift, push, gain, shift = rng.uniform(-0.6, 0.6, 4)
    gamma = pick(0.0, 0.5, 0.8, 0.8) if steps is None else pick(0.7, 1.0)
    wave, phase = tuple(rng.uniform(-1, 1, 2)), pick(0.0, rng.uniform(0, 6))
    labelled = bool(stops)
    if labelled:
        # The action is the label alone.
        push, wave = 0.0, (wave[0], 0.0)
    std = 0.0 if labelled else pick(0.0, 0.0, 0.05, 0.5)
    world = Waves(drift, push, wave, phase, gain, shift, std, gamma, stops)

    if labelled:
        policy = lipopt.Categorical(lambda at: np.tile([1 - stops, stops], (len(at), 1)), lipschitz=0.0)
    elif std:
        policy = lipopt.Gaussian(world.mean, std, atoms=pick(1, 2, 5), lipschitz=abs(gain))
    else:
        policy = lipopt.Deterministic(world.mean, lipschitz=abs(gain))

    rows = pick(4, 30, 90)
    states = rng.uniform(-1, 1, (rows, 1))
    labels = np.arange(rows)[:, None] % 2.0
    actions = labels if labelled else world.mean(states) + pick(0.0, 0.5) * rng.normal(size=states.shape)
    rewards, next_states = world.step(states, actions)
    exact = {"state": states, "action": actions, "reward": rewards, "next_state": next_states}
    errors = {name: pick(0.0, 0.0, 0.01, 0.2) for name in exact} | ({"action": 0.0} if labelled else {})
    # One sign for all the rows is the worst case, because nothing cancels.
    logged = [values + errors[name] * pick(-1, 1, rng.choice([-1, 1], values.shape)) for name, values in exact.items()]
    data = lipopt.Transitions(*logged, labels[:, 0] == 1 if labelled else None, discrete_actions=labelled)

    slope, curvature = (world.derivative_limit(order, steps) for order in (1, 2))
    share = 0.1

    def baseline(*arguments):
        *time, at, taken = arguments
        return (1 - share) * world.q(at, taken, steps and steps - time[0])

    def residual(inner):
        return lipopt.Residual(baseline, inner, lipschitz=(1 - share) * slope, time_varying=steps is not None)

    function_class = {
        "lipschitz": lipopt.Lipschitz(slope),
        "system": lipopt.LipschitzSystem((abs(drift), abs(push)), tuple(np.abs(wave))),
        "holder": lipopt.Holder(np.sqrt(2 * slope * world.derivative_limit(0, steps)), 0.5),
        "local": lipopt.LocalLipschitz(slope, 0.4) & lipopt.Lipschitz(3 * slope),
        "smooth": lipopt.Smooth(curvature) & lipopt.Lipschitz(slope),
        "residual": residual(lipopt.Lipschitz(share * slope)),
        "smooth residual": residual(lipopt.Smooth(share * curvature) & lipopt.Lipschitz(share * slope)),
        "local residual": residual(lipopt.LocalLipschitz(share * slope, 0.5)) & lipopt.Lipschitz(slope),
    }[kind]
    starts = rng.uniform(-1.2, 1.2, (pick(1, 3), 1))
    options = {
        "gamma": gamma,
        "function_class": function_class,
        "reward_range": pick(None, (-1, 1), (-np.inf, 1)),
        "can_terminate": None if labelled else pick(None, False),
        "noise": lipopt.Noise(**errors),
        "initial_weights": rng.dirichlet(np.ones(len(starts))),
    }
    if steps is None:
        return world, lipopt.Discounted(data, policy, starts, **options)
    return world, lipopt.FiniteHorizon(data, policy, starts, horizon=steps, **options)

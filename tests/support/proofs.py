"""Small results of each kind of proof, and an editor of saved files that keeps their hashes right."""

from pathlib import Path

import numpy as np
from support.random_systems import noisy_synthetic
from support.stepping import spring
from support.systems import REGULATOR, regulator, synthetic

import lipopt
from lipopt import check
from lipopt.saving.file import encoded

FILES = Path(__file__).parents[1] / "saving" / "files"


def choices():
    policy = lipopt.Gaussian(REGULATOR.policy, 0.05, atoms=2, lipschitz=0.5)
    return lipopt.solve(regulator(20, horizon=None, policy=policy, noise=lipopt.Noise(0.01, next_state=0.002)))


def horizon():
    problem = regulator(20, horizon=3, reward_range=(-3, 3), initial_states=np.linspace(-1, 1, 100))
    return lipopt.solve(problem).for_population(0.9)


def duals():
    smooth = lipopt.Lipschitz(2.2) & lipopt.Smooth(2.05)
    return lipopt.solve(synthetic(12, function_class=smooth, reward_range=(-20, 20)), solver="lp")


def random():
    return lipopt.solve(noisy_synthetic(100, 0, episode_steps=5)[0])


def reach():
    return lipopt.solve(spring(60), solver=lipopt.Reach(nodes=60))


KINDS = {each.__name__: each for each in (choices, horizon, duals, random, reach)}


def kept(kind):
    """A file that the first version of the format wrote. These are never written again."""
    return FILES / f"{kind}-v1.proof"


def editable(path):
    def copied(value):
        if isinstance(value, dict):
            return {name: copied(each) for name, each in value.items()}
        if isinstance(value, list):
            return [copied(each) for each in value]
        return value.astype(value.dtype.kind + "8") if isinstance(value, np.ndarray) else value

    return copied(check.read(path))


def forge(record, path, rehash_log=True):
    """Write `record` as one who knows the format would."""
    if rehash_log:
        log = record["log"]
        log["sha256"] = check.log_hash(*(np.asarray(log[name], float) for name in log if name != "sha256"))
    path.write_bytes(b"".join(encoded(record)))
    return path


def derived(record, path):
    """What a record proves when it claims nothing, or None if it is refused."""
    try:
        return check.check(forge(record | {"claim": [-np.inf, np.inf]}, path)).derived
    except check.RefusedError:
        return None


def leaves(value, trail=()):
    """The way to each number, text or array in a record."""
    if not isinstance(value, dict | list):
        yield trail
        return
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(each, (*trail, key))


def holder_of(record, trail):
    for key in trail[:-1]:
        record = record[key]
    return record


def nudge(record, trail, rng):
    """Change one field to a value of the same type, by much or by little."""
    holder = holder_of(record, trail)
    old = np.asarray(holder[trail[-1]])
    if old.dtype.kind not in "if" or not old.size:
        return
    some = rng.random(old.shape) < rng.choice([1.0, 0.3, 2 / old.size])
    if old.dtype.kind == "i":
        new = rng.integers(old.min() - rng.integers(2), old.max() + 1, old.shape)
    else:
        size = rng.choice([1e-4, 0.03, 1.0])
        shift = size * rng.choice([-1, 1])
        new = [old + shift, old * (1 + shift / 2), old + size * rng.normal(size=old.shape), np.zeros(old.shape)][
            rng.integers(4)
        ]
    holder[trail[-1]] = np.where(some, new, old)[()]

"""Check a proof that `Bounds.save` wrote: python -m lipopt.check FILE [--exact].

This file needs only NumPy, shares no code with the solvers, and searches for nothing. Read the core, and then the
parts for the file's kind of proof, which the checker prints. Each begins with its argument.

    The core          1. Numbers    2. The file    3. The problem    4. The verdict
    choices           5. Pairwise classes    6. Choices
    duals             5. Pairwise classes    7. Duals
    random            5. Pairwise classes    7. Duals    8. Random systems
    reach             9. Reachable sets, and never 10 or 11

The last three parts matter only if its output names what they are for:

    10. Other costs   recorded costs, or a Lipschitz system
    11. Slack         errors in the log, a policy's spread, Gaussian next states, or a recorded slack or scale
    12. Populations   initial states that are independent draws

A *side* is an upper bound on sign · J, where J is the return: sign is −1 for the lower end and +1 for the upper.
"""
# mypy: disable-error-code="no-any-return"

import argparse
import hashlib
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

Array = Any
Record = dict[str, Any]

VERSION = 1
MOST_BYTES = 2**31
MOST_HEADER_BYTES = 2**24
MOST_STEPS = 100_000
MOST_CONDITIONS = 32
TOLERANCE = 1e-6  # The solvers' own, as a part of a number's size.
BATCH = 8192  # Arrays of this length stay in the processor's cache.
SIGNS = (-1, 1)
INF = math.inf


class RefusedError(Exception):
    """The file proves nothing."""


def require(holds: Array, fault: str) -> None:
    if not np.all(holds):
        raise RefusedError(fault)


# 1. Numbers. Each is an interval that holds the true value: of doubles rounded outward, or of exact fractions.

EXACT = ContextVar("exact", default=False)
DOUBLE = np.finfo(np.float64)
as_fractions = np.frompyfunc(lambda x: x if isinstance(x, float) and math.isinf(x) else Fraction(x), 1, 1)
largest = partial(reduce, np.maximum)


def up(x: Array, units: float = 1) -> Array:
    """`x`, raised by so many units in its last place. What is not a number, such as ∞ − ∞, becomes ∞."""
    if EXACT.get():
        return np.where(x != x, INF, x)
    x = np.maximum(x, DOUBLE.min)
    return np.fmin(x + np.abs(x) * (units * DOUBLE.eps), INF)


def product_up(x: Array, y: Array) -> Array:
    underflow = 0 if EXACT.get() else DOUBLE.tiny
    return np.where((x == 0) | (y == 0), 0, up(x * y + underflow))


class Span:
    """Intervals [low, high], with arithmetic in which 0 · ∞ = 0."""

    __array_ufunc__ = None  # NumPy must leave `array * span` to this class.

    def __init__(self, *ends: Array) -> None:
        self.ends = [np.asarray(as_fractions(x), object) if EXACT.get() else np.asarray(x, np.float64) for x in ends]
        self.low, self.high = self.ends[0], self.ends[-1]

    def __getitem__(self, index: Any) -> "Span":
        return Span(*(end[index] for end in self.ends))

    def __neg__(self) -> "Span":
        return Span(*(-end for end in reversed(self.ends)))

    def __abs__(self) -> "Span":
        return Span(largest([self.low, -self.high, 0]), largest([-self.low, self.high]))

    def __add__(self, other: Any) -> "Span":
        return Span(-up(-self.low - span(other).low), up(self.high + span(other).high))

    def __sub__(self, other: Any) -> "Span":
        return self + -span(other)

    def __mul__(self, other: Any) -> "Span":
        corners = [(x, y) for x in self.ends for y in span(other).ends]
        return Span(-largest(product_up(-x, y) for x, y in corners), largest(product_up(x, y) for x, y in corners))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Span":
        require(span(other).low > 0, "it divides by a number that is not positive")
        return self * Span(-up(-1 / span(other).high, 4), up(1 / span(other).low, 4))

    def __pow__(self, exponent: float) -> "Span":
        power = Decimal(exponent) if EXACT.get() else exponent
        return irrational(lambda x: x**power, self.clip(0))

    def sum(self, groups: Array = None, count: int = 1) -> "Span":
        """The sum of all, or of each of `count` groups. Adding n doubles errs by less than n ε Σ|x|."""
        if groups is None:
            return self.sum(np.zeros(len(self.low), np.intp))[0]
        totals = Span(np.zeros(count), np.zeros(count)).ends
        for total, end in zip(totals, (-self.low, self.high), strict=True):
            np.add.at(total, groups, end)
            if not EXACT.get():
                total += np.bincount(groups, minlength=count) * DOUBLE.eps * np.bincount(groups, np.abs(end), count)
        return Span(-up(totals[0]), up(totals[1]))

    def clip(self, least: Array = -INF, most: Array = INF) -> "Span":
        return Span(*(np.minimum(np.maximum(end, least), most) for end in self.ends))

    def meet(self, other: "Span") -> "Span":
        return Span(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def width(self) -> "Span":
        """Rounded up, and from then on one number."""
        return Span((Span(self.high) - self.low).high)

    def top(self, sign: int) -> Array:
        """The most that sign · this can be."""
        return self.high if sign > 0 else -self.low


def span(x: Any) -> Span:
    return x if isinstance(x, Span) else Span(x)


def irrational(rising: Callable[[Array], Array], x: Span) -> Span:
    """A power or a logarithm. The platform's is taken to be right to 8 units; exact mode takes 50 digits."""
    if not EXACT.get():
        return Span(-up(-rising(x.low), 8), up(rising(x.high), 8))
    precise = np.frompyfunc(lambda y: y if y == INF else Fraction(rising(Decimal(y.numerator) / y.denominator)), 1, 1)
    with localcontext(Context(50)):
        return Span(*map(precise, x.ends)) * Span(1 - Fraction(1, 10**40), 1 + Fraction(1, 10**40))


def log(x: Span) -> Span:
    """The logarithm of the larger of `x` and 2, which keeps its error relative."""
    return irrational(Decimal.ln if EXACT.get() else np.log, x.clip(2))


def joined(join: Callable[[list[Array]], Array], spans: list[Span]) -> Span:
    return Span(join([each.low for each in spans]), join([each.high for each in spans]))


def norm(parts: list[Span], order: float) -> Span:
    """An upper bound on the 1-, 2- or ∞-norm of a list of coordinates."""
    sizes = [Span(abs(part).high) for part in parts] or [Span(0)]
    if order == INF or len(sizes) == 1:
        return Span(largest(size.high for size in sizes))
    return sum(sizes, Span(0)) if order == 1 else sum((size * size for size in sizes), Span(0)) ** 0.5


def whole_periods(offsets: Array, period: float) -> Span:
    """About the multiples of `period` that are nearest to `offsets`. Where it is infinite, they are 0."""
    return Span(0) if period == INF else Span(np.nan_to_num(np.rint(offsets / period))) * period


def batches(count: int) -> list[slice]:
    return [slice(first, first + BATCH) for first in range(0, max(count, 1), BATCH)]


# 2. The file: a line with the version, length and hash of the rest; a line of JSON; and then its arrays. Each field's
# shape and range are checked where it is used.


def read(path: str | os.PathLike[str]) -> Record:
    with open(path, "rb") as file:
        first = file.readline(200)
        require(first.startswith(b"lipopt-proof "), "it is not a lipopt proof. If it is compressed, unpack it first")
        version = int(first.split()[1])
        require(version == VERSION, f"its format is version {version}, and this checker's is {VERSION}. Upgrade lipopt")
        size = os.fstat(file.fileno()).st_size - len(first)
        require(size <= MOST_BYTES, f"it is larger than the limit of {MOST_BYTES:,} bytes")
        body = file.read(size)
    expected = f"lipopt-proof {VERSION} {size} {hashlib.sha256(body).hexdigest()}\n"
    require(first == expected.encode(), "it is truncated or altered: its length or its hash does not match")
    start = body.find(b"\n", 0, MOST_HEADER_BYTES) + 1
    require(start, f"its header is larger than the limit of {MOST_HEADER_BYTES:,} bytes")

    def array(entry: Record) -> Array:
        dtype, shape, offset = entry["dtype"], entry["shape"], entry["offset"]
        require(dtype in ("<f8", "<i8", "<i4", "|i1"), "an array is not of numbers")
        fits = all(type(each) is int and 0 <= each <= size for each in (*shape, offset))
        require(fits and math.prod(shape) <= size, "an array is larger than the file")
        return np.frombuffer(body, dtype, math.prod(shape), start + offset).reshape(shape)

    return dict(json.loads(body[:start], object_hook=lambda entry: array(entry) if "dtype" in entry else entry))


def log_hash(states: Array, actions: Array, rewards: Array, next_states: Array, terminated: Array) -> str:
    digest = hashlib.sha256(f"{len(states)} {states.shape[1]} {actions.shape[1]}\n".encode())
    for column in (states, actions, rewards, next_states, terminated):
        digest.update(np.ascontiguousarray(column, "<f8").data)
    return digest.hexdigest()


def floats(record: Record, name: str, *shape: int | None, least: float = DOUBLE.min, most: float = DOUBLE.max) -> Array:
    """A field of this shape, finite unless `least` or `most` says otherwise. None stands for any length."""
    require(not isinstance(record[name], list) or all(map(np.isscalar, record[name])), f"{name} is a nested list")
    array = np.asarray(record[name], np.float64)
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    require(fits, f"{name} has the wrong shape")
    require((least <= array) & (array <= most), f"{name} is out of range")
    return array


def indices(record: Record, name: str, *shape: int | None, stop: int, least: int = 0) -> Array:
    floats(record, name, *shape, least=least, most=stop - 1)
    require(np.asarray(record[name]).dtype.kind in "ib", f"{name} is not whole numbers")
    return np.asarray(record[name], np.intp)


def limits(record: Record, name: str, *shape: int | None) -> Span:
    """A field that holds lower and then upper limits, which can be infinite."""
    low, high = floats(record, name, 2, *shape, least=-INF, most=INF)
    require((low <= high) & (low < INF) & (high > -INF), f"nothing lies within {name}")
    return Span(low, high)


def shown(record: Record, *names: str) -> str:
    """Those of some numeric fields that are present, as text."""
    return ", ".join(f"{name} {np.asarray(record[name], np.float64).tolist()}" for name in names if name in record)


# 3. The problem: the log, the starts and the ranges.


class Problem:
    """It also gathers what is `assumed`, with the steps at which it is, and what is `trusted`, as each is used."""

    def __init__(self, record: Record) -> None:
        self.record = record
        log = record["log"]
        self.states = floats(log, "states", None, None)
        self.rows, self.state_dims = self.states.shape
        self.actions = floats(log, "actions", self.rows, None)
        self.action_dims = self.actions.shape[1]
        self.rewards = floats(log, "rewards", self.rows)
        self.next_states = floats(log, "next_states", self.rows, self.state_dims)
        self.terminated = indices(log, "terminated", self.rows, stop=2) == 1
        self.log = self.states, self.actions, self.rewards, self.next_states, self.terminated
        require(self.states.size, "the log is empty")
        require(record["may_terminate"] or not self.terminated.any(), "a row is terminated, though none can be")

        self.gamma = float(floats(record, "gamma", least=0, most=1))
        self.horizon = int(indices(record, "horizon", stop=MOST_STEPS + 1))
        require(self.horizon or self.gamma < 1, "an endless return needs a discount")
        self.steps = self.horizon or 1
        self.length = Span(self.horizon) if self.horizon else Span(1) / (Span(1) - self.gamma)
        self.starts = floats(record, "starts", None, self.state_dims)
        weights = Span(floats(record, "start_weights", len(self.starts), least=0))
        self.start_weights = weights / weights.sum()
        self.reward_range = limits(record, "reward_range")
        self.ranges = self.return_ranges()
        self.policy_slope = floats(record, "policy_lipschitz", least=0, most=INF)
        self.risk = float(floats(record, "policy_risk", least=0, most=1))
        self.assumed: dict[str, set[int]] = {}
        self.trusted: set[str] = set()

    def assume(self, text: str, *steps: int) -> None:
        self.assumed.setdefault(text, set()).update(steps)

    def return_ranges(self) -> Span:
        """The range of the return from each step on, and then that of what follows the last step."""
        returns = [Span(0) if self.horizon else self.reward_range * self.length]
        for _ in range(self.steps):
            returns.append(self.reward_range + self.or_ended(returns[-1]) * self.gamma)
        ranges = joined(np.stack, returns[:0:-1]).meet(limits(self.record, "value_range"))
        require(ranges.low <= ranges.high, "no return lies in both ranges")
        return joined(np.hstack, [ranges, Span(0) if self.horizon else ranges])

    def or_ended(self, values: Span) -> Span:
        return Span(min(values.low, 0), max(values.high, 0)) if self.record["may_terminate"] else values


def log_errors(problem: Problem, cause: str) -> tuple[Array, Array, Array]:
    """The largest error from `cause` in a row's reward, in its state and action, and in its next state."""
    record = problem.record[cause]
    reward = floats(record, "reward", least=0)
    state, next_state = (floats(record, name, problem.state_dims, least=0) for name in ("state", "next_state"))
    pair = np.append(state, floats(record, "action", problem.action_dims, least=0))[None]
    if reward or pair.any() or next_state.any():
        problem.assume(f"the log's {cause} is at most: {shown(record, 'reward', 'state', 'action', 'next_state')}")
    return reward, pair, next_state


def widened(problem: Problem, values: Array, needed: Array) -> Array:
    """Upper bounds on the true values. `values` would be such if each were at least what one step from them gives,
    which is `needed`: look at where the truth exceeds them most. A shortfall is paid for at every step."""
    short = needed > values
    shortfall = (Span(needed[short]) - values[short]).high.max(initial=0)
    return (problem.length * shortfall + values).high


# 4. The verdict.


def derived_interval(problem: Problem) -> tuple[float, float]:
    kinds = {"deterministic": by_sides, "random": by_weighting, "reach": by_reachable_sets}
    require(problem.record["kind"] in kinds, "its kind of proof is not known")
    below, above = kinds[problem.record["kind"]](problem)
    proven = Span(-below, above).meet(problem.ranges[0])
    return outward(for_population(problem, proven) if problem.record["population_risk"] else proven)


def by_sides(problem: Problem) -> list[Array]:
    ways = {"choices": by_choices, "duals": by_duals}
    sides = zip(problem.record["by"], SIGNS, strict=True)
    return [INF if way == "range" else ways[way](problem, sign) for way, sign in sides]


def outward(interval: Span) -> tuple[float, float]:
    def float_above(x: Array) -> float:
        nearest = float(max(x, DOUBLE.min) if x <= DOUBLE.max else INF)
        return nearest if nearest >= x else math.nextafter(nearest, INF)

    return 0.0 - float_above(-interval.low[()]), float_above(interval.high[()])


class Verdict:
    """A proven interval, which holds both what the file claims and what was `derived` from it."""

    def __init__(self, record: Record) -> None:
        problem = Problem(record)
        self.record = record
        self.rows = problem.rows
        self.log_hash = log_hash(*problem.log)
        require(self.log_hash == record["log"]["sha256"], "the log does not match its hash")
        self.derived = lower, upper = derived_interval(problem)
        least, most = floats(record, "claim", 2, least=-INF, most=INF).tolist()
        allowed = TOLERANCE * max(np.abs(problem.rewards).max(), *np.nan_to_num(np.abs(self.derived), posinf=0))
        require(least <= most and lower <= upper + allowed, "the bounds cross, so the log refutes the assumptions")
        unproven = f"it claims [{least!r}, {most!r}], but proves only [{lower!r}, {upper!r}]"
        require(least <= lower + allowed and upper - allowed <= most, unproven)
        self.lower, self.upper = min(lower, least), max(upper, most)
        self.confidence = max(1 - problem.risk, 0.0) if problem.risk else None

        self.kind = " and ".join(dict.fromkeys(record["by"])) if record["kind"] == "deterministic" else record["kind"]
        length = f"{problem.horizon}-step" if problem.horizon else "discounted"
        origin = f"{len(problem.starts):,} initial state{'s' * (len(problem.starts) > 1)}"
        origin = "the population behind " * bool(record["population_risk"]) + origin
        self.subject = f"the {length} return (gamma {problem.gamma!r}) from {origin}"
        self.assumed = [
            f"the state is Markov, and episodes {'can' if record['may_terminate'] else 'never'} terminate",
            f"the policy is {'deterministic' if record['policy_deterministic'] else 'random'}",
            shown(record, "reward_range", "value_range", "policy_lipschitz"),
            *(x + f" (at steps {sorted(at)})" * (0 < len(at) < problem.steps) for x, at in problem.assumed.items()),
        ]
        if record["kind"] != "random":
            self.assumed.append("the system is deterministic, and the log is exact but for any errors listed here")
        self.trusted = ["that the log is genuine: compare its hash with your own", *sorted(problem.trusted)]
        if record["estimated"]:
            self.trusted.append("the class, which was estimated from a log, so that the interval is an estimate too")
        if risk := float(record["policy_risk"]):
            self.trusted.append(f"that the draws of the policy miss its spread with a chance of at most {risk:.6g}")

    def notes(self) -> list[str]:
        chance = "for certain" if self.confidence is None else f"with confidence {self.confidence:.6g}"
        return [
            f"holds: {chance}, if all that follows is true",
            f"proof: {self.kind}",
            f"log: {self.rows:,} rows, with SHA-256 {self.log_hash}",
            *(f"assumed: {each}" for each in self.assumed),
            *(f"taken on trust: {each}" for each in self.trusted),
        ]

    def __str__(self) -> str:
        return "\n  ".join([f"Proven: {self.subject} lies in [{self.lower!r}, {self.upper!r}].", *self.notes()])


def check(path: str | os.PathLike[str], exact: bool = False) -> Verdict:
    """What the file proves. It raises `RefusedError` if that is less than it claims."""
    mode = EXACT.set(exact)
    try:
        with np.errstate(all="ignore"):
            return Verdict(read(path))
    except OSError as error:
        raise RefusedError(f"it cannot be read: {error.strerror}") from None
    except MemoryError:
        raise RefusedError("it is too large for this machine's memory") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise RefusedError(f"it is malformed: {type(error).__name__} {str(error)[:100]!a}") from None
    finally:
        EXACT.reset(mode)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Check a proof that lipopt saved. Exits 0 if it holds, or else 1.")
    parser.add_argument("file")
    parser.add_argument("--exact", action="store_true", help="compute in fractions, which is far slower")
    options = parser.parse_args(arguments)
    try:
        print(check(options.file, options.exact))
    except RefusedError as refusal:
        print(f"Refused {options.file!a}: {refusal}.", file=sys.stderr)
        return 1
    return 0


# 5. Pairwise classes. Row i says that Q(x_i) = r_i + γ Σ_k P_ik Q'(z_k) ± slack_i, where Q' is the next step's Q, and
# the *queries* z_k are the policy's actions at the row's next state. The class limits each Q(z) − Q(x).


class Layer:
    """One step's Q. Its points are the rows, the known points, and the queries at the starts and at the next states."""

    def __init__(self, problem: Problem, time: int) -> None:
        self.problem = problem
        self.time = time
        self.record = record = problem.record["layers"][time]
        self.range = problem.ranges[time]
        known = floats(record, "known_points", None, problem.state_dims + problem.action_dims)
        self.known = limits(record, "known_limits", len(known))
        if len(known):
            problem.assume(f"Q is within the recorded limits at {len(known):,} known points", time)
        self.points = np.vstack([np.hstack([problem.states, problem.actions]), known])
        self.starts = Queries(self, "starts", problem.starts, time == 0)
        follows_a_step = problem.gamma > 0 and (time > 0 or not problem.horizon)
        self.arrivals = Queries(self, "arrivals", problem.next_states, ~problem.terminated & follows_a_step)
        require(len(record["conditions"]) <= MOST_CONDITIONS, f"a class has more than {MOST_CONDITIONS} conditions")
        rules = {"recorded": Recorded, "metric": Metric, "system": System, "tangent": Tangent}
        self.conditions: list[Condition] = [rules[each["rule"]](self, each) for each in record["conditions"]]
        for condition in self.conditions:
            problem.assume(f"Q{' less a baseline' * ('baseline' in condition.record)} {condition.claim}", time)

    def proof(self, sign: int) -> Any:
        return self.record["sides"][sign > 0]

    def rise(self, heads: Array, tails: Array, sign: int) -> Array:
        """Upper bounds on sign · (Q(head) − Q(tail)), by the best condition."""
        best = Span(np.full(len(heads), INF)).high
        for condition in self.conditions:
            for part in batches(len(heads)):
                above, below = (heads[part], tails[part])[::sign]
                shift = condition.baseline[above] - condition.baseline[below]
                best[part] = np.minimum(best[part], (shift + condition.cost(above, below, heads[part])).high)
        return best


def layers(problem: Problem) -> Iterator[tuple[Layer, Layer]]:
    """Each layer from the last to the first, with the one ahead of it. The first serves as the one ahead of the last,
    because without a horizon it is the only one, and with a horizon it has no arrivals."""
    ahead = first = Layer(problem, 0)
    for time in reversed(range(problem.steps)):
        layer = Layer(problem, time) if time else first
        yield layer, ahead
        ahead = layer


class Queries:
    """The policy's recorded actions at those `states` that need one. They are added to the layer's points."""

    def __init__(self, layer: Layer, name: str, states: Array, needed: Array) -> None:
        layer.problem.trusted.add("that the recorded actions and their probabilities are the policy's")
        self.name = name
        self.record = layer.record[name]
        self.count = len(states)
        self.owners = indices(self.record, "owners", None, stop=self.count)
        sizes = np.bincount(self.owners, minlength=self.count)
        require((sizes > 0) == needed, "the policy must act at every state that is not terminal, and at no other")
        require(8 * len(self.owners) * states.shape[1] <= MOST_BYTES, "its queries are larger than the limit")
        actions = floats(self.record, "actions", len(self.owners), layer.problem.action_dims)
        self.at = len(layer.points) + np.arange(len(self.owners))
        layer.points = np.vstack([layer.points, np.hstack([states.take(self.owners, axis=0), actions])])
        self.chances = Span(1)
        if sizes.max() > 1:
            weights = Span(floats(self.record, "weights", len(self.owners), least=0))
            self.chances = weights / weights.sum(self.owners, self.count)[self.owners]

    def mean(self, values: Array) -> Span:
        """For each state, the mean of `values` over its queries, or 0 if it has none."""
        return (self.chances * values).sum(self.owners, self.count)


class Condition:
    """One thing that the class says of f = Q − baseline, at the points of a layer."""

    claim: str

    def __init__(self, layer: Layer, record: Record) -> None:
        self.layer = layer
        self.record = record
        self.count = len(layer.points)
        self.baseline = Span(floats({"baseline": np.zeros(self.count)} | record, "baseline", self.count))
        for name in record.keys() & {"baseline", "features", "factors", "costs"}:
            layer.problem.trusted.add(f"the recorded {name} that a user's function gave")

    def cost(self, above: Array, below: Array, centres: Array) -> Array:
        """Upper bounds on f(above) − f(below). A local condition is that of `centres`, one end of each pair."""
        return INF


class Metric(Condition):
    """The cost is a concave modulus of two lengths: the weighted norms of an offset before and after `split`."""

    def __init__(self, layer: Layer, record: Record) -> None:
        super().__init__(layer, record)
        self.coordinates = floats({"features": layer.points} | record, "features", self.count, None)
        dims = self.coordinates.shape[1]
        given = {"split": dims, "periods": [INF] * dims, "rising": [0] * dims, "falling": [0] * dims} | record
        self.order = float(given["order"])
        self.split = int(given["split"])
        require(self.order in (1, 2, INF) and self.split in (dims, layer.problem.state_dims), "a metric is no norm")
        self.weights = floats(given, "weights", dims, least=0, most=INF)
        self.periods = floats(given, "periods", dims, least=DOUBLE.tiny, most=INF)
        self.rising, self.falling = (floats(given, name, dims, least=0) > 0 for name in ("rising", "falling"))
        require(self.periods[self.rising | self.falling] == INF, "a periodic coordinate cannot be monotone")
        self.local = "factors" in record
        if self.local:
            self.factors = floats(record, "factors", self.count, least=0, most=INF)
            self.radii = floats(record, "radii", self.count, least=0, most=INF)
        space = "the recorded features" if "features" in record else "states and actions"
        norms = shown(record, "order", "weights", "split", "periods", "rising", "falling")
        self.claim = f"{self.read_modulus()}{', locally' * self.local}, on {space} in the norm of {norms}"

    def read_modulus(self) -> str:
        self.slopes = floats(self.record, "slopes", 2, least=0, most=INF)
        self.exponent = float(floats({"exponent": 1} | self.record, "exponent", least=DOUBLE.tiny, most=1))
        self.curved = self.exponent < 1
        return f"is {'Holder' if self.curved else 'Lipschitz'} with {shown(self.record, 'slopes', 'exponent')}"

    def modulus(self, first: Span, second: Span) -> Span:
        if self.curved:
            return (first + second) ** self.exponent * self.slopes.max()
        return first * self.slopes[0] + second * self.slopes[1]

    def lengths(self, offsets: list[Span], order: float) -> list[Span]:
        parts = [Span(abs(offset).high) * weight for offset, weight in zip(offsets, self.weights, strict=True)]
        return [norm(parts[: self.split], order), norm(parts[self.split :], order)]

    def change(self, lengths: list[Span], farthest: list[Span], centres: Array) -> Array:
        """The most that f can change over `lengths` from `centres`, by a move that is never beyond `farthest`."""
        change = self.modulus(*lengths)
        applies = largest(each.high for each in lengths) < INF
        if self.local:
            change *= self.factors[centres]
            applies &= ((farthest[0] + farthest[1]).high <= self.radii[centres]) & (self.factors[centres] < INF)
        return np.where(applies, change.high, INF)

    def cost(self, above: Array, below: Array, centres: Array) -> Array:
        offsets = []
        for axis, column in enumerate(self.coordinates.T):
            head, tail = column[above], column[below]
            offset = Span(head) - tail - whole_periods(head - tail, self.periods[axis])
            # A move in a direction in which f cannot rise is free.
            offsets.append(offset.clip(0 if self.rising[axis] else -INF, 0 if self.falling[axis] else INF))
        lengths = self.lengths(offsets, self.order)
        return self.change(lengths, lengths, centres)


# 6. Choices. Give each query z one row or known point x, so that Q(z) ≤ Q(x) + rise(z, x). Then bounds q on Q at the
# rows give new ones, r + slack + γ P (q(x) + rise(z, x)). With a horizon, that is computed from the last step back.
# Without one, the file states q, and it is widened. The slack, of part 11, is 0 if the log and the actions are exact.


def by_choices(problem: Problem, sign: int) -> Array:
    def values(layer: Layer, queries: Queries, q: Array) -> Span:
        known = np.append(q, layer.known.top(sign))
        chosen = indices(layer.proof(sign), queries.name, len(queries.at), stop=len(known))
        through = Span(known[chosen]) + layer.rise(queries.at, chosen, sign)
        return queries.mean(np.minimum(through.high, layer.range.top(sign)))

    q = np.full(problem.rows, INF)
    for layer, ahead in layers(problem):
        if not problem.horizon:
            q = floats(layer.proof(sign), "q", problem.rows, most=INF)
        needed = sign * problem.rewards + row_slack(layer, ahead) + problem.gamma * values(ahead, ahead.arrivals, q)
        q = needed.high if problem.horizon else widened(problem, q, needed.high)
    return ((problem.start_weights * values(layer, layer.starts, q)).sum() + start_slack(layer)).high


# 7. Duals. For any weights w on the rows, J = Σ w r + ⟨m, Q⟩ ± Σ |w| slack, where the *imbalance* m is the mass that
# the starts and the weighted rows send to each point, less the weight of the rows there. Multiples of the class's
# rows take mass out of m at a price, and what they leave is priced at the limits on Q.

# Doubles cannot cancel exactly. A variable without a useful limit may keep this much mass, priced at a stated size.
RESIDUAL = 1e-8
FAR = 1e3


def by_duals(problem: Problem, sign: int) -> Array:
    def weights(time: int) -> Span:
        return Span(floats(problem.record["layers"][time]["sides"][sign > 0], "weights", problem.rows))

    return sum((Dual(layer, ahead, sign, weights).paid for layer, ahead in layers(problem)), Span(0)).high


def weighted_slack(layer: Layer, ahead: Layer, weights: Span) -> Span:
    return (abs(weights) * row_slack(layer, ahead)).sum() + (0 if layer.time else start_slack(layer))


class Tangent(Condition):
    """f(head) + g(head) · offset − f(tail) lies within bends · ‖offset‖², where g is f's gradient."""

    def __init__(self, layer: Layer, record: Record) -> None:
        super().__init__(layer, record)
        self.weights = floats(record, "weights", layer.points.shape[1], least=0, most=INF)
        self.bends = limits(record, "bends")
        self.steepest = floats(record, "gradient_limit", least=0, most=INF)
        self.claim = f"bends from its tangents within {shown(record, 'bends', 'weights', 'gradient_limit')}"


class Dual:
    """Applies one side's proof to one layer. In the end, `paid` is an upper bound on that layer's part of sign · J."""

    def __init__(self, layer: Layer, ahead: Layer, sign: int, weights: Callable[[int], Span]) -> None:
        self.layer = layer
        self.sign = sign
        self.count = len(layer.points)
        problem = layer.problem
        proof = layer.proof(sign)
        self.same = indices(layer.record, "same", self.count, stop=self.count)
        require(layer.points[self.same] == layer.points, "points that differ are taken to be the same")
        self.size = max(floats(proof, "size", least=0), np.abs(problem.rewards).max())
        own = weights(layer.time)
        arriving = weights(max(layer.time - 1, 0)) * problem.gamma
        self.paid = (own * (sign * problem.rewards)).sum() + weighted_slack(layer, ahead, own)
        self.masses = -own.sum(self.same[: problem.rows], self.count)
        for queries, sent in ((layer.starts, problem.start_weights), (layer.arrivals, arriving)):
            self.add(queries.at, sent[queries.owners] * queries.chances)
        self.unmoved = self.masses

        self.heads, self.tails, self.flows = self.move(proof["arcs"], least=0)
        self.paid += (self.flows * self.cost(self.heads, self.tails)).sum()
        self.transported = self.masses
        for record in proof["tangents"]:
            self.apply_tangents(record)
        for record in proof["stated_rows"]:
            self.apply_stated_rows(record)
        within = Span(*(np.full(self.count, end) for end in layer.range.ends))
        known = problem.rows + np.arange(len(layer.known.low))
        within.low[known], within.high[known] = layer.known.meet(layer.range).ends
        require(within.low <= within.high, "a known point contradicts the range")
        self.price(self.masses, within if sign > 0 else -within)

    def add(self, points: Array, masses: Span) -> None:
        self.masses += masses.sum(self.same[points], self.count)

    def move(self, record: Record, least: float = DOUBLE.min) -> tuple[Array, Array, Span]:
        """Take y · (Q(head) − Q(tail)) out of the imbalance, for each of some pairs."""
        heads = indices(record, "heads", None, stop=self.count)
        tails = indices(record, "tails", len(heads), stop=self.count)
        y = Span(floats(record, "multipliers", len(heads), least=least))
        self.add(heads, -y)
        self.add(tails, y)
        return heads, tails, y

    def cost(self, heads: Array, tails: Array) -> Array:
        """A local constant holds in both directions, so that of either end serves."""
        return np.minimum(self.layer.rise(heads, tails, self.sign), self.layer.rise(tails, heads, -self.sign))

    def apply_tangents(self, record: Record) -> None:
        tangent = self.layer.conditions[record["condition"]]
        if not isinstance(tangent, Tangent):
            raise RefusedError("tangents need a class that has them")
        heads, tails, y = self.move(record)
        squares = Span(0)
        for column, weight in zip(self.layer.points.T, tangent.weights, strict=True):
            if weight == INF:
                require(column[heads] == column[tails], "a tangent joins two labels")
            elif weight and np.ptp(column):
                offsets = (Span(column[tails]) - column[heads]) * weight
                squares += abs(offsets) * abs(offsets)
                gradients = Span(-tangent.steepest, tangent.steepest)
                self.price(-(y * offsets).sum(heads, self.count), gradients, 1 / (weight * np.ptp(column)))
        bends = self.sign * y * tangent.bends
        require(bends.high < INF, "a tangent is used on a side that has no limit")
        self.paid += (bends * squares + self.sign * y * (tangent.baseline[heads] - tangent.baseline[tails])).sum()

    def apply_stated_rows(self, record: Record) -> None:
        """Rows on sign · Q at the points, and on further variables that belong to the class."""
        self.layer.problem.trusted.add(f"that Q obeys the recorded linear rows named {str(record['name'])[:40]!a}")
        y = Span(floats(record, "multipliers", None))
        units = floats(record, "units", None, least=DOUBLE.tiny)
        rows = indices(record, "rows", None, stop=len(y.low))
        columns = indices(record, "columns", len(rows), stop=self.count + len(units))
        masses = -(y[rows] * floats(record, "entries", len(rows))).sum(columns, self.count + len(units))
        self.add(np.arange(self.count), masses[: self.count])
        self.price(masses[self.count :], limits(record, "own_limits", len(units)), units)
        self.paid += (y * limits(record, "limits", len(y.low))).sum()

    def price(self, masses: Span, within: Span, units: Array = 1.0) -> None:
        """Pay for masses on variables that lie `within` limits, and are about `units` times as large as Q."""
        sizes = self.size * units
        faint = (abs(masses) * units).high <= RESIDUAL
        low = np.where(faint & (within.low < -FAR * sizes), np.minimum(within.high, 0) - sizes, within.low)
        high = np.where(faint & (within.high > FAR * sizes), np.maximum(within.low, 0) + sizes, within.high)
        if np.any((low != within.low) & (masses.low < 0) | (high != within.high) & (masses.high > 0)):
            trust = f"a size of {self.size:.3g} for Q and its class's variables, which prices only rounding"
            self.layer.problem.trusted.add(trust)
        self.paid += (masses * Span(low, high)).sum()


# 8. Random systems. Each row's equation now has an error ε of mean 0, so part 7 gains the term Σ w ε. If the weights
# are predictable and ε has the sub-Gaussian scale σ, then λ Σ w ε ≤ ln(2/δ) + Σ (λ w σ)²/2 on each side but for a
# chance of δ/2. With returns in a range, a rate κ trades most of that sum for the variance of the return, which is
# at most ψ(J) = (J − low)(high − J). Corrections α |w| φ to the weights pay Robbins's bound each.


def by_weighting(problem: Problem) -> list[Array]:
    system = RandomSystem(problem)
    sides = [Span(0), Span(0)]
    noise = excess = Span(0)
    for layer, ahead in layers(problem):
        lower, upper = (Dual(layer, ahead, sign, system.corrected) for sign in SIGNS)
        sides = [sides[0] + lower.paid, sides[1] + upper.paid]
        system.scales[layer.time] = stated(layer, "scale", system.error_scale(layer, ahead))
        noise += system.correction_noise(layer.time)
        if system.variance_rate:
            excess += system.excess_variance(layer, ahead, upper)
    if "estimated_noise" in system.record:
        problem.trusted.add(f"the {shown(system.record, 'estimated_noise')}, which makes the confidence approximate")
        return [(side + floats(system.record, "estimated_noise", least=0, most=INF)).high for side in sides]
    noise += system.main_noise()
    # Each interval for J limits ψ(J), which is largest near the middle of the range, and so gives a narrower one.
    whole = proven = problem.ranges[0]
    middle = (Span(whole.low) + whole.high) / 2
    for _ in range(30):
        worst = middle.clip(*outward(proven))
        charge = (psi(worst, whole).clip(0) + excess).clip(0) * system.variance_rate / system.rate
        below, above = ((side + noise + charge).high for side in sides)
        proven = Span(-below, above)
    return [below, above]


class RandomSystem:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.record = problem.record["random"]
        self.risk = floats(self.record, "risk", least=DOUBLE.tiny, most=1)
        self.share = floats(self.record, "correction_share", least=DOUBLE.tiny, most=0.5)
        self.rate = floats(self.record, "rate", least=DOUBLE.tiny)
        self.variance_rate = floats(self.record, "variance_rate", least=0)
        self.reward_scale = floats(self.record, "reward_scale", least=0, most=INF)
        self.deviations = floats(self.record, "deviations", problem.state_dims, least=0, most=INF)
        self.labels = indices(self.record, "labels", problem.rows, stop=problem.rows)
        self.functions = floats(self.record, "functions", problem.rows, None)
        self.scales: dict[int, Span] = {}
        self.widest = Span(problem.ranges.width().high.max())
        require(not self.variance_rate or self.widest.high < INF, "a variance rate needs a finite range")
        problem.risk += float(self.risk)
        problem.assume("each row's error has mean 0, given its state and action and all the rows before it")
        problem.assume(f"rewards are sub-Gaussian with {shown(self.record, 'reward_scale')}")
        if self.deviations.max() < INF:
            problem.assume(f"next states are Gaussian with {shown(self.record, 'deviations')}, which decide no ending")
        problem.trusted.add("that the weights, rates and correcting functions saw none of the noise that they weigh")

    def predictable(self, time: int) -> Array:
        return floats(self.problem.record["layers"][time], "weights", self.problem.rows)

    def alphas(self, time: int) -> Array:
        return floats(self.problem.record["layers"][time], "corrections", self.labels.max() + 1, len(self.functions.T))

    def corrected(self, time: int) -> Span:
        own = Span(self.predictable(time))
        pairs = zip(self.functions.T, self.alphas(time).T, strict=True)
        return sum((abs(own) * function * alphas[self.labels] for function, alphas in pairs), own)

    def error_scale(self, layer: Layer, ahead: Layer) -> Span:
        """The scale of r + γ V(s'). Whatever lies in a range has at most half its width as a scale."""
        problem = self.problem
        scale = (problem.reward_range.width() / 2).clip(most=self.reward_scale)
        options = [problem.or_ended(problem.ranges[layer.time + 1]).width() / 2]
        if self.deviations.max() < INF and not problem.terminated.any():
            options += [self.gaussian_scale(x) for x in ahead.conditions if isinstance(x, Metric) and not x.local]
        if self.deviations.any():
            scale += problem.gamma * Span(min(each.high for each in options))
        return Span(min(scale.high, (layer.range.width() / 2).high))

    def gaussian_scale(self, metric: Metric) -> Span:
        """V's slope in standardized noise. A concave modulus is within half its value of a line, which adds half."""
        changes = []
        for offset in np.diag(self.deviations):
            move = state_move(self.problem, offset, Span((offset if metric.order == 1 else self.deviations).max()))
            changes.append(variation_by(metric, np.zeros(1, np.intp), move))
        steepest = norm(changes, 2 if metric.order == 1 or "baseline" in metric.record else INF)
        periodic = any("periods" in each for each in [metric.record, *metric.record.get("baseline_slopes", [])])
        return Span(steepest.high.max()) * (1.5 if metric.curved or periodic else 1)

    def correction_noise(self, time: int) -> Span:
        """Σ |α| times Robbins's bound. The shares 1/((j + 1)(j + 2)) of the risk add up to less than 1."""
        own, alphas = self.predictable(time), self.alphas(time)
        rows, columns = np.nonzero((own != 0)[:, None] & (self.functions != 0))
        terms = Span(own[rows]) * self.functions[rows, columns]
        squares = Span((terms * terms).high)
        numbers = self.labels[rows] * alphas.shape[1] + columns
        used, firsts = np.unique(numbers, return_index=True)
        sums = squares.sum(numbers, alphas.size)[used] + squares[firsts]
        odds = Span(used + 1) * (used + 2) * self.problem.steps / self.risk / self.share
        bounds = (sums * log(sums * odds * odds / squares[firsts])) ** 0.5
        return (bounds * np.abs(alphas.ravel()[used])).sum() * self.scales[time]

    def main_noise(self) -> Span:
        """By Fan, Grama and Liu, κ relieves a row of its term if its weights are small and none is negative."""
        sizes = spans = totals = Span(0)
        positive = True
        for time, scale in self.scales.items():
            own = self.predictable(time)
            sizes += scale * np.abs(own)
            spans += self.problem.ranges[time].width() * np.abs(own)
            totals += own
            positive &= own >= 0
        if not sizes.high.any():
            return Span(0)
        steepest = self.widest * self.variance_rate + self.rate
        terms = sizes * steepest * sizes * steepest / 2
        if self.variance_rate:
            reach = (spans * steepest).high
            usable = (reach < 1) & positive
            reach = Span(np.where(usable, reach, 0))
            needed = (steepest * steepest * totals * (reach / ((Span(1) - reach) * 3) + 0.5)).high
            terms *= Span(1) - Span(self.variance_rate) / np.maximum(needed, self.variance_rate) * usable
        return (log(Span(2) / (Span(1) - self.share) / self.risk) + terms.sum()) / self.rate

    def excess_variance(self, layer: Layer, ahead: Layer, upper: Dual) -> Span:
        """What one layer's Σ w (ψ(Q) − ψ(r + γ V)) can add to ψ(J). ψ changes by at most the width times Q's change."""
        peak = self.widest * self.widest / 4
        rise = largest([upper.cost(upper.heads, upper.tails), upper.cost(upper.tails, upper.heads)])
        moved = (upper.flows * (layer.range.width() * rise).clip(most=peak.high)).sum()
        moved += (-upper.transported).clip(0).sum() * peak
        unbalanced = Span(min(moved.high, ((-upper.unmoved).clip(0).sum() * peak).high))
        positive = Span(self.predictable(layer.time)).clip(0)
        rows = abs(positive - self.corrected(layer.time)) * peak - positive * variance_shed(layer)
        return unbalanced + rows.sum() + weighted_slack(layer, ahead, positive) * self.widest


def psi(value: Span, within: Span) -> Span:
    return (value - within.low) * (Span(within.high) - value)


def variance_shed(layer: Layer) -> Array:
    """Lower bounds on ψ(r + γ v) − γ ψ(v) over the next value v. That is convex, so any tangent gives one."""
    problem = layer.problem
    gamma = layer.problem.gamma
    rewards = Span(problem.rewards)
    ahead = problem.ranges[layer.time + 1]
    ended = psi(rewards, layer.range).clip(0).low
    if not gamma or layer.time + 1 == problem.horizon:
        return ended
    possible = ((layer.range - rewards) / gamma).clip(ahead.low, ahead.high)
    slope = Span(layer.range.low) + layer.range.high - ahead.low - ahead.high - rewards * 2
    lowest = np.nan_to_num(-np.asarray(slope.high, np.float64) / (2 - 2 * gamma))
    v = Span(lowest).clip(possible.low, possible.high)
    tangent = (slope + v * (Span(1) - gamma) * 2) * gamma * (possible - v)
    shed = psi(rewards + v * gamma, layer.range) - psi(v, ahead) * gamma + tangent
    return np.where(problem.terminated, ended, shed.low)


# 9. Reachable sets. A *node* is a box of states at one time, with a *branch* for each box of actions that the policy
# can take there. One row and the slopes limit each output of a branch's step, and a tree of *cuts* leads its next
# states to nodes. Each node's value needs to be at least the mean of reward + γ · (the best successor's value).

MOST_CORNERS = 2**24  # The coordinates of all the pieces that one batch of steps may fall into.


def by_reachable_sets(problem: Problem) -> list[Array]:
    graph = Graph(problem)
    sides = []
    for side, returns in enumerate(graph.returns()):
        # The chances add up to 1, so a node's mean return is λ + Σ chance · (return − λ), for any level λ.
        levels = floats(graph.record, "levels", 2, len(graph.times))[side]
        mean = (graph.chances * (Span(returns) - levels[graph.owners])).sum(graph.owners, len(levels)) + levels
        needed = np.minimum(np.where(graph.acts, mean.high, INF), graph.caps[side, graph.times])
        proven = widened(problem, graph.values[side], needed)
        sides.append((problem.start_weights * proven[: len(problem.starts)]).sum().high)
    return sides


def holds(outer: Span, inner: Span) -> Array:
    return ((outer.low <= inner.low) & (inner.high <= outer.high)).all(axis=-1)


def holds_strictly(outer: Span, inner: Span) -> Array:
    above = (outer.low < inner.low) | (outer.low == -INF)
    return (above & ((inner.high < outer.high) | (outer.high == INF))).all(axis=-1)


def centres(boxes: Span) -> Array:
    low, high = np.asarray(boxes.low, np.float64), np.asarray(boxes.high, np.float64)
    return np.nan_to_num(low + (high - low) / 2)


class Step:
    """The inputs of a step are the state and the action. Its outputs are the next state and then the reward."""

    def __init__(self, problem: Problem) -> None:
        record = problem.record["step"]
        self.dims = problem.state_dims
        self.slopes = limits(record, "slopes", self.dims + 1, self.dims + problem.action_dims)
        self.norms = floats(record, "norms", self.dims + 1, 2, least=0)
        self.periods = floats(record, "periods", self.dims, least=DOUBLE.tiny, most=INF)
        self.periodic = np.flatnonzero(self.periods < INF)
        self.domain, self.within, self.alive = (limits(record, x, self.dims) for x in ("domain", "within", "alive"))
        endless = holds(self.alive, Span(-INF, INF))
        require(problem.record["may_terminate"] or endless, "episodes end outside a box, though none can")
        require(holds(self.domain[self.periodic], Span(-INF, INF)), "a periodic coordinate has an edge")
        spanned = abs(self.within.width() - self.periods).high <= TOLERANCE * self.periods
        require(spanned, "a periodic coordinate must stay within one period")
        problem.assume(f"each output of a step, the reward last, has {shown(record, 'slopes', 'norms', 'periods')}")
        problem.assume(f"those hold on the {shown(record, 'domain')}, and states stay {shown(record, 'within')}")
        problem.assume(f"an episode ends when it leaves the box {shown(record, 'alive')}")

        causes = zip(log_errors(problem, "noise"), log_errors(problem, "rounding"), strict=True)
        reward_error, self.input_error, next_error = (Span(-x, x) + Span(-y, y) for x, y in causes)
        self.inputs = np.hstack([problem.states, problem.actions])
        reached = next_error + problem.next_states
        # A row outside the domain says nothing, and one that ends at an edge may have been stopped there.
        inside = holds(self.domain, self.input_error[:, : self.dims] + problem.states)
        moved = inside & holds_strictly(self.domain, reached) & (floats(record, "stand_ins", problem.rows) == 0)
        self.usable = [moved] * self.dims + [inside]
        # A step is taken to be less than half a period.
        moves = (problem.next_states - problem.states).T
        self.outputs = [reached[:, axis] - whole_periods(moves[axis], x) for axis, x in enumerate(self.periods)]
        self.outputs.append(reward_error + problem.rewards)

    def from_rows(self, output: int, rows: Array, boxes: Span) -> Span:
        """Limits on one output over boxes of inputs, each from one row."""
        value = self.outputs[output][rows]
        offsets = boxes - self.inputs[rows] + self.input_error
        columns = [offsets[:, axis] for axis in range(self.inputs.shape[1])]
        for axis in self.periodic:
            shift = whole_periods(centres(columns[axis]), self.periods[axis])
            columns[axis] -= shift
            value += shift if axis == output else 0
        return value + self.change(output, columns) + Span(-INF, INF) * ~self.usable[output][rows]

    def change(self, output: int, offsets: list[Span]) -> Span:
        """A label has infinite slopes, so a row says nothing of another label."""
        total = sum((self.slopes[output, axis] * offset for axis, offset in enumerate(offsets)), Span(0))
        for constant, block in zip(self.norms[output], (offsets[: self.dims], offsets[self.dims :]), strict=True):
            total += norm(block, 2) * Span(-constant, constant) if constant else 0
        return total

    def wrapped(self, pieces: Span) -> tuple[Span, Array]:
        """The copies of boxes, by whole periods, that meet the period in which states are given; and their origins."""
        sources = np.arange(len(pieces.low))
        for axis in self.periodic:
            period = Span(self.periods[axis]).high
            first = self.within.low[axis]
            whole = pieces[:, axis].width().high >= period
            turns = (np.where(whole, first, pieces.low[:, axis]) - first) // period
            copies = np.repeat(np.arange(len(turns)), 4)
            extra = np.tile([-1, 0, 1, 2], len(turns))
            moved = pieces[copies, axis] - (Span(turns[copies]) + extra) * period + Span(-INF, INF) * whole[copies]
            meets = (moved.high >= first) & (moved.low <= (Span(first) + period).high)
            kept = np.flatnonzero(np.where(whole[copies], extra == 0, meets))
            require(len(kept) * self.dims <= MOST_CORNERS, "its steps fall into more pieces than the limit")
            pieces, sources = pieces[copies[kept]], sources[copies[kept]]
            pieces.low[:, axis], pieces.high[:, axis] = moved[kept].ends
        return pieces.clip(self.within.low, self.within.high), sources


class Graph:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.step = Step(problem)
        self.record = record = problem.record["graph"]
        dims = problem.state_dims
        self.nodes = limits(record, "nodes", None, dims)
        count = len(self.nodes.low)
        self.times = indices(record, "times", count, stop=problem.steps)
        self.values = Span(floats(record, "values", 2, count, most=INF)).high
        self.caps = np.stack([problem.ranges.top(sign) for sign in SIGNS])
        self.axes = indices(record, "axes", None, stop=dims)
        self.positions = Span(floats(record, "positions", len(self.axes), least=-INF, most=INF)).high
        self.children = indices(record, "children", len(self.axes), 2, stop=len(self.axes), least=-count)
        require((self.children < 0) | (self.children > np.arange(len(self.axes))[:, None]), "the cuts form a loop")
        self.owners = indices(record, "owners", None, stop=count)
        self.actions = limits(record, "actions", len(self.owners), problem.action_dims)
        self.chances = limits(record, "chances", len(self.owners)).clip(0, 1)
        self.rows = indices(record, "rows", len(self.owners), 2, dims + 1, stop=problem.rows)
        self.entries = indices(record, "entries", len(self.owners), stop=len(self.axes), least=-count)
        self.acts = np.bincount(self.owners, minlength=count) > 0
        totals = self.chances.sum(self.owners, count)[self.acts]
        require((totals.low <= 1 + 1e-5) & (totals.high >= 1 - 1e-5), "a node's chances cannot add up to 1")
        first = np.arange(len(problem.starts))
        require(holds(self.nodes[first], Span(problem.starts)) & (self.times[first] == 0), "it misses the starts")
        require(holds(self.step.domain, self.nodes[self.acts]), "a step begins outside the domain")
        # Any other state in the graph is the end of a step, which keeps off the edges.
        require(holds_strictly(self.step.domain, self.nodes[first[self.acts[first]]]), "a step begins on an edge")
        problem.trusted.add("that the recorded boxes of actions and chances hold all that the policy does in a node")
        self.known_rewards = floats(record, "known_rewards", len(self.owners)) if "known_rewards" in record else None

    def returns(self) -> Array:
        """Upper bounds (2, branches) on each side's reward + γ · what follows."""
        returns = []
        for part in batches(len(self.owners)):
            images, rewards = self.outcomes(part)
            ahead = Span(self.following(part, images))
            returns.append((ahead * self.problem.gamma + np.stack([rewards.top(sign) for sign in SIGNS])).high)
        return np.hstack(returns)

    def outcomes(self, part: slice) -> tuple[Span, Span]:
        """The next states and the rewards of some branches."""
        boxes = joined(np.hstack, [self.nodes[self.owners[part]], self.actions[part]])
        outputs = []
        for output, chosen in enumerate(self.rows[part].T):
            above, below = (self.step.from_rows(output, rows, boxes) for rows in chosen)
            outputs.append(Span(below.low, above.high))
        images = joined(np.column_stack, outputs[:-1])
        rewards = outputs[-1].meet(self.problem.reward_range)
        require(images.low <= images.high, "the log refutes the slopes")
        if self.known_rewards is not None:
            self.problem.trusted.add("the recorded rewards that a user's function gave")
            offsets = [(boxes - centres(boxes))[:, axis] for axis in range(boxes.low.shape[1])]
            rewards = rewards.meet(self.step.change(-1, offsets) + self.known_rewards[part])
        return images, rewards

    def following(self, part: slice, images: Span) -> Array:
        """The most that can follow: a successor's value, 0 at an end, or the cap where a next state is lost."""
        alive = self.step.alive
        times = self.times[self.owners[part]] + bool(self.problem.horizon)
        at_edge = ~holds_strictly(self.step.domain, images)
        edges_end_it = holds_strictly(self.step.domain, alive)
        may_end = at_edge & edges_end_it
        lost = at_edge & ~edges_end_it
        pieces, sources = self.step.wrapped(images)
        may_end[sources[~holds_strictly(alive, pieces)]] = True
        pieces = pieces.meet(alive)
        going_on = (pieces.low <= pieces.high).all(axis=1) & ~lost[sources]
        best = Span(np.where([may_end, may_end], 0, -INF)).high
        for piece, source, node in self.descend(pieces[going_on], sources[going_on], self.entries[part]):
            held = holds(self.nodes[node], piece) & (self.times[node] == times[source])
            lost[source[~held]] = True
            np.maximum.at(best.T, source[held], self.values.T[node[held]])
        return np.maximum(best, np.where(lost, self.caps[:, times], -INF))

    def descend(self, pieces: Span, sources: Array, entries: Array) -> Iterator[tuple[Span, Array, Array]]:
        """Split boxes at the cuts until they reach nodes. A place p ≥ 0 is a cut, and any other is the node ~p."""
        places = entries[sources]
        while len(places):
            require(pieces.low.size <= MOST_CORNERS, "its steps fall into more pieces than the limit")
            yield pieces[places < 0], sources[places < 0], ~places[places < 0]
            pieces, sources, cuts = pieces[places >= 0], sources[places >= 0], places[places >= 0]
            across = pieces[np.arange(len(cuts)), self.axes[cuts]]
            above = across.high > self.positions[cuts]
            ways, parts = np.nonzero([(across.low < self.positions[cuts]) | ~above, above])
            pieces, sources, cuts = pieces[parts], sources[parts], cuts[parts]
            at = np.arange(len(cuts)), self.axes[cuts]
            half = Span(np.where(ways, self.positions[cuts], -INF), np.where(ways, INF, self.positions[cuts]))
            pieces.low[at], pieces.high[at] = pieces[at].meet(half).ends
            places = self.children[cuts, ways]


# 10. Other costs: those that a user's function gave, and those that follow from the constants of a system.


class Recorded(Condition):
    claim = "rises by at most the recorded costs"

    def __init__(self, layer: Layer, record: Record) -> None:
        super().__init__(layer, record)
        self.pairs = np.append(indices(record, "pairs", None, stop=self.count**2), self.count**2)
        self.costs = np.append(floats(record, "costs", len(self.pairs) - 1, most=INF), INF)

    def cost(self, above: Array, below: Array, centres: Array) -> Array:
        wanted = above * self.count + below
        found = np.searchsorted(self.pairs, wanted)
        return np.where(self.pairs[found] == wanted, self.costs[found], INF)


class System(Metric):
    """The dynamics f and the reward ρ have constants for state and action, and the policy has L. One step opens a gap
    between two runs, each later one multiplies it by K = f_s + f_a L, and rewards differ by ρ_s + ρ_a L times it."""

    def read_modulus(self) -> str:
        problem = self.layer.problem
        require(not problem.record["may_terminate"], "system constants need episodes that never terminate")
        # L is Euclidean, so the other constants must be too. Labels will do if the policy never changes them.
        of_states, of_actions = np.split(self.weights, [problem.state_dims])
        apart = self.split == problem.state_dims and (of_actions == 1).all()
        labelled = problem.policy_slope == 0 and (of_actions == INF).all()
        plain = self.order == 2 and not self.record.keys() & {"features", "factors", "periods"}
        require(plain and (of_states == 1).all() and (apart or labelled), "system constants need Euclidean norms")
        self.dynamics, self.reward = (Span(floats(self.record, name, 2, least=0)) for name in ("dynamics", "reward"))
        self.ratio = (self.dynamics[0] + self.dynamics[1] * problem.policy_slope) * problem.gamma
        self.paying = self.reward[0] + self.reward[1] * problem.policy_slope
        if problem.horizon:
            steps, _ = geometric(self.ratio, np.array(problem.horizon - 1 - self.layer.time))
        else:
            steps = Span(1) / (Span(1) - self.ratio) if self.ratio.high < 1 else Span(INF)
        self.slopes = (self.reward + self.dynamics * problem.gamma * (self.paying * steps)).high
        self.curved = not problem.horizon and self.slopes.max() == INF
        return f"comes from a Lipschitz system with {shown(self.record, 'dynamics', 'reward')}"

    def modulus(self, first: Span, second: Span) -> Span:
        """If γK ≥ 1, the differences have no sum. But after some steps, the rewards' range limits them instead."""
        if not self.curved:
            return super().modulus(first, second)
        problem = self.layer.problem
        width = problem.reward_range.width()
        now, gap = (first * each[0] + second * each[1] for each in (self.reward, self.dynamics))
        soon = self.paying * gap
        # Any number of steps is valid, so this rounding does not matter.
        logs = [np.log(np.asarray(x, np.float64)) for x in (width.high, soon.high, self.ratio.high, problem.gamma)]
        steps = np.nan_to_num(np.ceil((logs[0] - logs[1]) / (logs[2] - logs[3])), posinf=0).clip(0, MOST_STEPS)
        growing, _ = geometric(self.ratio, steps.astype(np.intp))
        _, discount = geometric(Span(problem.gamma), steps.astype(np.intp))
        later = soon * growing + width * discount * problem.length * (soon.high > 0)
        return now.clip(most=width.high) + later * problem.gamma


def geometric(ratio: Span, steps: Array) -> tuple[Span, Span]:
    """Upper bounds on Σ_{t < steps} ratio^t and on ratio^steps, by doubling."""
    total, power = Span(0), Span(1)
    for bit in reversed(range(int(steps.max(initial=0)).bit_length())):
        total, power = total + total * power, power * power
        odd = steps >> bit & 1
        total = Span((total + power * odd).high)
        power = Span(np.where(odd, (power * ratio).high, power.high))
    return total, power


# 11. Slack. A logged or recorded point can stand for another: the log has errors, and a random policy is spread around
# its recorded actions. Every modulus is concave, so Q's mean change is at most the modulus of the mean lengths.


class Move(NamedTuple):
    """Limits (j, d) on the mean size, root mean square and largest size of an offset; their rows repeat in turn."""

    mean: Array
    rms: Array
    reach: Array
    turn: Array = 0  # The length of a further offset of the action.
    centred: bool = False


def row_slack(layer: Layer, ahead: Layer) -> Span:
    noise = stated(layer, "noise_slack", error_slack(layer, ahead, "noise"), layer.problem.rows)
    rounding = stated(layer, "rounding_slack", error_slack(layer, ahead, "rounding"))
    return noise + rounding + log_errors(layer.problem, "noise")[0] + log_errors(layer.problem, "rounding")[0]


def start_slack(layer: Layer) -> Span:
    return stated(layer, "start_slack", (layer.problem.start_weights * spread_slack(layer, layer.starts)).sum())


def stated(layer: Layer, name: str, derived: Span, *shape: int) -> Span:
    """What is `derived`, unless the file asks for trust in another value."""
    if name not in layer.record:
        return derived
    layer.problem.trusted.add(f"the recorded {name}, which does not follow from the recorded class")
    return Span(floats(layer.record, name, *shape, least=0, most=INF))


def error_slack(layer: Layer, ahead: Layer, cause: str) -> Span:
    """How far errors in states and actions can move each row. The policy's spread counts as noise."""
    _, pair, next_state = log_errors(layer.problem, cause)
    here = Span(variation(layer, np.arange(layer.problem.rows), Move(pair, pair, pair)) if pair.any() else 0)
    later = spread_slack(ahead, ahead.arrivals) if cause == "noise" else Span(0)
    if next_state.any():
        move = state_move(layer.problem, next_state, norm([Span(each) for each in next_state], 2))
        later += ahead.arrivals.mean(variation(ahead, ahead.arrivals.at, move))
    return here + later * layer.problem.gamma


def spread_slack(layer: Layer, queries: Queries) -> Span:
    """How far the mean of Q over each state's queries can be from its mean under the policy."""
    if "spread" not in queries.record:
        return Span(0)
    mean, rms, reach = floats(queries.record, "spread", 3, None, layer.points.shape[1], least=0, most=INF)
    require(len(mean), "a spread is empty")
    share = floats(queries.record, "share", least=0)
    layer.problem.trusted.add(f"the recorded spread of the policy around those actions, with share {share}")
    return queries.mean(variation(layer, queries.at, Move(mean, rms, reach, 0, queries.record["centred"]))) * share


def state_move(problem: Problem, offset: Array, length: Span) -> Move:
    """An offset of the state, with the action's answer to `length`. A random action's is bounded only in mean."""
    moved = np.append(offset, np.zeros(problem.action_dims))[None]
    reach = moved if problem.record["policy_deterministic"] else moved + INF
    return Move(moved, moved, reach, (length * problem.policy_slope).high)


def variation(layer: Layer, at: Array, move: Move) -> Array:
    """Upper bounds on the mean change of Q from the points `at`, by the best condition or by the range."""
    options = (variation_by(each, at, move).high for each in layer.conditions)
    return reduce(np.minimum, options, np.full(len(at), layer.range.width().high))


def variation_by(condition: Condition, at: Array, move: Move) -> Span:
    record = condition.record
    if isinstance(condition, Tangent) and move.centred:
        # A tangent does not change, on average, over an offset of mean 0.
        length = norm([Span(each) * weight for each, weight in zip(move.rms.T, condition.weights, strict=True)], 2)
        change = np.where(length.high < INF, (length * length * abs(condition.bends)).high, INF)
    elif isinstance(condition, Metric) and "features" not in record:
        if condition.local:
            rows = np.arange(len(at)) % len(move.mean)
            move = Move(move.mean[rows], move.rms[rows], move.reach[rows], move.turn)
        farthest = move._replace(mean=move.reach, rms=move.reach)
        change = condition.change(mean_lengths(condition, move), mean_lengths(condition, farthest), at)
    else:
        return Span(INF)
    total = Span(np.resize(change, len(at)))
    if "baseline" not in record:
        return total
    terms = record["baseline_slopes"]
    plain = not any(term.keys() & {"baseline", "factors", "exponent"} for term in terms)
    require(plain and len(terms) <= MOST_CONDITIONS, "a baseline can have only a few terms, with plain slopes")
    for term in (Metric(condition.layer, each) for each in terms):
        condition.layer.problem.assume(f"a term of the baseline {term.claim}", condition.layer.time)
        total += variation_by(term, at, move)
    return total if terms else Span(INF)


def mean_lengths(metric: Metric, move: Move) -> list[Span]:
    """The mean gives the 1-norm's, which no other norm exceeds; the root mean square the 2-norm's, and so on."""
    options = [
        metric.lengths([Span(each) for each in np.minimum(offsets, metric.periods / 2).T], order)
        for order, offsets in ((1, move.mean), (2, move.rms), (INF, move.reach))
        if order <= metric.order
    ]
    lengths = [Span(reduce(np.minimum, (each[part].high for each in options))) for part in (0, 1)]
    state_dims = metric.layer.problem.state_dims
    turn = norm([Span(each) for each in metric.weights[state_dims:]], 2 if metric.order == 1 else INF) * move.turn
    # A sure offset of the state alone is at right angles to the action's.
    square = np.isfinite(move.reach).all() and not move.mean[:, state_dims:].any()
    part = int(metric.split < len(metric.weights))
    lengths[part] = norm([lengths[part], turn], metric.order if square else 1)
    return lengths


# 12. Populations. The starts are draws from one, whose mean return is wanted.


def for_population(problem: Problem, proven: Span) -> Span:
    """Hoeffding's inequality, for a weighted mean over the starts."""
    risk = floats(problem.record, "population_risk", least=0, most=1)
    problem.risk += float(risk)
    problem.assume("the initial states are independent draws")
    squares = (problem.start_weights * problem.start_weights).sum()
    margin = problem.ranges[0].width() * (log(Span(2) / risk) * squares / 2) ** 0.5
    return (proven + Span(-1, 1) * margin).meet(problem.ranges[0])


if __name__ == "__main__":
    sys.exit(main())

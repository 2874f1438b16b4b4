"""Check a proof that `Bounds.save` wrote: python -m lipopt.check FILE [--exact].

This file needs only NumPy, and runs when copied out alone. It shares no code with the solvers, and searches for
nothing. Read parts 1 to 3, and then the part for the file's kind of proof; each begins with its argument.

    1. Numbers    2. The file    3. The problem    4. Classes for Q
    5. Choices    6. Duals       7. Random systems    8. Reachable sets    9. The verdict

A *side* is an upper bound on sign · J, where J is the return: sign is −1 for the lower end and +1 for the upper.
"""

import argparse
import decimal
import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

Array = Any
Record = dict[str, Any]

VERSION = 1
MOST_BYTES = 2**31
MOST_HEADER_BYTES = 2**24
MOST_STEPS = 100_000
MOST_CONDITIONS = 32
# The coordinates of all the pieces that one batch of steps may fall into.
MOST_CORNERS = 2**24
# The solvers' own: a claim may be narrower than what is derived here by this part of its size.
TOLERANCE = 1e-6
# Arrays of this length stay in the processor's cache.
BATCH = 8192
SIGNS = (-1, 1)
INF = math.inf
DETERMINISTIC = "the system is deterministic, and the log is exact but for any errors listed here"


class RefusedError(Exception):
    """The file proves nothing."""


def require(holds: Array, fault: str) -> None:
    if not np.all(holds):
        raise RefusedError(fault)


# 1. Numbers. Each is an interval that holds the true value: of doubles rounded outward, or of exact fractions.

EXACT = ContextVar("exact", default=False)
DOUBLE = np.finfo(np.float64)
as_fractions = np.frompyfunc(lambda x: x if isinstance(x, float) and math.isinf(x) else Fraction(x), 1, 1)


def number(x: Array) -> Array:
    return np.asarray(as_fractions(x), object) if EXACT.get() else np.asarray(x, np.float64)


def up(x: Array, units: float = 1) -> Array:
    """`x`, raised by so many units in its last place. What is not a number, such as ∞ − ∞, becomes ∞."""
    if EXACT.get():
        return np.where(x != x, INF, x)
    x = np.maximum(x, DOUBLE.min)
    return np.fmin(x + np.abs(x) * (units * DOUBLE.eps), INF)


class Span:
    """Intervals [low, high], with arithmetic in which 0 · ∞ = 0."""

    __array_ufunc__ = None

    def __init__(self, low: Array, high: Array = None) -> None:
        self.low = number(low)
        self.high = self.low if high is None else number(high)

    @staticmethod
    def of(x: Any) -> "Span":
        return x if isinstance(x, Span) else Span(x)

    @staticmethod
    def around(low: Array, high: Array, units: float = 1) -> "Span":
        return Span(-up(-low, units), up(high, units))

    def ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def each(self, rising: Callable[[Array], Array]) -> "Span":
        """The image under a function that never falls and never rounds."""
        return Span(*map(rising, self.ends()))

    def __getitem__(self, index: Any) -> "Span":
        return self.each(lambda end: end[index])

    def clip(self, least: Array = -INF, most: Array = INF) -> "Span":
        return self.each(lambda end: np.minimum(np.maximum(end, least), most))

    def __neg__(self) -> "Span":
        return Span(*(-end for end in reversed(self.ends())))

    def __abs__(self) -> "Span":
        return Span(np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high))

    def __add__(self, other: Any) -> "Span":
        other = Span.of(other)
        return Span.around(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Any) -> "Span":
        return self + -Span.of(other)

    def __mul__(self, other: Any) -> "Span":
        lows, highs = [], []
        for x in self.ends():
            for y in Span.of(other).ends():
                zero = np.asarray((x == 0) | (y == 0))
                product = np.where(zero, 0, x * y)
                underflow = 0 if EXACT.get() else DOUBLE.tiny * ~zero
                lows.append(np.where(product != product, -INF, product - underflow))
                highs.append(np.where(product != product, INF, product + underflow))
        return Span.around(reduce(np.minimum, lows), reduce(np.maximum, highs))

    def __truediv__(self, other: Any) -> "Span":
        other = Span.of(other)
        require(other.low > 0, "it divides by a number that is not positive")
        return self * Span.around(1 / other.high, 1 / other.low, 4)

    def sum(self, groups: Array = None, count: int = 1) -> "Span":
        """The sum of all, or of each of `count` groups. Adding n doubles errs by less than n ε Σ|x|."""
        if groups is None:
            return self.sum(np.zeros(len(self.low), np.intp))[0]
        sums = []
        for end in (-self.low, self.high):
            total = number(np.zeros(count))
            np.add.at(total, groups, end)
            if not EXACT.get():
                total += np.bincount(groups, minlength=count) * DOUBLE.eps * np.bincount(groups, np.abs(end), count)
            sums.append(total)
        return Span.around(-sums[0], sums[1])

    def irrational(self, rising: Callable[[Array], Array]) -> "Span":
        """A root, power or logarithm. The platform's is taken to be right to 8 units; exact mode takes 50 digits."""
        if not EXACT.get():
            return Span.around(rising(self.low), rising(self.high), 8)

        def enclosed(x: Fraction, sign: int) -> Fraction | float:
            if x == INF:
                return INF
            with decimal.localcontext(decimal.Context(50)):
                y = Fraction(rising(decimal.Decimal(x.numerator) / x.denominator))
            return y + sign * abs(y) / 10**40

        return Span(np.frompyfunc(enclosed, 2, 1)(self.low, -1), np.frompyfunc(enclosed, 2, 1)(self.high, 1))

    def __pow__(self, exponent: float) -> "Span":
        return self.clip(0).irrational(lambda x: x ** (decimal.Decimal(exponent) if EXACT.get() else exponent))

    def log(self) -> "Span":
        """The logarithm of the larger of this and 2, which keeps its error relative."""
        return self.clip(2).irrational(lambda x: x.ln() if EXACT.get() else np.log(x))


def norm(parts: list[Span], order: float) -> Span:
    """The 1-, 2- or ∞-norm of a list of coordinates."""
    if order == 2 and len(parts) > 1:
        return sum((part * part for part in parts[1:]), parts[0] * parts[0]) ** 0.5
    sizes = [abs(part) for part in parts] or [Span(0)]
    if order == INF:
        return Span(reduce(np.maximum, (x.low for x in sizes)), reduce(np.maximum, (x.high for x in sizes)))
    return sum(sizes[1:], sizes[0])


def signed(span: Span, sign: int) -> Span:
    return span if sign > 0 else -span


# 2. The file: a line with the version, length and hash of the rest; a line of JSON; and then its arrays, uncompressed.


def read(path: str | os.PathLike[str]) -> Record:
    with open(path, "rb") as file:
        first = file.readline(200)
        version = re.match(rb"lipopt-proof (\d+) ", first)
        if version is None:
            raise RefusedError("it is not a lipopt proof. If it is compressed or in an archive, unpack it first")
        newer = f"its format is version {int(version[1])}, and this checker reads version {VERSION}. Upgrade lipopt"
        require(int(version[1]) == VERSION, newer)
        stated = re.fullmatch(rb"lipopt-proof \d+ (\d+) ([0-9a-f]{64})\n", first)
        if stated is None:
            raise RefusedError("its first line is truncated or altered")
        size = os.fstat(file.fileno()).st_size - len(first)
        require(max(size, int(stated[1])) <= MOST_BYTES, f"it is larger than the limit of {MOST_BYTES:,} bytes")
        require(size == int(stated[1]), f"it is truncated or altered: {size:,} bytes follow, not {int(stated[1]):,}")
        body = file.read(size)
    require(hashlib.sha256(body).hexdigest() == stated[2].decode(), "it was altered: its hash does not match")
    start = body.find(b"\n", 0, MOST_HEADER_BYTES) + 1
    require(start, f"its header is larger than the limit of {MOST_HEADER_BYTES:,} bytes")

    def with_arrays(entry: Record) -> Any:
        if "dtype" not in entry:
            return entry
        shape = entry["shape"]
        require(entry["dtype"] in ("<f8", "<i8", "<i4", "|i1"), "an array is not of numbers")
        fits = all(type(each) is int and 0 <= each <= size for each in (*shape, entry["offset"]))
        require(fits and math.prod(shape) <= size, "an array is larger than the file")
        return np.frombuffer(body, entry["dtype"], math.prod(shape), start + entry["offset"]).reshape(shape)

    record: Record = json.loads(body[:start], object_hook=with_arrays)
    return record


def shaped(array: Array, name: str, shape: tuple[int | None, ...]) -> Array:
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    require(fits, f"{name} has the wrong shape")
    return array


def floats(record: Record, name: str, *shape: int | None, least: float = DOUBLE.min, most: float = DOUBLE.max) -> Array:
    """A field of this shape, finite unless `least` or `most` says otherwise. None stands for any length."""
    require(not isinstance(record[name], list) or all(map(np.isscalar, record[name])), f"{name} is a nested list")
    array = shaped(np.asarray(record[name], np.float64), name, shape)
    require((least <= array) & (array <= most), f"{name} is out of range")
    return array


def indices(record: Record, name: str, *shape: int | None, stop: int, least: int = 0) -> Array:
    require(isinstance(record[name], np.ndarray) and record[name].dtype.kind in "ib", f"{name} is not whole numbers")
    array = shaped(record[name], name, shape).astype(np.intp)
    require((least <= array) & (array < stop), f"{name} is out of range")
    return array


def limits(record: Record, name: str, *shape: int | None) -> Span:
    """A field that holds lower and then upper limits, which can be infinite."""
    low, high = floats(record, name, 2, *shape, least=-INF, most=INF)
    require((low <= high) & (low < INF) & (high > -INF), f"nothing lies within {name}")
    return Span(low, high)


def shown(record: Record, *names: str) -> str:
    """Numeric fields, as text."""
    return ", ".join(f"{name} {np.asarray(record[name], np.float64).tolist()}" for name in names)


# 3. The problem: the log, the starts, and the range of returns that follows from the ranges that are assumed.


class Errors(NamedTuple):
    """The largest error in each column of the log."""

    reward: Array
    state: Array
    action: Array
    next_state: Array


class Problem:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.assumed: dict[str, list[int]] = {"the state is Markov": []}
        self.trusted = ["that the log is genuine: compare its hash with your own"]
        self.read_log(record["log"])
        self.horizon: int = record["horizon"] or 0
        require(type(self.horizon) is int and 0 <= self.horizon <= MOST_STEPS, "the horizon is out of range")
        self.gamma = float(floats(record, "gamma", least=0, most=1))
        require(self.horizon or self.gamma < 1, "an endless return needs a discount")
        self.length = Span(self.horizon) if self.horizon else Span(1) / (Span(1) - self.gamma)
        self.starts = floats(record, "starts", None, self.state_dims)
        weights = Span(floats(record, "start_weights", len(self.starts), least=0))
        self.start_weights = weights / weights.sum()
        self.policy_slope = floats(record, "policy_lipschitz", least=0, most=INF)
        self.noise = self.errors("noise")
        self.rounding = self.errors("rounding")
        self.may_terminate = bool(record["may_terminate"])
        require(self.may_terminate or not self.terminated.any(), "a row is terminated, though none can be")
        self.reward_range = limits(record, "reward_range")
        self.ranges = self.return_ranges()
        self.assume(shown(record, "reward_range", "value_range", "policy_lipschitz"))
        self.assume(f"the policy is {'deterministic' if record['policy_deterministic'] else 'random'}")
        if record["estimated"]:
            self.trust("the class, which was estimated from a log, so that the interval is an estimate too")
        self.assume(f"episodes {'can' if self.may_terminate else 'never'} terminate")

    def read_log(self, log: Record) -> None:
        self.states = floats(log, "states", None, None)
        self.rows, self.state_dims = self.states.shape
        self.actions = floats(log, "actions", self.rows, None)
        require(self.states.size, "the log is empty")
        self.rewards = floats(log, "rewards", self.rows)
        self.next_states = floats(log, "next_states", self.rows, self.state_dims)
        self.terminated = indices(log, "terminated", self.rows, stop=2) == 1
        self.largest_reward = float(np.abs(self.rewards).max())
        self.log_hash = log_hash(self.states, self.actions, self.rewards, self.next_states, self.terminated)
        require(self.log_hash == log["sha256"], "the log does not match its hash")

    def errors(self, name: str) -> Errors:
        shapes = (), (self.state_dims,), (self.actions.shape[1],), (self.state_dims,)
        given = self.record[name]
        errors = Errors(*(floats(given, key, *s, least=0) for key, s in zip(Errors._fields, shapes, strict=True)))
        if any(map(np.any, errors)):
            self.assume(f"the log's {name} is at most: {shown(given, *Errors._fields)}")
        return errors

    def return_ranges(self) -> list[Span]:
        """The range of the return from each step on. The last is that of what follows the horizon."""
        values = limits(self.record, "value_range")
        ranges = [Span(0) if self.horizon else self.reward_range * self.length]
        for _ in range(self.horizon or 1):
            ranges.append(self.reward_range + self.or_ended(ranges[-1]) * self.gamma)
        clipped = [Span(max(each.low, values.low), min(each.high, values.high)) for each in ranges[:0:-1]]
        require([each.low <= each.high for each in clipped], "no return lies in both ranges")
        return [*clipped, Span(0) if self.horizon else clipped[0]]

    def or_ended(self, values: Span) -> Span:
        return Span(min(values.low, 0), max(values.high, 0)) if self.may_terminate else values

    def assume(self, text: str, *steps: int) -> None:
        self.assumed.setdefault(text, []).extend(steps)

    def trust(self, text: str) -> None:
        if text not in self.trusted:
            self.trusted.append(text)

    def layers(self) -> Iterator["Layer"]:
        """One Q function for each step, from the last to the first, or just one if there is no horizon."""
        require(len(self.record["layers"]) == (self.horizon or 1), "it needs one layer for each step")
        ahead = None
        for time in reversed(range(self.horizon or 1)):
            layer = Layer(self, time, ahead)
            yield layer
            # A chain of layers would keep them all in memory.
            layer.ahead = None
            ahead = layer


def log_hash(states: Array, actions: Array, rewards: Array, next_states: Array, terminated: Array) -> str:
    digest = hashlib.sha256(f"{len(states)} {states.shape[1]} {actions.shape[1]}\n".encode())
    for column in (states, actions, rewards, next_states, terminated):
        digest.update(np.ascontiguousarray(column, "<f8").data)
    return digest.hexdigest()


# 4. Classes for Q. Row i says that Q(x_i) = r_i + γ Σ_k P_ik Q'(z_k) ± slack_i, where the *queries* z_k are the
# policy's actions at its next state. The class limits Q(z) − Q(x), and so also how far errors can move a row.


class Move(NamedTuple):
    """Limits (k, d) on the mean size, root mean square and largest size of an offset; and a further action offset."""

    mean: Array
    rms: Array
    reach: Array
    turn: Array = 0
    centred: bool = False


class Queries:
    """The policy's recorded actions at those `states` that need one. They are a layer's points from `first` on."""

    def __init__(self, problem: Problem, record: Record, states: Array, needed: Array, first: int) -> None:
        problem.trust("that the recorded actions and their probabilities are the policy's")
        self.count = len(states)
        self.owners = indices(record, "owners", None, stop=self.count)
        sizes = np.bincount(self.owners, minlength=self.count)
        require((sizes > 0) == needed, "the policy must act at every state that is not terminal, and at no other")
        actions = floats(record, "actions", len(self.owners), problem.actions.shape[1])
        require(8 * len(actions) * states.shape[1] <= MOST_BYTES, "its queries are larger than the limit")
        self.points = np.hstack([states.take(self.owners, axis=0), actions])
        self.at = first + np.arange(len(self.owners))
        self.chances = None
        if sizes.max() > 1:
            weights = Span(floats(record, "weights", len(self.owners), least=0))
            self.chances = weights / weights.sum(self.owners, self.count)[self.owners]
        self.spread = None
        if "spread" in record:
            mean, rms, reach = floats(record, "spread", 3, None, self.points.shape[1], least=0, most=INF)
            require(len(mean), "a spread is empty")
            self.spread = Move(mean, rms, reach, centred=bool(record.get("centred")))
            self.share = floats(record, "share", least=0)
            problem.trust(f"the recorded spread of the policy around those actions, with {shown(record, 'share')}")

    def weighted(self, values: Span) -> Span:
        return values if self.chances is None else values * self.chances

    def mean(self, values: Array) -> Span:
        return self.weighted(Span(values)).sum(self.owners, self.count)


class Condition:
    """What the class says of f = Q − baseline, at the points of one layer."""

    def __init__(self, layer: "Layer", record: Record) -> None:
        self.problem, self.record = layer.problem, record
        self.count = len(layer.points)
        self.coordinates = layer.points
        for name in ("baseline", "features", "factors", "costs"):
            if name in record:
                self.problem.trust(f"the recorded {name} that a user's function gave")
        self.baseline = Span(floats(record, "baseline", self.count)) if "baseline" in record else None
        subject = "Q" if self.baseline is None else "Q less a baseline"
        partners = record["baseline_slopes"] if "baseline" in record else []
        plain = all(each["rule"] == "slopes" and "baseline" not in each for each in partners)
        require(plain and len(partners) <= MOST_CONDITIONS, "a baseline can have only a few slopes")
        self.baseline_slopes = [Condition(layer, each) for each in partners]
        if "features" in record:
            self.coordinates = floats(record, "features", self.count, None)
        self.rule = record["rule"]
        require(self.rule in ("recorded", "tangent", "slopes", "holder", "system"), "a class is of no known kind")
        self.claim = f"{subject} {self.read_rule(layer.time)}"
        for each in self.baseline_slopes:
            self.claim += f"; a baseline{each.claim.removeprefix('Q')}"

    def read_rule(self, time: int) -> str:
        """Read the rule's constants, and say what they mean."""
        record, dims = self.record, self.coordinates.shape[1]
        if self.rule == "recorded":
            self.pairs = np.append(indices(record, "pairs", None, stop=self.count**2), self.count**2)
            self.costs = np.append(floats(record, "costs", len(self.pairs) - 1, most=INF), INF)
            return "rises by at most the recorded costs"
        self.weights = floats(record, "weights", dims, least=0, most=INF)
        if self.rule == "tangent":
            self.bends = limits(record, "bends")
            self.steepest = floats(record, "gradient_limit", least=0, most=INF)
            return f"bends from its tangents within {shown(record, 'bends', 'weights', 'gradient_limit')}"
        self.periods = floats(record, "periods", dims, least=DOUBLE.tiny, most=INF)
        self.rising, self.falling = (floats(record, name, dims, least=0) > 0 for name in ("rising", "falling"))
        require(self.periods[self.rising | self.falling] == INF, "a periodic coordinate cannot be monotone")
        self.order = float(record["order"])
        self.split = int(record["split"])
        require(self.order in (1, 2, INF) and self.split in (dims, self.problem.state_dims), "a metric is no norm")
        self.factors = floats(record, "factors", self.count, least=0, most=INF) if "factors" in record else None
        self.radii = floats(record, "radii", self.count, least=0, most=INF) if "factors" in record else None
        names = {"slopes": ["slopes"], "holder": ["constant", "exponent"], "system": ["dynamics", "reward"]}[self.rule]
        if self.rule == "system":
            self.derive_slopes(time)
        elif self.rule == "slopes":
            self.slopes = Span(floats(record, "slopes", 2, least=0, most=INF))
        else:
            self.constant = floats(record, "constant", least=0)
            self.exponent = float(floats(record, "exponent", least=DOUBLE.tiny, most=1))
        metric = ["order", "weights"] + ["split"] * (self.split < dims) + ["periods"] * bool((self.periods < INF).any())
        metric += [name for name in ("rising", "falling") if getattr(self, name).any()]
        kind = {"slopes": "is Lipschitz", "holder": "is Holder", "system": "comes from a Lipschitz system"}[self.rule]
        local = "" if self.factors is None else " locally, times the recorded factors,"
        space = "the recorded features" if "features" in record else "states and actions"
        return f"{kind}{local} with {shown(record, *names)}, on {space} in the norm of {shown(record, *metric)}"

    def derive_slopes(self, time: int) -> None:
        """Q's slopes are ρ + γ f ℓ, where V's is ℓ = (ρ_s + ρ_a L) Σ (γ K)^t, with K = f_s + f_a L."""
        problem = self.problem
        require(not problem.may_terminate, "system constants need episodes that never terminate")
        self.dynamics = Span(floats(self.record, "dynamics", 2, least=0))
        self.reward = Span(floats(self.record, "reward", 2, least=0))
        self.ratio = (self.dynamics[0] + self.dynamics[1] * problem.policy_slope) * problem.gamma
        self.paying = self.reward[0] + self.reward[1] * problem.policy_slope
        if problem.horizon:
            steps = geometric(self.ratio, np.array(problem.horizon - 1 - time))[0]
        else:
            steps = Span(1) / (Span(1) - self.ratio) if self.ratio.high < 1 else Span(INF)
        self.slopes = self.reward + self.dynamics * problem.gamma * (self.paying * steps)
        self.saturates = not problem.horizon and self.slopes.high.max() == INF

    def saturated(self, lengths: list[Span]) -> Span:
        """If γK ≥ 1, two runs drift apart for some steps, and after that their rewards differ by the range at most."""
        gamma = self.problem.gamma
        width = Span(self.problem.reward_range.high) - self.problem.reward_range.low
        now, gap = (each[0] * lengths[0] + each[1] * lengths[1] for each in (self.reward, self.dynamics))
        first = self.paying * gap
        # Any number of steps is valid, so this rounding does not matter.
        logs = [np.log(np.asarray(each.high, np.float64)) for each in (width, first, self.ratio)]
        best = np.ceil((logs[0] - logs[1]) / (logs[2] - math.log(gamma)))
        steps = np.nan_to_num(best, posinf=0).clip(0, MOST_STEPS).astype(np.intp)
        growing = first * geometric(self.ratio, steps)[0]
        tail = width * geometric(Span(gamma), steps)[1] * self.problem.length * (first.high > 0)
        later: Span = (growing + tail) * gamma
        return now.clip(most=width.high) + later

    def lengths(self, offsets: list[Span], order: float) -> list[Span]:
        """The norms of the weighted offsets before and after `split`."""
        parts = [each if weight == 1 else each * weight for each, weight in zip(offsets, self.weights, strict=True)]
        return [norm(parts[: self.split], order), norm(parts[self.split :], order)]

    def modulus(self, lengths: list[Span], heads: Array, farthest: list[Span]) -> Array:
        """The most that f can change over `lengths` from `heads`, by a move that is never beyond `farthest`."""
        if self.rule == "holder":
            cost = (lengths[0] + lengths[1]) ** self.exponent * self.constant
        elif self.rule == "system" and self.saturates:
            cost = self.saturated(lengths)
        else:
            cost = Span(lengths[0].high) * self.slopes.high[0] + Span(lengths[1].high) * self.slopes.high[1]
        applies = np.maximum(lengths[0].high, lengths[1].high) < INF
        if self.factors is not None and self.radii is not None:
            applies = applies & ((farthest[0] + farthest[1]).high <= self.radii[heads]) & (self.factors[heads] < INF)
            cost = cost * self.factors[heads]
        return np.where(applies, cost.high, INF)

    def rise(self, heads: Array, tails: Array, sign: int) -> Array:
        """Upper bounds on sign · (Q(head) − Q(tail))."""
        above, below = (heads, tails)[::sign]
        if self.rule == "recorded":
            wanted = above * self.count + below
            found = np.searchsorted(self.pairs, wanted)
            cost = np.where(self.pairs[found] == wanted, self.costs[found], INF)
        else:
            offsets = []
            for axis, column in enumerate(self.coordinates.T):
                ahead, behind = column[above], column[below]
                offset = Span(ahead) - behind
                if (period := self.periods[axis]) < INF:
                    offset -= Span(np.nan_to_num(np.rint((ahead - behind) / period))) * period
                if self.rising[axis] or self.falling[axis]:
                    offset = offset.clip(0 if self.rising[axis] else -INF, 0 if self.falling[axis] else INF)
                offsets.append(Span(np.maximum(-offset.low, offset.high)))
            lengths = self.lengths(offsets, self.order)
            cost = self.modulus(lengths, heads, lengths)
        return number(cost) if self.baseline is None else (self.baseline[above] - self.baseline[below] + cost).high

    def displaced(self, move: Move) -> list[Span]:
        """Bounds on the mean lengths of a move. The mean gives the 1-norm's, which no other norm exceeds."""
        options = [
            self.lengths([Span(each) for each in np.minimum(offsets, self.periods / 2).T], order)
            for order, offsets in ((1, move.mean), (2, move.rms), (INF, move.reach))
            if order <= self.order
        ]
        lengths = [Span(reduce(np.minimum, (each[part].high for each in options))) for part in (0, 1)]
        weights = [Span(each) for each in self.weights[self.problem.state_dims :]]
        turn = norm(weights, 2 if self.order == 1 else INF) * move.turn
        # A sure offset of the state alone is at right angles to the action's.
        square = np.isfinite(move.reach).all() and not move.mean[:, self.problem.state_dims :].any()
        part = int(self.split < len(self.weights))
        lengths[part] = norm([lengths[part], turn], self.order if square else 1)
        return lengths

    def variation(self, at: Array, move: Move) -> Array:
        """Upper bounds on the mean change of Q from the points `at`. Every modulus here is concave."""
        known = self.baseline is None or self.baseline_slopes
        if self.rule == "recorded" or "features" in self.record or not known:
            return np.full(len(at), INF)
        if self.rule == "tangent":
            # A tangent does not change, on average, over an offset of mean 0.
            length = norm([Span(each) * weight for each, weight in zip(move.rms.T, self.weights, strict=True)], 2)
            bent = np.where(move.centred & (length.high < INF), (length * length * abs(self.bends)).high, INF)
            change = np.resize(bent, len(at))
        elif self.factors is None:
            lengths = self.displaced(move)
            change = np.resize(self.modulus(lengths, at, lengths), len(at))
        else:
            moves = move, Move(move.reach, move.reach, move.reach, move.turn)
            mean, most = ([Span(np.resize(x.high, len(at))) for x in self.displaced(each)] for each in moves)
            change = self.modulus(mean, at, most)
        return sum((Span(each.variation(at, move)) for each in self.baseline_slopes), Span(change)).high


def geometric(ratio: Span, steps: Array) -> tuple[Span, Span]:
    """Upper bounds on Σ_{t < steps} ratio^t and on ratio^steps, by doubling."""
    total, power = Span(0), Span(1)
    for bit in reversed(range(int(steps.max(initial=0)).bit_length())):
        total, power = total + total * power, power * power
        odd = steps >> bit & 1
        total = Span((total + power * odd).high)
        power = Span(np.where(odd, (power * ratio).high, power.high))
    return total, power


class Layer:
    """One Q function. Its points are the rows, the known points, the starts' queries and the next states' queries."""

    def __init__(self, problem: Problem, time: int, ahead: "Layer | None") -> None:
        self.problem, self.time = problem, time
        self.record = record = problem.record["layers"][time]
        self.range = problem.ranges[time]
        self.width = (Span(self.range.high) - self.range.low).high
        blocks = [np.hstack([problem.states, problem.actions])]
        blocks.append(floats(record, "known_points", None, blocks[0].shape[1]))
        self.known = limits(record, "known_limits", len(blocks[1]))
        if len(blocks[1]):
            problem.assume(f"Q is within the recorded limits at {len(blocks[1]):,} known points", time)

        def queries(name: str, states: Array, needed: Array) -> Queries:
            found = Queries(problem, record[name], states, needed, sum(map(len, blocks)))
            blocks.append(found.points)
            return found

        self.starts = None if time else queries("starts", problem.starts, True)
        follows = problem.gamma and (time or not problem.horizon)
        self.arrivals = queries("arrivals", problem.next_states, ~problem.terminated) if follows else None
        self.points = np.concatenate(blocks)
        self.ahead = (ahead if problem.horizon else self) if problem.gamma else None
        require(len(record["conditions"]) <= MOST_CONDITIONS, f"a class has more than {MOST_CONDITIONS} conditions")
        self.conditions = [Condition(self, each) for each in record["conditions"]]
        for condition in self.conditions:
            problem.assume(condition.claim, time)

    def rise(self, heads: Array, tails: Array, sign: int) -> Array:
        """Upper bounds on sign · (Q(head) − Q(tail)), by the best condition."""
        best = number(np.full(len(heads), INF))
        for condition in (each for each in self.conditions if each.rule != "tangent"):
            for part in (slice(first, first + BATCH) for first in range(0, len(heads), BATCH)):
                best[part] = np.minimum(best[part], condition.rise(heads[part], tails[part], sign))
        return best

    def variation(self, at: Array, move: Move) -> Array:
        return reduce(np.minimum, (each.variation(at, move) for each in self.conditions), np.full(len(at), self.width))

    def spread_slack(self, queries: Queries | None) -> Span:
        """How far the mean of Q over each owner's queries can be from its mean under the policy."""
        if queries is None or queries.spread is None:
            return Span(0)
        return queries.mean(self.variation(queries.at, queries.spread)) * Span(queries.share)

    def error_slack(self, errors: Errors) -> Span:
        """How far `errors` in the log can move each row."""
        slack = Span(errors.reward)
        if (here := np.append(errors.state, errors.action)[None]).any():
            slack += self.variation(np.arange(self.problem.rows), Move(here, here, here))
        if self.ahead and (queries := self.ahead.arrivals) and errors.next_state.any():
            move = self.ahead.state_move(errors.next_state, norm([Span(each) for each in errors.next_state], 2))
            slack += queries.mean(self.ahead.variation(queries.at, move)) * self.problem.gamma
        return slack

    def state_move(self, offset: Array, length: Span) -> Move:
        """An offset of the state, with the action's answer to `length`. A random action's is bounded only in mean."""
        moved = np.append(offset, np.zeros(self.problem.actions.shape[1]))[None]
        sure = self.problem.record["policy_deterministic"]
        return Move(moved, moved, moved if sure else moved + INF, (length * self.problem.policy_slope).high)

    def derived(self, name: str) -> Span:
        """One of the three kinds of slack, as the class gives it."""
        if name == "start_slack":
            return (self.problem.start_weights * self.spread_slack(self.starts)).sum()
        if name == "rounding_slack":
            return self.error_slack(self.problem.rounding)
        spread = self.ahead.spread_slack(self.ahead.arrivals) if self.ahead else Span(0)
        return self.error_slack(self.problem.noise) + spread * self.problem.gamma

    def slack(self, name: str, *shape: int) -> Span:
        if name not in self.record:
            return Span(self.derived(name).high)
        stated = floats(self.record, name, *shape, least=0, most=INF)
        self.problem.trust(f"the recorded {name}, which does not follow from the recorded class")
        errors = {"noise_slack": self.problem.noise.reward, "rounding_slack": self.problem.rounding.reward}
        return Span(np.maximum(stated, errors.get(name, 0)))

    def row_slack(self) -> Span:
        return self.slack("noise_slack", self.problem.rows) + self.slack("rounding_slack")


# 5. Choices. Give each query z one row or known point x, or else the top of the range. If q is at least
# r + slack + γ P (q(x) + rise(z, x)) − δ at every row, then Q ≤ q + δ / (1 − γ): look at the row where Q − q is
# largest. With a horizon, q is simply computed from the last step back.


def by_choices(problem: Problem, sign: int) -> Array:
    def values(layer: Layer, queries: Queries, name: str, q: Array) -> Span:
        known = np.append(q, signed(layer.known, sign).high)
        chosen = indices(layer.record["sides"][sign > 0], name, len(queries.at), stop=len(known), least=-1)
        through = Span(known[chosen]) + layer.rise(queries.at, np.maximum(chosen, 0), sign)
        return queries.mean(np.where(chosen < 0, signed(layer.range, sign).high, through.high))

    q = None
    for layer in problem.layers():
        if not problem.horizon:
            q = number(floats(layer.record["sides"][sign > 0], "q", problem.rows, most=INF))
        needed = Span(sign * problem.rewards) + layer.row_slack()
        if layer.ahead and layer.ahead.arrivals:
            needed += values(layer.ahead, layer.ahead.arrivals, "arrivals", q) * problem.gamma
        q = needed.high if problem.horizon else (shortfall(needed.high, q) * problem.length + q).high
    assert layer.starts
    return ((problem.start_weights * values(layer, layer.starts, "starts", q)).sum() + layer.slack("start_slack")).high


def shortfall(needed: Array, values: Array) -> Span:
    short = needed > values
    return Span((Span(needed[short]) - values[short]).high.max(initial=0))


# 6. Duals. For any weights w on the rows, J = Σ w r + ⟨m, Q⟩ ± Σ |w| slack, where the *imbalance* m is the mass that
# the starts and the weighted rows send to each point, less the weight of the rows there. Multiples of the class's
# rows take mass out of m at a price, and what they leave is priced at the limits on Q.

# Doubles cannot cancel exactly. A variable without a useful limit may keep this much mass, priced at a stated size.
RESIDUAL = 1e-8
FAR = 1e3


class Imbalance:
    """The masses of one layer, and an upper bound, `paid`, on what has been taken out of ⟨m, sign · Q⟩."""

    def __init__(self, layer: Layer, sign: int, weights: Callable[[int], Span]) -> None:
        self.layer, self.sign = layer, sign
        self.problem = problem = layer.problem
        self.proof = layer.record["sides"][sign > 0]
        self.count = len(layer.points)
        self.same = indices(layer.record, "same", self.count, stop=self.count)
        require(layer.points.take(self.same, axis=0) == layer.points, "points that differ are taken to be the same")
        self.size = max(float(floats(self.proof, "size", least=0)), problem.largest_reward)
        self.paid = Span(0)
        self.masses = Span(np.zeros(self.count))
        self.add(np.arange(problem.rows), -weights(layer.time))
        if starts := layer.starts:
            self.add(starts.at, starts.weighted(problem.start_weights[starts.owners]))
        if arrivals := layer.arrivals:
            self.add(arrivals.at, arrivals.weighted(weights(max(layer.time - 1, 0))[arrivals.owners] * problem.gamma))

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
        cost = self.layer.rise(heads, tails, self.sign)
        local = any("factors" in each.record for each in self.layer.conditions)
        return np.minimum(cost, self.layer.rise(tails, heads, -self.sign)) if local else cost

    def transport(self) -> tuple[Array, Array, Span]:
        heads, tails, flows = self.move(self.proof["arcs"], least=0)
        self.paid += (flows * self.cost(heads, tails)).sum()
        return heads, tails, flows

    def tangents(self, record: Record) -> None:
        """f(head) + g(head) · offset − f(tail) lies within bends · ‖offset‖², where g is f's gradient."""
        condition = self.layer.conditions[record["condition"]]
        require(condition.rule == "tangent", "tangents need a class that has them")
        heads, tails, y = self.move(record)
        squares = Span(np.zeros(len(heads)))
        for column, weight in zip(condition.coordinates.T, condition.weights, strict=True):
            if weight == INF:
                require(column[heads] == column[tails], "a tangent joins two labels")
            elif weight and np.ptp(column):
                offsets = (Span(column[tails]) - column[heads]) * weight
                squares += abs(offsets) * abs(offsets)
                slopes = Span(-condition.steepest, condition.steepest)
                self.price(-(y * offsets).sum(heads, self.count), slopes, 1 / (weight * np.ptp(column)))
        bends = signed(condition.bends, self.sign)
        unlimited = (y.low > 0) & (bends.high == INF) | (y.low < 0) & (bends.low == -INF)
        self.paid += Span(INF) if unlimited.any() else (y * bends * squares).sum()
        if condition.baseline is not None:
            self.paid += (y * signed(condition.baseline[heads] - condition.baseline[tails], self.sign)).sum()

    def stated_rows(self, record: Record) -> None:
        """Rows on sign · Q at the points, and on further variables that belong to the class."""
        self.problem.trust(f"that Q obeys the recorded linear rows of its class, named {str(record['name'])[:40]!a}")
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
            self.problem.trust(f"a size of {self.size:.3g} for Q and its class's variables, which prices only rounding")
        self.paid += (masses * Span(low, high)).sum()

    def bound(self) -> Span:
        """Apply the rest of the proof, after `transport`."""
        for record in self.proof["tangents"]:
            self.tangents(record)
        for record in self.proof["stated_rows"]:
            self.stated_rows(record)
        low, high = (np.full(self.count, end) for end in (self.layer.range.low, self.layer.range.high))
        known = self.same[self.problem.rows + np.arange(len(self.layer.known.low))]
        np.maximum.at(low, known, self.layer.known.low)
        np.minimum.at(high, known, self.layer.known.high)
        require(low <= high, "the known points contradict the range or each other")
        self.price(self.masses, signed(Span(low, high), self.sign))
        return self.paid


def weighted_rows(layer: Layer, sign: int, weights: Span) -> Span:
    """One layer's part of sign · Σ w r + Σ |w| slack."""
    total = (weights * Span(sign * layer.problem.rewards) + abs(weights) * layer.row_slack()).sum()
    return total if layer.time else total + layer.slack("start_slack")


def by_duals(problem: Problem, sign: int) -> Array:
    def weights(time: int) -> Span:
        return Span(floats(problem.record["layers"][time]["sides"][sign > 0], "weights", problem.rows))

    total = Span(0)
    for layer in problem.layers():
        imbalance = Imbalance(layer, sign, weights)
        imbalance.transport()
        total += weighted_rows(layer, sign, weights(layer.time)) + imbalance.bound()
    return total.high


def deterministic_sides(problem: Problem) -> list[Array]:
    problem.assume(DETERMINISTIC)
    ways: dict[str, Callable[[Problem, int], Array]] = {"choices": by_choices, "duals": by_duals}
    pairs = zip(problem.record["by"], SIGNS, strict=True)
    return [INF if way == "range" else ways[way](problem, sign) for way, sign in pairs]


# 7. Random systems. Each row's equation now has an error ε of mean 0, so part 6 gains the term Σ w ε. If the weights
# are predictable and ε has the sub-Gaussian scale σ, then λ Σ w ε ≤ ln(2/δ) + Σ (λ w σ)²/2 on each side but for a
# chance of δ/2. With returns in a range, a rate κ trades most of that sum for the variance of the return, which is
# at most ψ(J) = (J − low)(high − J). Corrections α |w| φ to the weights pay Robbins's bound each.


class RandomSystem:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.record = record = problem.record["random"]
        self.risk = floats(record, "risk", least=DOUBLE.tiny, most=1)
        self.share = floats(record, "correction_share", least=DOUBLE.tiny, most=0.5)
        self.rate = floats(record, "rate", least=DOUBLE.tiny)
        self.variance_rate = floats(record, "variance_rate", least=0)
        self.reward_scale = floats(record, "reward_scale", least=0, most=INF)
        self.deviations = floats(record, "deviations", problem.state_dims, least=0, most=INF)
        self.labels = indices(record, "labels", problem.rows, stop=problem.rows)
        self.functions = floats(record, "functions", problem.rows, None)
        self.widest = max((Span(each.high) - each.low).high for each in problem.ranges)
        self.peak: Span = Span(self.widest) * self.widest / 4
        require(not self.variance_rate or self.widest < INF, "a variance rate needs a finite range")
        problem.assume("each row's error has mean 0, given its state and action and all the rows before it")
        problem.assume(f"rewards are sub-Gaussian with {shown(record, 'reward_scale')}")
        if self.deviations.max() < INF:
            problem.assume(f"next states are Gaussian with {shown(record, 'deviations')}, which decide no ending")
        problem.trust("that the weights, rates and correcting functions saw none of the noise that they weigh")

    def predictable(self, time: int) -> Array:
        return floats(self.problem.record["layers"][time], "weights", self.problem.rows)

    def coefficients(self, time: int) -> Array:
        return floats(self.problem.record["layers"][time], "corrections", self.labels.max() + 1, len(self.functions.T))

    def weights(self, time: int) -> Span:
        own = Span(self.predictable(time))
        pairs = zip(self.functions.T, self.coefficients(time).T, strict=True)
        return sum((abs(own) * function * alphas[self.labels] for function, alphas in pairs), own)

    def derived_scale(self, layer: Layer) -> Array:
        """The scale of r + γ V(s'). Whatever lies in a range has at most half its width as a scale."""
        rewards = self.problem.reward_range
        scale = Span(min(self.reward_scale, ((Span(rewards.high) - rewards.low) / 2).high))
        if layer.ahead and self.deviations.any():
            values = self.problem.or_ended(layer.ahead.range)
            options = [((Span(values.high) - values.low) / 2).high]
            if self.deviations.max() < INF and not self.problem.terminated.any():
                options += [self.gaussian_scale(layer.ahead, each) for each in layer.ahead.conditions]
            scale += Span(min(options)) * self.problem.gamma
        return min(scale.high, (Span(layer.width) / 2).high)

    def gaussian_scale(self, layer: Layer, condition: Condition) -> Array:
        """V's slope in standardized noise. A concave modulus is within half its value of a line, which adds half."""
        if condition.rule in ("recorded", "tangent") or condition.factors is not None:
            return INF
        changes = []
        for axis in range(len(self.deviations)):
            offset = self.deviations * (np.arange(len(self.deviations)) == axis)
            move = layer.state_move(offset, Span((offset if condition.order == 1 else self.deviations).max()))
            changes.append(Span(condition.variation(np.zeros(1, np.intp), move)[0]))
        steepest = norm(changes, 2 if condition.order == 1 or condition.baseline is not None else INF)
        curved = condition.rule == "holder" or (condition.rule == "system" and condition.saturates)
        return (steepest * (1.5 if curved or condition.periods.min() < INF else 1)).high

    def scale(self, layer: Layer) -> Array:
        if "scale" not in layer.record:
            return self.derived_scale(layer)
        self.problem.trust("the recorded scale of the errors, which does not follow from the recorded class")
        return floats(layer.record, "scale", least=0, most=INF)

    def correction_noise(self, time: int) -> Span:
        """Σ |α| times Robbins's bound, for errors of scale 1. The risks 1/((j + 1)(j + 2)) add up to less than 1."""
        total = Span(0)
        own, alphas = self.predictable(time), self.coefficients(time)
        for column, function in enumerate(self.functions.T):
            rows = np.flatnonzero((own != 0) & (function != 0))
            terms = abs(Span(own[rows]) * function[rows])
            squares = Span((terms * terms).high)
            labels, firsts = np.unique(self.labels[rows], return_index=True)
            sums = squares.sum(self.labels[rows], len(alphas))[labels] + squares[firsts]
            ranks = Span(labels * alphas.shape[1] + column)
            odds = (ranks + 1) * (ranks + 2) * (self.problem.horizon or 1) / self.risk / self.share
            bounds = (sums * (sums * odds * odds / squares[firsts]).log()) ** 0.5
            total += (bounds * np.abs(alphas[labels, column])).sum()
        return total

    def main_noise(self, sizes: Span, spans: Span, totals: Span, negative: Array) -> Span:
        """From each row's Σ |w| σ, Σ |w| (high − low) and Σ w over the layers. Fan, Grama and Liu give the relief."""
        if not sizes.high.any():
            return Span(0)
        steepest = Span(self.variance_rate) * self.widest + self.rate
        terms = sizes * steepest * sizes * steepest / 2
        if self.variance_rate:
            reach = (spans * steepest).high
            usable = (reach < 1) & ~negative
            reach = Span(np.where(usable, reach, 0))
            needed = (steepest * steepest * totals * (reach / ((Span(1) - reach) * 3) + 0.5)).high
            relief = Span(self.variance_rate) / np.maximum(needed, self.variance_rate)
            terms *= Span(1) - relief * usable
        exponent: Span = (Span(2) / (Span(1) - self.share) / self.risk).log() + terms.sum()
        return exponent / Span(self.rate)

    def variance_shed(self, layer: Layer) -> Array:
        """Lower bounds on ψ(r + γ v) − γ ψ(v) over the next value v. That is convex, so any tangent gives one."""

        def psi(value: Span, within: Span) -> Span:
            return (value - Span(within.low)) * (Span(within.high) - value)

        gamma, rewards = self.problem.gamma, Span(self.problem.rewards)
        ended = psi(rewards, layer.range).clip(0).low
        if layer.ahead is None:
            return ended
        ahead = layer.ahead.range
        possible = ((layer.range - rewards) / gamma).clip(ahead.low, ahead.high)
        slope = Span(layer.range.low) + layer.range.high - ahead.low - ahead.high - rewards * 2
        lowest = np.nan_to_num(-np.asarray(slope.high, np.float64) / (2 - 2 * gamma))
        v = Span(lowest).clip(possible.low, possible.high)
        tangent = (slope + v * (Span(1) - gamma) * 2) * gamma * (possible - v)
        shed = psi(rewards + v * gamma, layer.range) - psi(v, ahead) * gamma + tangent
        return np.where(self.problem.terminated, ended, shed.low)

    def transported_variance(self, imbalance: Imbalance) -> Span:
        """Transport the mass, and bound what ψ loses on the way: it changes by at most the width times Q's change."""
        unmoved = (-imbalance.masses).clip(0).sum() * self.peak
        heads, tails, flows = imbalance.transport()
        if not self.variance_rate:
            return Span(0)
        change = Span(np.maximum(imbalance.cost(heads, tails), imbalance.cost(tails, heads))) * imbalance.layer.width
        moved = (flows * change.clip(most=self.peak.high)).sum() + (-imbalance.masses).clip(0).sum() * self.peak
        return Span(min(moved.high, unmoved.high))

    def excess_variance(self, layer: Layer, weights: Span) -> Span:
        """The rest of what one layer's Σ w (ψ(Q) − ψ(r + γ V)) can add to ψ(J)."""
        positive = Span(self.predictable(layer.time)).clip(0)
        slack = weighted_rows(layer, 0, positive) * Span(self.widest)
        return slack + (abs(positive - weights) * self.peak - positive * Span(self.variance_shed(layer))).sum()

    def sides(self) -> list[Array]:
        sides = [Span(0), Span(0)]
        noise = excess = Span(0)
        sizes = spans = totals = Span(np.zeros(self.problem.rows))
        negative = np.zeros(self.problem.rows, bool)
        for layer in self.problem.layers():
            own, weights, scale = self.predictable(layer.time), self.weights(layer.time), self.scale(layer)
            lower, upper = (Imbalance(layer, sign, self.weights) for sign in SIGNS)
            lower.transport()
            excess += self.transported_variance(upper)
            for side, imbalance in enumerate((lower, upper)):
                sides[side] += weighted_rows(layer, imbalance.sign, weights) + imbalance.bound()
            if self.variance_rate:
                excess += self.excess_variance(layer, weights)
            noise += self.correction_noise(layer.time) * scale
            sizes += Span(np.abs(own)) * scale
            spans += Span(np.abs(own)) * layer.width
            totals += own
            negative |= own < 0
        if "estimated_noise" in self.record:
            self.problem.trust(f"the {shown(self.record, 'estimated_noise')}, which makes the confidence approximate")
            return [(side + floats(self.record, "estimated_noise", least=0, most=INF)).high for side in sides]
        noise += self.main_noise(sizes, spans, totals, negative)
        return self.with_variance([side + noise for side in sides], excess)

    def with_variance(self, sides: list[Span], excess: Span) -> list[Array]:
        """Each interval for J limits ψ(J), and so gives a narrower one."""
        if not self.variance_rate:
            return [side.high for side in sides]
        whole = self.problem.ranges[0]
        middle, radius = (Span(whole.high) + whole.low) / 2, (Span(whole.high) - whole.low) / 2
        ends = [-whole.low, whole.high]
        for _ in range(30):
            away = Span(max(0, (-middle - ends[0]).low, (middle - ends[1]).low))
            variance = ((radius * radius - away * away).clip(0) + excess).clip(0)
            ends = [(side + variance * self.variance_rate / self.rate).high for side in sides]
        return ends


# 8. Reachable sets. A *node* is a box of states at one time, with a *branch* for each box of actions that the policy
# can take there. One row and the slopes limit each output of a branch's step, and a tree of *cuts* leads its next
# states to nodes that hold them. Values that are at least reward + γ · (the best successor's) bound V, as in part 5.

NOWHERE = -(2**31)


def holds(outer: Span, inner: Span) -> Array:
    return ((outer.low <= inner.low) & (inner.high <= outer.high)).all(axis=-1)


def holds_strictly(outer: Span, inner: Span) -> Array:
    above = (outer.low < inner.low) | (outer.low == -INF)
    return (above & ((inner.high < outer.high) | (outer.high == INF))).all(axis=-1)


class Graph:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.read_step(problem.record["step"])
        record = problem.record["graph"]
        dims = problem.state_dims
        self.nodes = limits(record, "nodes", None, dims)
        count = len(self.nodes.low)
        self.times = indices(record, "times", count, stop=problem.horizon or 1)
        self.values = number(floats(record, "values", 2, count, most=INF))
        self.caps = number([[signed(each, sign).high[()] for each in problem.ranges] for sign in SIGNS])
        self.axes = indices(record, "axes", None, stop=dims)
        self.positions = number(floats(record, "positions", len(self.axes), least=-INF, most=INF))
        self.children = indices(record, "children", len(self.axes), 2, stop=len(self.axes), least=NOWHERE)
        require((self.children < 0) | (self.children > np.arange(len(self.axes))[:, None]), "the cuts form a loop")
        self.owners = indices(record, "owners", None, stop=count)
        branches = len(self.owners)
        self.actions = limits(record, "actions", branches, problem.actions.shape[1])
        self.chances = limits(record, "chances", branches).clip(0, 1)
        self.rows = indices(record, "rows", branches, 2, dims + 1, stop=problem.rows)
        self.entries = indices(record, "entries", branches, stop=len(self.axes), least=NOWHERE)
        self.known_rewards = floats(record, "known_rewards", branches) if "known_rewards" in record else None
        first = slice(len(problem.starts))
        require(count >= len(problem.starts) and not self.times[first].any(), "the first nodes are not at time 0")
        require(holds(self.nodes[first], Span(problem.starts)), "the first nodes are not the starts")
        require(np.diff(self.owners) >= 0, "the branches are not in order")
        require(holds(self.domain, self.nodes)[self.owners], "a step begins outside the domain")
        # Any other state in the graph is the end of a step, which keeps off the edges.
        starting = self.owners[self.owners < len(problem.starts)]
        require(holds_strictly(self.domain, self.nodes[starting]), "a step begins on an edge of the domain")
        problem.trust("that the recorded boxes of actions and their chances hold all that the policy does in a node")
        if self.known_rewards is not None:
            problem.trust("the recorded rewards that a user's function gave")

    def read_step(self, step: Record) -> None:
        problem, dims = self.problem, self.problem.state_dims
        self.slopes = limits(step, "slopes", dims + 1, None)
        self.labelled = self.slopes.low.shape[1] == dims
        self.norms = floats(step, "norms", dims + 1, 2, least=0)
        self.periods = floats(step, "periods", dims, least=0)
        self.domain, self.within, self.alive = (limits(step, name, dims) for name in ("domain", "within", "alive"))
        ends = (self.alive.low > -INF) | (self.alive.high < INF)
        require(problem.may_terminate or not ends.any(), "episodes end outside a box, though none can")
        edges = (self.domain.low > -INF) | (self.domain.high < INF)
        require(~edges | (self.periods == 0), "a periodic coordinate has an edge")
        spanned = abs(Span(self.within.high) - self.within.low - self.periods).high <= TOLERANCE * self.periods
        require(spanned | (self.periods == 0), "a periodic coordinate must stay within one period")
        sizes = [Span(x) + y for x, y in zip(problem.noise, problem.rounding, strict=True)]
        self.errors = Errors(*(Span(-size.high, size.high) for size in sizes))
        self.stand_ins = indices(step, "stand_ins", problem.rows, stop=2) == 1
        problem.assume(DETERMINISTIC)
        problem.assume(f"each output of a step, the reward last, has {shown(step, 'slopes', 'norms', 'periods')}")
        problem.assume(f"those hold on the {shown(step, 'domain')}, and states stay {shown(step, 'within')}")
        problem.assume(f"an episode ends when it leaves the box {shown(step, 'alive')}")

    def extrapolated(self, output: int, value: Span, offsets: list[Span]) -> Span:
        slopes = self.slopes[output]
        require(len(offsets) == len(slopes.low), "the slopes do not match the inputs")
        total = sum((slopes[axis] * offset for axis, offset in enumerate(offsets)), value)
        dims = self.problem.state_dims
        for constant, block in zip(self.norms[output], (offsets[:dims], offsets[dims:]), strict=True):
            if constant:
                total += norm([Span(abs(each).high) for each in block], 2) * Span(-constant, constant)
        return total

    def output(self, output: int, rows: Array, states: Span, actions: Span) -> Span:
        """Limits on one output over boxes, each from one row. A row outside the domain says nothing."""
        problem, dims, errors = self.problem, self.problem.state_dims, self.errors
        logged = errors.state + problem.states[rows]
        usable = holds(self.domain, logged)
        value = errors.reward + problem.rewards[rows]
        if output < dims:
            reached = errors.next_state + problem.next_states[rows]
            usable &= holds_strictly(self.domain, reached) & ~self.stand_ins[rows]
            value = reached[:, output]
        offsets = [states[:, axis] - logged[:, axis] for axis in range(dims)]
        for axis in np.flatnonzero(self.periods):
            period, origin = self.periods[axis], problem.states[rows, axis]
            turns = np.nan_to_num(np.rint((centres(states)[:, axis] - origin) / period))
            offsets[axis] -= Span(turns) * period
            if axis == output:
                # A step is taken to be less than half a period.
                value += (Span(turns) - np.rint((problem.next_states[rows, axis] - origin) / period)) * period
        if self.labelled:
            usable &= holds(Span(problem.actions[rows]), actions)
        else:
            moved = actions - (errors.action + problem.actions[rows])
            offsets += [moved[:, axis] for axis in range(problem.actions.shape[1])]
        found = self.extrapolated(output, value, offsets)
        return Span(np.where(usable, found.low, -INF), np.where(usable, found.high, INF))

    def step(self, part: slice) -> tuple[Span, Span]:
        """The next states and the rewards of some branches."""
        dims = self.problem.state_dims
        states, actions = self.nodes[self.owners[part]], self.actions[part]
        high = [self.output(each, self.rows[part, 0, each], states, actions).high for each in range(dims + 1)]
        low = [self.output(each, self.rows[part, 1, each], states, actions).low for each in range(dims + 1)]
        ranges = [Span(low.pop(), high.pop()), self.problem.reward_range]
        if self.known_rewards is not None:
            moves = [box - centres(box) for box in ([states] if self.labelled else [states, actions])]
            offsets = [move[:, axis] for move in moves for axis in range(move.low.shape[1])]
            ranges.append(self.extrapolated(dims, Span(self.known_rewards[part]), offsets))
        rewards = Span(reduce(np.maximum, (x.low for x in ranges)), reduce(np.minimum, (x.high for x in ranges)))
        images = Span(np.stack(low, axis=1), np.stack(high, axis=1))
        require(images.low <= images.high, "the log refutes the slopes")
        return images, rewards

    def wrapped(self, pieces: Span) -> tuple[Span, Array]:
        """The copies of boxes, by whole periods, that meet the period in which states are given; and their origins."""
        sources = np.arange(len(pieces.low))
        for axis in np.flatnonzero(self.periods):
            period, first = number(self.periods[axis]), self.within.low[axis]
            whole = (Span(pieces.high[:, axis]) - pieces.low[:, axis]).high >= period
            turns = (np.where(whole, first, pieces.low[:, axis]) - first) // period
            copies, extra = np.repeat(np.arange(len(turns)), 4), np.tile([-1, 0, 1, 2], len(turns))
            moved = pieces[copies, axis] - (Span(turns[copies]) + extra) * period
            meets = (moved.high >= first) & (moved.low <= (Span(first) + period).high)
            kept = np.flatnonzero(np.where(whole[copies], extra == 0, meets))
            require(len(kept) * len(self.periods) <= MOST_CORNERS, "its steps fall into more pieces than the limit")
            pieces, sources = Span(pieces.low[copies[kept]], pieces.high[copies[kept]]), sources[copies[kept]]
            pieces.low[:, axis] = np.where(whole[copies], -INF, moved.low)[kept]
            pieces.high[:, axis] = np.where(whole[copies], INF, moved.high)[kept]
        return pieces.clip(self.within.low, self.within.high), sources

    def returns(self, part: slice) -> Array:
        """Upper bounds (2, branches) on each side's reward + γ · what follows."""
        images, rewards = self.step(part)
        following = self.times[self.owners[part]] + bool(self.problem.horizon)
        at_edge = ~holds_strictly(self.domain, images)
        edges_end_it = holds_strictly(self.domain, self.alive)
        pieces, sources = self.wrapped(images)
        may_end = at_edge & edges_end_it
        may_end[sources[~holds_strictly(self.alive, pieces)]] = True
        lost = at_edge & ~edges_end_it
        going_on = ((self.alive.low <= pieces.high) & (pieces.low <= self.alive.high)).all(axis=1) & ~lost[sources]
        pieces, sources = pieces[going_on].clip(self.alive.low, self.alive.high), sources[going_on]

        ahead = number(np.where([may_end, may_end], 0, -INF))
        for piece, source, place in self.descend(pieces, sources, self.entries[part][sources]):
            lost[source[place == NOWHERE]] = True
            piece, source, node = piece[place != NOWHERE], source[place != NOWHERE], ~place[place != NOWHERE]
            require(holds(self.nodes[node], piece), "a next state lies outside the node that it is led to")
            require(self.times[node] == following[source], "a step leads to a node of the wrong time")
            for side in (0, 1):
                np.maximum.at(ahead[side], source, self.values[side, node])
        ahead = np.maximum(ahead, np.where(lost, self.caps[:, following], -INF))
        return (Span(ahead) * self.problem.gamma + np.stack([-rewards.low, rewards.high])).high

    def descend(self, pieces: Span, sources: Array, places: Array) -> Iterator[tuple[Span, Array, Array]]:
        """Split boxes at the cuts. A place p ≥ 0 is a cut, and any other is the node ~p, or `NOWHERE`."""
        while len(places):
            require(pieces.low.size <= MOST_CORNERS, "its steps fall into more pieces than the limit")
            yield pieces[places < 0], sources[places < 0], places[places < 0]
            moving = np.flatnonzero(places >= 0)
            cuts = places[moving]
            above = pieces.high[moving, self.axes[cuts]] > self.positions[cuts]
            below = (pieces.low[moving, self.axes[cuts]] < self.positions[cuts]) | ~above
            ways, parts = np.nonzero([below, above])
            cuts, sources = cuts[parts], sources[moving[parts]]
            low, high = pieces.low[moving[parts]], pieces.high[moving[parts]]
            at = np.arange(len(parts)), self.axes[cuts]
            high[at] = np.where(ways == 0, np.minimum(high[at], self.positions[cuts]), high[at])
            low[at] = np.where(ways == 1, np.maximum(low[at], self.positions[cuts]), low[at])
            pieces, places = Span(low, high), self.children[cuts, ways]

    def worst_mixtures(self, returns: Array) -> Array:
        """At each node, the mean of U is at most λ + Σ chance · (U − λ) for any λ. One of the U is the best λ."""
        sizes = np.bincount(self.owners, minlength=len(self.times))
        worst = number(np.where(sizes > 0, -INF, INF))
        np.maximum.at(worst, self.owners, returns)
        if not self.chances.low.any() and (self.chances.high == 1).all():
            return worst
        total = self.chances.sum(self.owners, len(sizes))[sizes > 0]
        require((total.low <= 1 + 1e-5) & (total.high >= 1 - 1e-5), "a node's chances cannot add up to 1")
        for rank in range(sizes.max()):
            levels = returns.take(np.cumsum(sizes) - sizes + rank, mode="clip")
            mean = (self.chances * (Span(returns) - levels[self.owners])).sum(self.owners, len(sizes)) + levels
            worst = np.where(rank < sizes, np.minimum(worst, mean.high), worst)
        return worst

    def sides(self) -> list[Array]:
        batches = [self.returns(slice(first, first + BATCH)) for first in range(0, len(self.owners), BATCH)]
        returns = np.hstack([number(np.zeros((2, 0))), *batches])
        sides = []
        for own, values, caps in zip(returns, self.values, self.caps, strict=True):
            needed = np.minimum(self.worst_mixtures(own), caps[self.times])
            proven = shortfall(needed, values) * self.problem.length + values[: len(self.problem.starts)]
            sides.append((self.problem.start_weights * proven).sum().high)
        return sides


def centres(boxes: Span) -> Array:
    low, high = np.asarray(boxes.low, np.float64), np.asarray(boxes.high, np.float64)
    return np.nan_to_num(low + (high - low) / 2)


# 9. The verdict.

KINDS: dict[str, Callable[[Problem], list[Array]]] = {
    "deterministic": deterministic_sides,
    "random": lambda problem: RandomSystem(problem).sides(),
    "reach": lambda problem: Graph(problem).sides(),
}


class Verdict(NamedTuple):
    """A proven interval, which holds both what the file claims and what was `derived` from it."""

    lower: float
    upper: float
    derived: tuple[float, float]
    confidence: float | None
    subject: str
    assumed: list[str]
    trusted: list[str]
    rows: int
    log_hash: str

    def notes(self) -> list[str]:
        chance = "for certain" if self.confidence is None else f"with confidence {self.confidence:.6g}"
        return [
            f"holds: {chance}, if all that follows is true",
            f"log: {self.rows:,} rows, with SHA-256 {self.log_hash}",
            *(f"assumed: {each}" for each in self.assumed),
            *(f"taken on trust: {each}" for each in self.trusted),
        ]

    def __str__(self) -> str:
        return "\n  ".join([f"Proven: {self.subject} lies in [{self.lower!r}, {self.upper!r}].", *self.notes()])


def float_above(x: Array) -> float:
    nearest = float(min(max(x, DOUBLE.min), INF) if x <= DOUBLE.max else INF)
    return nearest if nearest >= x else math.nextafter(nearest, INF)


def judge(record: Record) -> Verdict:
    problem = Problem(record)
    require(record["kind"] in KINDS, "its kind of proof is not known")
    sides = KINDS[record["kind"]](problem)
    whole = problem.ranges[0]
    sides = [min(side, signed(whole, sign).high) for side, sign in zip(sides, SIGNS, strict=True)]
    risk = float(floats(record, "policy_risk", least=0, most=1))
    if risk:
        problem.trust(f"that the draws of the policy miss its recorded spread with a chance of at most {risk:.6g}")
    risk += float(record["random"]["risk"]) if record["kind"] == "random" else 0
    origin = f"{len(problem.starts):,} initial state{'s' * (len(problem.starts) > 1)}"
    if population_risk := float(floats(record, "population_risk", least=0, most=1)):
        # Hoeffding's inequality, for a weighted mean.
        squares = (problem.start_weights * problem.start_weights).sum()
        margin = (Span(whole.high) - whole.low) * ((Span(2) / population_risk).log() * squares / 2) ** 0.5
        sides = [min((margin + side).high, signed(whole, sign).high) for side, sign in zip(sides, SIGNS, strict=True)]
        risk += population_risk
        origin = f"the population behind {origin}"
        problem.assume("the initial states are independent draws")
    lower, upper = -float_above(np.asarray(sides[0])[()]) + 0.0, float_above(np.asarray(sides[1])[()])

    floats(record, "history", 2, None, least=-INF, most=INF)
    described = [type(record[name]) for name in ("history", "summary", "converged")] == [np.ndarray, str, bool]
    require(described, "its description is malformed")
    least, most = floats(record, "claim", 2, least=-INF, most=INF).tolist()
    allowed = TOLERANCE * max(problem.largest_reward, *(abs(end) if abs(end) < INF else 0 for end in (lower, upper)))
    require(least <= most and lower <= upper + allowed, "the bounds cross, so the log refutes the assumptions")
    unproven = f"it claims [{least!r}, {most!r}], but proves only [{lower!r}, {upper!r}]"
    require(least <= lower + allowed and upper - allowed <= most, unproven)
    kind = f"{problem.horizon}-step" if problem.horizon else "discounted"
    assumed = [
        text + (f" (at steps {sorted(set(steps))})" if 0 < len(set(steps)) < problem.horizon else "")
        for text, steps in problem.assumed.items()
    ]
    return Verdict(
        lower=min(lower, least),
        upper=max(upper, most),
        derived=(lower, upper),
        confidence=max(1 - risk, 0.0) if risk else None,
        subject=f"the {kind} return (gamma {problem.gamma!r}) from {origin}",
        assumed=assumed,
        trusted=problem.trusted,
        rows=problem.rows,
        log_hash=problem.log_hash,
    )


def check(path: str | os.PathLike[str], exact: bool = False) -> tuple[Verdict, Record]:
    """What the file proves, and its contents. It raises `RefusedError` if it proves less than it claims."""
    mode = EXACT.set(exact)
    try:
        with np.errstate(all="ignore"):
            record = read(path)
            return judge(record), record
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
        print(check(options.file, options.exact)[0])
    except RefusedError as refusal:
        print(f"Refused {options.file!a}: {refusal}.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Which of several policies is provably the best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, cast

from lipopt._utils.tasks import Tasks, spread
from lipopt.analysis.arguments import as_problem, require_comparable
from lipopt.analysis.difference import Difference, difference, share_q
from lipopt.analysis.scale_search import Scaling, has_scale, largest_scale
from lipopt.api import solve
from lipopt.errors import AssumptionError, InputError
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds
from lipopt.results.report import Report, Table
from lipopt.results.summary import at_least, guarantee, standing_assumptions
from lipopt.solvers.base import SolverLike

# Graphs of so many nodes in all take a second or two.
_QUICK_NODES = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Report):
    """The intervals of several policies, and what follows from them. `comparison[name]` is one's `Bounds`.

    Attributes
    ----------
    confidence
        The chance that all the intervals and differences hold at once, or None if they are sure to.
    winner_scale
        The largest factor on every function class at which the winner still beats all the others.
        None without a winner, or if it was not asked for.
    """

    _bounds: dict[str, Bounds]
    _differences: dict[tuple[str, str], Difference]
    confidence: float | None
    winner_scale: float | None = None

    @property
    def bounds(self) -> dict[str, Bounds]:
        """Each policy's result, in the order given."""
        return dict(self._bounds)

    def __getitem__(self, name: str) -> Bounds:
        if name not in self._bounds:
            raise InputError(f"There is no policy named {name!r}. The names are {list(self._bounds)}.")
        return self._bounds[name]

    def difference(self, first: str, second: str) -> Difference:
        """Bounds on the return of `first` less that of `second`. With one step, they use the Q that both share."""
        if self[first] is self[second]:
            return Difference(0.0, 0.0, None, shared=True)
        if (first, second) in self._differences:
            return self._differences[first, second]
        return self._differences[second, first].negated()

    @property
    def beats(self) -> dict[str, tuple[str, ...]]:
        """For each policy, those that it is proved to earn more than."""
        names = self._bounds
        return {name: tuple(rival for rival in names if self.difference(name, rival).lower > 0) for name in names}

    @property
    def contenders(self) -> tuple[str, ...]:
        """The policies that none beats. The best policy is one of them."""
        beaten = {rival for rivals in self.beats.values() for rival in rivals}
        return tuple(name for name in self._bounds if name not in beaten)

    @property
    def winner(self) -> str | None:
        """The policy that is proved to be the best, if there is one."""
        return self.contenders[0] if len(self.contenders) == 1 else None

    @property
    def safest(self) -> str:
        """The policy with the highest lower bound. It need not be the best."""
        return max(self._bounds, key=lambda name: self._bounds[name].lower)

    def holds_up_to(self, better: str, worse: str) -> float | None:
        """The largest factor on both classes at which `better` beats `worse`, or None if no unrefuted one does.

        It is below 1 where their difference can be negative.
        """
        return _lead_scale(self[better], self[worse], self.difference(better, worse))

    def _headline(self) -> str:
        if self.winner is not None:
            return f"{self.winner} is the best of {len(self._bounds)} policies."
        return f"No winner: the best policy could be any of {', '.join(map(str, self.contenders))}."

    def _notes(self) -> list[str]:
        problems = [bounds.problem for bounds in self._bounds.values()]
        assumptions = {problem.function_class.describe(problem.setting()) for problem in problems}
        assumed = f"that for each policy {assumptions.pop()}" if len(assumptions) == 1 else "each problem's own class"
        estimated = any(problem.estimated for problem in problems)
        notes = [f"holds: {guarantee(self.confidence, estimated)}, assuming {assumed}"]
        standing = dict.fromkeys(phrase for problem in problems for phrase in standing_assumptions(problem))
        notes.append(f"also assumed: {'; '.join(standing)}")
        if self.winner is None:
            notes.append(f"safest: {self.safest}, which earns at least {at_least(self[self.safest].lower)}")
        elif self.winner_scale is not None:
            notes.append(f"margin: it still wins with the constants {at_least(self.winner_scale, 4)} times as large")
        if slow := [str(name) for name, bounds in self._bounds.items() if not bounds.converged]:
            notes.append(f"note: not converged, so valid but wider than the optimum: {', '.join(slow)}")
        return notes

    def _columns(self) -> Table:
        names, beats = sorted(self._bounds, key=lambda name: -self[name].lower), self.beats
        ends = {column: [getattr(self[name], column) for name in names] for column in ("lower", "upper", "width")}
        return {"policy": names, **ends, "beats": [", ".join(map(str, beats[name])) for name in names]}


@dataclass(frozen=True)
class _Entries:
    """The problems as one object, so that a log that they share is serialised once."""

    problems: tuple[tuple[str, Problem], ...]
    solver: SolverLike


def compare(
    problems: Mapping[str, Problem | Bounds],
    *,
    solver: SolverLike = "auto",
    find_scale: bool | None = None,
    client: Any = None,
) -> Comparison:
    """Bound several policies' returns, and name a winner only if its difference from each other is positive.

    The risk that `RandomNoise` states is shared out, so that all the results hold together with its confidence.

    Parameters
    ----------
    problems
        One for each policy, by name. They share their initial states, discount and horizon. Their logs and
        classes can differ, but must describe one system. A result of `solve` stands for its problem.
    solver
        As for `solve`.
    find_scale
        Whether to find the largest scale at which a winner still wins. That takes about a dozen further
        solves for each rival. By default it is found, unless the reach solver needed large graphs.
    client : dask.distributed.Client, optional
        Spreads the solves over a cluster.

    Raises
    ------
    AssumptionError
        The data refute some policy's function class.
    """
    named, risk = _with_risk_shared(_comparable(problems))
    if risk >= 1:
        raise InputError(
            f"The sampled policies' risks add up to {risk:.3g}, so their intervals cannot be trusted together. "
            f"Give each a higher confidence, such as {1 - 0.05 / len(named):.6g}."
        )

    def job(tasks: Tasks, entries: Any) -> Comparison:
        handles = {name: tasks.submit(_solve_entry, entries, index) for index, name in enumerate(named)}
        results = tasks.gather([tasks.submit(_without_problem, handle) for handle in handles.values()])
        bounds = {name: replace(result, problem=named[name]) for name, result in zip(named, results, strict=True)}
        pairs = {pair: tasks.submit(difference, handles[pair[0]], handles[pair[1]]) for pair in combinations(named, 2)}
        differences = dict(zip(pairs, tasks.gather(list(pairs.values())), strict=True))
        comparison = Comparison(bounds, differences, 1 - risk if risk else None)
        nodes = sum(result.statistics.get("nodes", 0) for result in results)
        wanted = nodes <= _QUICK_NODES if find_scale is None else find_scale
        if (winner := comparison.winner) is None or not wanted:
            return comparison
        leads = [
            tasks.submit(_lead_scale, handles[winner], handles[rival], comparison.difference(winner, rival))
            for rival in named
            if rival != winner
        ]
        return replace(comparison, winner_scale=min(scale or 0.0 for scale in tasks.gather(leads)))

    return spread(client, _Entries(tuple(named.items()), solver), job)


def _comparable(problems: Mapping[str, Problem | Bounds]) -> dict[str, Problem]:
    if not isinstance(problems, Mapping) or len(problems) < 2:
        raise InputError('compare needs a dictionary of two or more problems, such as {"old": a, "new": b}.')
    named = {name: as_problem(f"problems[{name!r}]", problem) for name, problem in problems.items()}
    first, *others = named
    for other in others:
        require_comparable((repr(first), repr(other)), named[first], named[other])
    return named


def _with_risk_shared(named: dict[str, Problem]) -> tuple[dict[str, Problem], float]:
    """The problems with their noise's risk split among all the intervals that take some, and the risk of the whole."""
    random = [name for name, problem in named.items() if problem.random_noise]
    # A difference with weights of its own takes as much risk as the first of its pair.
    takers = random + [first for first, second in combinations(random, 2) if share_q(named[first], named[second])]
    shared = dict(named)
    risk = sum(problem.policy.risk for problem in named.values())
    for name in takers:
        noise = named[name].random_noise
        assert noise is not None
        shared[name] = named[name].replace(noise=replace(noise, confidence=1 - noise.risk / len(takers)))
        risk += noise.risk / len(takers)
    return shared, risk


def _solve_entry(entries: _Entries, index: int) -> Bounds:
    name, problem = entries.problems[index]
    try:
        return solve(problem, entries.solver)
    except AssumptionError as error:
        raise AssumptionError(f"For {name!r}: {error}", error.rows, error.excess) from None


def _without_problem(bounds: Bounds) -> Bounds:
    """A result to send back, less the problem, which the caller already has."""
    return replace(bounds, problem=cast(Problem, None))


def _lead_scale(better: Bounds, worse: Bounds, known: Difference) -> float | None:
    if not has_scale(better.problem) and not has_scale(worse.problem):
        return math.inf if known.lower > 0 else None
    ahead, behind = (Scaling(bounds.problem, bounds.solver, {1.0: bounds}) for bounds in (better, worse))

    def margin(scale: float) -> float | None:
        first = ahead.solve(scale) if ahead.sample_passes(scale) else None
        second = behind.solve(scale) if first and behind.sample_passes(scale) else None
        return None if first is None or second is None else _lead(difference(first, second, known))

    return largest_scale(margin, {1.0: _lead(known)}, max(ahead.tolerance, behind.tolerance))


def _lead(between: Difference) -> float:
    # A tie is not a win.
    return math.nextafter(between.lower, -math.inf)

"""Which of several policies is provably the best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from lipopt._utils.tasks import Tasks, spread
from lipopt.analysis.arguments import as_problem, require_comparable
from lipopt.analysis.scale_search import Ends, Scaling, has_scale, largest_scale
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
        The chance that all the intervals hold at once, by a union bound. None unless something was sampled.
    winner_scale
        The largest factor on every function class at which the winner still beats all the others.
        None without a winner, or if it was not asked for.
    """

    _bounds: dict[str, Bounds]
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

    @property
    def beats(self) -> dict[str, tuple[str, ...]]:
        """For each policy, those whose whole interval lies below its own."""
        named = self._bounds.items()
        return {name: tuple(rival for rival, other in named if own.lower > other.upper) for name, own in named}

    @property
    def contenders(self) -> tuple[str, ...]:
        """The policies that none beats. The best policy is one of them."""
        return tuple(name for name, own in self._bounds.items() if own.upper >= self[self.safest].lower)

    @property
    def winner(self) -> str | None:
        """The policy that beats all the others, if there is one."""
        return self.safest if len(self.contenders) == 1 else None

    @property
    def safest(self) -> str:
        """The policy with the highest lower bound. It need not be the best."""
        return max(self._bounds, key=lambda name: self._bounds[name].lower)

    def holds_up_to(self, better: str, worse: str) -> float | None:
        """The largest factor on both classes at which `better` beats `worse`, or None if no unrefuted one does.

        It is below 1 where the two intervals overlap.
        """
        return _lead_scale(self[better], self[worse])

    def _headline(self) -> str:
        if self.winner is not None:
            return f"{self.winner} is the best of {len(self._bounds)} policies."
        return f"No winner: the best policy could be any of {', '.join(map(str, self.contenders))}."

    def _notes(self) -> list[str]:
        problems = [bounds.problem for bounds in self._bounds.values()]
        assumptions = {problem.function_class.describe(problem.setting()) for problem in problems}
        assumed = f"that for each policy {assumptions.pop()}" if len(assumptions) == 1 else "each problem's own class"
        estimated = any(problem.function_class.estimated for problem in problems)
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
    """Bound several policies' returns, and name a winner only if its interval lies above all the others.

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
    named = _comparable(problems)
    risk = sum(problem.risk for problem in named.values())
    if risk >= 1:
        raise InputError(
            f"The sampled policies' risks add up to {risk:.3g}, so their intervals cannot be trusted together. "
            f"Give each a higher confidence, such as {1 - 0.05 / len(named):.6g}."
        )

    def job(tasks: Tasks, entries: Any) -> Comparison:
        handles = {name: tasks.submit(_solve_entry, entries, index) for index, name in enumerate(named)}
        results = tasks.gather([tasks.submit(_without_problem, handle) for handle in handles.values()])
        bounds = {name: replace(result, problem=named[name]) for name, result in zip(named, results, strict=True)}
        comparison = Comparison(bounds, 1 - risk if risk else None)
        nodes = sum(result.statistics.get("nodes", 0) for result in results)
        wanted = nodes <= _QUICK_NODES if find_scale is None else find_scale
        if (winner := comparison.winner) is None or not wanted:
            return comparison
        leads = [tasks.submit(_lead_scale, handles[winner], handles[rival]) for rival in named if rival != winner]
        return replace(comparison, winner_scale=min(tasks.gather(leads)))

    return spread(client, _Entries(tuple(named.items()), solver), job)


def _comparable(problems: Mapping[str, Problem | Bounds]) -> dict[str, Problem]:
    if not isinstance(problems, Mapping) or len(problems) < 2:
        raise InputError('compare needs a dictionary of two or more problems, such as {"old": a, "new": b}.')
    named = {name: as_problem(f"problems[{name!r}]", problem) for name, problem in problems.items()}
    first, *others = named
    for other in others:
        require_comparable((repr(first), repr(other)), named[first], named[other])
    return named


def _solve_entry(entries: _Entries, index: int) -> Bounds:
    name, problem = entries.problems[index]
    try:
        return solve(problem, entries.solver)
    except AssumptionError as error:
        raise AssumptionError(f"For {name!r}: {error}", error.rows, error.excess) from None


def _without_problem(bounds: Bounds) -> Bounds:
    """A result to send back, less the problem, which the caller already has."""
    return replace(bounds, problem=cast(Problem, None))


def _lead_scale(better: Bounds, worse: Bounds) -> float | None:
    def lead(first: Bounds | Ends, second: Bounds | Ends) -> float:
        # A tie is not a win.
        return math.nextafter(first.lower - second.upper, -math.inf)

    if not has_scale(better.problem) and not has_scale(worse.problem):
        return math.inf if better.lower > worse.upper else None
    ahead, behind = (Scaling(bounds.problem, bounds.solver, {1.0: bounds}) for bounds in (better, worse))

    def margin(scale: float) -> float | None:
        first = ahead.point(scale)
        second = first and behind.point(scale)
        return None if first is None or second is None else lead(first, second)

    return largest_scale(margin, {1.0: lead(better, worse)}, max(ahead.tolerance, behind.tolerance))

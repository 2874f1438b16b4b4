"""The result of a solve, whichever kind of proof is behind it."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.validation import as_confidence, as_count, as_matrix
from lipopt.errors import AssumptionError, InputError
from lipopt.problems import Problem
from lipopt.results.dual_table import DualTable
from lipopt.results.extremal import Extremal
from lipopt.results.summary import guarantee, outward, paragraph, standing_assumptions
from lipopt.solvers.base import SolverOptions

Side = Literal["lower", "upper"]


def side_index(side: str) -> int:
    """0 for the lower side and 1 for the upper."""
    if side not in ("lower", "upper"):
        raise InputError(f'side must be "lower" or "upper", not {side!r}.')
    return int(side == "upper")


class Interval(NamedTuple):
    """Lower and upper bounds, as two arrays of one shape."""

    lower: Floats
    upper: Floats


class Certificates(NamedTuple):
    """The proof of each side, or None where the solver gave none."""

    lower: Any
    upper: Any


def interval_of_sides(problem: Problem, mirrored: float, upper: float, margin: float = 0.0) -> tuple[float, float]:
    """The (lower, upper) that upper bounds on minus the return and on the return give, within the problem's range."""
    low, high = problem.return_range()
    return max(-float(mirrored) - margin, low) + 0.0, min(float(upper) + margin, high)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bounds(ABC):
    """An interval that holds the policy's return, if the problem's assumptions hold. `print` explains it.

    Attributes
    ----------
    converged
        Whether both sides are optimal. If not, the interval is valid all the same, but wider.
    confidence
        The chance that the interval holds, or None if it is sure to.
    population_margin
        What `for_population` added to each side.
    checked
        Whether the refutation test ran to its end.
    seconds
        The time that the solve took.
    """

    lower: float
    upper: float
    converged: bool
    confidence: float | None
    problem: Problem
    solver: SolverOptions
    population_margin: float | None = None
    checked: bool = True
    seconds: float = 0.0

    @classmethod
    def from_sides(cls, problem: Problem, mirrored: float, upper: float, **fields: Any) -> Self:
        """The result that upper bounds on minus the return and on the return give. It refuses a crossed interval."""
        lower, upper = interval_of_sides(problem, mirrored, upper)
        if not lower <= upper:
            raise AssumptionError.with_causes(
                f"The data refute the function class{' or value_range' * bool(problem.value_range)}: "
                f"the lower bound, {lower:.6g}, is above the upper, {upper:.6g}."
            )
        confidence = 1 - problem.risk if problem.risk else None
        return cls(lower=lower, upper=upper, confidence=confidence, problem=problem, **fields)

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    @abstractmethod
    def certificate(self) -> Certificates:
        """The proof of each side."""

    @property
    @abstractmethod
    def relaxation(self) -> str:
        """The name of the program that was solved."""

    @property
    @abstractmethod
    def duals(self) -> Interval:
        """The derivative of each bound by each row's reward, (n,) each."""

    @property
    def statistics(self) -> Mapping[str, float]:
        """The solver's counts, summed over both sides, and the time taken."""
        return {"seconds": self.seconds}

    @property
    def history(self) -> Interval:
        """The bounds after each iteration."""
        return Interval(np.array([self.lower]), np.array([self.upper]))

    def best_sequence(self, side: Side = "lower", start: int = 0) -> Indices:
        """Fonteneau's best sequence of rows for one side, from initial state number `start`.

        It is shorter than the horizon if it reaches a terminated row, or falls back on the reward range or a fact.
        """
        self._unsupported("best_sequence", "No one sequence of rows gives them; influence(bounds) shows which matter.")

    def extremal(self, side: Side = "upper") -> Extremal:
        """A Q function that attains one side's bound: its values at the program's points, and a callable."""
        self._unsupported("extremal", "That proof is not an optimum over Q functions.")

    def dual_table(self, side: Side = "upper") -> DualTable:
        """The generated rows that prove one side of an LP's result, each with its dual, points and row of the log."""
        self._unsupported("dual_table", "influence(bounds) shows which rows of the log matter.")

    def q_bounds(self, states: ArrayLike, actions: ArrayLike, time: int = 0) -> Interval:
        """Bounds on Q at states (m, ds) and actions (m, da). `time` is the step of a finite horizon."""
        return self._q_bounds(*self._as_pairs(states, actions), self._step(time))

    def value_bounds(self, states: ArrayLike, time: int = 0) -> Interval:
        """Bounds on the policy's value at states (m, ds). `time` is the step of a finite horizon."""
        step = self._step(time)
        at = self._as_states(states)
        return self._value_bounds(at, step) if len(at) else Interval(np.zeros(0), np.zeros(0))

    def for_population(self, confidence: float = 0.95) -> Self:
        """Bounds on the mean return over the distribution that the initial states were drawn from.

        They must be independent draws, and the problem needs a finite `reward_range`. Any risk that the
        interval already has adds to the one taken here, and the result's `confidence` counts both.
        """
        risk = 1 - as_confidence(confidence)
        low, high = self.problem.return_range()
        if self.population_margin is not None:
            raise InputError("These bounds are already about the population.")
        if high - low == math.inf:
            raise InputError("for_population needs a finite reward_range, known beforehand. Give the problem one.")
        squared_weights = np.sum(self.problem.start_weights**2)
        # Hoeffding's inequality, for a weighted mean and both sides.
        margin = (high - low) * math.sqrt(math.log(2 / risk) * squared_weights / 2)
        lower, upper = interval_of_sides(self.problem, -self.lower, self.upper, margin)
        left = max(0.0, confidence - self.problem.risk)
        return replace(self, lower=lower, upper=upper, confidence=left, population_margin=margin)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the log, the assumptions and the proof to one file, which replaces any other at `path`.

        `python -m lipopt.check FILE` checks it without the solvers, and `load_bounds` reads it. The same check
        runs here first, so a file appears whole and valid or not at all.
        """
        from lipopt.saving.file import write_proof

        if self.confidence == 0:
            raise InputError("These bounds have confidence 0, so there is no proof to save.")
        record = {"claim": (self.lower, self.upper), **self._record()}
        if self.population_margin is not None and self.confidence is not None:
            record["population_risk"] = 1 - self.confidence - self.problem.risk
        write_proof(
            record | {"converged": bool(self.converged), "history": np.array(self.history), "summary": str(self)}, path
        )

    def _record(self) -> dict[str, Any]:
        """The problem and its proof, in the terms of the saved format."""
        self._unsupported("save", "The format has no such kind of proof.")

    def _q_bounds(self, states: Floats, actions: Floats, time: int) -> Interval:
        self._unsupported("q_bounds", "Use value_bounds.")

    @abstractmethod
    def _value_bounds(self, states: Floats, time: int) -> Interval: ...

    def _details(self) -> list[str]:
        """Lines of the summary that only this kind of proof has, each as "topic: text"."""
        return []

    def _as_states(self, states: ArrayLike) -> Floats:
        data = self.problem.data
        return as_matrix("states", data.layout.in_order(states), data.states.shape[1])

    def _as_pairs(self, states: ArrayLike, actions: ArrayLike) -> tuple[Floats, Floats]:
        at = self._as_states(states)
        taken = as_matrix("actions", actions, self.problem.data.actions.shape[1])
        if len(at) != len(taken):
            raise InputError(f"states has {len(at)} rows, but actions has {len(taken)}.")
        return at, taken

    def _step(self, time: int) -> int:
        time = as_count("time", time, least=0)
        horizon = self.problem.steps
        if horizon is not None and time >= horizon:
            raise InputError(f"time must be below the horizon, {horizon}, not {time}.")
        return 0 if horizon is None else time

    def _unsupported(self, name: str, advice: str) -> NoReturn:
        raise InputError(f"{name} does not apply to bounds by the {self.relaxation} relaxation. {advice}")

    def __str__(self) -> str:
        problem = self.problem
        kind = "discounted return" if problem.steps is None else f"{problem.steps}-step return"
        interval = outward(self.lower, self.upper)
        count = len(problem.initial_states)
        starts = f"{count:,} given initial state{'s' * (count != 1)}"
        if self.population_margin is not None:
            starts = f"the population behind {starts}, drawn independently"
        outcome = "converged" if self.converged else "not converged, so valid but wider than the optimum"
        lines = [
            f"from: {starts}",
            f"holds: {self._guarantee()}, assuming that {problem.function_class.describe(problem.setting())}",
            f"also assumed: {'; '.join(standing_assumptions(problem))}",
            f"solved: {type(self.solver).__name__} on {len(problem.data):,} rows, {self.relaxation} relaxation, "
            + outcome,
            *self._details(),
        ]
        if dropped := problem.data.dropped:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
            lines.append(f"note: some rows of the source are not transitions, and were left out ({reasons})")
        lines += [f"log: {note}" for note in problem.data.notes]
        if not self.checked:
            lines.append("note: the refutation test did not run to its end")
        return paragraph(f"The {kind} (γ = {problem.gamma:g}) lies in {interval}, of width {self.width:.4g}.", lines)

    def _guarantee(self) -> str:
        return guarantee(self.confidence, self.problem.estimated)

    def __repr__(self) -> str:
        return f"Bounds(lower={self.lower!r}, upper={self.upper!r}, converged={self.converged})"

    def _repr_markdown_(self) -> str:
        return f"```text\n{self}\n```"

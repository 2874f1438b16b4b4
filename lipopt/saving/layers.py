"""A Bellman system as layers of numbered points, to which each kind of proof adds its own part."""

from functools import cached_property

import numpy as np

from lipopt import check
from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.rows import equal_rows
from lipopt.check import Record
from lipopt.data.noise import Noise
from lipopt.geometry.points import Points
from lipopt.policies.base import Queries
from lipopt.problems import Problem
from lipopt.rules.base import Condition
from lipopt.saving.conditions import Pairs, condition_records
from lipopt.saving.problem import problem_record
from lipopt.system.bellman import BellmanSystem
from lipopt.system.facts import with_fact_rows

# The checker's slack may pass the solver's by this part of it, which is far within the checker's tolerance.
_SLACK_ROUNDING = 1e-9


class Table:
    """The points of one layer: the log's rows, the known points, the starts' queries and the arriving queries."""

    def __init__(self, system: BellmanSystem, time: int) -> None:
        self.time = time
        self.logged = system.logged
        self._system = system
        self.starts = None if time else system.starts
        follows = system.gamma and (time or system.discounted)
        self.arrivals = system.layers[max(time - 1, 0)].successors if follows else None
        self.sides: list[Record] = [{}, {}]
        self.pairs: Pairs = []
        self.extra: Record = {}

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self._system.layers[self.time].conditions

    def points(self) -> Points:
        """They are not kept, since a long horizon's would not fit."""
        sets = [self._system.anchors, *(each.points for each in (self.starts, self.arrivals) if each is not None)]
        return Points(np.concatenate([each.joined for each in sets]), self._system.anchors.state_dims)

    def first(self, name: str) -> int:
        """The number of the first of the "starts" or "arrivals"."""
        return len(self._system.anchors) + (len(self.starts or ()) if name == "arrivals" else 0)

    @cached_property
    def same(self) -> Indices:
        """A point that equals each: a known one if there is one, since the checker takes its limits, else the first."""
        firsts, groups = equal_rows(self.points().joined)
        known = np.arange(self.logged, len(self._system.anchors))
        firsts[groups[known]] = known
        return firsts[groups]

    def numbers(self, points: Points) -> Indices:
        """The number of each of `points`, all of which are in the table."""
        own = self.points().joined
        firsts, groups = equal_rows(np.concatenate([own, points.joined]))
        return firsts[groups[len(own) :]]

    def record(self, problem: Problem) -> Record:
        record = {
            "conditions": condition_records(problem, self.time, self.conditions, self.points(), self.pairs),
            "known_points": self._system.anchors.joined[self.logged :],
            "known_limits": self._known_limits(),
            "starts": _queries(self.starts, problem),
            "arrivals": _queries(self.arrivals, problem),
            "sides": self.sides,
        }
        return record | self.extra

    def _known_limits(self) -> Floats:
        """The lower and upper limits (2, k) at the known points. Each has the best of all the facts at its point."""
        layer, known = self._system.layers[self.time], slice(self.logged, None)
        levels = self._system.rewards[known]
        limits = np.array([levels - layer.mirrored().slack[known], levels + layer.slack[known]])
        if len(levels):
            groups = equal_rows(self._system.anchors.joined[known])[1]
            best = np.array([[-np.inf], [np.inf]]).repeat(len(levels), axis=1)
            np.maximum.at(best[0], groups, limits[0])
            np.minimum.at(best[1], groups, limits[1])
            limits = best[:, groups]
        return limits


def tables_of(system: BellmanSystem) -> list[Table]:
    with_facts = with_fact_rows(system.stated)
    return [Table(with_facts, time) for time in range(len(system.layers))]


def system_record(problem: Problem, system: BellmanSystem, kind: str, tables: list[Table]) -> Record:
    """The record of `problem`, once the proofs are in its `tables`."""
    data = problem.data
    rounding = data.generous_rounding if system.generous else data.rounding.not_covered_by(problem.bounded_noise)
    record = problem_record(problem, kind, rounding if system.rounding else Noise())
    record["layers"] = [table.record(problem) for table in tables]
    _state_underived_slack(record, system.stated)
    return record


def exceeds(derived: check.Array, used: check.Array) -> bool:
    """Whether what the checker derives is more than the solver used, so that the file has to state the latter."""
    return bool(np.any(derived > used * (1 + _SLACK_ROUNDING)))


@np.errstate(all="ignore")
def _state_underived_slack(record: Record, system: BellmanSystem) -> None:
    if not system.start_slack and not any(layer.slack.any() for layer in system.layers):
        return
    for layer, ahead in check.layers(check.Problem(record)):
        rounding = system.rounding[layer.time] if system.rounding else 0.0
        slack = system.layers[layer.time].slack
        # The checker adds the errors in the rewards to whatever is stated.
        of_noise, of_rounding = (record[cause]["reward"] for cause in ("noise", "rounding"))
        if exceeds(check.error_slack(layer, ahead, "rounding").high + of_rounding, rounding):
            layer.record["rounding_slack"] = max(rounding - of_rounding, 0.0)
        derived = check.error_slack(layer, ahead, "noise").high + of_noise + rounding
        # Rows where the policy is steep have more slack for rounding than the one number says.
        if exceeds(derived, slack) or ("rounding_slack" in layer.record and exceeds(slack, derived)):
            layer.record["noise_slack"] = np.maximum(slack - rounding - of_noise, 0.0)
        if not layer.time and exceeds(check.start_slack(layer).high, system.start_slack):
            layer.record["start_slack"] = system.start_slack


def _queries(queries: Queries | None, problem: Problem) -> Record:
    if queries is None:
        return {"owners": np.zeros(0, np.intp), "actions": problem.data.actions[:0]}
    record: Record = {"owners": queries.owners, "actions": queries.points.actions}
    if not queries.single:
        record["weights"] = queries.weights
    if (spread := queries.displacement) is not None:
        spread = spread if spread.rows is None else spread.repeated(len(queries))
        record["spread"] = np.stack(np.broadcast_arrays(spread.mean, spread.rms, spread.reach))
        record["centred"] = bool(spread.centred)
        record["share"] = queries.share
    return record

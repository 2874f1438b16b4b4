"""Derives a reach result again from its problem and its graph, with no search."""

import math

import numpy as np

from lipopt.certificates.reach import ReachCertificate, all_steps, proven_values
from lipopt.errors import VerificationError
from lipopt.problems import Problem
from lipopt.results.verification import Checker
from lipopt.system.reachability import ReachProblem
from lipopt.system.step import Box

# HiGHS takes a few seconds for the program of so many nodes and edges.
_AFFORDABLE_NODES = 5000
_AFFORDABLE_EDGES = 50_000
# Single-precision functions answer a little differently in a batch of another size.
_BATCH_ROUNDING = 1e-6


class ReachChecker(Checker):
    def __init__(self, problem: Problem, certificate: ReachCertificate, backend: str | None = None) -> None:
        self._backend = backend
        self._reach = ReachProblem.of(problem)
        self._certificate = certificate
        small = len(certificate.times) <= _AFFORDABLE_NODES
        self.lp_affordable = small and len(all_steps(self._reach, certificate).sources) <= _AFFORDABLE_EDGES
        # No row of the program holds the values to a value_range.
        self.lp_decides = problem.value_range is None
        self.notes = []

    def proven(self) -> tuple[float, float]:
        values = proven_values(self._reach, self._certificate)
        self._require_true_records()
        return self._reach.mean_over_starts(values)

    def optimal(self) -> tuple[float, float]:
        sides = self._optimum(0), self._optimum(1)
        self._require_true_records()
        self.notes.append("the LP is that of the result's own graph, and a finer graph can give a narrower interval")
        return sides

    def _optimum(self, side: int) -> float:
        from lipopt.formulations.reach import longest_path_program
        from lipopt.solvers.lp.whole import optimum

        program = longest_path_program(self._reach, self._certificate, side)
        if program is None:
            return math.inf
        limits = np.append(program.row_lower, program.lower[np.isfinite(program.lower)] / self._reach.horizon.length)
        return optimum(program, float(np.abs(limits).max(initial=0.0)) or 1.0, self._backend)

    def _require_true_records(self) -> None:
        """The certificate's records of the policy and of the known reward must be what they give now."""
        reach, certificate = self._reach, self._certificate
        times = certificate.times[certificate.branches.owners]
        order = np.argsort(times, kind="stable")
        for batch in np.split(order, np.flatnonzero(np.diff(times[order])) + 1) if len(order) else ():
            recorded = certificate.branches.take(batch)
            nodes, owners = np.unique(recorded.owners, return_inverse=True)
            possible = reach.possible_actions(certificate.nodes.take(nodes), int(times[batch[0]]))
            rewards = reach.centre_rewards(certificate.nodes.take(recorded.owners), Box(recorded.low, recorded.high))
            pairs = zip((*recorded[1:5], recorded.known_rewards), (*possible[1:], rewards), strict=True)
            if not np.array_equal(owners, possible.owners) or not all(
                old.shape == new.shape and (np.abs(old - new) <= _BATCH_ROUNDING * np.abs(new).max(axis=0)).all()
                for old, new in pairs
            ):
                raise VerificationError("The certificate's actions or known rewards are not those of the problem.")

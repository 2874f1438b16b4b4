"""Fonteneau's sequences of rows: broken trajectories that bound a finite-horizon return."""

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Indices, times
from lipopt._utils.validation import as_count, as_floats
from lipopt.certificates.certificate import CAP, Certificate, Choice
from lipopt.certificates.pricing import price_choice
from lipopt.errors import InputError
from lipopt.policies.base import Queries
from lipopt.problems import Problem, refuse_random, require_problem
from lipopt.results.bounds import Side, side_index
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system, variation


def _first_query(system: BellmanSystem, start: int) -> int:
    if system.discounted or not (system.starts.single and all(layer.successors.single for layer in system.layers)):
        raise InputError("A sequence of rows needs a FiniteHorizon problem and a deterministic policy.")
    if as_count("start", start, least=0) >= system.starts.count:
        raise InputError(f"start must number one of the {system.starts.count} initial states, not {start}.")
    return start


def _query_after(queries: Queries, row: int) -> int | None:
    position = int(np.searchsorted(queries.owners, row))
    return position if position < len(queries) and queries.owners[position] == row else None


def follow_certificate(system: BellmanSystem, certificate: Certificate | None, start: int) -> Indices:
    """The rows that `certificate` chooses in turn, from initial state number `start`."""
    query: int | None = _first_query(system, start)
    if certificate is None:
        raise InputError("This result has no choice of anchors, and so no sequence of rows.")
    rows = []
    for layer, choice in zip(system.layers, (certificate.starts, *certificate.successors), strict=False):
        if query is None or not 0 <= choice.anchors[query] < system.logged:
            break
        if choice.blend is not None and choice.blend.weights[query, 1:].any():
            raise InputError("This bound blends several rows at a step, so no one sequence gives it. Use influence.")
        rows.append(choice.anchors[query])
        query = _query_after(layer.successors, rows[-1])
    return np.array(rows, dtype=np.intp)


def score_sequence(problem: Problem, rows: ArrayLike, side: Side = "lower", start: int = 0) -> float:
    """The bound that one sequence of rows gives on the return from initial state number `start`.

    This is Table I of Fonteneau, Murphy, Wehenkel and Ernst (2009): the rows' rewards, less (or plus) the
    cost of each jump between them. Steps that the sequence does not reach count at the reward range's end.
    """
    require_problem("score_sequence", problem)
    refuse_random("score_sequence", problem, "influence(bounds) shows which rows matter.")
    system = build_system(problem)
    sign = 1 if side_index(side) else -1
    system = system if sign > 0 else system.mirrored()
    query: int | None = _first_query(system, start)
    sequence = as_floats("rows", rows)
    count = len(system.anchors)
    if sequence.ndim != 1 or len(sequence) > len(system.layers) or not np.isin(sequence, np.arange(count)).all():
        raise InputError(f"rows must list at most {len(system.layers)} row numbers below {count}, not {rows!r}.")
    queries = system.starts
    # One atom for a Gaussian policy also gives a sequence, and its slack can differ from start to start.
    start_slack = variation(system.layers[0]).of_policy(queries)
    score = float(np.broadcast_to(start_slack, queries.count)[start])
    for time, (layer, row) in enumerate(zip(system.layers, [*map(int, sequence), CAP], strict=False)):
        if query is None:
            break
        jump = price_choice(layer, system.anchors, queries.points[query : query + 1], Choice(np.array([row])))
        gain = 0.0 if row == CAP else system.rewards[row] + layer.slack[row]
        cost = jump.values(np.zeros(count))[0]
        score += float(times(system.gamma**time, cost + gain))
        queries = layer.successors
        query = _query_after(layer.successors, row)
    return sign * float(score)

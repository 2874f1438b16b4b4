"""The record of bounds from the slopes of one step."""

import numpy as np

from lipopt import check
from lipopt._utils.arrays import Floats
from lipopt.certificates.reach import NOWHERE, Branches, ReachCertificate
from lipopt.check import Record
from lipopt.problems import Problem
from lipopt.saving.problem import problem_record
from lipopt.system.build_step import build_step
from lipopt.system.step import Numbers


def graph_record(problem: Problem, graph: ReachCertificate) -> Record:
    model = build_step(problem)
    outputs = model.state_dims + 1
    branches = graph.branches
    record = problem_record(problem, "reach", problem.data.generous_rounding)
    slopes = model.slopes[:, :outputs]
    if model.labelled:
        # A label is exact, and its infinite slopes keep a row from saying anything of another.
        unlimited = np.broadcast_to([[[-np.inf]], [[np.inf]]], (2, outputs, model.action_dims))
        slopes = np.concatenate([slopes, unlimited], axis=2)
        record["noise"]["action"] = record["rounding"]["action"] = np.zeros(model.action_dims)
    record["step"] = {
        "slopes": slopes,
        "norms": model.norms[:outputs],
        "periods": np.where(model.periods > 0, model.periods, np.inf),
        "domain": np.array(model.domain),
        "within": np.array(model.states),
        "alive": np.array(model.alive),
        "stand_ins": np.broadcast_to(problem.data.stand_ins, len(problem.data)),
    }
    record["graph"] = {
        "nodes": np.array(graph.nodes),
        "times": graph.times,
        "values": graph.values,
        "axes": graph.cuts.axes,
        "positions": graph.cuts.positions,
        "children": _places(graph.cuts.children),
        "owners": branches.owners,
        "actions": np.array([branches.low, branches.high]),
        "chances": np.array([branches.least, branches.most]),
        "rows": branches.rows.reshape(-1, 2, outputs),
        "entries": _places(branches.entries),
    }
    if branches.known_rewards.shape[1]:
        record["graph"]["known_rewards"] = branches.known_rewards[:, 0]
    with np.errstate(all="ignore"):
        returns = check.Graph(check.Problem(record)).returns()
        record["graph"]["levels"] = np.array([_best_levels(branches, each, len(graph.times)) for each in returns])
    return record


def _places(places: Numbers) -> Numbers:
    """The checker gives the cap to states outside the node that they are led to, so any node can stand for none."""
    return np.where(places == NOWHERE, ~0, places)


def _best_levels(branches: Branches, returns: Floats, count: int) -> Floats:
    """Each node's λ that makes λ + Σ chance · (return − λ) least at the worst chances. One of its returns does."""
    owners = branches.owners
    sizes = np.bincount(owners, minlength=count)
    finite = np.where(np.isfinite(returns), returns, 0.0)
    best, least = np.zeros(count), np.full(count, np.inf)
    for rank in range(sizes.max()):
        levels = finite.take(np.cumsum(sizes) - sizes + rank, mode="clip")
        excess = finite - levels[owners]
        means = levels + np.bincount(owners, np.maximum(branches.least * excess, branches.most * excess), count)
        better = (rank < sizes) & (means < least)
        best[better], least[better] = levels[better], means[better]
    return best

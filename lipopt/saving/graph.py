"""The record of bounds from the slopes of one step."""

import numpy as np

from lipopt.certificates.reach import ReachCertificate
from lipopt.check import Record
from lipopt.problems import Problem
from lipopt.saving.problem import problem_record
from lipopt.system.build_step import build_step


def graph_record(problem: Problem, graph: ReachCertificate) -> Record:
    model = build_step(problem)
    outputs = model.state_dims + 1
    branches = graph.branches
    record = problem_record(problem, "reach", problem.data.generous_rounding)
    record["step"] = {
        "slopes": model.slopes[:, :outputs],
        "norms": model.norms[:outputs],
        "periods": model.periods,
        "domain": np.array(model.domain),
        "within": np.array(model.states),
        "alive": np.array(model.alive),
        "stand_ins": np.broadcast_to(problem.data.stand_ins, len(problem.data)),
    }
    record["graph"] = {
        "nodes": np.array(graph.nodes),
        "times": graph.times,
        "values": graph.values,
        **graph.cuts._asdict(),
        "owners": branches.owners,
        "actions": np.array([branches.low, branches.high]),
        "chances": np.array([branches.least, branches.most]),
        "rows": branches.rows.reshape(-1, 2, outputs),
        "entries": branches.entries,
    }
    if branches.known_rewards.shape[1]:
        record["graph"]["known_rewards"] = branches.known_rewards[:, 0]
    return record

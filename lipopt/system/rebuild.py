"""A result's Bellman system, built again from its problem so that a check need not trust it."""

from dataclasses import replace
from functools import partial

import numpy as np

from lipopt.errors import VerificationError
from lipopt.geometry.points import Points
from lipopt.policies.base import Queries
from lipopt.problems import Problem
from lipopt.system.atoms import graded_like
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system
from lipopt.system.facts import with_fact_rows


def rebuilt_system(problem: Problem, stored: BellmanSystem) -> tuple[BellmanSystem, list[str]]:
    """The Bellman system, from the problem and not from the `stored` one, with any notes on it."""
    build = partial(build_system, graded_like(problem, stored.policy), generous=stored.generous)
    system = build()
    notes = []
    if system.policy.risk:
        # A sampler with its own randomness never repeats its draws, and the result is about the first ones.
        pairs = [
            (new, old) for (_, new), (_, old) in zip(system.query_sets(), stored.stated.query_sets(), strict=False)
        ]
        if not all(np.array_equal(new.points.joined, old.points.joined) for new, old in pairs):
            starts, *successors = (_with_draws(new, old) for new, old in pairs)
            layers = (replace(layer, successors=each) for layer, each in zip(system.layers, successors, strict=False))
            system = build(like=replace(system, starts=starts, layers=tuple(layers)))
            notes.append("the sampler does not repeat its draws, so the result's own were used")
    return system if stored.stated is stored else with_fact_rows(system), notes


def _with_draws(fresh: Queries, stored: Queries) -> Queries:
    if not np.array_equal(fresh.points.states, stored.points.states):
        raise VerificationError("The result's draws were not taken at the problem's states.")
    return replace(fresh, points=Points.of(fresh.points.states, stored.points.actions))

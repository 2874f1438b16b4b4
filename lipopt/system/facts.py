"""Facts about Q as more rows of a Bellman system, so that every envelope solver and certificate takes them.

A row with no successor says Q(x) = r ± slack, which is all that a fact says. Its slack can differ between the sides,
and is infinite at the steps where the fact is not stated.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats
from lipopt.geometry.points import Points
from lipopt.policies.base import Queries
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Pinned
from lipopt.system.bellman import BellmanSystem, Layer


@dataclass(frozen=True, eq=False)
class _FactLayer(Layer):
    opposite_slack: Floats

    def mirrored(self) -> "_FactLayer":
        plain = super().mirrored()
        return _FactLayer(plain.conditions, plain.low, plain.high, plain.successors, self.opposite_slack, self.slack)


@dataclass(frozen=True, eq=False, kw_only=True)
class _FactSystem(BellmanSystem):
    original: BellmanSystem

    @property
    def stated(self) -> BellmanSystem:
        return self.original

    def mirrored(self) -> BellmanSystem:
        return BellmanSystem.mirrored(replace(self, original=self.original.mirrored()))

    def tolerance_scale(self, bound: float) -> float:
        return self.original.tolerance_scale(bound)


class _Rows(NamedTuple):
    """One condition's facts: Q is at most `above` over each reward, and at most `below` under it."""

    points: Points
    rewards: Floats
    above: Floats
    below: Floats


def without_facts(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    return tuple(each for each in conditions if not each.rule.is_fact)


def with_fact_rows(system: BellmanSystem) -> BellmanSystem:
    """`system`, with its facts as rows after the log's. The Bellman rows then bind from one side only."""
    facts: list[Condition] = []
    blocks = []
    for condition in (each for layer in system.layers for each in layer.conditions):
        if isinstance(condition.rule, Pinned) and condition not in facts:
            facts.append(condition)
            blocks.append(_rows(condition, condition.rule))
    if not facts:
        return system
    members = (system.anchors, *(block.points for block in blocks if len(block.points)))
    anchors = system.anchors.remember(members, lambda: _joined(members))

    def with_facts(layer: Layer) -> _FactLayer:
        unstated = [0.0 if fact in layer.conditions else np.inf for fact in facts]
        above = (block.above + more for block, more in zip(blocks, unstated, strict=True))
        below = (block.below + more for block, more in zip(blocks, unstated, strict=True))
        return _FactLayer(
            conditions=without_facts(layer.conditions),
            low=layer.low,
            high=layer.high,
            successors=anchors.remember(layer.successors, lambda: _owned_among(layer.successors, len(anchors))),
            slack=np.concatenate([layer.slack, *above]),
            opposite_slack=np.concatenate([layer.slack, *below]),
        )

    rewards = np.concatenate([system.rewards, *(block.rewards for block in blocks)])
    same = _FactSystem(**{each.name: getattr(system, each.name) for each in fields(system)}, original=system)
    return replace(same, anchors=anchors, rewards=rewards, layers=tuple(map(with_facts, system.layers)), equality=False)


def _rows(condition: Condition, rule: Pinned) -> _Rows:
    offset = condition.offset(rule.points)
    # The value nearest to 0, so that a far limit costs the near one no digits.
    level = np.clip(0.0, rule.lower, rule.upper)
    rewards = level + offset
    rounding = EPSILON * np.abs(rewards) * (offset != 0)
    above, below = (gap * (1 + 2 * EPSILON) + rounding for gap in (rule.upper - level, level - rule.lower))
    return _Rows(rule.points, rewards, above, below)


def _joined(members: tuple[Points, ...]) -> Points:
    return Points(np.concatenate([each.joined for each in members]), members[0].state_dims)


def _owned_among(queries: Queries, count: int) -> Queries:
    # The points must forget what they remember about their owners.
    return replace(queries, points=Points(queries.points.joined, queries.points.state_dims), count=count)

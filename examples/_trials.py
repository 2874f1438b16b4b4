"""Repeated trials of the learned metric, whose constant is a heuristic and so can miss the truth."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

import lipopt


@dataclass(frozen=True)
class Outcome:
    lower: float
    upper: float
    raised_by: float


class Trials:
    """Intervals for one true return, by class and number of trajectories."""

    def __init__(self, policy, starts, gamma: float, truth: float) -> None:
        self.policy = policy
        self.starts = starts
        self.gamma = gamma
        self.truth = truth
        self.outcomes: dict[str, dict[int, list[Outcome]]] = defaultdict(lambda: defaultdict(list))

    def add(self, trajectories: int, data, classes: dict[str, Any]) -> None:
        """Solve under each class. Where the log refutes one, raise its constant as the paper does."""
        for name, function_class in classes.items():
            problem = lipopt.Discounted(data, self.policy, self.starts, gamma=self.gamma, function_class=function_class)
            bounds = lipopt.raise_until_uncrossed(problem)
            self.outcomes[name][trajectories].append(Outcome(bounds.lower, bounds.upper, bounds.scale))

    def relative(self, name: str, trajectories: int):
        """Each trial's lower and upper bound over the true return, (trials, 2)."""
        return np.array([(each.lower, each.upper) for each in self.outcomes[name][trajectories]]) / self.truth

    def report(self) -> None:
        print("Medians of each bound over the true return, and counts of trials:")
        print("class      trajectories   lower   upper  held the truth  constant raised")
        for name, by_size in self.outcomes.items():
            for trajectories, outcomes in by_size.items():
                lower, upper = np.median(self.relative(name, trajectories), axis=0)
                held = sum(each.lower <= self.truth <= each.upper for each in outcomes)
                raised = sum(each.raised_by > 1 for each in outcomes)
                most = f", by up to {max(each.raised_by for each in outcomes):.2g} times" if raised else ""
                counts = f"{held:>8} of {len(outcomes):<2}  {raised}{most}"
                print(f"{name:10} {trajectories:12} {lower:7.3f} {upper:7.3f}  {counts}")

    def draw(self, ax) -> None:
        for name, by_size in self.outcomes.items():
            sizes = list(by_size)
            lower, upper = np.transpose([np.median(self.relative(name, size), axis=0) for size in sizes])
            (line,) = ax.plot(sizes, lower, "o-", markersize=4, label=name)
            ax.plot(sizes, upper, "o-", markersize=4, color=line.get_color())
            ax.fill_between(sizes, lower, upper, color=line.get_color(), alpha=0.15, linewidth=0)
        ax.axhline(1, color="black", linestyle="--", linewidth=1.2, label="true return")
        ax.set(xlabel="trajectories in the log", ylabel="bound / true return", xticks=sizes)

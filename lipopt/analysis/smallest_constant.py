"""The smallest constant that the data do not refute.

Data can refute a constant but never confirm one: the true Q can be as steep as it likes between the logged points.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant
from lipopt.classes import (
    Concave,
    Convex,
    FunctionClass,
    Holder,
    KernelBall,
    Known,
    LinearInFeatures,
    Lipschitz,
    Monotone,
    Residual,
    Smooth,
)
from lipopt.classes.base import Intersection
from lipopt.errors import AssumptionError
from lipopt.problems import Problem, refuse_random, require_problem
from lipopt.refutation.determinism import refute_determinism
from lipopt.refutation.system_constants import refute_system_constants
from lipopt.solvers.lp.solver import require_room
from lipopt.solvers.minplus.least_scale import least_fitting_scale
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system

_CONSTANTS: dict[type, str] = {
    Lipschitz: "constant",
    Holder: "constant",
    Smooth: "curvature",
    KernelBall: "radius",
    LinearInFeatures: "tolerance",
}
_WITHOUT_CONSTANT = (Monotone, Convex, Concave, Known)

_LARGEST_SCALE = 1e30
_STEP = 1e-4
_TOLERANCE = 1e-7
_MOST_ROUNDS = 40
_WEAKEST_RESPONSE = 0.05


class Floor(float):
    """A number that the true constant is at least. It is a float in every way, and says what it is when printed.

    Attributes
    ----------
    name
        What it is a floor on.
    converged
        False if a time limit came first. It is then still a floor, but not the highest.
    """

    name: str
    converged: bool

    def __new__(cls, value: float, name: str = "constant", converged: bool = True) -> "Floor":
        floor = super().__new__(cls, value)
        floor.name, floor.converged = name, converged
        return floor

    def __str__(self) -> str:
        early = "" if self.converged else "; stopped early, so not the highest floor"
        return (
            f"{float(self):.6g} (a floor on the {self.name}, not an estimate: the data refute any smaller one, "
            f"and the true one can be far larger{early})"
        )

    def __repr__(self) -> str:
        return f"Floor({float(self)!r}{'' if self.converged else ', converged=False'})"

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        return format(float(self), spec) + ("" if self.converged else " (stopped early)")


def smallest_consistent_constant(problem: Problem, *, time_limit: float | None = None) -> Floor:
    """The least constant for which some function of the class meets the Bellman equation on the log.

    It is a floor, not an estimate. Bounds computed with it are narrow, and hold only if it happens to be the truth.

    The constant is that of `Lipschitz` or `Holder`, the curvature of `Smooth`, the radius of `KernelBall` or the
    tolerance of `LinearInFeatures`, inside a `Residual` too. For any other class, or an intersection with several
    constants, the result is the least k for which `function_class.scaled(k)` fits.

    Raises
    ------
    AssumptionError
        No constant fits, as when two rows have one state and action but different rewards.
    """
    require_problem("smallest_consistent_constant", problem)
    refuse_random("smallest_consistent_constant", problem, "sensitivity(problem).floor shows what the log refutes.")
    unit, names = _with_unit_constants(problem.function_class)
    if len(names) != 1:
        return smallest_consistent_scale(problem, time_limit=time_limit)
    floor = smallest_consistent_scale(problem.replace(function_class=unit), time_limit=time_limit)
    return Floor(floor, names[0], floor.converged)


def _with_unit_constants(function_class: Any) -> tuple[FunctionClass, list[str]]:
    """The class with each named constant set to 1, and the name of every constant that it has."""
    if name := _CONSTANTS.get(type(function_class)):
        return replace(function_class, **{name: 1.0}), [name]
    if isinstance(function_class, Residual):
        inner, names = _with_unit_constants(function_class.inner)
        return replace(function_class, inner=inner), names
    if isinstance(function_class, Intersection):
        members, lists = zip(*map(_with_unit_constants, function_class.members), strict=True)
        return Intersection(members), [name for names in lists for name in names]
    return function_class, [] if isinstance(function_class, _WITHOUT_CONSTANT) else ["scale of the class"]


def smallest_consistent_scale(
    problem: Problem, *, time_limit: float | None = None, like: BellmanSystem | None = None, progress: bool = True
) -> Floor:
    """The least k for which some function of `problem.function_class.scaled(k)` fits the log.

    `like` is as for `build_system`.
    """
    limit = None if time_limit is None else as_constant("time_limit", time_limit)
    with Runtime(time_limit=limit, progress=progress) as runtime:
        system = replace(build_system(problem, like), equality=True)
        refute_determinism(problem, system)
        floor = _search(_Scales(problem, system), runtime)
    if problem.system_constants and not _passes_directly(problem, system, floor):
        return Floor(_by_pairs(problem, system, floor), floor.name, floor.converged)
    return floor


def _passes_directly(problem: Problem, system: BellmanSystem, scale: float) -> bool:
    try:
        refute_system_constants(problem.replace(function_class=problem.function_class.scaled(scale)), system)
    except AssumptionError:
        if scale >= _LARGEST_SCALE:
            raise
        return False
    return True


def _by_pairs(problem: Problem, system: BellmanSystem, refuted: float) -> float:
    """The largest scale at which two rows refute system constants outright, which the program cannot see."""
    low, high = max(refuted, 1 / _LARGEST_SCALE), _LARGEST_SCALE
    _passes_directly(problem, system, high)
    while high > low * (1 + _TOLERANCE):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if _passes_directly(problem, system, middle) else (middle, high)
    return low


@dataclass(frozen=True)
class _Scales:
    """The equality systems of one problem at every scale of its class."""

    problem: Problem
    like: BellmanSystem

    def at(self, scale: float) -> BellmanSystem:
        scaled = self.problem.replace(function_class=self.problem.function_class.scaled(scale))
        # Between near twins, even the last places of double precision would set the floor.
        return replace(build_system(scaled, self.like, generous=True), equality=True)

    def slack(self, scale: float) -> Floats:
        return np.array([layer.slack for layer in self.at(scale).layers])

    def tangent(self, scale: float) -> tuple[Floats, Floats]:
        """The slack near `scale`, as a fixed part and a part that grows with it. Being concave, it stays below."""
        now = self.slack(scale)
        rise = np.subtract(self.slack(scale * (1 + _STEP)), now, out=np.zeros_like(now), where=now < np.inf)
        growth = np.maximum(rise, 0) / _STEP
        return np.maximum(now - growth, 0), growth

    @property
    def saturates(self) -> bool:
        return any(condition.rule.saturates for condition in self.like.layers[0].conditions)


def _search(scales: _Scales, runtime: Runtime) -> Floor:
    """One program finds the floor, unless slack or costs bend as the scale changes. Then each starts from the last."""
    scale, floor, step, miss = 1.0, 0.0, 0.0, 0.0
    for _ in range(_MOST_ROUNDS):
        fixed, growth = scales.tangent(scale)
        factor, solved = _least_scale(scales.at(scale), fixed, growth, runtime)
        positive = max(factor, _TOLERANCE)
        straight = np.allclose(scales.slack(scale * positive), fixed + positive * growth, rtol=_TOLERANCE, atol=0)
        settled = abs(factor - 1) <= _TOLERANCE or (straight and not (scales.saturates and factor))
        # Where costs saturate, an answer from above is too high.
        if settled or factor > 1 or not scales.saturates:
            floor = max(floor, scale * factor)
        if settled or not solved:
            break
        # A secant step on the logarithms makes up for costs that answer the scale only weakly.
        response = (miss - math.log(positive)) / step if scales.saturates and step else 1.0
        miss = math.log(positive)
        step = miss / min(max(response, _WEAKEST_RESPONSE), 1.0)
        scale *= math.exp(step)
    return Floor(floor, "scale of the class", settled and solved)


def _least_scale(system: BellmanSystem, fixed: Floats, growth: Floats, runtime: Runtime) -> tuple[float, bool]:
    """The program's answer, by policy iteration wherever that applies."""
    if found := least_fitting_scale(system, fixed, growth, runtime):
        return found
    require_room(system)
    from lipopt.solvers.lp.least_scale import least_scale

    return least_scale(system, fixed, growth, runtime)

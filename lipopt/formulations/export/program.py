"""A program written out in full, to read, export, change and solve."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.sparse import block_diag, csr_array

from lipopt._utils.arrays import Floats
from lipopt.errors import InputError
from lipopt.formulations.building.cone_rows import Nonlinear
from lipopt.formulations.export.files import Written, write_program
from lipopt.formulations.export.origins import Origins


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Optimise `objective` @ x + `offset`, with `row_lower` ≤ `matrix` @ x ≤ `row_upper` and `lower` ≤ x ≤ `upper`.

    Attributes
    ----------
    matrix : sparse (rows, columns)
    rows, columns
        The named blocks, as slices.
    points
        For each block of Q's values, the joined (state, action) of each variable, (count, ds + da).
    nonlinear
        Functions from x, as a cvxpy expression, to the constraints that are not rows.
    traced, is_flow
        What `origins` reads, and whether it describes the columns.
    """

    sense: Literal["maximize", "minimize"]
    objective: Floats
    offset: float
    matrix: csr_array
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    rows: Mapping[str, slice]
    columns: Mapping[str, slice]
    points: Mapping[str, Floats] = field(default_factory=dict)
    nonlinear: tuple[Nonlinear, ...] = ()
    traced: Origins | None = None
    is_flow: bool = False

    def origins(self) -> dict[str, Any]:
        """Where each row comes from, or each arc of a flow, as columns for `pandas.DataFrame`.

        `name` is as in a file, and `log_row` is the row of the log whose reward it holds. `point` is where it limits
        Q, and `other` is what it compares that with. Each has its coordinates, a `role`, and the row or initial state
        that it is `of`. −1, "" and NaN stand for none.
        """
        if self.traced is None:
            raise InputError("This program is not of a Bellman system, and its rows have no points of Q.")
        blocks = self.columns if self.is_flow else self.rows
        return {"name": np.array(_names(blocks), str), "block": block_of_each(blocks), **self.traced.table()}

    def to_cvxpy(self) -> Any:
        """The program as a `cvxpy.Problem`, with one variable in its `var_dict` for each block of columns."""
        import cvxpy

        x = cvxpy.hstack([cvxpy.Variable(part.stop - part.start, name=name) for name, part in self.columns.items()])
        constraints = within(x, None, self.lower, self.upper)
        for part in self.rows.values():
            constraints += within(x, self.matrix[part], self.row_lower[part], self.row_upper[part])
        constraints += [constraint for nonlinear in self.nonlinear for constraint in nonlinear(x)]
        goal = cvxpy.Maximize if self.sense == "maximize" else cvxpy.Minimize
        return cvxpy.Problem(goal(self.objective @ x + self.offset), constraints)

    @property
    def row_names(self) -> list[str]:
        """Each row's name in a file: its block, and its number there."""
        return _names(self.rows)

    @property
    def column_names(self) -> list[str]:
        """The same for the columns."""
        return _names(self.columns)

    def write(self, path: str | os.PathLike[str]) -> Written:
        """Write a linear program to an MPS or LP file, by the ending of `path`.

        The bound is the result's `factor` times the file's optimum. **An MPS file always minimises, so a maximum
        changes sign.** The factor is also a power of ten where the numbers are too small or large for solvers.
        """
        if self.nonlinear:
            raise InputError("This program has a cone or another nonlinear constraint. Use to_cvxpy() instead.")
        return write_program(self, Path(path))

    def negated(self) -> "Program":
        """The program whose optimum is minus this one's."""
        sense: Literal["maximize", "minimize"] = "minimize" if self.sense == "maximize" else "maximize"
        return replace(self, sense=sense, objective=-self.objective, offset=-self.offset)

    def reflected(self) -> "Program":
        """The same program in the variables −x."""
        return replace(
            self,
            objective=-self.objective,
            row_lower=-self.row_upper,
            row_upper=-self.row_lower,
            lower=-self.upper,
            upper=-self.lower,
            nonlinear=tuple(map(_Reflected, self.nonlinear)),
        )

    def __repr__(self) -> str:
        return (
            f"Program({self.sense}, {len(self.objective):,} columns: {_listing(self.columns)}; "
            f"{len(self.row_lower):,} rows: {_listing(self.rows)}{'; nonlinear constraints' * bool(self.nonlinear)})"
        )


@dataclass(frozen=True)
class _Reflected:
    constraints: Nonlinear

    def __call__(self, x: Any) -> list[Any]:
        return self.constraints(-x)


def within(x: Any, matrix: csr_array | None, lower: Floats, upper: Floats) -> list[Any]:
    """cvxpy constraints that hold `matrix` @ x, or x itself, within its finite limits."""

    def part(rows: Any) -> Any:
        return x[rows] if matrix is None else matrix[rows] @ x

    fixed = lower == upper
    equal, above, below = map(np.flatnonzero, (fixed, ~fixed & (lower > -np.inf), ~fixed & (upper < np.inf)))
    return [
        *([part(equal) == upper[equal]] if equal.size else []),
        *([part(above) >= lower[above]] if above.size else []),
        *([part(below) <= upper[below]] if below.size else []),
    ]


def side_by_side(programs: list[Program]) -> Program:
    """Programs that share no variable, as one whose optimum is the sum of theirs. Blocks get the step's number."""
    if len(programs) == 1:
        return programs[0]

    def joined(name: str) -> Floats:
        return np.concatenate([getattr(program, name) for program in programs])

    def numbered(name: str) -> list[tuple[str, Any]]:
        each = enumerate(getattr(program, name) for program in programs)
        return [(f"{block}_t{time}", part) for time, blocks in each for block, part in blocks.items()]

    edges = np.cumsum([0, *(len(program.objective) for program in programs)])
    parts = zip(programs, edges, edges[1:], strict=False)
    return Program(
        sense=programs[0].sense,
        offset=sum(program.offset for program in programs),
        matrix=csr_array(block_diag([program.matrix for program in programs], format="csr")),
        objective=joined("objective"),
        row_lower=joined("row_lower"),
        row_upper=joined("row_upper"),
        lower=joined("lower"),
        upper=joined("upper"),
        rows=consecutive((name, part.stop - part.start) for name, part in numbered("rows")),
        columns=consecutive((name, part.stop - part.start) for name, part in numbered("columns")),
        points=dict(numbered("points")),
        nonlinear=tuple(_OnPart(each, slice(*ends)) for program, *ends in parts for each in program.nonlinear),
    )


@dataclass(frozen=True)
class _OnPart:
    constraints: Nonlinear
    part: slice

    def __call__(self, x: Any) -> list[Any]:
        return self.constraints(x[self.part])


def consecutive(sizes: Iterable[tuple[str, int]]) -> dict[str, slice]:
    """Blocks of the given names and sizes, one after another, without the empty ones."""
    blocks = {}
    first = 0
    for name, size in sizes:
        if size:
            blocks[name] = slice(first, first := first + size)
    return blocks


def block_of_each(blocks: Mapping[str, slice]) -> Any:
    """The name of the block that each row or column is in."""
    return np.repeat(np.array(list(blocks), str), [part.stop - part.start for part in blocks.values()])


def _names(blocks: Mapping[str, slice]) -> list[str]:
    return [f"{name}_{index}" for name, part in blocks.items() for index in range(part.stop - part.start)]


def _listing(blocks: Mapping[str, slice]) -> str:
    shown = [f"{name} {part.stop - part.start:,}" for name, part in blocks.items()]
    return ", ".join(shown if len(shown) <= 6 else [*shown[:4], "...", shown[-1]])

"""Linear programs as MPS and LP files, in the part of each format that HiGHS, GLPK, CLP and SCIP all read alike.

That leaves out an objective's constant, which becomes a variable fixed at 1, and a row with two limits, which becomes
two rows. In MPS it leaves out a maximum too: GLPK rejects `OBJSENSE`, and CLP ignores it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array, hstack

from lipopt._utils.arrays import Floats
from lipopt.errors import InputError

if TYPE_CHECKING:
    from lipopt.formulations.export.program import Program

# Solvers' tolerances are absolute, and near 1e-7. Numbers outside these sizes drown in them, or cannot meet them.
_SMALLEST_SIZE = 1e-4
_LARGEST_SIZE = 1e7
# Readers take a limit of this size as infinite, or refuse it.
_INFINITE = 1e20
# Keeps a line within the 255 characters that the strictest readers of LP files take.
_TERMS_PER_LINE = 4
_RELATIONS = {"E": "=", "G": ">=", "L": "<="}


@dataclass(frozen=True)
class Written:
    """What `Program.write` wrote. The file's first lines say the same.

    Attributes
    ----------
    factor
        The program's optimum is this times the file's. It is negative where a maximum was written as a minimum.
    unit
        The program's variables are this times the file's. It is 1 unless they are too small or large for solvers.
    """

    path: Path
    factor: float
    unit: float

    def notes(self) -> list[str]:
        notes = [f"The bound is {self.factor:g} times the optimum of this file."]
        if self.factor < 0:
            notes.append("The sign is changed: to maximize, this file minimizes the negated objective.")
        if self.unit != 1:
            notes.append(f"The variables are in units of {self.unit:g}.")
        return notes

    def __str__(self) -> str:
        return f"Wrote {self.path}. {' '.join(self.notes())}"


@dataclass(frozen=True, eq=False)
class _Plain:
    """A program with no constant, in which each row has one limit, of the kind "E", "G" or "L"."""

    maximize: bool
    costs: Floats
    matrix: csr_array
    kinds: list[str]
    limits: Floats
    lower: Floats
    upper: Floats
    rows: list[str]
    columns: list[str]


def write_program(program: "Program", path: Path) -> Written:
    """Write a linear `program` in the format that the ending of `path` names."""
    if path.suffix not in _FORMATS:
        raise InputError(f"The file's name must end in .mps or .lp, not {path.name!r}.")
    comment, lines = _FORMATS[path.suffix]
    sign = -1.0 if program.sense == "maximize" and path.suffix == ".mps" else 1.0
    unit = _unit(np.concatenate([program.row_lower, program.row_upper]))
    written = Written(path, sign * unit * _unit(np.abs(program.objective).max(keepdims=True, initial=0.0)), unit)
    plain = _plain(program, written)
    with path.open("w", encoding="ascii") as file:
        file.writelines(f"{comment} {note}\n" for note in written.notes())
        file.writelines(f"{line}\n" for line in lines(plain))
    return written


def _unit(numbers: Floats) -> float:
    """1, or the power of ten nearest to the usual size of `numbers` if solvers cannot work at that size."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    size = float(np.median(sizes)) if sizes.size else 1.0
    return 1.0 if _SMALLEST_SIZE <= size <= _LARGEST_SIZE else 10.0 ** round(math.log10(size))


def _plain(program: "Program", written: Written) -> _Plain:
    def limit(values: Floats, side: float) -> Floats:
        scaled = values / written.unit
        return np.where(side * scaled >= _INFINITE, side * np.inf, scaled)

    lower = limit(program.row_lower, -1.0)
    upper = limit(program.row_upper, 1.0)
    least = limit(program.lower, -1.0)
    most = limit(program.upper, 1.0)
    _keep_tightest(program.matrix, lower, upper, least, most)
    equal = lower == upper
    floored = ~equal & (lower > -np.inf)
    capped = ~equal & (upper < np.inf)
    row, kind = np.nonzero(np.column_stack([equal, floored, capped]))
    endings = np.where((floored & capped)[row], np.array(["", "_lo", "_up"])[kind], "")
    names = program.row_names
    plain = _Plain(
        maximize=program.sense == "maximize" and written.factor > 0,
        costs=np.append(program.objective * (written.unit / written.factor), program.offset / written.factor),
        matrix=csr_array(hstack([program.matrix[row], csr_array((len(row), 1))], format="csr")),
        kinds=np.array(list(_RELATIONS))[kind].tolist(),
        limits=np.where(kind == 1, lower[row], upper[row]),
        lower=np.append(least, 1.0),
        upper=np.append(most, 1.0),
        rows=[names[index] + ending for index, ending in zip(row.tolist(), endings.tolist(), strict=True)],
        columns=[*program.column_names, "constant"],
    )
    plain.matrix.sum_duplicates()
    limits = (program.row_lower, program.row_upper, program.lower, program.upper)
    if not np.isfinite(np.append(plain.costs, plain.matrix.data)).all() or np.isnan(np.concatenate(limits)).any():
        raise InputError("The program holds NaN or an infinite coefficient, which no file can state.")
    return plain


def _keep_tightest(matrix: csr_array, lower: Floats, upper: Floats, least: Floats, most: Floats) -> None:
    """Among a variable's own limits and the rows on it alone, make all but the tightest on each side infinite.

    GLPK's presolver keeps the first that it meets, unless another is tighter by 0.001.
    """
    rows = np.flatnonzero((np.diff(matrix.indptr) == 1) & (lower != upper))
    rows = rows[matrix.data[matrix.indptr[rows]] != 0]
    columns = matrix.indices[matrix.indptr[rows]]
    entries = matrix.data[matrix.indptr[rows]]
    for side, own in ((-1.0, least), (1.0, most)):
        by_upper = side * entries > 0
        implied = side * np.where(by_upper, upper[rows], lower[rows]) / entries
        tightest = side * own
        np.minimum.at(tightest, columns, implied)
        looser = implied > tightest[columns]
        upper[rows[looser & by_upper]] = np.inf
        lower[rows[looser & ~by_upper]] = -np.inf
        own[side * own > tightest] = side * np.inf


def _entries(matrix: csr_array, names: list[str]) -> Iterator[list[tuple[str, float]]]:
    """The named entries of each row."""
    for first, stop in zip(matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True):
        pairs = zip(matrix.indices[first:stop].tolist(), matrix.data[first:stop].tolist(), strict=True)
        yield [(names[index], entry) for index, entry in pairs]


def _mps(plain: _Plain) -> Iterator[str]:
    # Without the word FREE, CLP reads fields by their columns.
    yield "NAME lipopt FREE"
    yield "ROWS"
    yield " N objective"
    yield from (f" {kind} {name}" for kind, name in zip(plain.kinds, plain.rows, strict=True))
    yield "COLUMNS"
    by_column = _entries(csr_array(plain.matrix.T), plain.rows)
    for column, cost, entries in zip(plain.columns, plain.costs.tolist(), by_column, strict=True):
        yield from (f" {column} {row} {entry!r}" for row, entry in [("objective", cost), *entries])
    yield "RHS"
    yield from (f" limits {row} {limit!r}" for row, limit in zip(plain.rows, plain.limits.tolist(), strict=True))
    yield "BOUNDS"
    for column, lower, upper in zip(plain.columns, plain.lower.tolist(), plain.upper.tolist(), strict=True):
        if lower == upper:
            yield f" FX bounds {column} {lower!r}"
        elif upper == math.inf:
            yield f" FR bounds {column}" if lower == -math.inf else f" LO bounds {column} {lower!r}"
        else:
            yield f" MI bounds {column}" if lower == -math.inf else f" LO bounds {column} {lower!r}"
            yield f" UP bounds {column} {upper!r}"
    yield "ENDATA"


def _lp(plain: _Plain) -> Iterator[str]:
    yield "Maximize" if plain.maximize else "Minimize"
    # Every variable is listed here, so that readers number them in order.
    yield f" objective: {_sum(list(zip(plain.columns, plain.costs.tolist(), strict=True)))}"
    yield "Subject To"
    by_row = _entries(plain.matrix, plain.columns)
    for row, entries, kind, limit in zip(plain.rows, by_row, plain.kinds, plain.limits.tolist(), strict=True):
        yield f" {row}: {_sum(entries or [('constant', 0.0)])} {_RELATIONS[kind]} {limit!r}"
    if not plain.rows:
        # GLPK needs a row.
        yield " one: +1.0 constant = 1.0"
    yield "Bounds"
    for column, lower, upper in zip(plain.columns, plain.lower.tolist(), plain.upper.tolist(), strict=True):
        if upper == math.inf:
            yield f" {column} free" if lower == -math.inf else f" {column} >= {lower!r}"
        else:
            yield f" {lower!r} <= {column} <= {upper!r}"
    yield "End"


def _sum(entries: list[tuple[str, float]]) -> str:
    terms = [f"{entry:+} {name}" for name, entry in entries]
    starts = range(0, len(terms), _TERMS_PER_LINE)
    return "\n  ".join(" ".join(terms[first : first + _TERMS_PER_LINE]) for first in starts)


_FORMATS: dict[str, tuple[str, Callable[[_Plain], Iterator[str]]]] = {".mps": ("*", _mps), ".lp": ("\\", _lp)}

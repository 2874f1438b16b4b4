"""A result that was saved, and has been checked again."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import frozen
from lipopt.errors import InputError, VerificationError
from lipopt.results.bounds import Interval
from lipopt.results.report import Notice
from lipopt.results.summary import outward


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SavedBounds(Notice):
    """The interval that a saved file proves. `print` explains it, and `plot.convergence` and `sample_size` take it.

    Attributes
    ----------
    confidence
        The chance that the interval holds, or None if it is sure to.
    assumed, trusted
        What the checker read as the assumptions, and what it could not derive.
    rows, log_hash
        The length of the log, and its SHA-256.
    converged, history, summary
        As the solver reported them. No check covers these, but `history` is cut to hold the proven interval.
    """

    lower: float
    upper: float
    confidence: float | None
    assumed: tuple[str, ...]
    trusted: tuple[str, ...]
    rows: int
    log_hash: str
    converged: bool
    history: Interval
    summary: str
    _subject: str
    _findings: tuple[str, ...]

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def _headline(self) -> str:
        return f"Proven: {self._subject} lies in {outward(self.lower, self.upper)}, of width {self.width:.4g}."

    def _notes(self) -> list[str]:
        return [*self._findings, f"saved with these words, which no check covers: {' '.join(self.summary.split())}"]


def load_bounds(path: str | os.PathLike[str], *, exact: bool = False) -> SavedBounds:
    """Check a file that `Bounds.save` wrote, and give what it proves.

    It raises `VerificationError` for a file that the checker refuses. With `exact`, the check is in fractions.
    """
    # Imported late, or else `python -m lipopt.check` would find itself loaded already.
    from lipopt import check

    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        raise InputError(f"load_bounds needs the name of a file that bounds.save wrote, and {path!r} is none.")
    try:
        verdict = check.check(path, exact)
        record = _description(verdict.record)
    except check.RefusedError as refusal:
        raise VerificationError(f"{os.fspath(path)!r} is refused: {refusal}.") from None
    lower, upper = record["history"]
    return SavedBounds(
        lower=verdict.lower,
        upper=verdict.upper,
        confidence=verdict.confidence,
        assumed=tuple(verdict.assumed),
        trusted=tuple(verdict.trusted),
        rows=verdict.rows,
        log_hash=verdict.log_hash,
        converged=record["converged"],
        history=Interval(frozen(np.minimum(lower, verdict.lower)), frozen(np.maximum(upper, verdict.upper))),
        summary=_inert(record["summary"]),
        _subject=verdict.subject,
        _findings=tuple(verdict.notes()),
    )


def _description(record: dict[str, Any]) -> dict[str, Any]:
    """The solver's own report, which the checker does not read."""
    from lipopt import check

    types = {"history": np.ndarray, "summary": str, "converged": bool}
    check.require([type(record.get(name)) is each for name, each in types.items()], "its description is malformed")
    check.floats(record, "history", 2, None, least=-np.inf, most=np.inf)
    return {name: record[name] for name in types}


def _inert(text: str) -> str:
    """`text`, with escapes in place of characters that a terminal would act on."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)

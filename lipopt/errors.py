"""The exceptions that lipopt raises."""

from collections.abc import Iterable
from typing import Self

_CAUSES = (
    "You may need a larger constant: the true one can be far above the least that fits. The system may be random: "
    "say so with noise=RandomNoise(...). The log may have errors: declare them with noise=Noise(...), at sizes that "
    "you know and not at the least that passes. The state may leave out something that matters, and so not be "
    "Markov. Or these rows may be steps across a reset."
)


class LipoptError(Exception):
    """Base of every error that lipopt raises on purpose."""


class InputError(LipoptError, ValueError):
    """An argument or a file is not what the call needs."""


class AssumptionError(LipoptError):
    """The data refute the function class.

    Attributes
    ----------
    rows
        The rows of the log that are in conflict.
    excess
        By how much a lower bound on Q exceeded an upper one, or infinity if that is not known.
    """

    def __init__(self, message: str, rows: Iterable[int] = (), excess: float = float("inf")) -> None:
        super().__init__(message)
        self.rows = tuple(int(row) for row in rows)
        self.excess = excess

    @classmethod
    def with_causes(cls, finding: str, rows: Iterable[int] = (), excess: float = float("inf")) -> Self:
        """A refutation that goes on from its `finding` to the usual causes."""
        return cls(f"{finding} {_CAUSES}", rows, excess)


class SolverError(LipoptError):
    """A solver failed, or cannot take the problem."""


class VerificationError(LipoptError):
    """An independent check does not support a result."""


class TooLargeError(InputError, SolverError):
    """The work would not fit in memory, and was refused before any was taken."""

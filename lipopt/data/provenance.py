"""Where the rows of a log came from, and what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices


class Origin(NamedTuple):
    """The place of one transition in its source.

    Attributes
    ----------
    source
        A file's path, or a word for data that were in memory.
    row
        Its index in the source's arrays, or its line in a text file, counted from 1.
        None where the source holds episodes and not rows.
    episode, step
        The episode's label or number, and the step within it from 0. None where episodes are unknown.
    environment
        Its column in steps × environments arrays.
    unit
        What `row` counts: "row" or "line".
    """

    source: str
    row: int | None
    episode: Any = None
    step: int | None = None
    environment: int | None = None
    unit: str = "row"

    @property
    def place(self) -> str:
        """The place in words, without the source."""
        fields = {self.unit: self.row, "environment": self.environment, "episode": self.episode, "step": self.step}
        return ", ".join(f"{word} {value}" for word, value in fields.items() if value is not None)

    def __str__(self) -> str:
        return f"{self.source}, {self.place}"


@dataclass(frozen=True, eq=False)
class Numbering:
    """How a source itself refers to its steps.

    Attributes
    ----------
    unit
        "row", "line", or None if only episodes and steps mean something.
    rows, environments
        The number and the environment of each step, where steps are not simply counted from 0.
    labels
        The label of each episode, where episodes are not simply counted from 0.
    """

    unit: str | None = "row"
    rows: Indices | range | None = None
    environments: Indices | None = None
    labels: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class Provenance:
    """One file or set of arrays that a log was read from.

    Attributes
    ----------
    steps
        How many steps it held, dropped ones included.
    firsts
        The first step of each episode, or None if episodes are unknown.
    initial_states
        The states that episodes began in, or None if episodes are unknown.
    notes
        What the reader had to take on trust.
    first_termination
        Its first terminated step, whether or not that was kept.
    action_labels
        The word that each action number stands for, where it held words.
    history
        How many earlier steps each state has been given, and so the step that `initial_states` are at.
    """

    name: str
    steps: int
    numbering: Numbering = Numbering()
    firsts: Indices | None = None
    initial_states: Floats | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    first_termination: int | None = None
    action_labels: tuple[str, ...] | None = None
    history: int = 0

    def origin(self, step: int) -> Origin:
        """Locate one of the source's steps."""
        numbering = self.numbering
        row = step if numbering.rows is None else int(numbering.rows[step])
        environment = None if numbering.environments is None else int(numbering.environments[step])
        origin = Origin(self.name, row if numbering.unit else None, environment=environment)
        origin = origin._replace(unit=numbering.unit or "row")
        if self.firsts is None:
            return origin
        episode = int(np.searchsorted(self.firsts, step, side="right")) - 1
        label = episode if numbering.labels is None else numbering.labels[episode]
        return origin._replace(episode=label, step=step - int(self.firsts[episode]))

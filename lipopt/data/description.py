"""A log in words."""

import reprlib
from typing import TYPE_CHECKING

import numpy as np

from lipopt.data.provenance import Provenance
from lipopt.data.steps import EXPLANATIONS

if TYPE_CHECKING:
    from lipopt.data.transitions import Transitions


def counted(count: int, noun: str) -> str:
    """Write "1 row" or "1,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summarize(data: "Transitions", sources: tuple[Provenance, ...]) -> str:
    """Say what `data` holds, and what was left out of it and why."""
    names = list(dict.fromkeys(source.name for source in sources))
    shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    episodes = [len(source.firsts) for source in sources if source.firsts is not None]
    states = counted(data.layout.size, "dimension")
    if data.layout.kind != "array" or len(data.layout.shape) > 1:
        states += f", flattened from {data.layout}"
    actions = counted(data.actions.shape[1], "dimension")
    if data.action_labels is not None:
        actions += f", {counted(len(data.action_labels), 'label')}, numbered from 0: {reprlib.repr(data.action_labels)}"
    elif data.discrete_actions:
        actions += ", " + counted(len(np.unique(data.actions, axis=0)), "label")
    else:
        actions += f", continuous, from {data.actions.min():.6g} to {data.actions.max():.6g}"
    lines = [
        ("episodes", f"{sum(episodes):,} in the source" if len(episodes) == len(sources) else "unknown"),
        ("states", states),
        ("actions", actions),
        ("rewards", f"from {data.rewards.min():.6g} to {data.rewards.max():.6g}"),
        ("terminated", counted(int(data.terminated.sum()), "row")),
    ]
    dropped = [f"{counted(rows, 'row')}, {why}: {EXPLANATIONS[why]}" for why, rows in data.dropped.items()]
    lines += [("dropped", text) for text in dropped or ["nothing"]]
    lines += [("note", note) for note in data.notes]
    heading = f"{counted(len(data), 'transition')} from {shown}"
    return "\n".join([heading, *(f"  {label:<11} {text}" for label, text in lines)])

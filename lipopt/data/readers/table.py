"""Tables whose columns the user names: a row for each step, in time order."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt.arrays import Flags
from lipopt.data.flat import flat_steps
from lipopt.data.observations import Batch, Layout, Numbers
from lipopt.data.provenance import Numbering
from lipopt.data.readers.arrays import listed
from lipopt.data.readers.cells import Table, find_column, simplified
from lipopt.data.steps import Steps
from lipopt.errors import InputError

# Columns with these names mark where episodes end, so ignoring one could join two episodes.
_TERMINATION = ("done", "dones", "terminal", "terminals", "terminated", "termination", "terminations")
_TRUNCATION = ("truncated", "truncation", "truncations", "timeout", "timeouts")
_EPISODE = ("episode", "episodeid", "episodeindex", "trajectory", "trajectoryid")
BOUNDARY_NAMES = _TERMINATION + _TRUNCATION + _EPISODE


@dataclass(frozen=True)
class Roles:
    """The names of the columns that play each part."""

    states: Any = None
    actions: Any = None
    rewards: Any = None
    next_states: Any = None
    terminated: Any = None
    truncated: Any = None
    episode: Any = None

    def named(self) -> dict[str, list[Any]]:
        """List the names for each role that has some."""
        named = {}
        for role, given in vars(self).items():
            if given is None or callable(given):
                continue
            names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            several = role in ("states", "actions", "next_states")
            if len(names) != 1 and not (several and names):
                raise InputError(f"{role} must name {'some columns' if several else 'one column'}, not {len(names)}.")
            named[role] = names
        return named

    def all_names(self) -> list[Any]:
        return [name for names in self.named().values() for name in names]


def read_table(table: Table, roles: Roles, single_episode: bool = False, step_limit: int | None = None) -> Steps:
    positions = _positions(table, roles)
    if not len(table.rows):
        raise InputError("The table has no rows under its header.")
    episode, labels = table.labels(*positions["episode"]) if "episode" in positions else (None, None)
    cells = {
        role: [table.numbers(index) for index in indices] for role, indices in positions.items() if role != "episode"
    }
    for role in {"rewards", "terminated", "truncated"} & cells.keys():
        if cells[role][0].shape[1] != 1:
            table.refuse(positions[role][0], 0, "one number")
    final = _final_rows(cells, episode)
    _check_cells(table, positions, cells, final)
    rows: Any = slice(None) if final is None else ~final

    def columns(role: str, rows: Any = rows) -> Any:
        if role not in cells:
            return None
        layout = Layout(shape=(sum(block.shape[1] for block in cells[role]),))
        return Batch(role, layout, tuple(cells[role]))[rows]

    terminated, truncated = (
        cells[role][0][rows, 0] == 1 if role in cells else None for role in ("terminated", "truncated")
    )
    numbers = table.rows if final is None else np.asarray(table.rows)[rows]
    steps = flat_steps(
        columns("states", slice(None)),
        columns("actions"),
        columns("rewards"),
        next_states=columns("next_states"),
        terminated=terminated,
        truncated=truncated,
        episode=None if episode is None else episode[rows],
        single_episode=single_episode,
        step_limit=step_limit,
        closed=None if final is None else np.roll(final, -1)[rows],
        numbering=Numbering(table.unit, numbers),
    )
    if (
        steps.closed is not None
        and steps.last is not None
        and (early := np.flatnonzero(steps.closed & ~steps.last)).size
    ):
        table.refuse(positions["actions"][0], np.flatnonzero(rows)[early[0]] + 1, "a finite number")
    if not single_episode:
        _check_unused_boundaries(table, positions, steps, rows)
    if labels is not None and steps.numbering.labels is not None:
        steps = replace(steps, numbering=replace(steps.numbering, labels=[labels[i] for i in steps.numbering.labels]))
    return replace(steps, notes=steps.notes + table.notes)


def _positions(table: Table, roles: Roles) -> dict[str, list[int]]:
    named = roles.named()
    missing = [f"{role}=" for role in ("states", "actions", "rewards") if getattr(roles, role) is None]
    if missing:
        raise InputError(
            f"Say which columns hold what: pass {', '.join(missing)}. Rewards may also be a function of "
            f"(states, actions). The columns are {listed(name.strip() for name in table.names)}."
        )
    asked: dict[int, str] = {}
    for name in roles.all_names():
        index = find_column(name, table.names)
        if asked.setdefault(index, str(name)) != str(name):
            raise InputError(f"{asked[index]!r} and {name!r} both match only the column {table.names[index]!r}.")
    return {role: [find_column(name, table.names) for name in names] for role, names in named.items()}


def _final_rows(cells: dict[str, list[Numbers]], episode: Numbers | None) -> Flags | None:
    """Mark rows with neither action nor reward, which can only hold an episode's final state."""
    if "next_states" in cells:
        return None
    final: Flags = np.ones(len(cells["actions"][0]), bool)
    for block in cells["actions"] + cells.get("rewards", []):
        final &= np.isnan(block).all(axis=1)
        if not final.any():
            return None
    final &= np.append(False, ~final[:-1])
    if episode is not None:
        final[1:] &= episode[1:] == episode[:-1]
    return final


def _check_cells(
    table: Table, positions: dict[str, list[int]], cells: dict[str, list[Numbers]], final: Flags | None
) -> None:
    for role, blocks in cells.items():
        for index, block in zip(positions[role], blocks, strict=True):
            flag = role in ("terminated", "truncated")
            valid = (block == 0) | (block == 1) if flag else np.isfinite(block)
            if final is not None and role != "states":
                valid[final] = np.nan_to_num(block[final]) == 0
            if role == "next_states" and "terminated" in cells and not valid.all():
                valid |= np.isnan(block) & (cells["terminated"][0] == 1)
            table.require(index, valid, "true or false (1 or 0)" if flag else "a finite number")


def _check_unused_boundaries(table: Table, positions: dict[str, list[int]], steps: Steps, rows: Any) -> None:
    """Refuse to read past an ending that is marked in a column which the user did not name."""
    if steps.next_states is None:
        suspects = _TERMINATION + _TRUNCATION + (() if "episode" in positions else _EPISODE)
    else:
        suspects = () if "terminated" in positions else _TERMINATION
    used = {index for indices in positions.values() for index in indices}
    for index, name in enumerate(table.names):
        if index in used or simplified(name) not in suspects:
            continue
        try:
            if simplified(name) in _EPISODE:
                labels = table.labels(index)[0][rows]
                marked = np.append(labels[1:] != labels[:-1], False)
            else:
                marked = table.numbers(index)[rows, 0] == 1
        except InputError:
            continue
        if steps.last is not None:
            marked &= ~steps.last
        if marked.any():
            row = np.asarray(table.rows)[rows][np.argmax(marked)]
            raise InputError(
                f"Column {name.strip()!r} marks an ending in {table.unit} {row}, but is not used. Pass it as "
                "terminated= if no reward follows, as truncated= if the log merely stops, or as episode=."
            )

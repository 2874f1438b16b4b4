"""Tables whose columns the user names: a row for each step, in time order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags, Indices
from lipopt.data.flat import flat_steps
from lipopt.data.observations import Batch, Layout, Numbers
from lipopt.data.provenance import Numbering
from lipopt.data.readers.arrays import listed
from lipopt.data.readers.cells import Table, find_columns
from lipopt.data.steps import SideColumn, Steps
from lipopt.errors import InputError

_VECTORS = ("states", "actions", "next_states")
_FLAGS = ("terminated", "truncated")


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
            if isinstance(given, set | frozenset) and len(given) > 1:
                raise InputError(f"{role} must be a list of names. A set has no order, so coordinates could swap.")
            names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            several = role in _VECTORS
            if len(names) != 1 and not (several and names):
                raise InputError(f"{role} must name {'some columns' if several else 'one column'}, not {len(names)}.")
            named[role] = names
        return named

    def all_names(self) -> list[Any]:
        return [name for names in self.named().values() for name in names]


def read_table(
    table: Table,
    roles: Roles,
    single_episode: bool = False,
    step_limit: int | None = None,
    ignore: Sequence[str] = (),
    discrete_actions: bool | None = None,
) -> Steps:
    positions = _positions(table, roles)
    if not len(table.rows):
        raise InputError("The table has no rows under its header.")
    episode, labels = table.labels(*positions["episode"]) if "episode" in positions else (None, None)
    cells, action_labels = _cells(table, positions, bool(discrete_actions))
    final = _final_rows(cells, episode)
    _check_cells(table, positions, cells, final)
    rows = np.flatnonzero(~final)
    closed = np.roll(final, -1)[rows]

    def batch(role: str, with_finals: bool = False) -> Any:
        if role not in cells:
            return None
        width = sum(block.shape[1] for block in cells[role])
        named = role == "states" and width == len(positions[role])
        headers = tuple(table.names[index].strip() for index in positions[role]) if named else ()
        whole = Batch(role, Layout(shape=(width,), headers=headers), tuple(cells[role]))
        return whole if with_finals or not final.any() else whole[rows]

    def flags(role: str) -> Flags | None:
        return _of_steps(cells[role][0][:, 0] == 1, rows, closed) if role in cells else None

    def side_columns() -> Iterator[SideColumn]:
        skipped = {index for indices in positions.values() for index in indices}
        skipped |= {index for name in ignore for index in find_columns(name, table.names)}
        for index in range(len(table.names)):
            if index not in skipped and (column := table.side_column(index)) is not None:
                is_flag = not column.codes and np.isin(column.values, (0, 1)).all()
                values = _of_steps(column.values == 1, rows, closed) if is_flag else column.values[rows]
                yield column._replace(values=values)

    steps = flat_steps(
        batch("states", with_finals=True),
        batch("actions"),
        batch("rewards"),
        next_states=batch("next_states"),
        terminated=flags("terminated"),
        truncated=flags("truncated"),
        episode=None if episode is None else episode[rows],
        single_episode=single_episode,
        step_limit=step_limit,
        closed=closed if final.any() else None,
        numbering=Numbering(table.unit, np.asarray(table.rows)[rows]),
    )
    if (early := closed & ~steps.any_of(steps.last)).any():
        table.refuse(positions["actions"][0], rows[early.argmax()] + 1, "a finite number")
    if labels is not None and steps.numbering.labels is not None:
        steps = replace(steps, numbering=replace(steps.numbering, labels=[labels[i] for i in steps.numbering.labels]))
    return replace(
        steps, side_columns=tuple(side_columns()), action_labels=action_labels, notes=steps.notes + table.notes
    )


def _positions(table: Table, roles: Roles) -> dict[str, list[int]]:
    missing = [f"{role}=" for role in ("states", "actions", "rewards") if getattr(roles, role) is None]
    if missing:
        raise InputError(
            f"Say which columns hold what: pass {', '.join(missing)}. Rewards may also be a function of "
            f"(states, actions). The columns are {listed(name.strip() for name in table.names)}."
        )
    asked: dict[tuple[int, ...], str] = {}
    positions: dict[str, list[int]] = {}
    for role, names in roles.named().items():
        for name in names:
            found = find_columns(name, table.names)
            earlier = asked.setdefault(tuple(found), str(name))
            if earlier != str(name):
                raise InputError(f"{earlier!r} and {name!r} both match only the column {table.names[found[0]]!r}.")
            positions.setdefault(role, []).extend(found)
        if role not in _VECTORS and len(positions[role]) > 1:
            raise InputError(f"{role} must name one column, not {listed(table.names[i] for i in positions[role])}.")
    return positions


def _cells(
    table: Table, positions: dict[str, list[int]], discrete_actions: bool
) -> tuple[dict[str, list[Numbers]], tuple[str, ...] | None]:
    """Read each role's columns, and return beside them the words that actions stand for, if they are words."""
    cells = {}
    action_labels = None
    for role, indices in positions.items():
        if role == "actions" and discrete_actions and len(indices) == 1 and (words := table.words(*indices)):
            numbers, action_labels = words
            cells[role] = [numbers]
        elif role != "episode":
            cells[role] = [table.numbers(index, flags=role in _FLAGS) for index in indices]
            if role not in _VECTORS and cells[role][0].shape[1] != 1:
                advice = " The table has one row. If its steps run along the columns, transpose it."
                table.refuse(indices[0], 0, "one number", advice * (len(table.rows) == 1))
    return cells, action_labels


def _of_steps(flags: Flags, rows: Indices, closed: Flags) -> Flags:
    """The flags of the steps in `rows`. RLDS and dm_env put a last step's flag in the row of its final state."""
    return flags[rows] | (closed & np.roll(flags, -1)[rows])


def _final_rows(cells: dict[str, list[Numbers]], episode: Numbers | None) -> Flags:
    """Mark rows with neither action nor reward, which can only hold an episode's final state."""
    final = np.full(len(cells["actions"][0]), "next_states" not in cells)
    for block in cells["actions"] + cells.get("rewards", []):
        final &= np.isnan(block).all(axis=1)
    final &= np.append(False, ~final[:-1])
    if episode is not None:
        final[1:] &= episode[1:] == episode[:-1]
    return final


def _check_cells(table: Table, positions: dict[str, list[int]], cells: dict[str, list[Numbers]], final: Flags) -> None:
    for role, blocks in cells.items():
        for index, block in zip(positions[role], blocks, strict=True):
            valid = (block == 0) | (block == 1) if role in _FLAGS else np.isfinite(block)
            if role != "states":
                valid[final] |= np.isnan(block[final])
            if role == "next_states" and "terminated" in cells:
                valid |= np.isnan(block) & (cells["terminated"][0] == 1)
            table.require(index, valid, "true or false (1 or 0)" if role in _FLAGS else "a finite number")

"""`load`: recognise a source, and hand it to its reader."""

import inspect
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from lipopt.data.episodes import episode_steps
from lipopt.data.readers import d3rlpy, minari
from lipopt.data.readers.arrays import Arrays, listed
from lipopt.data.readers.cells import Table
from lipopt.data.readers.csv import csv_table
from lipopt.data.readers.d4rl import read_d4rl
from lipopt.data.readers.frames import frame_table, mapping_table, parquet_table
from lipopt.data.readers.hdf5 import open_hdf5
from lipopt.data.readers.imitation import read_imitation
from lipopt.data.readers.npz import open_npz
from lipopt.data.readers.scope_rl import read_scope_rl
from lipopt.data.readers.stable_baselines2 import read_stable_baselines2
from lipopt.data.readers.stable_baselines3 import read_replay_buffer
from lipopt.data.readers.table import BOUNDARY_NAMES, Roles, read_table
from lipopt.data.steps import Endings, RewardFunction, Steps, pair_steps, rewards_of
from lipopt.data.transitions import Transitions
from lipopt.errors import InputError

# Each layout of named arrays, by keys that only it has. The first match wins.
_LAYOUTS: tuple[tuple[str, tuple[str, ...], Callable[..., Steps]], ...] = (
    ("d3rlpy", ("episode_terminals",), d3rlpy.read_d3rlpy_v1),
    ("d3rlpy", ("num_episodes", "actions_0"), d3rlpy.read_d3rlpy_v2),
    ("D4RL", ("terminals",), read_d4rl),
    ("Stable-Baselines3", ("dones",), read_replay_buffer),
    ("Stable-Baselines 2", ("episode_starts",), read_stable_baselines2),
    ("imitation", ("acts",), read_imitation),
    ("SCOPE-RL", ("step_per_trajectory",), read_scope_rl),
)
_TEXT = (".csv", ".tsv", ".txt", ".dat")
_COMPRESSED = (".gz", ".bz2", ".zst")


def load(
    path: Any,
    endings: Endings | None = None,
    *,
    states: Any = None,
    actions: Any = None,
    rewards: str | RewardFunction | None = None,
    next_states: Any = None,
    terminated: str | None = None,
    truncated: str | None = None,
    episode: str | None = None,
    single_episode: bool = False,
    step_limit: int | None = None,
    action_bounds: Any = None,
    discrete_actions: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Transitions:
    """Read a log, and drop the rows that are not transitions. Nothing is unpickled.

    Parameters
    ----------
    path
        An HDF5, npz, CSV or Parquet file, or a Minari folder. Or, in memory: a DataFrame, a dictionary of
        arrays, a Minari dataset, a replay buffer of d3rlpy or Stable-Baselines3, or a list of episodes.
    endings : {"truncated", "terminated"}, optional
        How episodes end where the source does not say. By default the last row of each is dropped.
    states, actions, next_states
        For a table, the names of one or more columns.
    rewards
        A table's column or, for any source, a function of batches of (states, actions) or of
        (states, actions, next_states).
    terminated, truncated, episode
        For a table, the name of a column of flags or of episode labels.
    single_episode
        For a table or D4RL arrays: True if the system was never reset.
    step_limit
        For a table or D4RL arrays: the number of steps after which every episode was stopped.
    action_bounds : (low, high), optional
        For the arrays of a Stable-Baselines3 buffer, the limits of its action space.
    discrete_actions
        Whether actions are labels, if the source or their values would suggest otherwise.
    decimal, encoding
        For a CSV file, its decimal mark, and its encoding if that is not UTF-8.
    """
    roles = Roles(states, actions, rewards, next_states, terminated, truncated, episode)
    options = {"single_episode": single_episode or None, "step_limit": step_limit}
    options |= {"action_bounds": action_bounds}
    on_disk = isinstance(path, str | os.PathLike)
    name = os.fspath(path) if on_disk else type(path).__name__
    try:
        request = _Request(roles, options | {"decimal": decimal, "encoding": encoding})
        steps = request.read_file(Path(name).expanduser()) if on_disk else request.read_object(path)
        if callable(rewards):
            steps = replace(steps, rewards=rewards_of("rewards", rewards))
        return Transitions._of(pair_steps(steps, name, endings, discrete_actions))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__


class _Request:
    """The arguments of one call of `load`. An argument that the source has no use for is an error."""

    def __init__(self, roles: Roles, options: Mapping[str, Any]) -> None:
        self.roles = roles
        self.options = {key: value for key, value in options.items() if value is not None}
        self.wanted = [*roles.all_names(), *BOUNDARY_NAMES]

    def read_file(self, path: Path) -> Steps:
        if not path.exists():
            raise InputError("There is no such file or folder.")
        try:
            if path.is_dir():
                return self._read("Minari", minari.read_minari_folder, path)
            with ExitStack() as opened:
                return self._read_by_signature(path, opened)
        except InputError:
            raise
        except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"It cannot be read, and may be damaged or cut short: {error}") from error

    def read_object(self, source: Any) -> Steps:
        if isinstance(source, Mapping):
            return self._read_arrays(Arrays({key: value for key, value in source.items() if value is not None}))
        if hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__"):
            if getattr(source, "ndim", 2) == 2:
                return self._read_table(frame_table(source))
        elif hasattr(source, "iterate_episodes"):
            return self._read("Minari", minari.read_minari_dataset, source)
        elif hasattr(source, "episodes"):
            return self._read("d3rlpy", d3rlpy.read_d3rlpy_buffer, source)
        elif hasattr(source, "advantages"):
            raise InputError(
                "A rollout buffer holds unclipped actions, and rewards with value estimates added at time "
                "limits. Use a replay buffer, or lipopt.collect."
            )
        elif hasattr(source, "dones"):
            return self.read_object(vars(source))
        elif isinstance(source, list | tuple):
            return self._read("episodes", episode_steps, source)
        raise InputError("load takes a path, a DataFrame, a dictionary of arrays, a dataset or a replay buffer.")

    def _read_by_signature(self, path: Path, opened: ExitStack) -> Steps:
        with path.open("rb") as file:
            start = file.read(8)
        suffix = Path(path.stem if path.suffix.lower() in _COMPRESSED else path.name).suffix.lower()
        if not start:
            raise InputError("The file is empty.")
        if start.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
            return self._read_arrays(Arrays(opened.enter_context(open_hdf5(path))))
        if start.startswith(b"PAR1"):
            return self._read_table(parquet_table(path, self.wanted))
        if suffix in (".xlsx", ".xls", ".ods"):
            raise InputError("Save the sheet as CSV, or pass the DataFrame from pandas.read_excel.")
        if start.startswith(b"PK"):
            return self._read_arrays(Arrays(opened.enter_context(open_npz(path))))
        if start.startswith(b"\x80") or suffix in (".pkl", ".pickle"):
            raise InputError(
                "This is a pickle, which can run any code, so lipopt does not open it. If you trust it, "
                "unpickle it yourself and pass the object to load."
            )
        if suffix in _TEXT or (self.roles.states is not None and b"\0" not in start):
            text = {key: self.options.pop(key) for key in ("decimal", "encoding") if key in self.options}
            labels = self.roles.named().get("episode", [])
            return self._read_table(csv_table(path, self.roles.all_names(), labels, **text))
        raise InputError(f"This is no HDF5, npz, CSV or Parquet file. It starts with {start!r}.")

    def _read_arrays(self, arrays: Arrays) -> Steps:
        if self.roles.states is not None:
            return self._read_table(mapping_table(arrays, self.wanted))
        for name, keys, reader in _LAYOUTS:
            if any(key in arrays for key in keys):
                return self._read(name, reader, arrays)
        if minari.episode_numbers(arrays):
            return self._read("Minari", minari.read_minari_groups, arrays)
        known = ", ".join(f"{keys[0]!r} ({name})" for name, keys, _ in _LAYOUTS)
        raise InputError(
            f"The keys {listed(arrays.mapping)} match no known layout, which would have {known} "
            "or 'episode_0' (Minari). Name the keys as for a table, with states=, actions= and so on."
        )

    def _read_table(self, table: Table) -> Steps:
        self._refuse_unused("a table of this kind", read_table, [])
        return read_table(table, self.roles, **self.options)

    def _read(self, name: str, reader: Callable[..., Steps], source: Any) -> Steps:
        self._refuse_unused(f"{name} data", reader, list(self.roles.named()))
        return reader(source, **self.options)

    def _refuse_unused(self, what: str, reader: Callable[..., Steps], unused: list[str]) -> None:
        unused = unused + [key for key in self.options if key not in inspect.signature(reader).parameters]
        if unused:
            raise InputError(f"{unused[0]}= does not apply to {what}.")

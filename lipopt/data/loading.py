"""`load`: recognise a source, and hand it to its reader."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lipopt.data.episodes import episode_steps
from lipopt.data.pairing import pair_steps
from lipopt.data.readers import d3rlpy, minari
from lipopt.data.readers.arrays import Arrays, listed
from lipopt.data.readers.cells import Table
from lipopt.data.readers.d4rl import read_d4rl
from lipopt.data.readers.files import SEVERAL_FILES, open_file, refuse_options
from lipopt.data.readers.frames import frame_table, mapping_table
from lipopt.data.readers.imitation import read_imitation
from lipopt.data.readers.scope_rl import read_scope_rl
from lipopt.data.readers.stable_baselines2 import read_stable_baselines2
from lipopt.data.readers.stable_baselines3 import read_replay_buffer
from lipopt.data.readers.table import Roles, read_table
from lipopt.data.steps import Endings, RewardFunction, Steps
from lipopt.data.transitions import Transitions
from lipopt.errors import InputError, LipoptError

# Each layout of named arrays, by keys that only it has. The first match wins.
_LAYOUTS: tuple[tuple[str, tuple[str, ...], Callable[..., Steps]], ...] = (
    ("d3rlpy", ("episode_terminals", "discrete_action"), d3rlpy.read_d3rlpy_v1),
    ("d3rlpy", ("num_episodes", "actions_0"), d3rlpy.read_d3rlpy_v2),
    ("D4RL", ("terminals",), read_d4rl),
    ("Stable-Baselines3", ("dones",), read_replay_buffer),
    ("Stable-Baselines 2", ("episode_starts",), read_stable_baselines2),
    ("imitation", ("acts",), read_imitation),
    ("SCOPE-RL", ("step_per_trajectory",), read_scope_rl),
)


def load(
    path: Any,
    endings: Endings | None = None,
    *,
    states: Any = None,
    contexts: Any = None,
    actions: Any = None,
    rewards: str | RewardFunction | None = None,
    next_states: Any = None,
    terminated: str | None = None,
    truncated: str | None = None,
    episode: str | None = None,
    single_episode: bool = False,
    step_limit: int | None = None,
    action_bounds: Any = None,
    vec_normalize: bool | None = None,
    discrete_actions: bool | None = None,
    autoreset: Any = None,
    ignore: str | Sequence[str] | None = None,
    **reader_options: Any,
) -> Transitions:
    """Read a log, and drop the rows that are not transitions. Nothing is unpickled.

    Parameters
    ----------
    path
        An HDF5, npz, MATLAB, CSV, JSON Lines, Parquet or Feather file, or a Minari folder. Or, in memory: a
        DataFrame, a dictionary of arrays, a Minari dataset, a replay buffer of d3rlpy or Stable-Baselines3, or a
        list of episodes.
    endings : {"truncated", "terminated"}, optional
        How episodes end where the source does not say. By default the last row of each is dropped.
    states, actions, next_states
        For a table, the names or positions of one or more columns.
    contexts
        In place of `states`, for a table in which each row is a whole episode of one step.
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
    vec_normalize
        For a Stable-Baselines3 buffer: False if no ``VecNormalize`` was used, so final observations are kept.
    discrete_actions
        Whether actions are labels, if the source or their values would suggest otherwise. True also lets a
        table's actions be words.
    autoreset : {"next-step", "same-step", "disabled", "at-truncation"}, optional
        What follows an ending. It is needed only where the rows allow two readings.
    ignore
        For a table or D4RL arrays: columns that say nothing about episodes, though they seem to.
    **reader_options
        Passed to the call that reads the file: ``pandas.read_csv``, ``pandas.read_json``, ``scipy.io.loadmat``,
        or pyarrow's ``read_table``.
    """
    if contexts is not None:
        episodic = (states, next_states, terminated, truncated, episode, step_limit, endings, autoreset)
        if single_episode or any(given is not None for given in episodic):
            raise InputError("With contexts=, each row is one whole episode. Add only actions= and rewards=.")
    roles = Roles(
        states if contexts is None else contexts, actions, rewards, next_states, terminated, truncated, episode
    )
    options = {
        "single_episode": single_episode or contexts is not None or None,
        "step_limit": step_limit,
        "action_bounds": action_bounds,
        "vec_normalize": vec_normalize,
        "ignore": [ignore] if isinstance(ignore, str) else ignore,
    }
    request = _Request(roles, _given(options), discrete_actions)
    reader_options = {key: value for key, value in reader_options.items() if value is not None or key == "header"}
    on_disk = isinstance(path, str | os.PathLike)
    name = os.fspath(path) if on_disk else type(path).__name__
    try:
        with _as_input_errors("It cannot be read" + ", and may be damaged or cut short" * on_disk):
            if on_disk:
                steps = request.read_file(Path(name).expanduser(), reader_options)
            else:
                refuse_options(reader_options, "data in memory")
                steps = request.read_object(path)
        if callable(rewards):
            steps = replace(steps, rewards=rewards)
        if contexts is not None:
            steps = steps.each_an_episode()
        return Transitions._of(pair_steps(steps, name, endings, discrete_actions, autoreset))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


@contextmanager
def _as_input_errors(fault: str) -> Iterator[None]:
    """Each file library has exceptions of its own, and a damaged file can raise any of them."""
    try:
        yield
    except (LipoptError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{fault}: {error}") from error


@dataclass(frozen=True)
class _Request:
    """The arguments of one call of `load`. An argument that the source has no use for is an error."""

    roles: Roles
    options: dict[str, Any]
    discrete_actions: bool | None

    def read_file(self, path: Path, reader_options: dict[str, Any]) -> Steps:
        if not path.exists():
            raise InputError("There is no such file or folder.")
        if path.is_dir():
            steps = minari.read_minari_folder(path)
            refuse_options(self.roles.named() | self.options | reader_options, "Minari data")
            return steps
        labels = self.roles.named().get("episode", [])
        with ExitStack() as opened:
            content = open_file(path, opened, self.roles.all_names(), labels, reader_options)
            return self._read_arrays(content) if isinstance(content, Arrays) else self._read_table(content)

    def read_object(self, source: Any) -> Steps:
        if isinstance(source, Mapping):
            # An open npz file reads an array whenever it is asked for one, so only a plain dictionary is searched.
            return self._read_arrays(Arrays(_given(source) if isinstance(source, dict) else source))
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
            if source and isinstance(source[0], str | os.PathLike):
                raise InputError(f"load takes one file. {SEVERAL_FILES}")
            if self.roles.states is None:
                return self._read("episodes", episode_steps, source)
        raise InputError(
            "load takes a path, a DataFrame, a dictionary of arrays, a dataset, a replay buffer or a list of "
            "episodes. For an array or a list of rows, pass pandas.DataFrame(rows)."
        )

    def _read_arrays(self, arrays: Arrays) -> Steps:
        if self.roles.states is not None:
            return self._read_table(mapping_table(arrays, self.roles.all_names()))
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
        refuse_options(self._unknown_to(read_table), "a table")
        return read_table(table, self.roles, discrete_actions=self.discrete_actions, **self.options)

    def _read(self, name: str, reader: Callable[..., Steps], source: Any) -> Steps:
        refuse_options(self.roles.named() | self._unknown_to(reader), f"{name} data")
        return reader(source, **self.options)

    def _unknown_to(self, reader: Callable[..., Steps]) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if key not in inspect.signature(reader).parameters}

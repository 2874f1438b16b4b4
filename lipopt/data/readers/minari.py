"""Minari: an HDF5 file of episodes, a folder in any of its three storage formats, or a dataset object."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt.data.episodes import episode_steps
from lipopt.data.observations import Parts
from lipopt.data.readers.arrays import Arrays, listed
from lipopt.data.readers.files import SEVERAL_FILES
from lipopt.data.readers.hdf5 import open_hdf5
from lipopt.data.steps import Steps
from lipopt.errors import InputError

_PER_STEP = ("actions", "rewards", "terminations", "truncations")
_JPEG = [0xFF, 0xD8, 0xFF, 0xE0]


def episode_numbers(arrays: Arrays) -> list[int]:
    """The numbers of the ``episode_<i>`` groups, in numerical order."""
    matches = (re.fullmatch(r"episode_(\d+)", str(key)) for key in arrays.mapping)
    return sorted(int(match[1]) for match in matches if match)


def read_minari_groups(arrays: Arrays) -> Steps:
    numbers = episode_numbers(arrays)

    def episode(number: int) -> dict[str, Any]:
        group = arrays[f"episode_{number}"]
        if not isinstance(group, Mapping):
            raise InputError("it must be a group of arrays.")
        return {key: _nested(Arrays(group)[key]) for key in ("observations", *_PER_STEP)}

    return episode_steps(numbers, labels=numbers, fetch=episode)


def read_minari_dataset(dataset: Any) -> Steps:
    episodes = list(dataset.iterate_episodes())

    def fields(episode: Any) -> dict[str, Any]:
        return {key: _with_parts(getattr(episode, key)) for key in ("observations", *_PER_STEP)}

    return episode_steps(episodes, labels=[int(episode.id) for episode in episodes], fetch=fields)


def read_minari_folder(folder: Path) -> Steps:
    if (folder / "data").is_dir():
        folder = folder / "data"
    described = folder / "metadata.json"
    metadata = json.loads(described.read_text(encoding="utf-8")) if described.is_file() else {}
    if (folder / "main_data.hdf5").is_file():
        with open_hdf5(folder / "main_data.hdf5") as file:
            return read_minari_groups(Arrays(file))
    storage = metadata.get("data_format")
    if storage not in ("arrow", "parquet"):
        found = listed(sorted(path.name for path in folder.iterdir()))
        raise InputError(f"A folder must be a Minari dataset, with data/main_data.hdf5. Found {found}. {SEVERAL_FILES}")
    datasets = require("pyarrow.dataset", "data")
    about = Arrays(metadata)
    observation_space = json.loads(about["observation_space"])
    action_space = json.loads(about["action_space"])

    def episode(number: int) -> dict[str, Any]:
        files = datasets.dataset(folder / str(number), format=storage, ignore_prefixes=["_", ".", "metadata"])
        table = files.to_table(use_threads=False)
        columns = Arrays({name: table[name].combine_chunks() for name in table.column_names})
        # Each column but the observations ends in a row of padding.
        fields = {key: columns[key][:-1].to_numpy(zero_copy_only=False) for key in _PER_STEP[1:]}
        fields["actions"] = _decoded(columns["actions"][:-1], action_space)
        return fields | {"observations": _decoded(columns["observations"], observation_space)}

    return episode_steps(range(about.whole_number("total_episodes")), fetch=episode)


def _with_parts(value: Any) -> Any:
    """Mark the arrays of a Tuple space as its parts. Minari gives every other space's rows as one array."""
    if isinstance(value, Mapping):
        return {key: _with_parts(part) for key, part in value.items()}
    if isinstance(value, tuple | list) and value and not np.isscalar(value[0]):
        return Parts(map(_with_parts, value))
    return value


def _nested(value: Any) -> Any:
    """Read the groups of Dict and Tuple spaces."""
    if not isinstance(value, Mapping):
        if np.ndim(value) == 2 and value.dtype == np.uint8 and value[:1, :4].tolist() == [_JPEG]:
            raise InputError("its images are compressed. Pass the object from minari.load_dataset instead.")
        return value
    positions = [f"_index_{index}" for index in range(len(value))]
    if set(value) == set(positions):
        return Parts(_nested(value[key]) for key in positions)
    return {key: _nested(part) for key, part in value.items()}


def _decoded(column: Any, space: dict[str, Any]) -> Any:
    """Turn an Arrow column into the arrays of a serialised space."""
    if space["type"] == "Dict":
        return {key: _decoded(column.field(key), part) for key, part in space["subspaces"].items()}
    if space["type"] == "Tuple":
        return Parts(_decoded(column.field(str(key)), part) for key, part in enumerate(space["subspaces"]))
    if hasattr(column.type, "list_size"):
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), *space.get("shape", [-1]))
    return column.to_numpy(zero_copy_only=False)

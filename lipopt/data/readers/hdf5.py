"""An HDF5 file as nested dictionaries of arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lipopt._utils.optional import require
from lipopt.errors import InputError


@contextmanager
def open_hdf5(path: Path) -> Iterator["Group"]:
    with require("h5py", "data").File(path, "r") as file:
        yield Group(file)


class Group(Mapping[str, Any]):
    """Reads a dataset when asked for it."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self._names = dict.fromkeys(group)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def __getitem__(self, key: str) -> Any:
        item = self._group[key]
        if isinstance(item, Mapping):
            return Group(item)
        if item.shape is None or item.dtype.kind not in "biuf":
            raise InputError(f"The key {key!r} must hold numbers, not text, images or records ({item.dtype}).")
        return item[()]

    def shape_of(self, key: str) -> tuple[int, ...] | None:
        """A dataset's shape, without reading it, or None for a group."""
        item = self._group.get(key)
        return None if isinstance(item, Mapping) else getattr(item, "shape", None) or ()

"""Named arrays, as a dictionary, an npz file or an HDF5 file holds them."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.lib import format as npy

from lipopt._utils.arrays import Flags
from lipopt._utils.validation import as_flags, as_number
from lipopt.data.observations import Batch
from lipopt.data.steps import RewardFunction, rewards_of
from lipopt.errors import InputError


def listed(names: Iterable[Any], most: int = 20) -> str:
    """Quote the first few names."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if quoted[most:] else "") or "nothing"


class Arrays:
    """Checked access to a source's arrays. Errors name the key."""

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self.mapping = mapping

    def __contains__(self, key: str) -> bool:
        return key in self.mapping

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise InputError(f"The key {key!r} is missing. Found {listed(self.mapping)}.")
        try:
            return self.mapping[key]
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"The key {key!r} is damaged, or holds pickled objects, which lipopt never loads ({error})."
            ) from error

    def get(self, key: str) -> Any:
        return self[key] if key in self else None  # noqa: SIM401

    def shape_of(self, key: str) -> tuple[int, ...] | None:
        """An array's shape, () for what is no array, and None for a group of arrays."""
        if hasattr(self.mapping, "shape_of"):
            return self.mapping.shape_of(key)  # type: ignore[no-any-return]
        if isinstance(self.mapping, np.lib.npyio.NpzFile):
            return _stored_shape(self.mapping, key)
        value = self.mapping[key]
        if isinstance(value, Mapping):
            return None
        if hasattr(value, "shape"):
            return tuple(value.shape)
        return (len(value),) if isinstance(value, Sized) and not isinstance(value, str | bytes) else ()

    def batch(self, key: str) -> Batch:
        return Batch.of(key, self[key])

    def rewards(self, key: str) -> Batch | RewardFunction | None:
        """The rewards, or None if there are none, since the user may have a function for them."""
        return rewards_of(key, self.get(key))

    def flags(self, key: str, rows: int) -> Flags:
        return as_flags(key, self[key], rows)

    def whole_number(self, key: str, least: int = 0) -> int:
        number = as_number(key, self[key])
        if not (number >= least and number.is_integer()):
            raise InputError(f"{key} must be a whole number of at least {least}, not {number:g}.")
        return int(number)


def _stored_shape(archive: Any, key: str) -> tuple[int, ...]:
    """Read a shape from an array's header, so that arrays which are not needed are never unpacked."""
    if f"{key}.npy" not in archive.zip.NameToInfo:
        return ()
    with archive.zip.open(f"{key}.npy") as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        return tuple(read_header(stream)[0])

"""The checks that turn a caller's numbers into arrays, or say what is wrong with them."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lipopt._utils.arrays import Flags, Floats, frozen
from lipopt.errors import InputError

# Up to here, the 53 bits of a float64 hold every whole number.
_LARGEST_EXACT = 2**53


def as_floats(name: str, value: Any) -> Floats:
    """Copy a list, array, table or tensor to float64. Masked values become NaN."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        value = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    try:
        masked = np.ma.isMaskedArray(value[0] if isinstance(value, list | tuple) and value else value)
        array = np.ma.asarray(value) if masked else np.asarray(value)
        if value is None or array.dtype.kind in "cmM":
            raise TypeError(f"found {'None' if value is None else array.dtype}")
        floats = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from error
    if masked:
        floats[np.ma.getmaskarray(array)] = np.nan
    # A table turns its whole numbers into floats as soon as they stand beside a float column.
    is_table = hasattr(value, "iloc") and array.ndim == 2
    for part in (np.asarray(column) for _, column in value.items()) if is_table else (array,):
        require_exact(name, part)
    return floats


def require_exact(name: str, array: NDArray[Any]) -> None:
    """Refuse whole numbers that float64 would round, since two labels could then become one."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8 or not array.ndim:
        return
    large = np.ma.compressed(array[(array > _LARGEST_EXACT) | (array < -_LARGEST_EXACT)])
    for number in map(int, large):
        if float(number) != number:
            raise InputError(
                f"{name} holds {number}, which float64 cannot tell from the whole numbers next to it. Number the "
                "labels from 0, or subtract an offset."
            )


def require_finite(name: str, array: Floats) -> Floats:
    """Return `array`, or name its first row that holds NaN or infinity."""
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < finite.size:
        place = tuple(np.argwhere(~finite)[0])
        found = "NaN" if np.isnan(array[place]) else array[place]
        column = f", column {place[1]}" if array.ndim > 1 and array.shape[1] > 1 else ""
        raise InputError(f"{name} has {found} in row {place[0]}{column}. Every value must be finite.")
    return array


def as_matrix(name: str, value: Any, columns: int | None = None) -> Floats:
    """Copy `value` to finite floats of shape (rows, columns).

    A flat array is one column, or one row if `columns` is its length.
    """
    array = np.atleast_1d(as_floats(name, value))
    shape = array.shape
    if array.ndim == 1:
        array = array[None, :] if columns == len(array) else array[:, None]
    if array.ndim != 2 or array.shape[1] == 0 or columns not in (None, array.shape[1]):
        raise InputError(f"{name} must have shape (rows, {columns or 'dimensions'}), not {shape}.")
    return require_finite(name, array)


def as_column(name: str, value: Any, rows: int | None = None) -> Floats:
    """Copy `value`, of shape (rows,) or (rows, 1), to floats of shape (rows,)."""
    array = np.atleast_1d(as_floats(name, value))
    if array.shape[1:] not in ((), (1,)) or rows not in (None, len(array)):
        raise InputError(f"{name} must have shape ({'rows' if rows is None else rows},), not {array.shape}.")
    return array.reshape(len(array))


def as_vector(name: str, value: Any, rows: int | None = None) -> Floats:
    """Like `as_column`, with every value finite."""
    return require_finite(name, as_column(name, value, rows))


def as_flags(name: str, value: Any, rows: int | None = None) -> Flags:
    """Copy booleans, or zeros and ones, to shape (rows,)."""
    array = as_vector(name, value, rows)
    flags: Flags = array == 1
    if (odd := np.flatnonzero(~flags & (array != 0))).size:
        raise InputError(f"{name} must be true or false (1 or 0), but row {odd[0]} is {array[odd[0]]:g}.")
    return flags


def as_number(name: str, value: Any) -> float:
    """Return `value` as a float that is not NaN."""
    if isinstance(value, str | bool | None) or (array := as_floats(name, value)).ndim:
        raise InputError(f"{name} must be one number, not {value!r}.")
    if math.isnan(array):
        raise InputError(f"{name} must be one number, not NaN.")
    return float(array)


def as_constant(name: str, value: Any) -> float:
    """Return `value` as a finite float that is not negative."""
    number = as_number(name, value)
    if not 0 <= number < math.inf:
        raise InputError(f"{name} must be finite and not negative, not {number:g}.")
    return number


def as_constants(name: str, value: Any) -> Floats:
    """Return one constant, or one for each coordinate, as a read-only flat array."""
    array = as_vector(name, value)
    if not len(array) or (array < 0).any():
        raise InputError(f"{name} must be one or more numbers, none negative, not {array}.")
    return frozen(array)


def as_count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` as a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def as_confidence(value: Any) -> float:
    """Return `value` as a probability strictly between 0 and 1."""
    confidence = as_number("confidence", value)
    if not 0 < confidence < 1:
        raise InputError(f"confidence must lie strictly between 0 and 1, not {confidence:g}.")
    return confidence


def require_kind(name: str, value: object, kind: Any, example: str) -> None:
    """Refuse a `value` that is not of the class, or union of classes, `kind`."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be an object such as {example}, not {type(value).__name__}.")


def per_coordinate(name: str, values: Floats, count: int) -> Floats:
    """Stretch one value to `count` coordinates, or check that there are that many."""
    if len(values) not in (1, count):
        raise InputError(f"{name} has {len(values)} values for {count} coordinates.")
    return np.broadcast_to(values, count)


def assign(instance: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass while it is being built."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)

"""Nested observations, and their place among the columns of a flat state.

Dictionaries go in the order of their sorted keys, tuples by position, and arrays row by row.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_floats, as_matrix, require_exact
from lipopt.errors import InputError

Numbers = NDArray[Any]


@dataclass(frozen=True)
class Layout:
    """The structure of one observation: an array of some `shape`, or `parts` under `keys`.

    `headers` are the names of an array's columns, where it came from a table.
    """

    kind: Literal["array", "dict", "tuple"] = "array"
    shape: tuple[int, ...] = ()
    keys: tuple[Any, ...] = ()
    parts: tuple["Layout", ...] = ()
    headers: tuple[str, ...] = field(default=(), compare=False)

    @property
    def size(self) -> int:
        """The number of columns."""
        return math.prod(self.shape) if self.kind == "array" else sum(part.size for part in self.parts)

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each column, such as ``['goal'][1]``."""
        if self.kind == "array":
            return tuple(str(list(index)) if index else "" for index in np.ndindex(self.shape))
        pairs = zip(self.keys, self.parts, strict=True)
        return tuple(f"[{key!r}]{name}" for key, part in pairs for name in part.names)

    def unflatten(self, states: ArrayLike) -> Any:
        """Turn flat states (m, size) into observations whose arrays each have m rows."""
        return self.nest(as_matrix("states", self.in_order(states), self.size))

    def nest(self, flat: Numbers) -> Any:
        """Like `unflatten`, for an array that is already checked."""
        if self.kind == "array":
            return flat.reshape(len(flat), *self.shape)
        blocks = np.split(flat, np.cumsum([part.size for part in self.parts[:-1]], dtype=int), axis=1)
        values = [part.nest(block) for part, block in zip(self.parts, blocks, strict=True)]
        return dict(zip(self.keys, values, strict=True)) if self.kind == "dict" else tuple(values)

    def matches(self, other: "Layout") -> bool:
        """Whether columns mean the same in both. Shapes (n,) and (n, 1) do."""
        if self.kind == other.kind == "array":
            return self.size == other.size and self.order_among(other.headers) is None
        return self.keys == other.keys and all(map(Layout.matches, self.parts, other.parts))

    def order_among(self, headers: Sequence[str]) -> list[int] | None:
        """Where this layout's columns are among `headers`, if those name the same columns in another order."""
        own = [_stem(header) for header in self.headers]
        other = [_stem(header) for header in headers]
        if own == other or sorted(own) != sorted(other) or len(set(own)) < len(own):
            return None
        return [other.index(stem) for stem in own]

    def in_order(self, states: Any) -> Any:
        """Put the columns of a DataFrame of states in this layout's order. Anything else is returned as it is."""
        order = self.order_among(_headers(states))
        return states if order is None else states.iloc[:, order]

    def __str__(self) -> str:
        if self.kind == "array":
            return "×".join(map(str, self.shape)) or "1"
        if self.kind == "tuple":
            return f"({', '.join(map(str, self.parts))})"
        return "{" + ", ".join(f"{key}: {part}" for key, part in zip(self.keys, self.parts, strict=True)) + "}"


@dataclass(frozen=True)
class Batch:
    """A batch of observations or actions, still in its source's arrays and number types.

    Attributes
    ----------
    blocks
        Arrays of shape (rows, width) that make the flat rows when put side by side.
    """

    name: str
    layout: Layout
    blocks: tuple[Numbers, ...]

    @classmethod
    def of(cls, name: str, value: Any, rows: Sequence[int] = ()) -> "Batch":
        """Take an array, a dictionary or tuple of arrays, or a list of such observations.

        `rows` holds the lengths that the batch may have. It tells a tuple of rows from a tuple of arrays.
        """
        if isinstance(value, tuple) and _is_tuple_of_rows(name, value, rows):
            value = list(value)
        if isinstance(value, list) and value and isinstance(value[0], Mapping | tuple):
            value = stack(name, value)
        if isinstance(value, Mapping | tuple):
            keys = tuple(sorted(value) if isinstance(value, Mapping) else range(len(value)))
            parts = [cls.of(f"{name}[{key!r}]", value[key]) for key in keys]
            if len({len(part) for part in parts}) != 1:
                lengths = ", ".join(f"{part.name} has {len(part)}" for part in parts) or "it has none"
                raise InputError(f"The parts of {name} must have the same number of rows, but {lengths}.")
            kind: Literal["dict", "tuple"] = "dict" if isinstance(value, Mapping) else "tuple"
            layout = Layout(kind, keys=keys, parts=tuple(part.layout for part in parts))
            return cls(name, layout, tuple(block for part in parts for block in part.blocks))
        if isinstance(value, list) and value and getattr(value[0], "ndim", 0) > 1 and len(value) not in rows:
            _refuse_list_of_parts(name, value)
        array = np.atleast_1d(as_numbers(name, value))
        layout = Layout(shape=array.shape[1:], headers=_headers(value))
        if layout.size == 0:
            raise InputError(f"{name} must have shape (rows, dimensions), not {array.shape}.")
        return cls(name, layout, (array.reshape(len(array), layout.size),))

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """Put episodes one after another."""
        first = batches[0]
        batches = [batch.ordered_like(first.layout) for batch in batches]
        for number, batch in enumerate(batches):
            if not batch.layout.matches(first.layout):
                raise InputError(
                    f"{batch.name} has layout {batch.layout} in episode {number}, but {first.layout} before."
                )
        groups = zip(*(batch.blocks for batch in batches), strict=True)
        return cls(first.name, first.layout, tuple(np.concatenate(group) for group in groups))

    def __len__(self) -> int:
        return len(self.blocks[0])

    def __getitem__(self, rows: Any) -> "Batch":
        return Batch(self.name, self.layout, tuple(block[rows] for block in self.blocks))

    def ordered_like(self, layout: Layout) -> "Batch":
        """Put columns that bear the names of `layout`'s in its order."""
        order = layout.order_among(self.layout.headers)
        return self if order is None else replace(self, layout=layout, blocks=(self.flat()[:, order],))

    def flat(self) -> Floats:
        """Copy to one array of shape (rows, layout.size)."""
        return np.concatenate(self.blocks, axis=1, out=np.empty((len(self), self.layout.size)))


def as_numbers(name: str, value: Any) -> Numbers:
    """Pass a real array through without a copy, and convert anything else."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        require_exact(name, value)
        return value
    return as_floats(name, value)


def require_same_rows(**arrays: Any) -> None:
    """Refuse pandas objects that hold the same rows in different orders, since rows are paired by position."""
    indexes = {name: array.index for name, array in arrays.items() if hasattr(array, "iloc")}
    for (name, index), (other_name, other) in pairwise(indexes.items()):
        if len(index) == len(other) and not index.equals(other) and set(index) == set(other):
            raise InputError(
                f"{name} and {other_name} have the same index in different orders. Sort both by it, or pass "
                "arrays to pair their rows by position."
            )


def each_array(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each array of a nested value."""
    if isinstance(value, Mapping):
        return {key: each_array(function, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(each_array(function, part) for part in value)
    return function(value)


def stack(name: str, observations: Sequence[Any]) -> Any:
    """Turn a list of observations into one observation whose arrays have a row for each."""
    first = observations[0]
    if not isinstance(first, Mapping | tuple):
        return as_floats(name, observations)
    keys = first.keys() if isinstance(first, Mapping) else range(len(first))
    try:
        if any(len(observation) != len(first) for observation in observations):
            raise KeyError("their sizes differ")
        parts = {key: [observation[key] for observation in observations] for key in keys}
    except (LookupError, TypeError) as error:
        raise InputError(f"Every row of {name} must have the parts of its first row: {error}") from error
    if isinstance(first, tuple) and all(np.isscalar(part) for part in first):
        return as_floats(name, observations)
    stacked = {key: stack(f"{name}[{key!r}]", part) for key, part in parts.items()}
    return stacked if isinstance(first, Mapping) else Parts(stacked.values())


class Parts(tuple[Any, ...]):
    """A tuple that is known to hold the parts of observations, not their rows."""


def _is_tuple_of_rows(name: str, value: tuple[Any, ...], rows: Sequence[int]) -> bool:
    if isinstance(value, Parts):
        return False
    if not value or np.isscalar(value[0]) or getattr(value[0], "ndim", 1) == 0:
        return True
    if len(value) not in rows:
        return False
    shapes = {getattr(part, "shape", None) for part in value}
    if shapes == {None}:
        return True
    if len(shapes) == 1 and len(value[0]) in rows:
        raise InputError(
            f"{name} is a tuple of {len(value)} arrays of length {len(value[0])}, which could be its rows or "
            "its parts. Pass a list of rows, or a dictionary of parts."
        )
    return len(shapes) == 1


def _refuse_list_of_parts(name: str, arrays: list[Any]) -> None:
    shapes = [tuple(np.shape(array)) for array in arrays]
    if len(set(shapes)) > 1:
        raise InputError(
            f"{name} is a list of arrays of different shapes, such as {sorted(set(shapes))[:2]}. If they are the "
            "parts of an observation, pass a tuple. If they are episodes, use Transitions.from_episodes."
        )


def _headers(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value.columns)) if hasattr(value, "iloc") and value.ndim == 2 else ()


def _stem(header: str) -> str:
    """A column's name without the word that makes it a next state's."""
    return re.sub(r"^next[\W_]*|[\W_]*next$", "", header, flags=re.IGNORECASE)

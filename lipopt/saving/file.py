"""Writes a record as one file, which appears whole and checked or not at all."""

import hashlib
import json
import math
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lipopt import check
from lipopt.check import Record
from lipopt.errors import InputError, TooLargeError, VerificationError

# Floats in a shorter list are written into the header, where people can read them.
_INLINE = 16
_ALIGNMENT = 8


def write_proof(record: Record, path: str | os.PathLike[str]) -> None:
    """Write `record` to `path`, once the checker has accepted it."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not {type(path).__name__}.")
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(f"Cannot save to {os.fspath(path)!r}: it must name a file in a folder that exists.")
    parts = encoded(record)
    draft = target.with_name(f".{secrets.token_hex(8)}.lipopt-draft")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        check.check(draft)
        draft.replace(target)
    except check.RefusedError as refusal:
        raise VerificationError(f"Nothing was saved, because the checker refuses this proof: {refusal}.") from None
    finally:
        draft.unlink(missing_ok=True)


def encoded(record: Record) -> list[bytes | memoryview]:
    """The bytes of the file, in parts."""
    arrays = _Arrays()
    header = json.dumps(arrays.replaced(record), allow_nan=False).encode()
    header += b" " * (-(len(header) + 1) % _ALIGNMENT) + b"\n"
    size = len(header) + arrays.size
    if size > check.MOST_BYTES or len(header) > check.MOST_HEADER_BYTES:
        raise TooLargeError(
            f"This proof would take {size:,} bytes, {len(header):,} of them in its header, and the limits are "
            f"{check.MOST_BYTES:,} and {check.MOST_HEADER_BYTES:,}. Use fewer rows, atoms or steps."
        )
    digest = hashlib.sha256(header)
    for part in arrays.parts:
        digest.update(part)
    return [f"lipopt-proof {check.VERSION} {size} {digest.hexdigest()}\n".encode(), header, *arrays.parts]


class _Arrays:
    """The arrays of a file. One that several layers share is stored once."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = []
        self.size = 0
        self._offsets: dict[bytes, int] = {}

    def replaced(self, value: Any) -> Any:
        """`value` as plain JSON, with a reference in place of each array."""
        if isinstance(value, dict):
            return {name: self.replaced(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.replaced(each) for each in value]
        if isinstance(value, np.ndarray | np.generic):
            short = value.dtype.kind == "f" and value.ndim == 1 and value.size <= _INLINE
            return self.replaced(value.tolist()) if short or not value.ndim else self._reference(np.asarray(value))
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    def _reference(self, array: NDArray[Any]) -> Record:
        dtype = "<f8" if array.dtype.kind == "f" else _narrowest(array)
        content = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data
        key = hashlib.sha256(content).digest()
        if key not in self._offsets:
            self._offsets[key] = self.size
            padding = bytes(-len(content) % _ALIGNMENT)
            self.parts += [content, padding]
            self.size += len(content) + len(padding)
        return {"dtype": dtype, "shape": list(array.shape), "offset": self._offsets[key]}


def _narrowest(whole: NDArray[Any]) -> str:
    least, most = int(whole.min(initial=0)), int(whole.max(initial=0))
    return next(each for each in ("|i1", "<i4", "<i8") if np.iinfo(each).min <= least and most <= np.iinfo(each).max)

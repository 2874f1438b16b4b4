"""Opening a file: one library call for each format, which takes the user's reader options."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt.data.readers.arrays import Arrays, listed
from lipopt.data.readers.cells import Table, simplified
from lipopt.data.readers.csv import csv_table
from lipopt.data.readers.frames import frame_table
from lipopt.data.readers.hdf5 import open_hdf5
from lipopt.data.structure.side_columns import meaning_of
from lipopt.errors import InputError

SEVERAL_FILES = (
    "If each file is a recording of its own, pass Transitions.concatenate(load(file, ...) for file in files). If "
    "they are pieces of one table, pass pandas.concat(map(pandas.read_parquet, files)), with the files in time order."
)
_TEXT = (".csv", ".tsv", ".txt", ".dat")
_JSON_LINES = (".jsonl", ".ndjson")
_COMPRESSED = (".gz", ".bz2", ".zst")
# What to pass instead of a file that lipopt does not open, by its suffix and by its first bytes.
_PICKLE = (
    "This is a pickle, which can run any code, so lipopt does not open it. If you trust it, unpickle it yourself "
    "and pass the object to load."
)
_ADVICE: dict[tuple[str | bytes, ...], str] = {
    (".xlsx", ".xls", ".ods"): "Save the sheet as CSV, or pass the DataFrame from pandas.read_excel.",
    (".pkl", ".pickle", b"\x80"): _PICKLE,
    (".pt", ".pth"): "This is a PyTorch file. Pass torch.load(path, weights_only=True).",
    (b"\x93NUMPY",): "This is one array. Pass pandas.DataFrame(numpy.load(path)), and give columns by position.",
    (b"MATLAB 7.3",): "This is a MATLAB 7.3 file. Save it with save(name, '-v7'), or pass mat73.loadmat(path).",
    (".xz",): "Decompress it, or pass pandas.read_csv(path).",
}


def open_file(
    path: Path, opened: ExitStack, wanted: Sequence[Any], labels: Sequence[Any], options: dict[str, Any]
) -> Arrays | Table:
    """Open named arrays or a table. What must stay open while it is read goes on `opened`."""
    with path.open("rb") as file:
        start = file.read(16)
    suffix = Path(path.stem if path.suffix.lower() in _COMPRESSED else path.name).suffix.lower()
    if not start:
        raise InputError("The file is empty.")
    for signs, advice in _ADVICE.items():
        if any(start.startswith(sign) if isinstance(sign, bytes) else sign == suffix for sign in signs):
            raise InputError(advice)
    if start.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        refuse_options(options, "an HDF5 file")
        return Arrays(opened.enter_context(open_hdf5(path)))
    if start.startswith(b"PK\3\4") or start.startswith(b"PK\5\6") or suffix == ".npz":
        refuse_options(options, "an npz file")
        return _npz(path, opened)
    if start.startswith(b"MATLAB 5") or suffix == ".mat":
        return _matlab(path, options)
    if start.startswith(b"PAR1"):
        return _parquet(path, wanted, options)
    if start.startswith(b"ARROW1"):
        return frame_table(require("pyarrow.feather", "data").read_table(path, **options))
    if suffix in (*_JSON_LINES, ".json") or (start.startswith(b"{") and suffix not in _TEXT):
        return _json(path, {"lines": suffix != ".json"} | options)
    if suffix in _TEXT or (wanted and b"\0" not in start):
        return csv_table(path, wanted, labels, options)
    raise InputError(f"This is no HDF5, npz, CSV or Parquet file, nor JSON or MATLAB. It starts with {start[:8]!r}.")


def refuse_options(options: Mapping[str, Any], what: str) -> None:
    for key in options:
        raise InputError(f"{key}= does not apply to {what}.")


def _npz(path: Path, opened: ExitStack) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if not any(member.endswith(".npy") for member in members):
        raise InputError(f"This is a zip file of {listed(members)}. Unzip it, or pass pandas.read_csv(path).")
    # Each array is read when asked for, so pickled extras such as `infos` do no harm.
    return Arrays(opened.enter_context(np.load(path, allow_pickle=False)))


def _parquet(path: Path, wanted: Sequence[Any], options: dict[str, Any]) -> Table:
    parquet = require("pyarrow.parquet", "data")
    if all(isinstance(name, str) for name in wanted) and wanted:
        # Lists and bytes that were not asked for can be images, and far larger than all the rest.
        keys = set(map(simplified, wanted))
        columns = [
            field.name
            for field in parquet.read_schema(path)
            if simplified(field.name) in keys
            or meaning_of(field.name)
            or not re.match(r"(large_|fixed_size_)?(list|binary)|extension", str(field.type))
        ]
        if not keys - set(map(simplified, columns)):
            options = {"columns": columns} | options
    return frame_table(parquet.read_table(path, **options))


def _matlab(path: Path, options: dict[str, Any]) -> Arrays:
    from scipy.io import loadmat

    options = {"simplify_cells": True} | options
    variables = loadmat(path, **options)
    return Arrays({name: value for name, value in variables.items() if not name.startswith("__")})


def _json(path: Path, options: dict[str, Any]) -> Table:
    as_written = {"precise_float": True, "dtype": False, "convert_axes": False}
    try:
        return frame_table(require("pandas", "data").read_json(path, **as_written | options))
    except ValueError as error:
        raise InputError(
            f"pandas.read_json cannot read it with lines={options['lines']}: {error}. lines=True takes one "
            "step in each line, and lines=False takes one JSON value for the whole table."
        ) from error

"""Imports of optional dependencies."""

import importlib
from typing import Any

from lipopt.errors import LipoptError

# A table needs two of these, so one command installs them all.
_PACKAGES = {"data": "pandas pyarrow h5py"}


class MissingExtraError(LipoptError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        packages = _PACKAGES.get(extra, module.partition(".")[0])
        raise MissingExtraError(
            f'This needs {module}, from the "{extra}" extra. Run: pip install {packages}'
        ) from error

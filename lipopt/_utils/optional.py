"""Imports of optional dependencies."""

import importlib
from typing import Any

from lipopt.errors import LipoptError


class MissingExtraError(LipoptError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module}, from the "{extra}" extra. Run: pip install {module.partition(".")[0]}'
        ) from error

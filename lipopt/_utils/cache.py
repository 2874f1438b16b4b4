"""Values that several threads need, and that only one should compute."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_MISSING: Any = object()


class Memo:
    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __call__(self, key: Hashable, build: Callable[[], _Value]) -> _Value:
        """`build()`, called once for each key."""
        value: _Value = self._values.get(key, _MISSING)
        if value is _MISSING:
            with self._lock:
                if (value := self._values.get(key, _MISSING)) is _MISSING:
                    value = self._values[key] = build()
        return value

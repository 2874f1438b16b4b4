"""The threads, the clock and the progress bar of one solve."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

from lipopt.memo import Memo

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_QUIET_SECONDS = 1.0


class _CancelledError(Exception):
    """Ends a worker whose caller has been interrupted, or has failed."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Work:
    """A context for one solve. Its threads end with it, which keeps a later fork safe."""

    def __init__(
        self,
        workers: int | None = None,
        time_limit: float | None = None,
        progress: bool = True,
        client: Any = None,
        search: str = "auto",
    ) -> None:
        self.client = client
        self.search = search
        self.workers = workers or available_cores()
        self._started = time.monotonic()
        self._deadline = self._started + (math.inf if time_limit is None else time_limit)
        self._cancelled = False
        self._pool: ThreadPoolExecutor | None = None
        self._progress, self._bar_lock = progress, threading.Lock()
        self._bar: Any = None
        # What the two sides need not both compute.
        self.shared = Memo()
        self._done = 0
        self.total: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled = True
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        if self._bar is not None:
            self._bar.close()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def remaining(self) -> float | None:
        """The seconds left, or None without a time limit."""
        return None if self._deadline == math.inf else max(0.0, self._deadline - time.monotonic())

    def expired(self) -> bool:
        """Whether the time limit has passed. Long loops call this often, and so also stop on Ctrl-C."""
        if self._cancelled:
            raise _CancelledError
        return time.monotonic() >= self._deadline

    def map(self, function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """Apply `function` to each item, on this thread and on as many others as are free."""
        if min(self.workers, len(items)) <= 1:
            return [function(item) for item in items]
        # One spare thread for the second side, which mostly waits for the chunks that it hands out.
        pool = self._pool = self._pool or ThreadPoolExecutor(self.workers + 1, "lipopt")
        results: dict[int, _Result] = {}
        unclaimed = iter(range(len(items)))

        def drain() -> None:
            for index in unclaimed:
                results[index] = function(items[index])

        helpers = [pool.submit(drain) for _ in range(min(self.workers, len(items)) - 1)]
        drain()
        running = [helper for helper in helpers if not helper.cancel()]
        # A wait without a timeout cannot be interrupted on Windows.
        while wait(running, timeout=0.2).not_done:
            pass
        for helper in running:
            helper.result()
        return [results[index] for index in range(len(items))]

    def chunks(self, count: int, least: int) -> list[range]:
        """`range(count)` in enough pieces to keep every worker busy, each of `least` items if there are as many."""
        size = max(least, 1, -(-count // (8 * self.workers)))
        return [range(first, min(first + size, count)) for first in range(0, count, size)]

    def advance(self, steps: int = 1, note: str = "") -> None:
        """Count finished steps. The bar appears after a second, and only on a terminal or in a notebook."""
        with self._bar_lock:
            self._done += steps
            if not self._progress or self.elapsed < _QUIET_SECONDS:
                return
            if self._bar is None:
                from tqdm.auto import tqdm

                self._bar = tqdm(
                    desc="lipopt",
                    total=self.total,
                    initial=self._done,
                    unit=" rounds",
                    leave=False,
                    disable=None,
                )
            if note:
                self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(self._done - self._bar.n)

"""The threads, the deadline and the progress bar of one solve."""

import copy
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

from lipopt._utils.cache import Memo

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

POLL_SECONDS = 0.2
"""How long any one wait lasts. A wait without a timeout cannot be interrupted on Windows."""

# A bar that lasts less than this is only a flicker.
_QUIET_SECONDS = 1.0
# Chunks take unequal times, and with this many each no thread idles for long at the end.
_CHUNKS_PER_WORKER = 8


class _CancelledError(Exception):
    """Ends a worker whose caller has been interrupted, or has failed."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runtime:
    """A context for one solve. Its threads end with it, which keeps a later fork safe.

    Attributes
    ----------
    shared
        What the two sides need not both compute.
    total
        The steps that the progress bar expects, where that is known.
    """

    def __init__(
        self,
        workers: int | None = None,
        time_limit: float | None = None,
        progress: bool = True,
        client: Any = None,
        search: str = "auto",
    ) -> None:
        self.workers = workers or available_cores()
        self.progress = progress
        self.client = client
        self.search = search
        self.shared = Memo()
        self.total: int | None = None
        self._deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
        self._cancelled = threading.Event()
        # Threads start on demand. One is spare for the second side, which mostly waits for the chunks it hands out.
        self._pool = ThreadPoolExecutor(self.workers + 1, "lipopt")
        self._bar = _ProgressBar(progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        self._pool.shutdown(cancel_futures=True)
        self._bar.close()

    @property
    def remaining(self) -> float:
        """The seconds left, which are inf without a time limit."""
        return max(0.0, self._deadline - time.monotonic())

    def limited_to(self, seconds: float) -> Self:
        """The same threads and bar, with another deadline. It ends with this runtime, and is not a context itself."""
        other = copy.copy(self)
        other._deadline = time.monotonic() + seconds
        return other

    def expired(self) -> bool:
        """Whether the time limit has passed. Long loops call this often, and so also stop on Ctrl-C."""
        if self._cancelled.is_set():
            raise _CancelledError
        return time.monotonic() >= self._deadline

    def map(self, function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """Apply `function` to each item, on this thread and on as many others as are free."""
        threads = min(self.workers, len(items))
        if threads <= 1:
            return [function(item) for item in items]
        results: dict[int, _Result] = {}
        unclaimed = iter(range(len(items)))

        def drain() -> None:
            for index in unclaimed:
                results[index] = function(items[index])

        helpers = [self._pool.submit(drain) for _ in range(threads - 1)]
        drain()
        running = [helper for helper in helpers if not helper.cancel()]
        while wait(running, timeout=POLL_SECONDS).not_done:
            pass
        for helper in running:
            helper.result()
        return [results[index] for index in range(len(items))]

    def chunks(self, count: int, least: int) -> list[range]:
        """`range(count)` in enough pieces to keep every worker busy, each of `least` items if there are as many."""
        size = max(least, 1, math.ceil(count / (_CHUNKS_PER_WORKER * self.workers)))
        return [range(first, min(first + size, count)) for first in range(0, count, size)]

    def advance(self, steps: int = 1, note: str = "") -> None:
        """Count finished steps."""
        self._bar.advance(steps, self.total, note)


class _ProgressBar:
    """A bar that appears after a second, and only on a terminal or in a notebook."""

    def __init__(self, wanted: bool) -> None:
        self._appears_at = time.monotonic() + _QUIET_SECONDS if wanted else math.inf
        self._lock = threading.Lock()
        self._done = 0
        self._tqdm: Any = None

    def advance(self, steps: int, total: int | None, note: str) -> None:
        with self._lock:
            self._done += steps
            if time.monotonic() < self._appears_at:
                return
            if self._tqdm is None:
                from tqdm.auto import tqdm

                self._tqdm = tqdm(
                    desc="lipopt", total=total, initial=self._done, unit=" rounds", leave=False, disable=None
                )
            if note:
                self._tqdm.set_postfix_str(note, refresh=False)
            self._tqdm.update(self._done - self._tqdm.n)

    def close(self) -> None:
        if self._tqdm is not None:
            self._tqdm.close()

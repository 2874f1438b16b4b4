"""Ctrl-C during a call into a numerical solver, which Python by itself hears only once the call returns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Expired = Callable[[], bool]
"""Whether time has run out. It raises if the solve has been given up, as on another thread after Ctrl-C."""

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.1


def interruptibly(run: Callable[[], _Result], stop: Callable[[], None], expired: Expired) -> _Result:
    """`run()` on a thread of its own, which `stop()` ends if this one is interrupted."""
    with ThreadPoolExecutor(1, "lipopt") as pool:
        try:
            running = pool.submit(run)
            while wait([running], _POLL_SECONDS).not_done:
                expired()
        except BaseException:
            stop()
            raise
    return running.result()

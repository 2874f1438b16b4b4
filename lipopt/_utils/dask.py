"""A Dask cluster whose workers come, pause and die. Data is sent once, and again only if its workers are lost."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from lipopt._utils.runtime import POLL_SECONDS
from lipopt.errors import InputError, SolverError

_Result = TypeVar("_Result")

# As many deaths as Dask itself allows one task by default, and the first try.
_ATTEMPTS = 4
# How long the scheduler and the client may take to learn of a death.
_NOTICE_SECONDS = 0.5
# How long to wait for a worker that was running a moment ago, before trying another.
_SCATTER_SECONDS = 2


def require_client(client: Any) -> None:
    if not hasattr(client, "scatter"):
        raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")


def workers_with_status(client: Any, status: str) -> list[str]:
    """The addresses of the workers that are "running", or "paused" for want of memory."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return sorted(address for address, worker in workers.items() if worker["status"] == status)


def await_workers(client: Any, expired: Callable[[], bool] = lambda: False) -> list[str]:
    """The running workers, once there are any, or none if time runs out first. Data can be sent only to those."""
    demand = None
    while not (running := workers_with_status(client, "running")) and not expired():
        if demand is None or demand.done():
            # An adaptive cluster starts a worker only for a task.
            demand = client.submit(int, pure=False)
        wait_briefly(demand)
    return running


def wait_briefly(task: Any) -> None:
    """Wait until `task` ends, or until it is time to look at the clock and the workers."""
    with contextlib.suppress(TimeoutError):
        task.exception(timeout=POLL_SECONDS)


class Sent:
    """An object that tasks need."""

    def __init__(self, client: Any, value: object) -> None:
        self._client = client
        self._value = value
        self._future: Any = None
        self._lock = threading.Lock()

    @property
    def lost(self) -> bool:
        return self._future is None or self._future.status != "finished"

    def handle(self, worker: str | None = None) -> Any:
        """What stands for the object among a task's arguments. If it must be sent, it goes to `worker`."""
        with self._lock:
            if self.lost:
                (self._future,) = self._client.scatter(
                    [self._value], workers=worker, hash=False, timeout=_SCATTER_SECONDS
                )
            return self._future


def surviving(inputs: Sequence[Sent], job: Callable[[], _Result]) -> _Result:
    """`job()`, again if it fails because some of `inputs` were lost.

    Dask reruns the tasks of a worker that dies, but cannot recover scattered data that lived only there.
    """
    for _ in range(_ATTEMPTS):
        try:
            return job()
        # A death or a pause in mid-transfer surfaces as a closed connection, a timeout or a missing worker.
        except (CancelledError, OSError, KeyError) as error:
            time.sleep(_NOTICE_SECONDS)
            if not any(each.lost for each in inputs):
                raise
            last = error
    raise SolverError(f"The cluster lost the data {_ATTEMPTS} times. Check its workers' memory.") from last

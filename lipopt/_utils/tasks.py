"""Independent solves, in this process or on a Dask cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from lipopt._utils.dask import Sent, await_workers, require_client, surviving

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Tasks:
    """Runs functions. `submit` gives a handle, which other tasks can take as an argument."""

    client: Any = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments) if self.client is None else self.client.submit(function, *arguments, pure=False)

    def gather(self, handles: list[Any]) -> list[Any]:
        return handles if self.client is None else list(self.client.gather(handles))


def spread(client: Any, shared: object, job: Callable[[Tasks, Any], _Result]) -> _Result:
    """`job(tasks, handle)`, where the handle stands for `shared`, which is sent to the cluster once."""
    if client is None:
        return job(Tasks(), shared)
    require_client(client)
    sent = Sent(client, shared)

    def attempt() -> _Result:
        await_workers(client)
        return job(Tasks(client), sent.handle())

    return surviving([sent], attempt)

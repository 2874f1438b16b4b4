"""Refusal of work that cannot fit in memory."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path

from lipopt.errors import TooLargeError

_GIB = 2**30
# Versions 2 and 1 of Linux's control groups. A group without a quota says "max", or has no file.
_QUOTA_FILES = {"": "sys/fs/cgroup{}/memory.max", "memory": "sys/fs/cgroup/memory{}/memory.limit_in_bytes"}


def memory_limit() -> float:
    """The bytes that one job may plan to use: three quarters of what the process can have."""
    if sys.platform == "win32":
        return 16 * _GIB
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return 0.75 * min(_machine_memory(), math.inf if cap == resource.RLIM_INFINITY else cap)


@functools.cache
def _machine_memory() -> float:
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), group_quota(Path("/")))


def group_quota(root: Path) -> float:
    """The least memory quota on this process's control group and those above it, as containers and schedulers set."""
    listing, quota = root / "proc/self/cgroup", math.inf
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in _QUOTA_FILES:
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):
                    quota = min(quota, int((root / _QUOTA_FILES[controllers].format(folder)).read_text()))
    return quota


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse `what` if its estimated `needed` bytes are past the limit."""
    if needed > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} would need about {needed / _GIB:,.1f} GiB of memory, "
            f"and the limit here is {limit / _GIB:,.1f} GiB. {remedy}"
        )

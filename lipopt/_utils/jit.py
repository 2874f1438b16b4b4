"""How kernels are compiled and cached. Importing this loads numba, so only large problems do."""

import hashlib
import inspect
import logging
import numbers
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler import Compiler

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels are serial and release the GIL: numba's own threads do not survive a fork or two callers.
# They allocate nothing, which spares reference counts in inner loops. Fast-math would break tests for inf.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile an entry point on first use, and keep the result on disk where a folder is writable."""
    try:
        # numba watches only the kernel's own file, but it names the cache's files after the function.
        function.__qualname__ = f"{function.__name__}_{_fingerprint(function.__module__)}"
        return cast(_Function, numba.njit(cache=True, pipeline_class=_LoggingCompiler, **_OPTIONS)(function))
    except (OSError, RuntimeError):
        # There is no source to read, or no folder to write.
        return cast(_Function, numba.njit(pipeline_class=_LoggingCompiler, **_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """Compile a helper into the kernels that call it."""
    return cast(_Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def subroutine(function: _Function) -> _Function:
    """Compile a larger helper, which kernels call."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


class _LoggingCompiler(Compiler):  # type: ignore[misc]
    """Explains the pause when a kernel is not in the cache."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        logging.getLogger("lipopt").info("Compiling %s.%s, once.", function.__module__, function.__name__)
        return super().compile_extra(function)


def _fingerprint(module: str) -> str:
    """A digest of the sources and the constants that numba can build into a kernel of `module`."""
    digest = hashlib.sha256()
    modules = [__name__, module]
    for name in modules:
        digest.update(inspect.getsource(sys.modules[name]).encode())
        for value in vars(sys.modules[name]).values():
            if isinstance(value, numbers.Number | tuple | np.ndarray):
                digest.update(repr(value).encode())
            home = _home(value)
            if home.startswith("lipopt.") and home not in modules:
                modules.append(home)
    return digest.hexdigest()[:16]


def _home(value: object) -> str:
    """The module of something that a kernel can use: a compiled helper, a named tuple or a module. Otherwise ""."""
    if isinstance(value, ModuleType):
        return value.__name__
    compiled = type(value).__module__.startswith("numba.")
    named_tuple = isinstance(value, type) and issubclass(value, tuple)
    return value.__module__ if compiled or named_tuple else ""

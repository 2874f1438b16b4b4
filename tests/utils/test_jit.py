"""Compilation: the cache across upgrades, the log record, and a user's own numba code beside ours."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import lipopt
from lipopt.testing import Synthetic

# A kernel that takes a helper, a constant and a named tuple from other files, as the search's kernels do.
SOURCES = {
    "constants": "STEP = 1",
    "inner": "from lipopt._utils.jit import inlined\n@inlined\ndef base():\n    return 10",
    "outer": "from lipopt._utils.jit import inlined\nfrom lipopt.inner import base\n"
    "@inlined\ndef helper():\n    return base()",
    "records": "from collections import namedtuple\nPair = namedtuple('Pair', 'first second')",
    "unrelated": "VALUE = 1",
    "entry": "from lipopt._utils.jit import kernel\nfrom lipopt.constants import STEP\n"
    "from lipopt.outer import helper\nfrom lipopt.records import Pair\n"
    "@kernel\ndef total(pair):\n    return pair.first + helper() + STEP",
}
CALL = """
import logging, sys
from lipopt.entry import Pair, total
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("lipopt").setLevel(logging.INFO)
print(total(Pair(100, 200)))
"""
COMPILING = "Compiling lipopt.entry.total, once."


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with that kernel in it."""
    copy = shutil.copytree(Path(lipopt.__file__).parent, tmp_path / "lipopt", ignore=shutil.ignore_patterns("__py*"))
    for name, source in SOURCES.items():
        (copy / f"{name}.py").write_text(source)
    return copy


def run(package, code=CALL):
    environment = os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", code]
    done = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_a_kernel_is_compiled_again_exactly_when_something_in_it_changes(installed):
    assert run(installed) == [COMPILING, "111"]
    for name, old, new, expected in [
        ("unrelated", "1", "2", ["111"]),
        ("inner", "10", "20", [COMPILING, "121"]),
        ("constants", "1", "2", [COMPILING, "122"]),
        ("records", "first second", "second first", [COMPILING, "222"]),
    ]:
        (installed / f"{name}.py").write_text(SOURCES[name].replace(old, new))
        assert run(installed) == expected


def test_compiling_prints_nothing(installed):
    assert run(installed, "from lipopt.entry import Pair, total; total(Pair(1, 2))") == []


def test_a_users_generated_function_still_compiles():
    system = Synthetic()
    problem = lipopt.Discounted(system.log(50), system.policy, [0.3], gamma=0.9, function_class=lipopt.Lipschitz(2.2))
    lipopt.solve(problem, lipopt.MinPlus(search="kdtree"))
    # Like the functions that SymPy's `lambdify` makes, this one belongs to no module.
    namespace = {}
    exec("def double(x): return x + x", namespace)
    assert namespace["double"].__module__ is None
    assert numba.njit(namespace["double"])(2.0) == 4.0

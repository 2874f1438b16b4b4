"""The memory limit, and the refusal of work beyond it."""

import subprocess
import sys

import numpy as np
import pytest

from lipopt._utils.memory import group_quota

UNDER_A_CAP = """
import resource, tracemalloc
import lipopt
from lipopt.testing import Regulator
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
system = Regulator()
log, plain = system.log(100_000), lipopt.Lipschitz(9.0)
tracemalloc.start()
for problem in (
    lipopt.FiniteHorizon(log, system.policy, [0.0], horizon=5000, function_class=plain),
    lipopt.Discounted(log, lipopt.Gaussian(system.policy, 0.1, atoms=999), [0.0], gamma=0.9, function_class=plain),
):
    try:
        lipopt.solve(problem)
    except lipopt.TooLargeError as error:
        print(error)
assert tracemalloc.get_traced_memory()[1] < 5e7
print(lipopt.solve(lipopt.Discounted(log[:300], system.policy, [0.0], gamma=0.9, function_class=plain)).converged)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_oversized_work_is_refused_under_a_memory_cap():
    lines = subprocess.run([sys.executable, "-c", UNDER_A_CAP], check=True, capture_output=True, text=True).stdout
    assert lines.count("the limit here is 1.5 GiB") == 2
    assert lines.endswith("True\n")


@pytest.mark.parametrize(
    ("listing", "files", "quota"),
    [
        ("0::/", {"memory.max": "500"}, 500),
        ("0::/job/step", {"job/memory.max": "700", "job/step/memory.max": "max", "other/memory.max": "1"}, 700),
        ("4:memory:/outside/box\n3:cpu:/", {"memory/memory.limit_in_bytes": "900"}, 900),
        ("0::/", {}, np.inf),
    ],
    ids=["container", "scheduler", "version 1", "none"],
)
def test_a_control_group_sets_the_quota(tmp_path, listing, files, quota):
    contents = {"proc/self/cgroup": listing} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert group_quota(tmp_path) == quota

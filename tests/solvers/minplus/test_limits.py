"""Runtime past the size limit, long stranded episodes, and intervals as narrow as their log's rounding."""

import subprocess
import sys

import numpy as np
import pytest

import lipopt
from lipopt._utils.memory import group_quota
from lipopt.testing import Synthetic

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


@pytest.mark.parametrize("loops_back", [False, True])
def test_a_long_episode_that_leaves_the_data_takes_few_searches(loops_back):
    # Each next state is just short of the following row, so only a step back to its own row escapes the end.
    states = np.arange(2000.0)
    steps = np.where(loops_back & (states == 1500), 0.6, 0.9)
    log = lipopt.Transitions(states, np.zeros(2000), np.ones(2000), states + steps)
    pairs = []

    def distance(queries, anchors):
        pairs.append(len(queries) * len(anchors))
        return np.abs(queries[:, :1] - anchors[:, 0])

    local = lipopt.LocalLipschitz(1.0, radius=0.7, metric=distance)
    bounds = lipopt.solve(lipopt.Discounted(log, np.zeros_like, [0.0], gamma=0.5, function_class=local))
    assert (bounds.lower, bounds.upper) == pytest.approx((1.9, 2.1) if loops_back else (-np.inf, np.inf))
    assert sum(pairs) < 30 * len(log) ** 2


@pytest.mark.parametrize("store", [np.float32, lambda values: np.round(values, 6)], ids=["single", "printed"])
@pytest.mark.parametrize("gamma", [0.9, 0.9999])
def test_a_rounded_on_policy_log_still_holds_the_real_return(store, gamma):
    system = Synthetic(gamma)
    for seed in range(10):
        log = system.log(120, seed, exploration=0.0, episode_steps=60)
        data = lipopt.Transitions(*map(store, (log.states, log.actions, log.rewards, log.next_states)))
        starts = data.states[[0, 60]]
        bounds = lipopt.solve(
            lipopt.Discounted(data, system.policy, starts, gamma=gamma, function_class=lipopt.Lipschitz(2.0))
        )
        assert bounds.lower <= system.value(starts).mean() <= bounds.upper


def test_the_solve_with_generous_slack_gets_only_the_time_that_is_left():
    data = lipopt.Transitions([1.0, 1.0 + 2**-52], [0, 0], [1.0, 1.0 + 2**-30], [1.0, 1.0])
    problem = lipopt.Discounted(data, np.zeros_like, [1.0], gamma=0.0, function_class=lipopt.Lipschitz(1e6))
    limits = []

    class Noting(lipopt.MinPlus):
        def solve_sides(self, system, earlier=None):
            limits.append(self.time_limit)
            return super().solve_sides(system, earlier)

    bounds = lipopt.solve(problem, Noting(time_limit=1000))
    assert bounds.rounding
    assert bounds.solver.time_limit == limits[0] == 1000 > limits[1]


def test_round_numbers_count_as_exact():
    states = 0.5 ** np.arange(20)
    log = lipopt.Transitions(states, -states, states, states / 2)
    problem = lipopt.Discounted(log, np.negative, [1.0], gamma=0.5, function_class=lipopt.Lipschitz(2.0))
    assert lipopt.solve(problem).width < 1e-10


@pytest.mark.parametrize("slope", [0.3, 0.7, 1.9])
def test_a_log_that_decays_into_underflow_is_not_refuted(slope):
    states = 1e-318 * 0.6 ** np.arange(30) * (-1) ** np.arange(30)
    log = lipopt.Transitions(states, np.zeros(30), slope * states, -0.6 * states)
    exact = lipopt.Lipschitz(slope / (1 + 0.999 * 0.6))
    bounds = lipopt.solve(lipopt.Discounted(log, np.zeros_like, [1.0], gamma=0.999, function_class=exact))
    assert bounds.lower <= exact.constant <= bounds.upper

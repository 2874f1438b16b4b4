"""One solve spread over a real cluster, whose workers die, pause or have yet to start."""

import os
import pickle
import signal
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status
from scipy.spatial.distance import cdist

import lipopt
from lipopt.testing import Regulator, Synthetic

SYSTEM = Synthetic()
PROBLEM = lipopt.Discounted(
    SYSTEM.log(5000), SYSTEM.policy, np.linspace(-1, 1, 7), gamma=0.95, function_class=lipopt.Lipschitz(2.0)
)


def local_cluster(workers, **options):
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50, "scheduler_kwargs": scheduler}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as cluster, Client(cluster) as connected:
        yield connected


def ends(bounds):
    return bounds.lower, bounds.upper, bounds.converged


def regulator():
    system = Regulator()
    policy = lipopt.TimeVarying(lambda t, states: system.policy(states) + 0.1 * t, lipschitz=0.5)
    constants = lipopt.LipschitzSystem((0.8, 0.3), (1.0, 0.25))
    return lipopt.FiniteHorizon(system.log(2500), policy, [0.3], horizon=3, function_class=constants)


@pytest.mark.parametrize(
    "problem",
    [
        PROBLEM,
        regulator(),
        PROBLEM.replace(data=PROBLEM.data[:2100], function_class=lipopt.Lipschitz(2.0, cdist)),
        PROBLEM.replace(function_class=lipopt.Lipschitz(2.0, lipopt.FeatureMetric(lambda s, a: np.hstack([s, a, s])))),
    ],
    ids=["discounted", "horizon", "callable", "features"],
)
def test_the_answer_is_the_same(client, problem):
    assert ends(lipopt.solve(problem, lipopt.MinPlus(client=client))) == ends(lipopt.solve(problem))


def test_anchors_are_sent_once_and_the_result_pickles(client, monkeypatch):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda values, **options: sent.extend(values) or scatter(values, **options))
    bounds = lipopt.solve(PROBLEM, lipopt.MinPlus(client=client), check=False)
    assert sum(each is bounds.system.anchors for each in sent) == 1
    assert bounds.statistics["searches"] > 2
    assert ends(pickle.loads(pickle.dumps(bounds))) == ends(bounds)


def test_a_refutation_comes_back(client):
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(PROBLEM.replace(function_class=lipopt.Lipschitz(0.3)), lipopt.MinPlus(client=client))


@dataclass
class Killer:
    """Passes for a client, and kills some of its workers just after a task in the middle of the solve is sent."""

    client: Client
    victims: int
    tasks: int = 0

    def submit(self, *arguments, **options):
        self.tasks += 1
        pids = list(self.client.run(os.getpid).values()) if self.tasks == 7 else []
        future = self.client.submit(*arguments, **options)
        for pid in pids[: self.victims]:
            os.kill(pid, signal.SIGKILL)
        return future

    def __getattr__(self, name):
        return getattr(self.client, name)


@pytest.mark.parametrize("victims", [1, 2])
def test_a_killed_worker_changes_nothing(client, victims):
    client.wait_for_workers(2)
    killer = Killer(client, victims)
    assert ends(lipopt.solve(PROBLEM, lipopt.MinPlus(client=killer, workers=1))) == ends(lipopt.solve(PROBLEM))
    assert killer.tasks > 7


def test_something_else_is_refused_as_a_client():
    with pytest.raises(lipopt.InputError, match="Client"):
        lipopt.MinPlus(client="localhost")


def in_process(workers):
    """Without a memory limit, nothing resumes a worker that a test has paused."""
    return local_cluster(workers, processes=False, protocol="tcp", memory_limit=0)


def set_status(client, status, count=None):
    """Pause or resume the first `count` workers, as Dask does when their memory fills or empties."""
    workers = sorted(client.nthreads())[:count]
    client.run(lambda dask_worker: setattr(dask_worker, "status", status), workers=workers)
    while any(client.scheduler_info()["workers"][worker]["status"] != status.name for worker in workers):
        time.sleep(0.01)


def solved(client=None):
    return ends(lipopt.solve(PROBLEM, lipopt.MinPlus(client=client)))


def curve(client=None):
    return lipopt.sensitivity(PROBLEM, [1, 2, 3], client=client).upper.tolist()


@pytest.mark.parametrize("answer", [solved, curve])
def test_a_paused_worker_is_left_out(answer):
    with in_process(2) as cluster, Client(cluster) as client:
        set_status(client, Status.paused, 1)
        assert answer(client) == answer()


@dataclass
class Pauser:
    """Passes for a client, and pauses the first worker in the middle of the solve, so that a task is left with it."""

    client: Client
    tasks: int = 0

    def submit(self, *arguments, **options):
        self.tasks += 1
        if self.tasks != 5:
            return self.client.submit(*arguments, **options)
        # The worker is busy while the task reaches it, and has paused by the time that it is free.
        busy = self.client.submit(time.sleep, 0.5, workers=options["workers"], priority=1)
        future = self.client.submit(*arguments, **options | {"allow_other_workers": False})
        time.sleep(0.2)
        set_status(self.client, Status.paused, 1)
        busy.result()
        return future

    def __getattr__(self, name):
        return getattr(self.client, name)


def test_a_task_that_a_paused_worker_holds_is_run_elsewhere():
    with in_process(2) as cluster, Client(cluster) as client:
        pauser = Pauser(client)
        assert ends(lipopt.solve(PROBLEM, lipopt.MinPlus(client=pauser, workers=1))) == solved()
        assert pauser.tasks > 5


def test_a_wholly_paused_cluster_is_awaited_until_the_time_limit():
    with in_process(1) as cluster, Client(cluster) as client:
        set_status(client, Status.paused)
        hurried = lipopt.solve(PROBLEM, lipopt.MinPlus(client=client, time_limit=0.3))
        resume = threading.Timer(0.5, set_status, [client, Status.running])
        resume.start()
        lower, upper, converged = solved(client)
        resume.join()
    assert converged
    assert not hurried.converged
    assert -np.inf < hurried.lower <= lower <= upper <= hurried.upper < np.inf


@pytest.mark.parametrize("answer", [solved, curve])
def test_an_adaptive_cluster_starts_from_no_workers(answer):
    with in_process(0) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        assert answer(client) == answer()


def test_ties_fall_alike_with_any_number_of_workers():
    grid = np.indices((60, 60)).reshape(2, -1).T.astype(float)
    log = lipopt.Transitions(grid, np.zeros(3600), np.ones(3600), np.minimum(grid + 0.5, 59), discrete_actions=False)
    problem = lipopt.FiniteHorizon(log, lambda s: 0 * s[:, 0], [[3, 3]], horizon=3, function_class=lipopt.Lipschitz(1))
    choices = []
    for workers in (1, 3):
        with in_process(workers) as cluster, Client(cluster) as client:
            choices.append(lipopt.solve(problem, lipopt.MinPlus(client=client)).certificate[1].successors[0].anchors)
    np.testing.assert_array_equal(*choices)

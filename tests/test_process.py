"""lipopt as part of a program: imports, threads, forks, signals, terminals, pickles and immutability."""

import contextlib
import dataclasses
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.systems import STARTS, World, close, ends, holds, regulator, synthetic

import lipopt
from lipopt.testing import Synthetic

PACKAGE = Path(lipopt.__file__).parent
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or a pseudo-terminal")

PRELUDE = """
import sys, threading, lipopt
from lipopt.testing import Synthetic
system = Synthetic()
def problem(rows):
    return lipopt.Discounted(system.log(rows), system.policy, [0.3], gamma=0.95, function_class=lipopt.Lipschitz(2.2))
def endless(**options):
    return lipopt.ValueIteration(subsample=20, max_iter=10**12, **options)
"""


def start(code, root=PACKAGE.parent, environment=(), **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    environment = os.environ | {"PYTHONPATH": str(root)} | dict(environment)
    return subprocess.Popen([sys.executable, "-c", code], cwd=root, env=environment, text=True, **streams)


def finish(process):
    """The standard output and error of a process, which must succeed."""
    try:
        output, errors = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def test_import_is_light_and_a_small_solve_compiles_nothing():
    heavy = "numba cvxpy highspy tqdm scipy pandas pyarrow h5py matplotlib gymnasium dask torch"
    loaded = f"print([name for name in {heavy.split()} if name in sys.modules])\n"
    output, errors = finish(start(PRELUDE + loaded + "lipopt.solve(problem(500))\n" + loaded))
    assert output.splitlines()[0] == "[]"
    assert output.splitlines()[1] in ("[]", "['scipy']")
    assert not errors


def test_ties_are_broken_alike_whatever_the_process_did_before():
    code = """
import numpy as np
def answers():
    # Four rows are equally near each query, and the weights make that so only up to rounding.
    grid = np.array([(x, y) for x in range(8) for y in range(8)], float)
    log = lipopt.Transitions(grid, np.zeros(64), np.ones(64), np.minimum(grid + 0.5, 7), discrete_actions=False)
    for weight in (1.0, 0.3, 0.7):
        given = log, lambda states: np.zeros(len(states)), [[3.5, 3.5]]
        options = {"gamma": 0.9, "function_class": lipopt.Lipschitz(1.0, lipopt.Euclidean(weight))}
        for posed in (lipopt.FiniteHorizon(*given, horizon=4, **options), lipopt.Discounted(*given, **options)):
            bounds = lipopt.solve(posed)
            yield bounds.lower, bounds.upper, [side.successors[0].anchors.tolist() for side in bounds.certificate]
before = list(answers())
for _ in range(30):
    lipopt.solve(problem(500))
print("numba" in sys.modules)
import scipy.spatial
lipopt.solve(problem(5000))
print(list(answers()) == before)
"""
    assert finish(start(PRELUDE + code))[0].split() == ["False", "True"]


@pytest.mark.parametrize(("search", "rows", "loaded"), [("kdtree", 50, True), ("numpy", 2400, False)])
def test_the_search_can_be_chosen(search, rows, loaded):
    code = f"lipopt.solve(problem({rows}), lipopt.MinPlus(search={search!r})).value_bounds([0.1])\n"
    assert finish(start(PRELUDE + code + "print('numba' in sys.modules)"))[0].split() == [str(loaded)]


@pytest.mark.parametrize("solver", [lipopt.MinPlus, lipopt.ValueIteration])
def test_an_unknown_search_is_refused(solver):
    with pytest.raises(lipopt.InputError, match=r"search must be one of .*kdtree"):
        solver(search="tree")


def large(horizon=None, dims=3, rows=3500):
    world = World(dims)
    given, options = (world.log(rows), world.policy, world.states(5)), {"function_class": lipopt.Lipschitz(2.2)}
    truth = world.value(given[2], 0.9, horizon).mean()
    if horizon is None:
        return lipopt.Discounted(*given, gamma=0.9, **options), truth
    return lipopt.FiniteHorizon(*given, gamma=0.9, horizon=horizon, **options), truth


@pytest.mark.parametrize("dims", [3, 12])
@pytest.mark.parametrize("horizon", [None, 3])
def test_any_number_of_workers_gives_the_same_answer(horizon, dims):
    problem, truth = large(horizon, dims)
    one, *others = (lipopt.solve(problem, lipopt.MinPlus(workers=workers)) for workers in (1, 2, 5))
    assert holds(one, truth)
    assert [ends(bounds) for bounds in others] == [ends(one)] * 2


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_time_limit_gives_a_valid_wider_answer(horizon):
    problem, _ = large(horizon)
    hurried, best = lipopt.solve(problem, lipopt.MinPlus(time_limit=0)), lipopt.solve(problem)
    assert not hurried.converged
    assert "not converged" in str(hurried)
    assert -np.inf < hurried.lower <= best.lower <= best.upper <= hurried.upper < np.inf


def test_calls_from_several_threads(solve):
    problems = [synthetic(200), regulator(200), synthetic(policy=lipopt.Gaussian(Synthetic().policy, 0.1, atoms=4))] * 3
    expected, threads = [ends(solve(problem)) for problem in problems], threading.active_count()
    with ThreadPoolExecutor(6) as pool:
        assert list(map(ends, pool.map(solve, problems))) == expected
    assert threading.active_count() == threads


@posix
def test_a_call_after_fork():
    code = """
import multiprocessing
def upper(rows):
    return lipopt.solve(problem(rows), lipopt.MinPlus(workers=2)).upper
before = upper(5000)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(upper, [5000, 5000]) == [before] * 2, "numba" in sys.modules)
"""
    assert finish(start(PRELUDE + code))[0].split() == ["True", "True"]


@posix
def test_ctrl_c_stops_every_thread():
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
lipopt.solve(problem(5000))
threading.Timer(0.3, print, ["solving"], {"flush": True}).start()
try:
    lipopt.solve(problem(5000), endless(workers=2))
except KeyboardInterrupt:
    print("interrupted", [thread.name for thread in threading.enumerate() if "lipopt" in thread.name])
"""
    process = start(PRELUDE + code)
    assert process.stdout.readline() == "solving\n"
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == "interrupted []\n"


@posix
def test_a_long_solve_shows_a_bar_only_on_a_terminal():
    import pty
    import termios

    code = PRELUDE + "print(lipopt.solve(problem(200), endless(time_limit=1.3)).converged)"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    on_terminal, piped = start(code, stderr=terminal), start(code)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    assert b"lipopt" in shown
    assert finish(on_terminal)[0] == "False\n"
    assert finish(piped) == ("False\n", "")


@posix
def test_nowhere_to_cache_compiled_code(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "lipopt", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the folder's place blocks even the superuser.
    for marker in copy.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(copy / "__pycache__" / "none"))
    code = "print(lipopt.solve(problem(5000)).converged, 'numba' in sys.modules, lipopt.__file__)"
    output, _ = finish(start(PRELUDE + code, tmp_path, blocked))
    assert output.split() == ["True", "True", str(copy / "__init__.py")]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"function_class": lipopt.Holder(9, 0.5) & lipopt.LocalLipschitz(3, 0.5) & lipopt.Modulus(np.sqrt).scaled(9)},
        {"function_class": lipopt.Residual(Synthetic().q, lipopt.Lipschitz(1, lipopt.SumOfNorms([1, 2])))},
        {"policy": lipopt.Gaussian(Synthetic().policy, 0.1, atoms=3), "noise": lipopt.Noise(state=0.1)},
    ],
    ids=["plain", "intersection", "residual", "stochastic"],
)
def test_results_and_problems_survive_pickling(solve, changes):
    bounds = solve(synthetic(**changes))
    copy = pickle.loads(pickle.dumps(bounds))
    assert str(copy) == str(bounds)
    assert ends(solve(copy.problem)) == ends(bounds)
    assert np.array(copy.value_bounds(STARTS)) == close(bounds.value_bounds(STARTS))
    assert not copy.problem.initial_states.flags.writeable


def test_a_refutation_survives_pickling():
    with pytest.raises(lipopt.AssumptionError) as caught:
        lipopt.solve(synthetic(function_class=lipopt.Lipschitz(0)))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.rows) == (str(caught.value), caught.value.rows)


def test_nothing_can_be_changed_afterwards():
    given = [STARTS.copy(), np.full(3, 1 / 3), np.ones(2), np.array([0.01]), np.array([-9.0, 9.0]), np.array([0.1])]
    starts, chances, weights, noise, span, std = given
    problem = synthetic(
        initial_states=starts,
        initial_weights=chances,
        function_class=lipopt.Lipschitz(2.2, lipopt.Euclidean(weights)),
        noise=lipopt.Noise(state=noise),
        reward_range=span,
        policy=lipopt.Gaussian(Synthetic().policy, std, clip=span, atoms=2),
    )
    bounds = lipopt.solve(problem)
    for array in given:
        array *= 0.1
    assert ends(lipopt.solve(problem)) == ends(bounds)
    for array in (problem.initial_states, problem.data.rewards, problem.policy.std, problem.noise.state):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    for instance, name in ((problem, "gamma"), (bounds, "lower"), (problem.function_class, "constant")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(instance, name, 0.5)

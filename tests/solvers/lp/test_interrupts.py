"""The numerical solvers as guests in a user's process."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")

# The signal comes early in the first run of the solver, whose status tells whether that run was cut short.
LONG_SOLVE = """
    import os, signal, threading, time
    import numpy as np, lipopt, {module}

    # A job in the background inherits a deaf ear for Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, ({rows}, 6))
    following = np.roll(states[:, :5], 1, 0) / 2
    data = lipopt.Transitions(states[:, :5], states[:, 5], rng.normal(size=len(states)), following)
    waves = 3 * rng.normal(size=(5, 600))
    problem = lipopt.Discounted(data, lambda s: s[:, :1], following[:1], gamma=0.9, function_class={function_class})
    outcomes = []

    class Interrupted:
        def __init__(self, *arguments):
            self.solver = real(*arguments)

        def __getattr__(self, name):
            return self.running if name == "{method}" else getattr(self.solver, name)

        def running(self):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            found = self.solver.{method}()
            outcomes.append({status})
            return found

    real, {module}.{solver} = {module}.{solver}, Interrupted
    try:
        lipopt.solve(problem, lipopt.LP(workers=1))
    except KeyboardInterrupt:
        print(*outcomes)
"""


def output_of(script):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_ctrl_c_stops_highs_within_a_run():
    script = LONG_SOLVE.format(
        module="highspy",
        solver="Highs",
        method="run",
        status="self.solver.getModelStatus().name",
        rows=1500,
        function_class="lipopt.Lipschitz(500) & lipopt.LinearInFeatures(lambda s, a: np.cos(s @ waves), 1.0)",
    )
    assert output_of(script) == "kTimeLimit"


def test_ctrl_c_stops_clarabel_within_a_run():
    script = LONG_SOLVE.format(
        module="clarabel",
        solver="DefaultSolver",
        method="solve",
        status="found.status",
        rows=300,
        function_class="lipopt.KernelBall(0.5, 1e3)",
    )
    assert output_of(script) == "CallbackTerminated"


def test_a_cone_is_solved_in_the_child_of_a_fork():
    script = """
        import os, signal
        import numpy as np, lipopt

        states = np.random.default_rng(0).uniform(-1, 1, (120, 3))
        data = lipopt.Transitions(states[:, :2], states[:, 2], states[:, 0], states[:, :2] / 2)
        ball = lipopt.KernelBall(0.5, 100)
        problem = lipopt.Discounted(data, lambda s: s[:, :1], [[0.1, 0.2]], gamma=0.9, function_class=ball)
        upper = lipopt.solve(problem).upper
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(lipopt.solve(problem).upper != upper))
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(script) == "0"

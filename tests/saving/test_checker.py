"""The checker stands alone, rounds outward, and reads every file that a release has written."""

import ast
import cProfile
import operator
import pstats
import re
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support import proofs

import lipopt
from lipopt import check

KEPT = {
    "choices": (4.45456694067, 14.8078925521, None),
    "horizon": (-0.351574401289, 5.86064371198, 0.9),
    "duals": (3.01857111348, 4.02431374919, None),
    "random": (-3.19409865847, 12.6410735532, 0.95),
    "reach": (3.1312192484, 4.00908839493, None),
}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kind", KEPT)
def test_a_file_of_the_first_version_opens(kind, exact):
    loaded = lipopt.load_bounds(proofs.kept(kind), exact=exact)
    assert (loaded.lower, loaded.upper, loaded.confidence) == pytest.approx(KEPT[kind])


@pytest.mark.parametrize("kind", KEPT)
def test_doubles_give_no_less_than_fractions(kind):
    rounded, exact = (check.check(proofs.kept(kind), exact).derived for exact in (False, True))
    assert rounded[0] <= exact[0] < exact[1] <= rounded[1]


@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        ("choices", {5, 6, 10, 11}),
        ("horizon", {5, 6, 10, 11, 12}),
        ("duals", {5, 7, 11}),
        ("random", {5, 7, 8, 11}),
        ("reach", {9}),
    ],
)
def test_a_proof_runs_only_the_core_and_its_own_parts(kind, parts):
    lines = Path(check.__file__).read_text(encoding="utf-8").splitlines()
    part_of_line = np.cumsum([bool(re.match(r"# \d+\. ", line)) for line in lines])
    with cProfile.Profile() as profile:
        check.check(proofs.kept(kind))
    called = [line for file, line, _ in pstats.Stats(profile).stats if file == check.__file__]
    assert set(part_of_line[called]) - {0, 1, 2, 3, 4} == parts


def test_it_runs_as_a_module():
    command = [sys.executable, "-W", "error", "-m", "lipopt.check", proofs.kept("choices")]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(lipopt.__file__).parents[1])
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.startswith("Proven")
    assert "taken on trust" in run.stdout


def test_it_runs_when_copied_out_alone(tmp_path):
    nodes = list(ast.walk(ast.parse(Path(check.__file__).read_text(encoding="utf-8"))))
    imported = {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {"numpy"}
    copy = shutil.copy(check.__file__, tmp_path)
    for file, code in ((proofs.kept("reach"), 0), (copy, 1)):
        run = subprocess.run([sys.executable, copy, file, "--exact"], capture_output=True, text=True, cwd=tmp_path)
        assert run.returncode == code
        assert "Traceback" not in run.stderr


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
@np.errstate(all="ignore")
def test_arithmetic_holds_the_exact_result(operation):
    rng = np.random.default_rng(0)
    powers = rng.choice([-320, -308, -160, 0, 0, 0, 1, 160, 307], (2, 3000))
    x, y = rng.uniform(1, 17, powers.shape) * 10.0**powers
    x *= rng.choice([-1, 0, 1], len(x))
    result = operation(check.Span(x), check.Span(y))
    for a, b, low, high in zip(*(each.tolist() for each in (x, y, result.low, result.high)), strict=True):
        assert low <= operation(Fraction(a), Fraction(b)) <= high


def test_sums_and_roots_hold_the_exact_result():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=3000) * 10.0 ** rng.integers(-9, 9, 3000)
    total = check.Span(terms).sum()
    assert float(total.low) <= sum(map(Fraction, terms)) <= float(total.high)
    roots = check.Span(np.abs(terms)) ** 0.5
    for term, low, high in zip(terms, roots.low, roots.high, strict=True):
        assert Fraction(low) ** 2 <= abs(Fraction(term)) <= Fraction(high) ** 2

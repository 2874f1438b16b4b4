"""Outside solvers, each given an exported file with no option that changes how it is read or solved."""

import importlib.util
import math
import os
import re
import shutil
import subprocess

import cvxpy
import highspy
import pytest

# Where this is set, a solver that is absent fails its tests instead of skipping them.
REQUIRED = bool(os.environ.get("LIPOPT_REQUIRE_SOLVERS"))


def highs(path):
    model = highspy.Highs()
    model.setOptionValue("output_flag", False)
    assert model.readModel(str(path)) != highspy.HighsStatus.kError
    model.run()
    return model.getObjectiveValue() if model.getModelStatus() == highspy.HighsModelStatus.kOptimal else math.nan


def glpk(path):
    report = path.with_suffix(".solution")
    command = ["glpsol", *["--lp"] * (path.suffix == ".lp"), path, "--write", report]
    subprocess.run(command, check=True, capture_output=True)
    found = re.search(r"^s bas \d+ \d+ f f (\S+)", report.read_text(), re.MULTILINE)
    return float(found[1]) if found else math.nan


def clp(path):
    output = subprocess.run(["clp", path], check=True, capture_output=True, text=True).stdout
    assert "errors" not in output, output
    found = re.search(r"^Optimal objective (\S+)", output, re.MULTILINE)
    return float(found[1]) if found else math.nan


def scip(path):
    import pyscipopt

    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.optimize()
    return model.getObjVal() if model.getStatus() == "optimal" else math.nan


# Each gives the optimum of a file, or NaN if it has none.
READERS = {"HiGHS": highs, "GLPK": glpk, "CLP": clp, "SCIP": scip}
_PRESENT = {"GLPK": shutil.which("glpsol"), "CLP": shutil.which("clp"), "SCIP": importlib.util.find_spec("pyscipopt")}


def reader(name):
    if not _PRESENT.get(name, True) and not REQUIRED:
        pytest.skip(f"{name} is not installed")
    return READERS[name]


def backend(name):
    if name not in cvxpy.installed_solvers() and not REQUIRED:
        pytest.skip(f"cvxpy has no {name}")
    return name

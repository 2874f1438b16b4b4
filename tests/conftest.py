from dataclasses import replace

import pytest

import lipopt

NAMED = {"auto": lipopt.MinPlus(), "minplus": lipopt.MinPlus(), "value-iteration": lipopt.ValueIteration()}


@pytest.fixture(params=["numpy", "kdtree"])
def search(request):
    return request.param


@pytest.fixture
def solve(search):
    """`lipopt.solve` on each search, whatever the size of the problem."""

    def solve(problem, solver="auto", **options):
        return lipopt.solve(problem, replace(NAMED.get(solver, solver), search=search), **options)

    return solve

"""No miss on random systems. `REACH_SEEDS=1000` runs that many, in about five minutes."""

import os

import numpy as np
import pytest
from support.stepping import misses, random_world

import lipopt


@pytest.mark.parametrize("seed", range(int(os.environ.get("REACH_SEEDS", "32"))))
def test_every_node_holds_the_simulated_value_and_the_lp_agrees(seed):
    world = random_world(seed)
    boxes = "tubes" if world.problem.steps or seed // 4 % 2 else "cells"
    bounds = lipopt.solve(world.problem, lipopt.Reach(nodes=400, boxes=boxes))
    assert misses(world, bounds, np.random.default_rng(seed)) == 0
    assert lipopt.verify(bounds).tight

import math

import pytest

from lipopt.search import local


@pytest.fixture(params=["numpy", "compiled"])
def search(request, monkeypatch):
    """Run a test on each search, whatever the size of its problem."""
    for threshold in ("_WORTH_CALLING", "_WORTH_LOADING", "_WORTH_LOADING_IN_ALL"):
        monkeypatch.setattr(local, threshold, -1 if request.param == "compiled" else math.inf)

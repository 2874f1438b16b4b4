import pytest

from lipopt.search import local


@pytest.fixture(params=["numpy", "compiled"])
def search(request, monkeypatch):
    """Run a test on each search, whatever the size of its problem."""
    monkeypatch.setattr(local, "_worth_compiled", lambda pairs: request.param == "compiled")

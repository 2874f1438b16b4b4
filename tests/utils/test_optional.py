"""What a user is told when an extra is missing."""

import sys

import pytest

import lipopt


def test_one_command_installs_all_that_a_table_needs(tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text("s,a,r\n0,0,0\n1,0,0\n")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="pip install pandas pyarrow"):
        lipopt.load(tmp_path / "log.csv", states="s", actions="a", rewards="r", single_episode=True)

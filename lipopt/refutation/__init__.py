"""Tests that can refute a function class. Passing them never confirms one."""

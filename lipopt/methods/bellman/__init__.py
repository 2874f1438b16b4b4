"""Bounds from a class for Q and the Bellman equation on each row: the method of both papers."""

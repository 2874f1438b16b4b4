"""Pairs of a state and an action, and the distances between them."""

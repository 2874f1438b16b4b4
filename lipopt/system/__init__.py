"""A problem as arrays: the Bellman system, and the slack of its rows."""

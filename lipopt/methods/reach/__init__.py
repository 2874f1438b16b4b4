"""Bounds from the slopes of one step, by tracking the states that the policy can reach."""

"""Ranges for the slopes of one step, estimated from the log."""

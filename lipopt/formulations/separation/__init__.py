"""Families of rows too many to hold, and the oracles that find those a solution violates."""

"""The questions that users ask of bounds, each in a file named for it."""

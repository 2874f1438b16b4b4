"""A program with all its rows written out, to read, change and hand to another solver."""

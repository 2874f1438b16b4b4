"""The kinds of proof. Each takes a problem to `Bounds`, to an explicit program, and back through a checker."""

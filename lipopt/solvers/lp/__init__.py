"""The solver of the explicit programs, by row generation. It shares no search with the fast solvers."""

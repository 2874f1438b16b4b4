"""What a function class compiles to. Solvers read only these."""

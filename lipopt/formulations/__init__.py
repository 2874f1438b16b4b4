"""Each bound as an explicit program, in sparse data: `point_value`, `reduced` and `path`.

Nothing here uses the fast search. These modules load SciPy, so they are imported only when a program is needed.
"""

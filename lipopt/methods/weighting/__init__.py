"""Confidence intervals for random systems, from weights on the rows.

Row i's error is ε_i = r_i + γ V(s'_i) − Q(x_i). For any weights w,

    J = Σ w_i r_i + ⟨m, Q⟩ − Σ w_i ε_i        m = μ + γ Σ w_i P_i − Σ w_i δ(x_i).

`weights/` chooses w without looking at a row's own noise. `imbalance/` bounds ⟨m, Q⟩ over the function class, and
`concentration` bounds Σ w_i ε_i.
"""

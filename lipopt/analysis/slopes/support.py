"""Whether a log can show the slopes at all: it needs enough rows, and every input must vary on its own."""

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.analysis.slopes.fit import Rows, within_labels
from lipopt.errors import InputError

# About the smallest logs on which benchmarks/estimated_slopes.py has measured the default margin.
_ROWS_PER_INPUT = 100
# Every label shares the ranges, but must have had a say in them.
_LABEL_ROWS_PER_INPUT = 10
# An input that the others give to within this part of its deviation is a copy of them, but for rounding.
_DEPENDENT = 1e-5
# An action counts as a function of the state if nearby states give it to within this part of its deviation, at this
# share of the probes. The rest may lie at a policy's kinks.
_UNEXPLORED = 0.03
_UNEXPLORED_SHARE = 0.8
_PROBES = 256
_NEIGHBOURS_PER_TERM = 4


def require_enough_rows(name: str, rows: Rows, labels: Floats) -> None:
    """Refuse too few `rows` for the output `name`. `labels` (count, da) are the actions that their labels stand for."""
    count, inputs = rows.inputs.shape
    if count < _ROWS_PER_INPUT * inputs:
        raise InputError(
            f"The log is too small to estimate slopes from: {count:,} rows show {name}, and its {inputs} inputs need "
            f"at least {_ROWS_PER_INPUT * inputs:,}. Log more, or state the slopes with SystemSlopes(dynamics, reward)."
        )
    counts = np.bincount(rows.labels, minlength=len(labels))
    if counts.min() < _LABEL_ROWS_PER_INPUT * inputs:
        raise InputError(
            f"The log is too small to estimate slopes from: {counts.min()} rows show {name} under the action label "
            f"{labels[counts.argmin()]}, and each label needs {_LABEL_ROWS_PER_INPUT * inputs}. Leave that label's "
            "rows out, or, if actions are numbers, build the log with discrete_actions=False."
        )


def own_deviations(rows: Rows, state_dims: int) -> Floats:
    """How much each input varies while the others stay still, by least squares, (d,). It refuses one that does not."""
    centred = within_labels(rows.inputs, rows.labels)
    deviations = np.where(np.ptp(rows.inputs, axis=0) > 0, rows.inputs.std(axis=0), np.inf)
    # The triangle has the inputs' inner products in d rows.
    triangle = np.linalg.qr(centred / deviations / np.sqrt(len(centred)))[1]
    shares = np.array([_unexplained(np.delete(triangle, j, axis=1), column) for j, column in enumerate(triangle.T)])
    if (dependent := np.flatnonzero(shares < _DEPENDENT)).size:
        axis = int(dependent[-1])
        if axis >= state_dims:
            raise _unexplored(axis - state_dims)
        raise InputError(
            f"The log cannot show the slopes along coordinate {axis} of the state, which is constant or a linear "
            "function of the other inputs. Leave it out of the state, or state the slopes."
        )
    own: Floats = shares * deviations
    return own


def require_explored_actions(inputs: Floats, state_dims: int) -> None:
    """Refuse `inputs` (m, ds + da) whose actions follow from their states, as under a deterministic logger."""
    from scipy.spatial import KDTree

    standardised = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    states = standardised[:, :state_dims]
    probes = states[np.linspace(0, len(states) - 1, _PROBES, dtype=np.intp)]
    _, groups = KDTree(states, balanced_tree=False).query(probes, _NEIGHBOURS_PER_TERM * (state_dims + 1))
    near = standardised[groups] - standardised[groups].mean(axis=1, keepdims=True)
    around, actions = np.split(near, [state_dims], axis=2)
    left = (actions - around @ (np.linalg.pinv(around) @ actions)).std(axis=1)
    if (fixed := np.flatnonzero(np.quantile(left, _UNEXPLORED_SHARE, axis=0) < _UNEXPLORED)).size:
        raise _unexplored(int(fixed[0]))


def _unexplained(others: Floats, column: Floats) -> float:
    return float(np.linalg.norm(column - others @ np.linalg.lstsq(others, column, rcond=None)[0]))


def _unexplored(axis: int) -> InputError:
    return InputError(
        f"The log cannot show the slopes along coordinate {axis} of the action, because the logger nearly always chose "
        "the same value in the same state. Log with some noise on the actions, or state the slopes."
    )

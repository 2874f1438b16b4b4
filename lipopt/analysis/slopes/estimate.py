"""`SystemSlopes.estimate`: fit the earlier episodes, widen, test on the later ones, and then take those in too."""

from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.memory import require_memory
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant, assign, require_kind
from lipopt.analysis.arguments import always
from lipopt.analysis.slopes.fit import Output, Ranges, Rows, SlopeProgram, conflicts
from lipopt.analysis.slopes.support import own_deviations, require_enough_rows, require_explored_actions
from lipopt.classes.system_slopes import Evidence, Limits, SystemSlopes
from lipopt.data import Transitions
from lipopt.data.noise import Noise
from lipopt.errors import InputError
from lipopt.problems import Discounted
from lipopt.refutation.system_slopes import refute_boxes
from lipopt.system.build_step import build_step, log_errors
from lipopt.system.step import StepModel

_FITTED_SHARE = 0.75
# The default margin is this many times the rows' spacing, n^(−1/d). benchmarks/estimated_slopes.py measures it.
_MARGIN_PER_SPACING = 2.0
_LEAST_MARGIN = 0.05
# The program can blame the wrong input, so each also gets this part of the margin on all the inputs' mean width.
_SHARED = 0.5
# Where more held-out rows than this break the widened slopes, the log has not shown them yet.
_MOST_BROKEN = 0.05
# In deviations of the inputs and the output, a square's slopes span about 2, and a step's grow with the log.
_JUMP = 25
# Slopes are claimed up to this part of the log's extent beyond it.
_BEYOND_THE_LOG = 0.05
# Arrays of the size of the repeated inputs that a search holds at once.
_SEARCH_COPIES = 8


def estimate_slopes(
    data: Transitions, noise: Noise | None, margin: float | None, extrapolate: bool, known: dict[str, Any]
) -> SystemSlopes:
    """The estimate, where `known` holds the other keywords of `SystemSlopes`."""
    require_kind("data", data, Transitions, "Transitions(states, actions, rewards, next_states)")
    require_kind("noise", noise, Noise | None, "Noise(next_state=0.01)")
    problem = _without_slopes(data, noise, known)
    model = build_step(problem)
    refute_boxes(problem, model)
    count, inputs = model.inputs.shape
    margin = default_margin(count, inputs) if margin is None else as_constant("margin", margin)
    copies = 3 ** int(np.count_nonzero(model.periods))
    require_memory(_SEARCH_COPIES * copies * model.inputs.nbytes, "Estimating these slopes", "Use fewer rows.")

    labels, numbered = np.unique(model.labels, axis=0, return_inverse=True)
    outputs = [_output(model, log_errors(problem), numbered.ravel(), index) for index in range(model.state_dims + 1)]
    for output, rows in outputs:
        require_enough_rows(output.name, rows, labels)
    deviations = [own_deviations(rows, model.state_dims) for _, rows in outputs]
    if not model.labelled:
        require_explored_actions(model.inputs, model.state_dims)

    fitted = len(data.split(_FITTED_SHARE)[0])
    with Runtime(progress=False) as runtime:
        results = [_tested(*each, own, fitted, margin, runtime) for each, own in zip(outputs, deviations, strict=True)]
    broken = np.unique(np.concatenate([rows for _, rows in results]))
    jumps = tuple(
        output.name for (output, rows), (ranges, _) in zip(outputs, results, strict=True) if _jumps(ranges, rows)
    )
    actions = None if extrapolate or model.labelled else _around(data.actions, log_errors(problem).action)
    evidence = Evidence(count, margin, count - fitted, tuple(broken.tolist()), problem.bounded_noise, jumps, actions)
    _require_passed(evidence)

    middles, radii = np.array([ranges for ranges, _ in results]).transpose(1, 0, 2)
    low = middles - radii
    high = middles + radii
    if not extrapolate:
        known = known | {"domain": _domain(data, model, log_errors(problem))}
    slopes = SystemSlopes((low[:-1], high[:-1]), (low[-1], high[-1]), **known)
    assign(slopes, evidence=evidence)
    return slopes


def default_margin(rows: int, inputs: int) -> float:
    """Rows miss the steepest slope by an amount that falls with the distance between them."""
    return max(_MARGIN_PER_SPACING * float(rows ** (-1 / inputs)), _LEAST_MARGIN)


def _without_slopes(data: Transitions, noise: Noise | None, known: dict[str, Any]) -> Discounted:
    """A problem with flat slopes, so that the estimate reads the log exactly as a solve will."""
    state_dims = data.states.shape[1]
    flat = np.zeros((state_dims, state_dims + (0 if data.discrete_actions else data.actions.shape[1])))
    slopes = SystemSlopes((flat, flat), (flat[0], flat[0]), **known)
    return Discounted(data, always(data.actions[0]), data.states[:1], gamma=0.0, function_class=slopes, noise=noise)


def _output(model: StepModel, errors: Noise, labels: Indices, index: int) -> tuple[Output, Rows]:
    """Coordinate `index` of the next state, or the reward after those, and the rows that show it."""
    inputs = model.inputs.shape[1]
    periods = np.pad(model.periods, (0, inputs - model.state_dims))
    output = Output(
        name="the reward" if index == model.state_dims else f"coordinate {index} of the next state",
        error=model.errors[index],
        input_errors=np.append(errors.state, errors.action)[:inputs],
        periods=periods,
        turns=((np.arange(inputs) == index) & (periods > 0)).astype(np.float64),
    )
    usable = np.flatnonzero(np.isfinite(model.outputs[:, index]))
    logged = model.inputs[usable]
    firsts = np.pad(np.where(model.periods > 0, model.states.low, 0.0), (0, inputs - model.state_dims))
    shifts = periods * np.floor((logged - firsts) / np.where(periods > 0, periods, np.inf))
    return output, Rows(usable, labels[usable], logged - shifts, model.outputs[usable, index] - shifts @ output.turns)


def _tested(
    output: Output, rows: Rows, own: Floats, fitted: int, margin: float, runtime: Runtime
) -> tuple[Ranges, Indices]:
    """One output's ranges, and the rows from number `fitted` on that broke the ranges of the rows before them."""
    if not np.ptp(rows.outputs):
        return Ranges(np.zeros(len(own)), np.zeros(len(own))), rows.numbers[:0]
    earlier = rows.take(np.flatnonzero(rows.numbers < fitted))
    later = rows.take(np.flatnonzero(rows.numbers >= fitted))
    if not len(earlier.numbers) or not len(later.numbers):
        raise InputError(f"The earlier and the later episodes must both show {output.name}, to fit it and to test it.")
    deviations = rows.inputs.std(axis=0)

    def widened(ranges: Ranges) -> Ranges:
        shared = _SHARED * np.mean(ranges.radii * deviations) / deviations
        # Errors of this size can hide a tilt across the whole log.
        hidden = output.allowance(ranges) / own
        return Ranges(ranges.middles, ranges.radii + margin * (ranges.radii + shared) + hidden)

    program = SlopeProgram(output, rows, runtime)
    tested = widened(program.fit(earlier))
    above = conflicts(output, tested, later, earlier, runtime)
    # A lower limit on the output is an upper limit on its negative.
    mirror = output._replace(turns=-output.turns)
    below = conflicts(mirror, Ranges(-tested.middles, tested.radii), later.negated(), earlier.negated(), runtime)
    return tested.hull(widened(program.fit(rows))), np.append(above.rows[:, 0], below.rows[:, 0])


def _jumps(ranges: Ranges, rows: Rows) -> bool:
    return bool(ranges.radii @ rows.inputs.std(axis=0) > _JUMP * rows.outputs.std())


def _require_passed(evidence: Evidence) -> None:
    if len(evidence.broken) > _MOST_BROKEN * evidence.held_out:
        raise InputError(
            f"The log does not support an estimate: {len(evidence.broken):,} of the {evidence.held_out:,} rows of its "
            f"later episodes, such as row {evidence.broken[0]}, break the slopes of the earlier ones. Log more "
            "episodes. If the log is sorted, shuffle its episodes; if the system changed, keep the part that applies."
        )


def _domain(data: Transitions, model: StepModel, errors: Noise) -> Limits:
    """The domain, cut to where the log is. A side that no state gets to needs no cut."""
    low, high = _around(np.vstack([data.states, data.next_states]), np.maximum(errors.state, errors.next_state))
    possible = model.states.clip(model.alive)
    periodic = model.periods > 0
    low[periodic | (low <= possible.low)] = -np.inf
    high[periodic | (high >= possible.high)] = np.inf
    return np.maximum(low, model.domain.low), np.minimum(high, model.domain.high)


def _around(points: Floats, errors: Floats) -> Limits:
    beyond = _BEYOND_THE_LOG * np.ptp(points, axis=0) + 2 * errors
    return points.min(axis=0) - beyond, points.max(axis=0) + beyond

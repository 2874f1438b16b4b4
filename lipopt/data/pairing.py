"""From a source's steps to the transitions among them.

Every reader describes its source as `Steps`, and `pair_steps` alone decides which steps are transitions.
"""

import inspect
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices, frozen
from lipopt._utils.validation import as_vector
from lipopt.data.observations import Batch, Layout
from lipopt.data.provenance import Provenance
from lipopt.data.steps import (
    AFTER_TERMINATION,
    EXPLANATIONS,
    LOG_STOPS,
    NO_NEXT_STATE,
    UNKNOWN_ENDING,
    Endings,
    RewardFunction,
    Steps,
)
from lipopt.data.structure import check_structure
from lipopt.errors import InputError


class Paired(NamedTuple):
    """Checked arrays that nothing else holds, and each row's step among its sources' steps."""

    states: Floats
    actions: Floats
    rewards: Floats
    next_states: Floats
    terminated: Flags
    discrete_actions: bool | None
    layout: Layout
    sources: tuple[Provenance, ...]
    places: Indices


def pair_steps(
    steps: Steps, name: str, endings: Endings | None, discrete_actions: bool | None = None, autoreset: Any = None
) -> Paired:
    """Pair each step with its next state, and drop the steps that are not transitions."""
    steps = check_structure(_with_shapes_checked(steps), endings, autoreset)
    terminated = steps.terminated
    if endings == "terminated":
        terminated = terminated | (steps.any_of(steps.unexplained) & ~steps.any_of(steps.unfinished))
    reward_needs_next = callable(steps.rewards) and _takes_next_states(steps.rewards)
    stranded = _without_next_state(steps, terminated)
    unusable = stranded if reward_needs_next else stranded & ~terminated
    kept, dropped = _transitions_among(steps, terminated, unusable, endings)
    source = Provenance(
        name,
        len(steps),
        steps.numbering,
        steps.firsts,
        dropped=steps.removed | dropped,
        notes=steps.notes,
        first_termination=int(terminated.argmax()) if terminated.any() else None,
        action_labels=steps.action_labels,
    )

    state_rows = steps.state_rows(kept)
    states = _finite(steps.states[state_rows], source, kept)
    # A terminated row needs no next state. Where it has none, its own state stands in.
    if steps.next_states is None:
        following = steps.states[state_rows + ~stranded[kept]]
    else:
        following = _filled(steps.next_states[kept], states, stranded[kept])
    next_states = _finite(following, source, kept)
    actions = _finite(steps.actions[kept], source, kept)
    if isinstance(steps.rewards, Batch):
        rewards = _finite(steps.rewards[kept], source, kept)[:, 0]
    else:
        assert steps.rewards is not None
        arguments = (states, actions, next_states) if reward_needs_next else (states, actions)
        rewards = as_vector("The result of the rewards function", steps.rewards(*arguments), len(kept))
    if source.firsts is not None:
        starts = source.firsts if steps.midway is None else np.setdiff1d(source.firsts, steps.midway)
        source = replace(source, initial_states=_finite(steps.states[steps.state_rows(starts)], source, starts))
    discrete = steps.discrete_actions if discrete_actions is None else discrete_actions
    return Paired(
        states, actions, rewards, next_states, terminated[kept], discrete, steps.states.layout, (source,), kept
    )


def _with_shapes_checked(steps: Steps) -> Steps:
    if steps.rewards is None:
        raise InputError("There are no rewards. Pass rewards=, a function of (states, actions).")
    count = len(steps)
    if count == 0:
        raise InputError(f"{steps.actions.name} has no rows. A log needs at least one transition.")
    finals = 0 if steps.closed is None else np.count_nonzero(steps.closed)
    for batch, rows in ((steps.states, count + finals), (steps.rewards, count), (steps.next_states, count)):
        if isinstance(batch, Batch) and len(batch) != rows:
            raise InputError(
                f"{batch.name} has {len(batch)} rows, but the {count} rows of {steps.actions.name} need {rows}."
            )
    if steps.next_states is None:
        return steps
    next_states = steps.next_states.ordered_like(steps.states.layout)
    if not next_states.layout.matches(steps.states.layout):
        raise InputError(
            f"{next_states.name} has layout {next_states.layout}, "
            f"but {steps.states.name} has layout {steps.states.layout}."
        )
    return replace(steps, next_states=next_states)


def _without_next_state(steps: Steps, terminated: Flags) -> Flags:
    if steps.next_states is None:
        stranded = steps.any_of(steps.last) & ~steps.any_of(steps.closed)
    else:
        stranded = np.zeros(len(steps), bool)
        stranded[terminated] = ~np.isfinite(steps.next_states[terminated].flat()).all(axis=1)
    return steps.any_of(stranded, steps.broken)


def _transitions_among(
    steps: Steps, terminated: Flags, unusable: Flags, endings: Endings | None
) -> tuple[Indices, dict[str, int]]:
    """Return the steps that are kept, and count each other step under its first reason."""
    reasons = dict(steps.excluded)
    if (firsts := steps.firsts) is not None:
        earlier: Indices = np.cumsum(terminated) - terminated
        reasons[AFTER_TERMINATION] = earlier > np.repeat(earlier[firsts], np.diff(firsts, append=len(steps)))
    if endings is None:
        reasons[UNKNOWN_ENDING] = steps.any_of(steps.unexplained)
    if endings == "terminated":
        reasons[LOG_STOPS] = steps.any_of(steps.unfinished)
    reasons[NO_NEXT_STATE] = unusable

    keep = np.ones(len(steps), bool)
    dropped = {}
    for reason, flags in reasons.items():
        if rows := int(np.count_nonzero(flags & keep)):
            dropped[reason] = rows
            keep &= ~flags
    if not keep.any():
        why = "; ".join(f"{rows} for {reason} ({EXPLANATIONS[reason]})" for reason, rows in dropped.items())
        advice = " The source has one row. If its steps run along the columns, transpose it." * (len(steps) == 1)
        raise InputError(f"No transitions are left, because every row was dropped: {why}.{advice}")
    return np.flatnonzero(keep), dropped


def _filled(next_states: Batch, states: Floats, missing: Flags) -> Batch:
    if not missing.any():
        return next_states
    return replace(next_states, blocks=(np.where(missing[:, None], states, next_states.flat()),))


def _finite(batch: Batch, source: Provenance, steps: Indices) -> Floats:
    """Copy `batch`, whose rows belong to `steps`, to read-only floats, or name a value that is not finite."""
    array = batch.flat()
    finite = np.isfinite(array)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        found = "NaN" if np.isnan(array[row, column]) else array[row, column]
        name = batch.name + (batch.layout.names[column] if batch.layout.size > 1 else "")
        raise InputError(f"{name} has {found} in {source.origin(int(steps[row])).place}. Every value must be finite.")
    return frozen(array)


def _takes_next_states(function: RewardFunction) -> bool:
    signature = inspect.signature(function)
    named = "next_states" in signature.parameters or "(*" in str(signature)
    for arguments in (3, 2) if named else (2, 3):
        try:
            signature.bind(*range(arguments))
        except TypeError:
            continue
        return arguments == 3
    raise InputError(
        f"A rewards function must take (states, actions) or (states, actions, next_states), not {signature}."
    )

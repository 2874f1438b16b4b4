"""The rounding of a log, judged by the digits that its numbers have.

A column *shows* a format, such as single precision or six printed digits, when its numbers are too long to be round
ones and yet all stop where that format does. A column that only fits a format, as 1000000.25 fits single precision,
counts as rounded if another column of the log shows that format. All other numbers count as exact.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt.data.noise import Noise

_SAMPLE_ROWS = 256
# Steps of the golden ratio keep time with no period that a log may have.
_SAMPLE_PLACES = np.arange(_SAMPLE_ROWS) * (5**0.5 - 1) / 2 % 1
# A logged number is the end of a few rounded operations, not of one.
_ULPS = 4
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)
# The significant bits of single precision, and those of bfloat16 and float16.
_SINGLE_BITS = 24
_HALF_BITS = (8, 11)
# People write numbers such as 0.375 or 1/1024. One that is longer in both bases was computed.
_ROUND_BITS = 14
_ROUND_DIGITS = 4
# Single precision prints in at most 9 digits, and a double keeps any 15.
_SINGLE_DIGITS = 9
_DOUBLE_DIGITS = 15
# So many distinct short outcomes were measured and not designed. Fewer will do at the six decimals of printf.
_MEASURED_VALUES = 32
_PRINTF_VALUES = 8
_PRINTF_DECIMALS = 6
# Rounded numbers end in any digit: at least one more ending for each six of them, up to this many.
_ENDINGS = 6
_FEW = 4
# Fewer values show nothing, but may have been rounded if their decimals divide their span into this many steps.
_FINE_STEPS = 30


class _Reading(NamedTuple):
    """A format that a column fits, the error if it was stored so, and whether the column shows that it was.

    A `plausible` format is one that a short column would show if it had more numbers like its own.
    """

    format: str
    error: float
    shown: bool
    plausible: bool = False


def logged_rounding(
    states: Floats, actions: Floats, rewards: Floats, next_states: Floats, labels: bool, *, plausible: bool = False
) -> Noise:
    """The most that storing or printing has changed each column, or with `plausible`, that it may have.

    Actions that are `labels` are exact.
    """
    blocks = (
        [list(_readings(rewards, outcome=True))],
        [list(_readings(column, outcome=False)) for column in states.T],
        [[] if labels else list(_readings(column, outcome=False)) for column in actions.T],
        [list(_readings(column, outcome=True)) for column in next_states.T],
    )
    readings = [reading for block in blocks for column in block for reading in column]
    shown = {reading.format for reading in readings if reading.shown or (plausible and reading.plausible)}

    def error(column: list[_Reading]) -> float:
        return max((reading.error for reading in column if reading.format in shown), default=0.0)

    (reward,), state, action, next_state = ([error(column) for column in block] for block in blocks)
    for coordinate, column in enumerate(next_states.T):
        # Whole numbers show no format, but a next state is printed as the state is.
        if state[coordinate] and not next_state[coordinate] and not (column % 1).any():
            next_state[coordinate] = state[coordinate]
    return Noise(reward, state, action, next_state)


def with_last_places(rounding: Noise, sizes: Noise) -> Noise:
    """`rounding`, and the last few places of columns of these `sizes`, in the precision that each was computed in."""

    def widened(error: Floats, size: Floats) -> Floats:
        return error + _ULPS * np.clip(error, EPSILON * size, _SINGLE_EPSILON * size)

    return rounding.combined(sizes, widened)


def _readings(column: Floats, outcome: bool) -> Iterator[_Reading]:
    sample = column if len(column) <= _SAMPLE_ROWS else column[(_SAMPLE_PLACES * len(column)).astype(np.intp)]
    if not _is_single(sample).any() and _digits(_as_text(sample[0])) > _DOUBLE_DIGITS:
        return
    # The ends are added for a column that is nearly always zero.
    sample = np.unique(np.append(sample, (column.min(), column.max())))
    if (sample := sample[sample != 0]).size:
        yield from _binary_readings(np.abs(sample))
        yield from _text_readings(sample, outcome)


def _binary_readings(sizes: Floats) -> Iterator[_Reading]:
    bits = _bits(sizes)
    single = _is_single(sizes)
    fractional = sizes % 1 > 0
    if not single.all():
        # A part of the log can have passed through single precision. A stray value or two is chance.
        if np.count_nonzero(single & fractional & (bits >= _SINGLE_BITS - 2)) >= _FEW:
            yield _Reading("single", _SINGLE_EPSILON * sizes.max(), True)
        return
    long_fraction = (_bits(sizes % 1) > _ROUND_BITS).any()
    if long_fraction or bits.max() > _SINGLE_BITS - _FEW:
        # Whole numbers that single precision holds one by one may be counts.
        full = sizes[(bits >= _SINGLE_BITS - 1) & (fractional | (sizes > 2**_SINGLE_BITS))]
        shown = long_fraction or any(_digits(_as_text(size)) > _ROUND_DIGITS for size in full)
        yield _Reading("single", _SINGLE_EPSILON * sizes.max(), bool(shown))
    if (most := int(bits.max())) in _HALF_BITS:
        # An even grid uses its last bit only among its largest numbers. Floating point does so at every size.
        full = sizes[(bits == most) & fractional]
        shown = len(full) >= _FEW and np.ptp(np.frexp(full)[1]) > 0
        yield _Reading(f"{most} bits", 2.0 ** (1 - most) * sizes.max(), bool(shown))


def _text_readings(sample: Floats, outcome: bool) -> Iterator[_Reading]:
    # Text can also have been read into single precision.
    numbers = [_as_text(value) for value in sample.astype(np.float32 if _is_single(sample).all() else np.float64)]
    digits = np.array([_digits(number) for number in numbers])
    if (most := int(digits.max())) > _DOUBLE_DIGITS:
        return
    longest = [number for number, count in zip(numbers, digits, strict=True) if count == most]
    finest = min(map(_last_place, numbers))
    size = float(np.abs(sample).max())
    fixed_decimals = _last_place(max(longest, key=abs)) == finest
    unit = 10.0 ** (finest if fixed_decimals else _as_text(size).adjusted() + 1 - most)
    steps = (sample[-1] / 2 - sample[0] / 2) / unit * 2 if unit else 0.0

    long = np.count_nonzero((digits > _ROUND_DIGITS) & (_bits(sample) > _ROUND_BITS))
    computed = long >= 2 and steps > 10**_ROUND_DIGITS and finest != 0
    enough = _PRINTF_VALUES if finest == -_PRINTF_DECIMALS else _MEASURED_VALUES
    measured = outcome and finest < 0 and len(sample) >= enough
    endings = {number.as_tuple().digits[-1] for number in longest}
    shown = bool(computed or measured) and len(endings) >= min(1 + len(longest) // _ENDINGS, _ENDINGS)
    plausible = finest < 0 and len(endings) > 1 and steps >= _FINE_STEPS

    with np.errstate(over="ignore"):
        was_single = most <= _SINGLE_DIGITS or (np.abs(sample.astype(np.float32) - sample) <= unit).all()
    error = unit / 2 + size * (_SINGLE_EPSILON if was_single else EPSILON)
    if fixed_decimals and finest < 0:
        yield _Reading(f"{-finest} decimals", error, shown, plausible)
    if most > _ROUND_DIGITS or not fixed_decimals:
        yield _Reading(f"{most} digits", error, shown, plausible)


@np.errstate(over="ignore", under="ignore")
def _is_single(values: Floats) -> Flags:
    same: Flags = values.astype(np.float32) == values
    return same


def _bits(values: Floats) -> Indices:
    """The number of binary digits from each value's first one to its last."""
    mantissas = np.ldexp(np.frexp(np.abs(values))[0], 53).astype(np.int64)
    lowest = mantissas & -mantissas
    return np.where(mantissas > 0, 54 - np.frexp(lowest)[1], 0)


def _as_text(value: float | np.floating) -> Decimal:
    """The shortest decimal that reads back as `value`, in its own precision."""
    return Decimal(np.format_float_scientific(value, trim="-"))


def _digits(number: Decimal) -> int:
    return len(number.as_tuple().digits)


def _last_place(number: Decimal) -> int:
    return number.adjusted() + 1 - _digits(number)

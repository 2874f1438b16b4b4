"""The standard normal distribution as a few atoms, with exact bounds on what that loses."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from lipopt._utils.arrays import Floats

# The moments are differences of nearly equal numbers, so they are rounded up by this factor.
_ROUNDING = 1 + 1e-6


@dataclass(frozen=True, eq=False)
class Cells:
    """Intervals that partition the line. Each has an atom at its conditional mean.

    `mean` and `rms` are the conditional mean and root mean square of the distance to the atom.
    """

    low: Floats
    high: Floats
    chance: Floats
    atom: Floats
    mean: Floats
    rms: Floats


def _density(x: Floats) -> Floats:
    density: Floats = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return density


def _chance(low: Floats, high: Floats) -> Floats:
    from scipy.special import ndtr

    # Take differences in the nearer tail, where they keep their digits.
    return np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))


@cache
def normal_cells(count: int) -> Cells:
    """`count` cells, spaced to make the mean distance to the atoms about as small as it can be."""
    from scipy.special import ndtri

    edges = math.sqrt(2) * ndtri(np.arange(count + 1) / count)
    low, high = edges[:-1], edges[1:]
    chance = _chance(low, high)
    atom = (_density(low) - _density(high)) / chance
    # The atom is the mean, so the distances above it and below it balance.
    mean = 2 * (_density(atom) - _density(high) - atom * _chance(atom, high)) / chance
    moment = np.where(np.isfinite(edges), edges, 0.0) * _density(edges)
    variance = 1 - np.diff(moment) / chance - atom**2
    return Cells(low, high, chance / chance.sum(), atom, mean * _ROUNDING, np.sqrt(variance + 1e-11) * _ROUNDING)

"""The noise on sums: OpenDP's discrete Gaussian, drawn exactly from secret randomness."""

import math
from functools import cache
from typing import Any

import numpy as np

from fedfill.base.progress import track
from fedfill.secure import ring

CHUNK = 20_000  # about half a second's draws
# A sum of discrete Gaussians is not quite one. Kairouz et al. (2021, theorem 1) add a term to ε for
# that, which is below 10 n exp(-π² s²) for each number. From this scale s on, no float can show it.
LEAST_SCALE = 10


def discrete_gaussian(length: int, deviation: float) -> ring.Vector:
    """For a fixed-point vector that one patient moves by at most 1, before it is rounded."""
    dp = opendp()
    # Rounding moves each number by half a step at most, with the patient and without.
    scale = max(LEAST_SCALE, deviation * (ring.UNIT + math.sqrt(length)))
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64")
    draw, starts = dp.m.make_gaussian(*space, scale), range(0, length, CHUNK)
    shown = track(starts, "Drawing noise") if length > CHUNK else starts
    return np.concatenate([draw([0] * min(CHUNK, length - start)) for start in shown])


@cache
def opendp() -> Any:
    import opendp.prelude as dp

    dp.enable_features("contrib")  # OpenDP's name for what awaits its formal vetting
    return dp

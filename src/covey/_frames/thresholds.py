"""Thresholds that print exactly, so that text, SQL and the model all say the same."""

import numpy as np

from covey._backend.arrays import HostArray

_POWERS_OF_TEN = 10.0 ** np.arange(24)  # exact up to 1e22, and so then is rounding by them
_TIME_STEPS = 1.0, 1e3, 1e6, 6e7, 3.6e9, 8.64e10  # from a microsecond to a day


def thresholds_between(lows: HostArray, highs: HostArray, times: HostArray) -> HostArray:
    """Values above `lows` and at most `highs`: the midpoint, to 7 digits or a hundredth of the gap,
    whichever is finer. For `times`, the roundest time near it."""
    lows, highs = lows.astype(np.float64), highs.astype(np.float64)
    with np.errstate(all="ignore"):
        middle = lows / 2 + highs / 2
        middle = np.where(middle > lows, middle, highs)
        places = -np.floor(np.log10(np.minimum(np.abs(middle) / 1e6, (highs - lows) / 100)))
        unit = _POWERS_OF_TEN[np.fmin(np.abs(places), 23).astype(np.intp)]
        short = np.where(places > 0, np.round(middle * unit) / unit, np.round(middle / unit) * unit)
        best = np.where((short > lows) & (short <= highs) & (unit <= 1e22), short, middle)
    for step in _TIME_STEPS if times.any() else ():
        round_time = np.floor(middle / step + 0.5) * step
        best = np.where(times & (round_time > lows) & (round_time <= highs), round_time, best)
    return best

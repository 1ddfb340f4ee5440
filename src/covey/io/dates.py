"""Reading dates as people write them: 2024-01-31, 31/01/2024 14:05, Jan 31, 2024 2:05 PM."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.arrays import HostArray
from covey.io.numbers import are_gaps

_MONTHS = pa.array("jan feb mar apr may jun jul aug sep oct nov dec".split())  # noqa: SIM905
_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<second>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<third>\d{4}|\d\d?)"
    r"(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r" *(?P<half>[ap]m)? *"
    r"(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_CENTURY_TURNS = 69  # as in POSIX: 68 is 2068, and 69 is 1969


class Dates(NamedTuple):
    """Distinct cells, read in each order of day and month: microseconds, or NaN for no date."""

    by_order: dict[str, HostArray]
    gaps: HostArray
    alike: HostArray  # whether a cell has the shape of a date

    @property
    def evident_order(self) -> str | None:
        dmy, mdy = (np.count_nonzero(~np.isnan(self.by_order[order])) for order in ("dmy", "mdy"))
        return None if dmy == mdy else "dmy" if dmy > mdy else "mdy"

    @property
    def doubtful(self) -> HostArray:
        """The cells that depend on the order."""
        dmy, mdy = self.by_order.values()
        return np.flatnonzero((dmy != mdy) & ~(np.isnan(dmy) & np.isnan(mdy)))


def read_dates(cells: Any) -> Dates:
    parts = pc.extract_regex(cells, _PATTERN)

    def text(name: str) -> Any:
        return pc.utf8_lower(pc.struct_field(parts, name)).fill_null("")

    def number(name: str) -> HostArray:
        digits = pc.if_else(pc.match_substring_regex(text(name), r"^\d"), text(name), None)
        return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def month(name: str) -> HostArray:
        found = pc.index_in(pc.utf8_slice_codeunits(text(name), 0, 3), _MONTHS)
        return found.to_numpy(zero_copy_only=False).astype(np.float64) + 1

    def says(name: str, value: str) -> HostArray:
        return pc.equal(text(name), value).to_numpy(zero_copy_only=False)

    first, second, third = map(number, ("first", "second", "third"))
    sizes = [pc.utf8_length(text(name)).to_numpy() for name in ("first", "second", "third")]
    named_first, named_second = ~np.isnan(month("first")), ~np.isnan(month("second"))
    first, second = np.fmax(first, month("first")), np.fmax(second, month("second"))
    year_first, dotted = (sizes[0] == 4) & ~named_first, says("mark", ".")
    year = np.where(sizes[2] == 2, third + np.where(third < _CENTURY_TURNS, 2000, 1900), third)
    # 1.2.10 is more likely a version than a date.
    version = dotted & (sizes[2] == 2) & (np.minimum(sizes[0], sizes[1]) == 1) & ~named_first
    alike = ~np.isnan(first + second + third) & (year_first | ((sizes[2] > 1) & ~version))

    hour, minute, seconds, zone_hour, zone_minute = (
        np.nan_to_num(number(name))
        for name in ("hour", "minute", "seconds", "zone_hour", "zone_minute")
    )
    timely = (hour <= 24) & (minute < 60) & (seconds < 61)
    hour = np.where(says("half", ""), hour, hour % 12 + 12 * says("half", "pm"))
    zone = (60 * zone_hour + zone_minute) * np.where(says("sign", "-"), -1, 1)
    clock = np.where(
        alike & timely, np.round(1e6 * (60 * (60 * hour + minute - zone) + seconds)), np.nan
    )
    by_order = {}
    for order in ("dmy", "mdy"):
        day_first = ~named_first & (named_second | dotted | (order == "dmy"))
        fields = np.where(day_first, [year, second, first], [year, first, second])
        by_order[order] = (
            864e8 * _days(*np.where(year_first, [first, second, third], fields)) + clock
        )
    return Dates(by_order, are_gaps(cells), alike)


def _days(year: HostArray, month: HostArray, day: HostArray) -> HostArray:
    """Since 1970, or NaN if there is no such day."""
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64).astype("M8[M]")
    start, end = (
        bound.astype("M8[D]").astype(np.float64)
        for bound in (months, months + np.timedelta64(1, "M"))
    )
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(real, start + day - 1, np.nan)

"""Users' names and values, written so that they cannot be mistaken for syntax."""

import datetime
import re
from typing import Any

import numpy as np

_PLAIN = re.compile(r"[\w./+%$-]+( [\w./+%$-]+)*")
_KEYWORDS = re.compile(r"\b(and|or|then|in|is)\b", re.IGNORECASE)


def is_time(value: Any) -> bool:
    return isinstance(value, datetime.date | np.datetime64)


def time_text(value: Any) -> str:
    """As short as it can be, so that as text it sorts rightly among both dates and times."""
    text = str(np.datetime64(value, "us")).replace("T", " ")
    return text.removesuffix(".000000").removesuffix(" 00:00:00")


def shown(value: Any) -> str:
    """For people. Text is quoted if it has anything but plain words."""
    if is_time(value):
        return time_text(value)
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, str) and (not _PLAIN.fullmatch(value) or _KEYWORDS.search(value)):
        return repr(str(value))
    return str(value)

"""Turn the text after a flag into its value."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 604800}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def share(text: str) -> float:
    try:
        value = round(float(text[:-1]) / 100, 9) if text.endswith("%") else float(text)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise ArgumentTypeError(f"{text!r} is not a score: write 0.8 or 80%")
    return value


def age(text: str) -> float:
    """In seconds."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([mhdw])", text)):
        raise ArgumentTypeError(f"{text!r} is not a number followed by m (minutes), h, d or w")
    return float(found[1]) * _SECONDS[found[2]]

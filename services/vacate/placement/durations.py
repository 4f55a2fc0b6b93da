"""Durations as Go writes them: `90s`, `1h30m`, `1.5h`."""

import re

_SECONDS_PER_UNIT = {
    "ns": 1e-9,
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "m": 60.0,
    "h": 3600.0,
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS_PER_UNIT)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_PART.pattern})+)")
_LONGEST_SECONDS = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """Return the duration in seconds, or raise ValueError."""
    if not _DURATION.fullmatch(text):
        raise ValueError(
            f"invalid duration {text!r}: expected numbers with units h, m, s, ms, us or ns, such as 1h30m"
        )
    seconds = float(sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _PART.findall(text)))
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f"invalid duration {text!r}: longer than 292 years")
    return -seconds if text.startswith("-") else seconds

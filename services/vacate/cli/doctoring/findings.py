"""What a check found."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Status = Literal["ok", "skipped", "warning", "fault"]

_SKEW_WARNING_SECONDS, _SKEW_FAULT_SECONDS = 2, 30


class Finding(Struct):
    subject: str
    check: str
    status: Status
    detail: str
    fix: str


class Findings:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.found: list[Finding] = []

    def add(self, check: str, status: Status, detail: object, fix: str = "") -> None:
        self.found.append(Finding(self.subject, check, status, str(detail), fix))

    def clock(self, reading: datetime, asked: datetime, answered: datetime, other: str) -> None:
        """The reading was taken between the two times of the other clock, so a slow answer is no skew."""
        skew = (reading - min(max(reading, asked), answered)).total_seconds()
        if abs(skew) <= _SKEW_WARNING_SECONDS:
            self.add("clock", "ok", f"within {_SKEW_WARNING_SECONDS} s of {other}")
            return
        self.add(
            "clock",
            "fault" if abs(skew) > _SKEW_FAULT_SECONDS else "warning",
            f"{abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} {other}",
            "Keep both in time with NTP. An intent's time is compared with the age of pods.",
        )

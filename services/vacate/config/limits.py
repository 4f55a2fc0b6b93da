"""The settings that limit evictions, and their forms in the domain."""

import re
from datetime import time
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from vacate.domain import policy, values
from vacate.messages.fields import ClusterName, Model, Namespace, Participant, SelectorText
from vacate.placement.durations import parse_duration

_YEAR_SECONDS = 366 * 86400


def _seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _weekday(value: Any) -> int:
    names = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
    for number, name in enumerate(names):
        if str(value).lower() in (name, name[:3]):
            return number
    raise ValueError(f"{value!r} is not a day of the week, such as Mon or Monday")


def _clock(value: Any) -> time:
    found = re.fullmatch(r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)(:00)?", str(value))
    if not found:
        raise ValueError(f"{value!r} is not a time of day on the 24-hour clock, such as 05:30")
    return time(int(found[1]) % 24, int(found[2]))


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name!r}; use a name such as America/Chicago") from None


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=_YEAR_SECONDS)]
Count = Annotated[int, Field(ge=0, le=10**9)]


class Window(Model):
    days: Annotated[list[Annotated[int, BeforeValidator(_weekday)]], Field(min_length=1)] = list(range(7))  # noqa: RUF012
    start: Annotated[time, BeforeValidator(_clock)]
    end: Annotated[time, BeforeValidator(_clock)]
    time_zone: Annotated[str, AfterValidator(_zone)]


class Rate(Model):
    evictions: Annotated[Count, Field(ge=1)]
    per: Duration


class Budget(Model):
    name: ClusterName
    per: tuple[policy.Dimension, ...] = ()
    cluster_selector: SelectorText | None = None
    pod_selector: SelectorText | None = None
    max_in_flight: Count | None = None
    max_nodes: Count | None = None
    rate: Rate | None = None
    windows: tuple[Window, ...] = ()

    @field_validator("max_in_flight", "max_nodes", "rate")
    @classmethod
    def _is_not_blank(cls, limit: Any) -> Any:
        # A template with a missing value leaves a blank, which must not lift the limit.
        if limit is None:
            raise ValueError("has no value; give one, or leave the key out")
        return limit

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.max_in_flight is None and self.max_nodes is None and not self.rate and not self.windows:
            raise ValueError("limits nothing: give maxInFlight, maxNodes, rate or windows")
        if self.max_nodes is not None and (self.pod_selector or {"namespace", "workload"} & set(self.per)):
            raise ValueError("maxNodes cannot go with podSelector, or per namespace or workload")
        return self

    def value(self) -> policy.Budget:
        return policy.Budget(
            *(self.name, self.per, self.cluster_selector or "", self.pod_selector or ""),
            *(self.max_in_flight, self.max_nodes),
            policy.Rate(self.rate.evictions, self.rate.per) if self.rate else None,
            tuple(policy.Window(tuple(w.days), w.start, w.end, w.time_zone) for w in self.windows),
        )


class Breaker(Model):
    """Pauses a cluster once `maxPending` replacements have stayed Pending for `after`."""

    enabled: bool = True
    max_pending: Annotated[Count, Field(ge=1)] = 10
    after: Duration = 300.0


class Attachment(Model):
    name: Participant
    priority: Annotated[int, Field(ge=1000, le=100_000)]
    cluster_selector: SelectorText | None = None
    namespaces: tuple[Namespace, ...] = ()
    selector: SelectorText | None = None
    all: bool = False

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if bool(self.selector or self.namespaces) == self.all:
            raise ValueError("give selector or namespaces, or else `all: true`")
        return self

    def value(self) -> policy.Attachment:
        responder = values.Responder(self.name, self.priority)
        return policy.Attachment(responder, self.cluster_selector or "", self.namespaces, self.selector or "")

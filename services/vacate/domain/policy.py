"""The part of the configuration that decisions depend on. It enters the fleet as an event."""

from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo

from vacate.domain.values import Blocker, Override, Pod, Responder, Value
from vacate.placement.selectors import Selector
from vacate.text import stamp

Mode = Literal["crd", "native", "none"]
Dimension = Literal["cluster", "zone", "node", "namespace", "workload", "requester"]

_parsed = lru_cache(maxsize=1024)(Selector.parse)


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    return not selector or _parsed(selector).matches(labels)


class Window(Value, frozen=True):
    """Opens on each of `days` (0 is Monday). An `end` at or before `start` is on the next day."""

    days: tuple[int, ...]
    start: time
    end: time
    time_zone: str

    def spans(self, now: datetime) -> Iterator[tuple[datetime, datetime]]:
        """Its openings and closings from yesterday to two weeks on, in UTC."""
        zone = ZoneInfo(self.time_zone)

        def instant(day: date, clock: time) -> datetime:
            return datetime.combine(day, clock, zone).astimezone(UTC)

        today = now.astimezone(zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-1, 15)):
            if day.weekday() in self.days:
                last_day = day + timedelta(days=self.end <= self.start)
                yield instant(day, self.start), instant(last_day, self.end)


@lru_cache(maxsize=256)
def _next_opening(windows: tuple[Window, ...], minute: datetime) -> datetime | None:
    spans = [span for window in windows for span in window.spans(minute) if span[1] > max(minute, span[0])]
    opening = min(start for start, _ in spans)
    return opening if opening > minute else None


class Rate(Value, frozen=True):
    evictions: int
    seconds: float


class Budget(Value, frozen=True):
    name: str
    per: tuple[Dimension, ...] = ()
    cluster_selector: str = ""
    pod_selector: str = ""
    max_in_flight: int | None = None
    max_nodes: int | None = None
    rate: Rate | None = None
    windows: tuple[Window, ...] = ()

    def closed_window(self, now: datetime) -> Blocker | None:
        # Windows begin and end on whole minutes.
        opening = _next_opening(self.windows, now.replace(second=0, microsecond=0)) if self.windows else None
        if opening is None:
            return None
        detail = f"outside its maintenance windows; the next opens at {stamp(opening)}"
        return Blocker("Window", f"budget {self.name}", detail, until=opening)


class Attachment(Value, frozen=True):
    """Gives a responder to the pods that match, without their restarting."""

    responder: Responder
    cluster_selector: str = ""
    namespaces: tuple[str, ...] = ()
    pod_selector: str = ""


class ClusterPolicy(Value, frozen=True):
    mode: Mode
    labels: dict[str, str]


class Breaker(Value, frozen=True):
    max_pending: int
    after_seconds: float


class Grant(Value, frozen=True):
    """What the writers of one topic may ask for."""

    requesters: tuple[str, ...]
    clusters: tuple[str, ...]
    namespaces: tuple[str, ...]
    override: tuple[Override, ...] = ()
    drains: bool = False
    deadlines: bool = False


class Policy(Value, frozen=True):
    """The fields with no default are always logged, so that the log shows what was in force."""

    clusters: dict[str, ClusterPolicy]
    heartbeat_deadline_seconds: float
    object_retention_seconds: float
    cluster_away_seconds: float
    max_open_requests: int
    max_unavailable_percent: int
    breaker: Breaker | None
    being_moved_messages: tuple[str, ...]
    budgets: tuple[Budget, ...] = ()
    responders: tuple[Attachment, ...] = ()
    # By topic.
    grants: dict[str, Grant] = {}  # noqa: RUF012
    reserved_requesters: tuple[str, ...] = ()

    def cluster_labels(self, cluster: str) -> Mapping[str, str]:
        return self.clusters[cluster].labels if cluster in self.clusters else {}

    def budgets_for(self, cluster: str, pod: Pod | None) -> list[Budget]:
        """The budgets over a pod, or over a node if `pod` is None."""
        return [
            budget
            for budget in self.budgets
            if selects(budget.cluster_selector, self.cluster_labels(cluster))
            and (selects(budget.pod_selector, pod.labels) if pod else not budget.pod_selector)
        ]

    def attached_to(self, cluster: str, pod: Pod) -> list[Responder]:
        return [
            attachment.responder
            for attachment in self.responders
            if selects(attachment.cluster_selector, self.cluster_labels(cluster))
            and (not attachment.namespaces or pod.namespace in attachment.namespaces)
            and selects(attachment.pod_selector, pod.labels)
        ]


UNCONFIGURED = Policy({}, 0, 0, 0, 0, 100, None, ())

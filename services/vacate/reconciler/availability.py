"""Running counts of each controller's pods, so that pacing a workload does not cost more the larger it is."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from vacate.kube.records import PodRecord


def serving_since(pod: PodRecord) -> datetime | None:
    return None if pod.finished or pod.terminating else pod.ready_since


class Availability:
    """Controllers go by their UID."""

    def __init__(self) -> None:
        self._live: Counter[str] = Counter()
        # Sorted.
        self._serving_since: dict[str, list[datetime]] = {}

    def update(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if old and old.owner and not old.finished:
            owner = old.owner.uid
            self._live[owner] -= 1
            if since := serving_since(old):
                del self._serving_since[owner][bisect_left(self._serving_since[owner], since)]
            if not self._live[owner]:
                del self._live[owner], self._serving_since[owner]
        if new and new.owner and not new.finished:
            self._live[new.owner.uid] += 1
            times = self._serving_since.setdefault(new.owner.uid, [])
            if since := serving_since(new):
                insort(times, since)

    def live(self, owners: Iterable[str]) -> int:
        return sum(self._live[owner] for owner in owners)

    def serving(self, owners: Iterable[str], by: datetime) -> tuple[int, datetime | None]:
        """How many pods have served since `by` or longer, and since when the next one has."""
        count, later = 0, []
        for times in filter(None, map(self._serving_since.get, owners)):
            count += (warm := bisect_right(times, by))
            later += times[warm : warm + 1]
        return count, min(later, default=None)

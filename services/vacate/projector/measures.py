"""Counts what a committed batch did."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from vacate import metrics
from vacate.domain.log import Entry
from vacate.domain.model import Entity, Eviction


def measure(entries: Sequence[Entry], changed: Iterable[Entity], began: datetime, ended: datetime) -> None:
    if not entries:
        return
    metrics.BATCH_SECONDS.observe((ended - began).total_seconds())
    for event_type, count in Counter(entry.type for entry in entries).items():
        metrics.EVENTS.labels(event_type).inc(count)
    for entity in changed:
        if isinstance(entity, Eviction) and entity.finished_at == began:
            seconds = (began - entity.created_at).total_seconds()
            metrics.EVICTION_SECONDS.labels(entity.cluster, entity.state).observe(seconds)

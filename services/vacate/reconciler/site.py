"""What every part of a cluster's reconciler works from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from msgspec import json

from vacate.domain.inputs import PodsFound
from vacate.domain.model import Request
from vacate.domain.values import Pod
from vacate.kube.records import PodRecord
from vacate.reconciler.facts import describe
from vacate.reconciler.outbox import Outbox
from vacate.reconciler.seen import Seen
from vacate.reconciler.wanted import Wanted

_CHUNK_BYTES = 200_000


@dataclass
class Site:
    wanted: Wanted
    seen: Seen
    outbox: Outbox
    # Why the cluster has been out of reach for a while, if it has.
    outage: str = ""

    def now(self) -> datetime:
        return self.wanted.clock.now()

    @property
    def may_act(self) -> bool:
        return self.wanted.trusted and self.seen.synced

    def found(
        self,
        request: Request,
        pods: Iterable[PodRecord],
        node: str | None = None,
        cordoned_at: datetime | None = None,
    ) -> Iterator[PodsFound]:
        """The pods in chunks. Critical ones come last, so that none is admitted before the rest are known."""
        chunk: list[Pod] = []
        size, now = 0, self.now()
        for pod in sorted(pods, key=lambda pod: (pod.critical, pod.key)):
            if size > _CHUNK_BYTES:
                yield PodsFound(request.id, request.attempt, tuple(chunk), False, node)
                chunk, size = [], 0
            chunk.append(describe(self.seen, pod, now))
            size += len(json.encode(chunk[-1]))
        yield PodsFound(request.id, request.attempt, tuple(chunk), True, node, cordoned_at)

"""Forgets finished work once its retention is over, which also collects its Eviction objects."""

from vacate.domain.model import DrainedNode, Entity, Eviction, Request
from vacate.reconciler.wanted import Wanted
from vacate.reconciler.workqueue import WorkQueue


class Retention:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self.queue: WorkQueue[str] = WorkQueue("forgetting finished work", self._step, 1)
        self._retention = wanted.retention
        wanted.listeners.append(self._on_entity)
        wanted.on_settings.append(self._on_settings)

    def _on_settings(self) -> None:
        wanted = self._wanted
        if wanted.retention != self._retention:
            self._retention = wanted.retention
            for entity_id in (*wanted.requests, *wanted.evictions):
                self.queue.add(entity_id)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, DrainedNode) and not entity.out:
            self.queue.add(entity.request_id)
        elif isinstance(entity, Request | Eviction) and entity.finished_at:
            self.queue.add(entity.id)

    async def _step(self, entity_id: str) -> float | None:
        wanted = self._wanted
        entity = wanted.requests.get(entity_id) or wanted.evictions.get(entity_id)
        if entity is None or entity.finished_at is None:
            return None
        if (left := (entity.finished_at + wanted.retention - wanted.clock.now()).total_seconds()) > 0:
            return left
        if isinstance(entity, Eviction):
            requests = ((claim, wanted.requests.get(claim.request)) for claim in entity.claims)
            if not any(request and request.attempt == claim.attempt for claim, request in requests):
                wanted.forget_eviction(entity)
        elif not wanted.nodes_of[entity.id]:
            wanted.forget_request(entity)
            for eviction in wanted.evictions_of[entity.id]:
                self.queue.add(eviction.id)
        return None

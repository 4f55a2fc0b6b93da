"""Keeps one Eviction object true for each eviction, and hears the responders that write to it."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from vacate.domain import rules
from vacate.domain.inputs import ResponderSeen
from vacate.domain.model import Entity, Eviction, Request
from vacate.kube.api import ApiError
from vacate.kube.records import EVICTION_ID, LifecycleRecord
from vacate.reconciler import statuses
from vacate.reconciler.layby import Layby
from vacate.reconciler.object_names import FLEET_ID, ObjectNames
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

_ROLES = ("requester", "responder", "requester-responder")
# Most evictions are over within this time, and then need one status write.
_COALESCE_SECONDS = 1.0
# A turn that has not been shown after this long stops its responder's clock.
_SHOW_WITHIN_SECONDS = 0.5


class EvictionObjects:
    def __init__(self, site: Site, backlog: Callable[[], int]) -> None:
        self._site, self._mirror = site, site.seen.eviction_objects
        self.queue: WorkQueue[str] = WorkQueue("writing Eviction objects", self._step, 16)
        self._names = ObjectNames(self._mirror, site.wanted.fleet_id)
        self._layby = Layby(self.queue, backlog)
        # By eviction: since when a responder's turn may not be shown.
        self._unshown_since: dict[str, float] = {}
        site.wanted.listeners.append(self._on_entity)
        site.wanted.on_read.append(self._layby.move_on)
        site.outbox.unshown = self._unshown
        self._mirror.listeners.append(self._on_object)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, Request) and entity.intent == "Deleted":
            for eviction in self._site.wanted.evictions_of[entity.id]:
                self.queue.add(eviction.id)
        elif isinstance(entity, Eviction) and _has_responders(entity):
            self._hurry(entity.id)
        elif isinstance(entity, Eviction):
            self.queue.add_later(entity.id, 0 if entity.finished_at else _COALESCE_SECONDS)

    def _on_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        if new and new.written_by_kubernetes and self._site.seen.mode == "native":
            self._site.seen.fault = (
                f"Kubernetes' own controller writes Eviction objects here ({new.key}), so vacate has "
                "stopped; turn it off and delete its objects, or use mode crd, then restart the reconciler"
            )
        if (found := new or old) and (eviction_id := self._names.owner_of(found)):
            self._hurry(eviction_id)

    def _hurry(self, eviction_id: str) -> None:
        eviction = self._site.wanted.evictions.get(eviction_id)
        turn = eviction.active_turn if eviction and not eviction.at_evictor else None
        if turn and turn.channel != "kafka":
            self._unshown_since.setdefault(eviction_id, asyncio.get_running_loop().time())
        else:
            self._unshown_since.pop(eviction_id, None)
        self.queue.add(eviction_id, first=turn is not None)

    def _unshown(self) -> tuple[str, ...]:
        """Whether a write fails, hangs or waits in line, a responder in the cluster cannot see its turn."""
        overdue = asyncio.get_running_loop().time() - _SHOW_WITHIN_SECONDS
        return tuple(eviction for eviction, since in self._unshown_since.items() if since < overdue)

    async def _step(self, eviction_id: str) -> float | None:
        site, now = self._site, asyncio.get_running_loop().time()
        if not site.seen.synced or now > site.wanted.read_valid_until:
            return 0.2
        eviction, current = site.wanted.evictions.get(eviction_id), self._names.object_of(eviction_id)
        if eviction is None or self._is_collected(eviction):
            if current:
                await self._delete(current)
            self._names.release(eviction_id)
            self._layby.forget(eviction_id)
            return None
        if _has_responders(eviction):
            self._layby.forget(eviction_id)
        elif self._layby.holds(eviction_id):
            return None
        try:
            return await self._write(eviction)
        except ApiError as error:
            if error.status.caused_by("NamespaceTerminating") or error.status.details.kind == "namespaces":
                # The pod is going anyway, and no object can be made there.
                self._unshown_since.pop(eviction_id, None)
                return None
            if error.code == 404 and current:
                self._mirror.discard(current)
            elif error.code != 409:
                raise
            return 0.2
        finally:
            self._layby.move_on(writing=1)

    def _is_collected(self, eviction: Eviction) -> bool:
        requests = (self._site.wanted.requests.get(claim.request) for claim in eviction.claims)
        return eviction.finished_at is not None and all(r is None or r.intent == "Deleted" for r in requests)

    async def _delete(self, current: LifecycleRecord) -> None:
        path = self._mirror.resource.path(current.namespace, current.name)
        try:
            if not current.deleting:
                await self._site.seen.api.write("DELETE", path, {"preconditions": {"uid": current.uid}})
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    async def _write(self, eviction: Eviction) -> float | None:
        site, resource, pod = self._site, self._mirror.resource, eviction.pod
        api, labels, native = site.seen.api, self._labels(eviction), site.seen.mode == "native"
        head = {
            "apiVersion": resource.version,
            "kind": "Eviction",
            "spec": {"target": {"pod": {"name": pod.name, "uid": pod.uid}}},
        }
        name = self._names.name_for(eviction)
        path = resource.path(pod.namespace, name)
        if (current := self._names.object_of(eviction.id)) is None:
            body = head | {"metadata": {"name": name, "labels": labels}}
            current = self._mirror.offer(None, await api.write("POST", resource.path(pod.namespace), body))
        stale = {key: None for key, role in current.labels.items() if role in _ROLES and key not in labels}
        if stale or not labels.items() <= (current.labels | {EVICTION_ID: current.eviction_id}).items():
            patch = {"metadata": {"resourceVersion": current.version, "labels": labels | stale}}
            current = self._mirror.offer(current, await api.patch(path, patch))
        status, recheck = current.status(), None
        if native and not statuses.is_on_the_way(eviction, status, current.generation):
            # That API has no way back, so it is made anew: under the next name, if a finalizer holds it.
            await self._delete(current)
            if current.deleting:
                self._names.release(eviction.id)
            return 0.2
        if progress := statuses.progress_in(eviction, status):
            recheck = site.outbox.say(("responder", eviction.id), ResponderSeen(eviction.id, progress))
        while True:
            now = datetime.now(UTC) + api.clock_skew
            following = statuses.next_status(eviction, status, current.generation, now, native)
            if following == status:
                break
            identity = {"name": name, "uid": current.uid, "resourceVersion": current.version}
            body = head | {"metadata": identity, "status": following}
            before, current = (
                current,
                self._mirror.offer(current, await api.write("PUT", f"{path}/status", body)),
            )
            if current.version == before.version:
                # The server drops or rewrites part of what we send, so sending it again changes nothing.
                break
            status = current.status()
        if site.wanted.evictions.get(eviction.id) is eviction:
            self._unshown_since.pop(eviction.id, None)
        return recheck

    def _labels(self, eviction: Eviction) -> dict[str, str]:
        responders = [turn.responder for turn in eviction.turns] or [
            responder.name
            for responder in rules.responder_chain(self._site.wanted.policy, eviction.cluster, eviction.pod)
        ]
        roles = {requester["name"]: "requester" for requester in statuses.requesters(eviction)}
        roles |= {name: "requester-responder" if name in roles else "responder" for name in responders}
        return roles | {EVICTION_ID: eviction.id, FLEET_ID: self._site.wanted.fleet_id}


def _has_responders(eviction: Eviction) -> bool:
    return len(eviction.turns) > 1

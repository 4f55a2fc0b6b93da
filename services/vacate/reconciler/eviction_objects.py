"""Keeps one Eviction object true for each eviction, and hears the responders that write to it."""

import asyncio
from collections.abc import Sized
from datetime import UTC, datetime

from vacate.domain import rules
from vacate.domain.inputs import ResponderSeen
from vacate.domain.model import Entity, Eviction, Request
from vacate.errors import UnavailableError
from vacate.kube.api import ApiError
from vacate.kube.records import LifecycleRecord
from vacate.reconciler import statuses
from vacate.reconciler.index import Index
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

EVICTION_ID, FLEET_ID = "vacate.dev/eviction-id", "vacate.dev/fleet-id"
_ROLES = ("requester", "responder", "requester-responder")
# Most evictions are over within this time, and then need one status write.
_COALESCE_SECONDS = 1.0
# Writes give way to a backlog of calls, but not for longer than this.
_GIVE_WAY_SECONDS = 30.0


class EvictionObjects:
    def __init__(self, site: Site, calls: Sized) -> None:
        self._site, self._calls, self._mirror = site, calls, site.seen.eviction_objects
        self.queue: WorkQueue[str] = WorkQueue("writing Eviction objects", self._step, 16)
        # Eviction id to object key. It outlasts the object, so a deleted one keeps its name.
        self._key_of: dict[str, str] = {}
        self._id_of: dict[str, str] = {}
        self._names_for: Index[str, str] = Index()
        self._stale_since: dict[str, float] = {}
        site.wanted.listeners.append(self._on_entity)
        self._mirror.listeners.append(self._on_object)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, Request) and entity.intent == "Deleted":
            for eviction in self._site.wanted.evictions_of[entity.id]:
                self.queue.add(eviction.id)
        elif isinstance(entity, Eviction) and _has_responders(entity):
            self.queue.add(entity.id, first=True)
        elif isinstance(entity, Eviction):
            self._stale_since.setdefault(entity.id, asyncio.get_running_loop().time())
            self.queue.add_later(entity.id, 0.05 if entity.finished_at else _COALESCE_SECONDS)

    def _on_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        found = new or old
        assert found is not None
        if new and new.written_by_kubernetes and self._site.seen.mode == "native":
            self._site.seen.fault = (
                f"Kubernetes' own controller writes Eviction objects here ({new.key}), so vacate has stopped; "
                "turn that controller off or use mode crd, then restart the reconciler"
            )
        if found.labels.get(FLEET_ID) == self._site.wanted.fleet_id and EVICTION_ID in found.labels:
            if new and new.key not in self._id_of and new.labels[EVICTION_ID] not in self._key_of:
                self._reserve(new.labels[EVICTION_ID], new.namespace, new.pod, new.name)
        if eviction_id := self._id_of.get(found.key):
            self.queue.add(eviction_id, first=eviction_id not in self._stale_since)

    def _reserve(self, eviction_id: str, namespace: str, pod: str, name: str) -> None:
        key = self._key_of[eviction_id] = f"{namespace}/{name}"
        self._id_of[key] = eviction_id
        self._names_for.put(f"{namespace}/{pod}", name, name)

    def _release(self, eviction_id: str, pod: str | None) -> None:
        self._stale_since.pop(eviction_id, None)
        if key := self._key_of.pop(eviction_id, None):
            del self._id_of[key]
            namespace, _, name = key.partition("/")
            self._names_for.remove(f"{namespace}/{pod or name.split('-', 2)[-1]}", name)

    def _choose_name(self, eviction: Eviction) -> None:
        pod = eviction.pod
        numbers = (
            name.split("-")[1] for name in self._names_for[f"{pod.namespace}/{pod.name}"] if "-" in name
        )
        number = max((int(text) for text in numbers if text.isdecimal()), default=0)
        while True:
            number += 1
            name = f"pod-{number}-{pod.name}"[:253].rstrip("-.")
            if (key := f"{pod.namespace}/{name}") not in self._id_of and key not in self._mirror.items:
                return self._reserve(eviction.id, pod.namespace, pod.name, name)

    async def _step(self, eviction_id: str) -> float | None:
        site, loop = self._site, asyncio.get_running_loop()
        if not site.seen.synced or loop.time() > site.wanted.read_valid_until:
            return 0.5
        eviction = site.wanted.evictions.get(eviction_id)
        current = self._mirror.items.get(self._key_of.get(eviction_id, ""))
        if eviction is None or self._is_collected(eviction):
            if current:
                await self._delete(current)
            self._release(eviction_id, current.pod if current else None)
            return None
        stale_for = loop.time() - self._stale_since.get(eviction_id, -_GIVE_WAY_SECONDS)
        if stale_for < _GIVE_WAY_SECONDS and len(self._calls) >= 8 and not _has_responders(eviction):
            return 0.5
        self._stale_since.pop(eviction_id, None)
        try:
            return await self._write(eviction, current)
        except UnavailableError as error:
            if isinstance(error, ApiError) and _namespace_is_going(error):
                return None
            if isinstance(error, ApiError) and error.code == 409:
                return 0.2
            if isinstance(error, ApiError) and error.code == 404 and current:
                self._mirror.discard(current)
            elif _has_responders(eviction):
                site.outbox.mute_until = loop.time() + 10
            raise

    def _is_collected(self, eviction: Eviction) -> bool:
        requests = (self._site.wanted.requests.get(claim.request) for claim in eviction.claims)
        return eviction.finished_at is not None and all(r is None or r.intent == "Deleted" for r in requests)

    async def _delete(self, current: LifecycleRecord) -> None:
        path = self._mirror.resource.path(current.namespace, current.name)
        try:
            await self._site.seen.api.write("DELETE", path, {"preconditions": {"uid": current.uid}})
        except ApiError as error:
            if error.code not in (404, 409):
                raise
        self._mirror.discard(current)

    async def _write(self, eviction: Eviction, current: LifecycleRecord | None) -> float | None:
        site, resource, pod = self._site, self._mirror.resource, eviction.pod
        api, labels = site.seen.api, self._labels(eviction)
        head = {
            "apiVersion": resource.version,
            "kind": "Eviction",
            "spec": {"target": {"pod": {"name": pod.name, "uid": pod.uid}}},
        }
        if current and current.pod_uid != pod.uid:
            # Someone else's object has taken the name.
            self._release(eviction.id, pod.name)
            current = None
        if current is None:
            if eviction.id not in self._key_of:
                self._choose_name(eviction)
            metadata = {"name": self._key_of[eviction.id].partition("/")[2], "labels": labels}
            created = await api.write("POST", resource.path(pod.namespace), head | {"metadata": metadata})
            current = self._mirror.offer(None, created)
        path = resource.path(current.namespace, current.name)
        stale = {key: None for key, role in current.labels.items() if role in _ROLES and key not in labels}
        if stale or not labels.items() <= current.labels.items():
            current = self._mirror.offer(
                current, await api.patch(path, {"metadata": {"labels": labels | stale}})
            )
        status, recheck = current.status(), None
        if progress := statuses.progress_in(eviction, status):
            recheck = site.outbox.say(("responder", eviction.id), ResponderSeen(eviction.id, progress))
        while True:
            now = datetime.now(UTC) + api.clock_skew
            following = statuses.next_status(
                eviction, status, current.generation, now, site.seen.mode == "native"
            )
            if following == status:
                break
            identity = {"name": current.name, "uid": current.uid, "resourceVersion": current.version}
            written = await api.write(
                "PUT", f"{path}/status", head | {"metadata": identity, "status": following}
            )
            before, current = current, self._mirror.offer(current, written)
            if current.version == before.version:
                # The server drops or rewrites part of what we send, so sending it again changes nothing.
                break
            status = current.status()
        shown = [entry["state"] for entry in status.get("targetResponders", ())]
        if eviction.finished_at is None and shown != [turn.state for turn in eviction.turns]:
            # The native API holds an interruption back, and the next responder with it.
            site.outbox.mute_until = asyncio.get_running_loop().time() + 10
            return 5.0
        return recheck

    def _labels(self, eviction: Eviction) -> dict[str, str]:
        chain = rules.responder_chain(self._site.wanted.policy, eviction.cluster, eviction.pod)
        responders = [turn.responder for turn in eviction.turns] or [responder.name for responder in chain]
        roles = {requester["name"]: "requester" for requester in statuses.requesters(eviction)}
        roles |= {name: "requester-responder" if name in roles else "responder" for name in responders}
        return roles | {EVICTION_ID: eviction.id, FLEET_ID: self._site.wanted.fleet_id}


def _has_responders(eviction: Eviction) -> bool:
    return len(eviction.turns) > 1


def _namespace_is_going(error: ApiError) -> bool:
    return error.status.caused_by("NamespaceTerminating") or error.status.details.kind == "namespaces"

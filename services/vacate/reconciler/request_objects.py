"""Takes each EvictionRequest object as an intent, and keeps its conditions true."""

from datetime import UTC, datetime

from vacate.domain.inputs import ObjectSeen
from vacate.domain.lifecycle import INVALID
from vacate.domain.model import Entity, Eviction, Request
from vacate.domain.values import ObjectRef, PodTarget, State
from vacate.kube.api import ApiError
from vacate.kube.records import LifecycleRecord
from vacate.messages.fields import check_participant
from vacate.reconciler import statuses
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

# The projector has read it this often without taking it, so it has rejected it.
_TRIES = 2


class RequestObjects:
    def __init__(self, site: Site) -> None:
        self._site, self._mirror = site, site.seen.request_objects
        self.queue: WorkQueue[str] = WorkQueue("following EvictionRequest objects", self._step, 8)
        self._tries: dict[str, tuple[int, int]] = {}
        site.wanted.listeners.append(self._on_entity)
        self._mirror.listeners.append(self._on_object)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, Request) and entity.object:
            self.queue.add(entity.object.uid)
        elif isinstance(entity, Eviction):
            for claim in entity.claims:
                if claim.object:
                    self.queue.add_later(claim.object.uid, 1.0)

    def _on_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        if found := new or old:
            self.queue.add(found.uid)

    async def _step(self, uid: str) -> float | None:
        site = self._site
        if not site.seen.synced:
            return 0.5
        found, request = site.seen.request_object(uid), site.wanted.request_by_object.get(uid)
        if found is None:
            self._tries.pop(uid, None)
            if request and request.object and request.intent != "Deleted":
                return site.outbox.say(
                    ("object", uid), ObjectSeen(request.object, request.requester, "Deleted")
                )
            # One that a finalizer holds is still told how it ended.
            found = next(iter(site.seen.requests_by_uid[uid]), None)
            if found is None or request is None:
                return None
        elif request is None or request.object is None or request.object.generation < found.generation:
            return await self._report(found)
        self._tries.pop(uid, None)
        open_evictions = (e for e in site.wanted.evictions_of[request.id] if e.finished_at is None)
        blocker = next((eviction.blocker for eviction in open_evictions), None)
        message = request.message or statuses.waiting_for(blocker)
        return await self._write(found, request.state, request.outcome or "", message)

    async def _report(self, found: LifecycleRecord) -> float | None:
        status, subject = found.status(), ("object", found.uid)
        if statuses.is_final(status) and status.get("observedGeneration") == found.generation:
            # It ended so long ago that its request is no longer at hand.
            return None
        try:
            check_participant(found.requester)
            if found.intent not in ("Eviction", "Withdrawn") or not found.pod or not found.pod_uid:
                raise ValueError("spec needs an intent, and a pod's name and uid")
        except ValueError as error:
            return await self._write(found, "Failed", INVALID, str(error))
        if not self._site.outbox.is_awaited(subject):
            generation, tries = self._tries.get(found.uid, (0, 0))
            tries = tries + 1 if generation == found.generation else 1
            if tries > _TRIES:
                return await self._write(
                    found, "Failed", INVALID, "vacate rejected it; audit.rejections says why"
                )
            self._tries[found.uid] = found.generation, tries
        reference = ObjectRef(found.namespace, found.name, found.uid, found.generation)
        pod = PodTarget(found.namespace, found.pod, found.pod_uid)
        asks = found.intent == "Eviction"
        return self._site.outbox.say(
            subject, ObjectSeen(reference, found.requester, "Eviction" if asks else "Withdrawn", pod)
        )

    async def _write(self, found: LifecycleRecord, state: State, reason: str, message: str) -> float | None:
        api, resource, status = self._site.seen.api, self._mirror.resource, found.status()
        now = datetime.now(UTC) + api.clock_skew
        following = statuses.with_outcome(status, found.generation, state, reason, message, now)
        if following != status:
            patch = {"metadata": {"resourceVersion": found.version}, "status": following}
            try:
                self._mirror.offer(
                    found, await api.patch(resource.path(found.namespace, found.name, "status"), patch)
                )
            except ApiError as error:
                # Either way the watch has news of it.
                if error.code not in (404, 409):
                    raise
        return None

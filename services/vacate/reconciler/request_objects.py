"""Takes each EvictionRequest object as an intent, and keeps its conditions true."""

from datetime import UTC, datetime

from vacate.domain.inputs import ObjectSeen
from vacate.domain.intents import object_key
from vacate.domain.lifecycle import INVALID, NO_REQUESTERS
from vacate.domain.model import Entity, Eviction, Request
from vacate.domain.values import ObjectRef, PodTarget, State
from vacate.kube.api import ApiError
from vacate.kube.records import LifecycleRecord
from vacate.messages.fields import check_participant
from vacate.reconciler import statuses
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue
from vacate.store import answers
from vacate.store.database import Database

_AWAIT_SECONDS = 1.0
# Most waits are over sooner, and are not worth a write.
_COALESCE_SECONDS = 1.0


class RequestObjects:
    def __init__(self, site: Site, database: Database) -> None:
        self._site, self._database, self._mirror = site, database, site.seen.request_objects
        self.queue: WorkQueue[str] = WorkQueue("following EvictionRequest objects", self._step, 8)
        # By the object's UID, for as long as the object is there, which may be past the retention.
        self._requests: dict[str, Request] = {}
        # The generation that was reported, and where the log then stood.
        self._reported: dict[str, tuple[int, int]] = {}
        site.wanted.listeners.append(self._on_entity)
        self._mirror.listeners.append(self._on_object)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, Request) and entity.object:
            self._requests[entity.object.uid] = entity
            self.queue.add(entity.object.uid)
        elif isinstance(entity, Eviction):
            for claim in entity.claims:
                if claim.object:
                    self.queue.add_later(claim.object.uid, _COALESCE_SECONDS)

    def _on_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        if old and not new and old.uid not in self._requests:
            # Its request may be one that finished before we started.
            self._site.outbox.say(("object", old.uid), _observation(old, deleted=True))
        if found := new or old:
            self.queue.add(found.uid)

    async def _step(self, uid: str) -> float | None:
        site = self._site
        if not site.seen.synced:
            return 0.5
        found, request = next(iter(site.seen.requests_by_uid[uid]), None), self._requests.get(uid)
        if found is None or found.deleting:
            self._reported.pop(uid, None)
            if request and request.object and request.intent != "Deleted":
                deletion = ObjectSeen(request.object, request.requester, "Deleted")
                return site.outbox.say(("object", uid), deletion)
        if found is None:
            self._requests.pop(uid, None)
            return None
        if (
            request
            and request.object
            and (request.intent == "Deleted" or request.object.generation >= found.generation)
        ):
            self._reported.pop(uid, None)
            return await self._show(found, request)
        return await self._report(found)

    async def _report(self, found: LifecycleRecord) -> float | None:
        """Hand a new generation to the projector, and if no row comes of it, ask the store why."""
        site, status, seen = self._site, found.status(), _observation(found, found.deleting)
        if statuses.outcomes(status) and status.get("observedGeneration") == found.generation:
            # It was refused, or it ended so long ago that its request is not at hand.
            return None
        try:
            check_participant(found.requester)
        except ValueError as error:
            return await self._write(found, "Failed", INVALID, f"spec.requester: {error}")
        generation, position = self._reported.get(found.uid, (0, 0))
        if generation == found.generation and site.outbox.is_awaited(("object", found.uid)):
            return _AWAIT_SECONDS
        if generation == found.generation or found.deleting:
            key = object_key(site.wanted.cluster, seen)
            async with self._database.connect() as session:
                request = await answers.latest_request(session, key)
                refusal = None if found.deleting else await answers.refusal_after(session, key, position)
            if refusal:
                return await self._write(found, "Failed", INVALID, refusal)
            if request and request.object and request.object.uid == found.uid:
                known = self._requests.get(found.uid)
                if known is None or known.position < request.position:
                    self._on_entity(request)
                    return None
            elif found.deleting:
                # If an earlier report is still on its way, its row will bring us back here.
                return await self._write(found, "Canceled", NO_REQUESTERS, "withdrawn")
        self._reported[found.uid] = found.generation, site.wanted.position
        site.outbox.say(("object", found.uid), seen)
        return _AWAIT_SECONDS

    async def _show(self, found: LifecycleRecord, request: Request) -> float | None:
        evictions = self._site.wanted.evictions_of[request.id]
        blocker = next((e.blocker for e in evictions if e.finished_at is None), request.blocker)
        message = (request.message or "") if request.finished_at else statuses.waiting_for(blocker)
        withdrawn = request.state == "Canceled" and request.withdrawn_on
        if withdrawn and found.intent == "Eviction" and not found.deleting:
            again = "make it anew" if request.intent == "Deleted" else "set it to Withdrawn and back"
            message = f"{request.intent.lower()} through Kafka; to ask again, {again}"
        return await self._write(found, request.state, request.outcome or "", message)

    async def _write(self, found: LifecycleRecord, state: State, reason: str, message: str) -> float | None:
        api, status = self._site.seen.api, found.status()
        now = datetime.now(UTC) + api.clock_skew
        following = statuses.with_outcome(status, found.generation, state, reason, message, now)
        if following != status:
            path = self._mirror.resource.path(found.namespace, found.name, "status")
            patch = {"metadata": {"resourceVersion": found.version}, "status": following}
            try:
                self._mirror.offer(found, await api.patch(path, patch))
            except ApiError as error:
                # Either way the watch has news of it.
                if error.code not in (404, 409):
                    raise
        return None


def _observation(found: LifecycleRecord, deleted: bool) -> ObjectSeen:
    reference = ObjectRef(found.namespace, found.name, found.uid, found.generation)
    if deleted:
        return ObjectSeen(reference, found.requester, "Deleted")
    pod = PodTarget(found.namespace, found.pod, found.pod_uid)
    return ObjectSeen(
        reference, found.requester, "Eviction" if found.intent == "Eviction" else "Withdrawn", pod
    )

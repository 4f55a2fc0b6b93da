"""One cluster's part of the store."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from uuid import UUID, uuid5

from vacate.domain.agenda import LONG_AGO
from vacate.domain.inputs import Control
from vacate.domain.model import DrainedNode, Entity, Eviction, Request
from vacate.domain.policy import UNCONFIGURED, Policy
from vacate.domain.values import Pause, Pod
from vacate.reconciler.index import Index
from vacate.store.clock import StoreClock
from vacate.store.controls import pauses_in_force


class Wanted:
    def __init__(
        self, cluster: str, epoch: datetime, store_id: str, position: int, clock: StoreClock
    ) -> None:
        self.cluster, self.epoch, self.store_id, self.clock = cluster, epoch, store_id, clock
        # Marks what we change in the cluster. Another installation, or another name for it, has another.
        self.fleet_id = str(uuid5(UUID(store_id), cluster))
        self.position = self.first_position = position
        self.policy: Policy = UNCONFIGURED
        self.controls: dict[str, Control] = {}
        self.pauses: dict[str, Pause] = {}
        self.caught_up_at = LONG_AGO
        # In the event loop's time: when this copy, or the lease, is too old to act on.
        self.read_valid_until = 0.0
        # Likewise, when a withdrawal that has not been read would have to bind.
        self.fresh_until = 0.0
        # When Kafka took our first report. From that one on, an earlier reconciler's are ignored.
        self.announced_at: datetime | None = None

        self.requests: dict[str, Request] = {}
        self.evictions: dict[str, Eviction] = {}
        self.open_by_pod: dict[str, Eviction] = {}
        self.finished_by_pod: Index[str, Eviction] = Index()
        self.open_by_namespace: Index[str, Eviction] = Index()
        # By request, then by eviction and by pod UID.
        self.evictions_of: Index[str, Eviction] = Index()
        self.claimed: Index[tuple[str, int], str] = Index()
        # The nodes that are waiting or out, by name and by request.
        self.drains_of_node: Index[str, DrainedNode] = Index()
        self.nodes_of: Index[str, DrainedNode] = Index()

        self.listeners: list[Callable[[Entity], None]] = []
        self.on_settings: list[Callable[[], None]] = []
        self.on_read: list[Callable[[], None]] = []

    @property
    def trusted(self) -> bool:
        """Whether anything may be started. An earlier reconciler must have had its last word, too."""
        if self.announced_at is None or self.caught_up_at < self.announced_at:
            return False
        return asyncio.get_running_loop().time() < min(self.read_valid_until, self.fresh_until)

    @property
    def retention(self) -> timedelta:
        return timedelta(seconds=self.policy.object_retention_seconds)

    def set_settings(self, policy: Policy, controls: dict[str, Control]) -> None:
        self.policy, self.controls = policy, controls
        self.pauses = pauses_in_force(controls)
        for listener in self.on_settings:
            listener()

    def apply(self, entities: Iterable[Entity]) -> None:
        for entity in entities:
            match entity:
                case Request():
                    self._put_request(entity)
                case Eviction():
                    self._put_eviction(entity)
                case DrainedNode() if entity.out or entity.state == "Waiting":
                    self.drains_of_node.put(entity.node, entity.request_id, entity)
                    self.nodes_of.put(entity.request_id, entity.node, entity)
                case DrainedNode():
                    self.drains_of_node.remove(entity.node, entity.request_id)
                    self.nodes_of.remove(entity.request_id, entity.node)
            self._announce(entity)

    def _announce(self, entity: Entity) -> None:
        for listener in self.listeners:
            listener(entity)

    def adopt(self, eviction: Eviction, facts: Pod) -> None:
        """Take facts that equal the open eviction's, and share their strings with the watch."""
        if facts.uid is not eviction.pod.uid and self.open_by_pod.get(facts.uid) is eviction:
            del self.open_by_pod[facts.uid]
            self.open_by_pod[facts.uid], eviction.pod = eviction, facts

    def _put_request(self, request: Request) -> None:
        # A key outlives the row that brought it, so later rows use that string too.
        request.id = self.requests.get(request.id, request).id
        self.requests[request.id] = request

    def _put_eviction(self, eviction: Eviction) -> None:
        pod = eviction.pod
        for claim in eviction.claims:
            if request := self.requests.get(claim.request):
                claim.request = request.id
        if earlier := self.evictions.get(eviction.id):
            eviction.id = earlier.id
            # A request that is made again replaces its claim with one of the new attempt.
            for claim in earlier.claims:
                self.claimed.remove((claim.request, claim.attempt), pod.uid)
        self.evictions[eviction.id] = eviction
        if eviction.finished_at is None:
            self.open_by_pod[pod.uid] = eviction
            self.open_by_namespace.put(pod.namespace, eviction.id, eviction)
        else:
            self.finished_by_pod.put(pod.uid, eviction.id, eviction)
            self.open_by_namespace.remove(pod.namespace, eviction.id)
            if pod.uid in self.open_by_pod and self.open_by_pod[pod.uid].id == eviction.id:
                del self.open_by_pod[pod.uid]
        for claim in eviction.claims:
            self.evictions_of.put(claim.request, eviction.id, eviction)
            if claim.kind == "nodes":
                self.claimed.put((claim.request, claim.attempt), pod.uid, pod.uid)

    def forget_request(self, request: Request) -> None:
        del self.requests[request.id]

    def forget_eviction(self, eviction: Eviction) -> None:
        del self.evictions[eviction.id]
        self.finished_by_pod.remove(eviction.pod.uid, eviction.id)
        for claim in eviction.claims:
            self.evictions_of.remove(claim.request, eviction.id)
            self.claimed.remove((claim.request, claim.attempt), eviction.pod.uid)
        self._announce(eviction)

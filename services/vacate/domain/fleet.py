"""The one aggregate: its entities, and the indexes that `evolve` keeps over them."""

from collections import Counter
from collections.abc import Callable, Iterable
from uuid import uuid4

from vacate.domain.agenda import Agenda
from vacate.domain.model import Cluster, DrainedNode, Entity, Eviction, Request, RequestKey
from vacate.domain.policy import UNCONFIGURED, Policy
from vacate.domain.values import Pause


class Changes:
    """What `evolve` has changed since the last commit."""

    def __init__(self) -> None:
        self.entities: dict[int, Entity] = {}
        self.links: list[tuple[str, str]] = []
        self.settings = False


class Fleet:
    """Holds all unfinished work. The owner `recall`s the finished entities that a message names."""

    def __init__(self, new_id: Callable[[], str] = lambda: str(uuid4())) -> None:
        self.new_id = new_id
        self.position = 0
        self.policy: Policy = UNCONFIGURED
        self.pauses: dict[str, Pause] = {}
        self.clusters: dict[str, Cluster] = {}
        self.requests: dict[str, Request] = {}
        self.evictions: dict[str, Eviction] = {}
        self.nodes: dict[str, dict[str, DrainedNode]] = {}

        self.named: dict[RequestKey, Request] = {}
        self.open_by_pod: dict[tuple[str, str], Eviction] = {}
        self.open_requests: Counter[str] = Counter()
        # By request: the open evictions that it waits for, and the nodes on which it has work left.
        self.attached: dict[str, dict[str, Eviction]] = {}
        self.busy_nodes: dict[str, set[str]] = {}

        self.changes = Changes()
        self.agenda = Agenda()

    def recall(self, entities: Iterable[Entity]) -> None:
        """Take in stored entities, requests before their nodes. What is already here is newer."""
        for entity in entities:
            match entity:
                case Request() if entity.id not in self.requests:
                    self.add_request(entity)
                    self.open_requests[entity.requester] += entity.finished_at is None
                case Eviction() if entity.id not in self.evictions:
                    self.add_eviction(entity)
                case DrainedNode() if entity.node not in self.nodes.get(entity.request_id, ()):
                    self.add_node(entity)
                case Cluster():
                    self.clusters[entity.name] = entity
                case _:
                    continue
            self.agenda.touch(entity)

    def add_request(self, request: Request) -> None:
        self.requests[request.id] = request
        rival = self.named.get(request.key)
        if rival is None or rival.created_position < request.created_position:
            self.named[request.key] = request

    def add_eviction(self, eviction: Eviction) -> None:
        self.evictions[eviction.id] = eviction
        if eviction.finished_at is None:
            self.open_by_pod[eviction.cluster, eviction.pod.uid] = eviction
            for claim in eviction.claims:
                if claim.attached:
                    self.attached.setdefault(claim.request, {})[eviction.id] = eviction

    def add_node(self, node: DrainedNode) -> None:
        self.nodes.setdefault(node.request_id, {})[node.node] = node
        self.index_node(node)

    def index_node(self, node: DrainedNode) -> None:
        busy = self.busy_nodes.setdefault(node.request_id, set())
        if node.busy:
            busy.add(node.node)
        else:
            busy.discard(node.node)

    def evictions_of(self, request: Request) -> list[Eviction]:
        return list(self.attached.get(request.id, {}).values())

    def nodes_of(self, request: Request) -> list[DrainedNode]:
        return [node for node in self.nodes.get(request.id, {}).values() if node.attempt == request.attempt]

    def stands(self, request: Request) -> bool:
        # Most are wanted, and their nodes need not be listed.
        return request.wanted or request.stands(self.nodes_of(request))

    def changed(self, entity: Entity) -> None:
        entity.position = self.position
        self.changes.entities[id(entity)] = entity
        self.agenda.touch(entity)

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def forget_finished(self, entities: Iterable[Entity]) -> None:
        """Drop those of the stored `entities` that need no more attention."""
        requests = set()
        for entity in entities:
            match entity:
                case Eviction() if entity.finished_at is not None:
                    self.evictions.pop(entity.id, None)
                case Request():
                    requests.add(entity.id)
                case DrainedNode():
                    requests.add(entity.request_id)
        for request_id in requests:
            request = self.requests.get(request_id)
            if request is None or request.finished_at is None:
                continue
            if any(node.out for node in self.nodes.get(request_id, {}).values()):
                continue
            for index in (self.requests, self.nodes, self.attached, self.busy_nodes):
                index.pop(request_id, None)
            if self.named.get(request.key) is request:
                del self.named[request.key]

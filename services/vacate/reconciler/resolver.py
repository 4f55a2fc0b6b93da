"""Finds what a request's target means. Nothing is called missing without a live read."""

import asyncio
from collections.abc import Iterator
from datetime import timedelta

from vacate.domain.inputs import AnyObservation, FoundNode, NodesFound, TargetAwaited, TargetInvalid
from vacate.domain.model import Entity, Request
from vacate.domain.values import Blocker, NodesTarget, PodsTarget, PodTarget
from vacate.kube.records import NodeRecord, PodRecord, read_node
from vacate.kube.resources import NODES
from vacate.reconciler.index import Index
from vacate.reconciler.outbox import RECHECK_SECONDS
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue
from vacate.text import listed

NODE_WAIT = timedelta(seconds=30)
_NODES_PER_CHUNK = 500
_READS_AT_ONCE = 16


class Resolver:
    def __init__(self, site: Site) -> None:
        self._site = site
        # A key is a request's id or, since many single pods are cheaper to list than to read, a namespace.
        self.queue: WorkQueue[str] = WorkQueue("resolving targets", self._step, 8)
        self._unresolved: Index[str, Request] = Index()
        site.wanted.listeners.append(self._on_entity)

    def _on_entity(self, request: Entity) -> None:
        if isinstance(request, Request) and request.target:
            key = f"namespace {request.target.pod.namespace}" if request.target.pod else request.id
            if request.wanted and not request.resolved:
                self._unresolved.put(key, request.id, request)
                self.queue.add(key)
            else:
                self._unresolved.remove(key, request.id)

    async def _step(self, key: str) -> float | None:
        outbox = self._site.outbox
        requests = [r for r in self._unresolved[key] if not outbox.is_awaited((r.id, r.attempt))]
        if not requests:
            return RECHECK_SECONDS if self._unresolved[key] else None
        if not self._site.seen.synced:
            return 0.5
        request = requests[0]
        assert request.target is not None
        if request.target.nodes:
            return await self._find_nodes(request, request.target.nodes)
        if request.target.pods:
            self._say(
                request, *self._site.found(request, await self._find_pods(request, request.target.pods))
            )
        else:
            await self._find_each_pod(requests)
        return RECHECK_SECONDS

    def _say(self, request: Request, *observations: AnyObservation) -> float:
        return self._site.outbox.say((request.id, request.attempt), *observations)

    async def _find_each_pod(self, requests: list[Request]) -> None:
        seen = self._site.seen
        unsure: list[tuple[Request, PodTarget]] = []
        for request in requests:
            assert request.target and request.target.pod
            target = request.target.pod
            # The watch may be behind, so it cannot say which pod has a name, only that a UID exists.
            cached = seen.pods.items.get(f"{target.namespace}/{target.name}")
            if cached and cached.uid == (target.uid or request.bound_uid):
                self._judge(request, target, cached)
            else:
                unsure.append((request, target))
        if not unsure:
            return
        namespace = unsure[0][1].namespace
        if len(unsure) > max(_READS_AT_ONCE, len(seen.pods_in[namespace]) // 20):
            by_name = {pod.name: pod for pod in await seen.list_pods(namespace)}
            for request, target in unsure:
                self._judge(request, target, by_name.get(target.name))
            return
        for start in range(0, len(unsure), _READS_AT_ONCE):
            some = unsure[start : start + _READS_AT_ONCE]
            pods = await asyncio.gather(*(seen.read_pod(namespace, target.name) for _, target in some))
            for (request, target), pod in zip(some, pods, strict=True):
                self._judge(request, target, pod)

    def _judge(self, request: Request, target: PodTarget, pod: PodRecord | None) -> None:
        name, uid = f"pod {target.namespace}/{target.name}", target.uid or request.bound_uid
        assert request.intent_time is not None
        if pod is None:
            fault = f"{name} does not exist"
        elif uid and pod.uid != uid:
            fault = f"{name} has UID {pod.uid}, not {uid}: it has been replaced"
        elif not uid and pod.created > request.intent_time:
            fault = f"{name} was created after the intent's time, so it may be a replacement"
        elif pod.in_scheduling_group:
            fault = f"{name} has spec.schedulingGroup, so it cannot be evicted by itself"
        else:
            self._say(request, *self._site.found(request, [pod]))
            return
        self._say(request, TargetInvalid(request.id, request.attempt, fault))

    async def _find_pods(self, request: Request, target: PodsTarget) -> list[PodRecord]:
        seen = self._site.seen

        def matches(pod: PodRecord) -> bool:
            workload = seen.workload_of(pod)
            owners = (workload.name, f"{pod.owner.kind}/{pod.owner.name}") if workload and pod.owner else ()
            assert request.intent_time is not None
            return (
                pod.created <= request.intent_time
                and (not pod.finished or request.terms.remove_finished)
                and target.runtime_class_name in (None, pod.runtime_class)
                and (target.owner is None or target.owner in owners)
            )

        return [
            pod
            for pod in await seen.list_pods(target.namespace, labelSelector=target.selector)
            if matches(pod)
        ]

    async def _list_nodes(self, target: NodesTarget) -> dict[str, NodeRecord]:
        api = self._site.seen.api
        if 0 < len(target.names) <= _READS_AT_ONCE:
            read = await asyncio.gather(*(api.get(NODES.path(name=name)) for name in target.names))
            return {node.name: node for node in map(read_node, filter(None, read))}
        nodes = [
            read_node(item) async for item in api.items(NODES.path(), {"labelSelector": target.selector})
        ]
        return {node.name: node for node in nodes}

    async def _find_nodes(self, request: Request, target: NodesTarget) -> float:
        assert request.intent_time is not None
        nodes = await self._list_nodes(target)
        if not target.names:
            chosen = [node for node in nodes.values() if node.created <= request.intent_time]
            return self._say(request, *_in_chunks(request, chosen))
        missing = [name for name in target.names if name not in nodes]
        give_up_at = request.asked_at + NODE_WAIT
        if missing and self._site.now() < give_up_at:
            blocker = Blocker(
                "NodeMissing", _some("Node", missing), "it does not exist yet", until=give_up_at
            )
            if blocker != request.blocker:
                self._site.outbox.say(
                    ("awaited", request.id), TargetAwaited(request.id, request.attempt, blocker)
                )
            return 0.5
        # A node that we saw arrive is not a replacement for one that the requester meant.
        newest = give_up_at if request.blocker else request.intent_time
        newer = [name for name in target.names if name in nodes and nodes[name].created > newest]
        if missing or newer:
            fault = (
                "does not exist"
                if missing
                else "was created after the intent's time, so it may be a replacement"
            )
            return self._say(
                request,
                TargetInvalid(request.id, request.attempt, f"{_some('node', missing or newer)} {fault}"),
            )
        return self._say(request, *_in_chunks(request, [nodes[name] for name in target.names]))


def _some(kind: str, names: list[str]) -> str:
    return f"{kind} {listed(names, 5)}"


def _in_chunks(request: Request, nodes: list[NodeRecord]) -> Iterator[NodesFound]:
    found = [FoundNode(node.name, node.uid, node.zone) for node in sorted(nodes, key=lambda node: node.name)]
    for start in range(0, len(found) or 1, _NODES_PER_CHUNK):
        end = start + _NODES_PER_CHUNK
        yield NodesFound(request.id, request.attempt, tuple(found[start:end]), last=end >= len(found))

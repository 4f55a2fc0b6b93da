"""Cordons the nodes that drains hold, finds their pods, says when they are empty, and lifts our cordons."""

import asyncio

from vacate.domain import rules
from vacate.domain.inputs import NodeBack, NodeSeen
from vacate.domain.model import DrainedNode, Entity, Request
from vacate.domain.values import Blocker, NodeState, pause_key
from vacate.kube import resources
from vacate.kube.api import ApiError
from vacate.kube.records import AttachmentRecord, NodeRecord, PodRecord, read_bound_volume, read_node
from vacate.reconciler.comebacks import RECHECK, Comebacks
from vacate.reconciler.facts import is_drained
from vacate.reconciler.site import Site
from vacate.reconciler.workqueue import WorkQueue

# Its value is the fleet's id, so that neither an admin's cordon nor another installation's is lifted.
CORDONED_BY = "vacate.dev/cordoned-by"


class Drainer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.queue: WorkQueue[str] = WorkQueue("draining nodes", self._step, 8)
        self._comebacks = Comebacks(site)
        self._inherited = False
        self._bearings: dict[str, tuple[object, ...]] = {}
        # The nodes that the store calls empty, and that have not been looked at since the watches broke.
        self.unchecked: set[str] = set()
        site.wanted.listeners.append(self._on_entity)
        site.seen.nodes.listeners.append(self._on_node)
        site.seen.pods.listeners.append(self._on_resident)
        site.seen.attachments.listeners.append(self._on_resident)

    def check_emptied(self) -> None:
        drains = self._site.wanted.drains_of_node
        self.unchecked = {name for name in drains.groups() if any(r.held and r.emptied for r in drains[name])}
        for name in sorted(self.unchecked):
            self.queue.add(name, first=True)

    def _on_entity(self, entity: Entity) -> None:
        if isinstance(entity, DrainedNode):
            self.queue.add(entity.node)
        elif isinstance(entity, Request) and entity.target and entity.target.nodes:
            # A drain's row changes with every pod, and only these parts of it bear on all of its nodes.
            bearing = entity.terms, entity.finished_at, len(entity.failed)
            if self._bearings.pop(entity.id, None) != bearing:
                for row in self._site.wanted.nodes_of[entity.id]:
                    self.queue.add(row.node)
            if entity.finished_at is None:
                self._bearings[entity.id] = bearing

    def _on_node(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if (node := new or old) and (
            CORDONED_BY in node.annotations or self._site.wanted.drains_of_node[node.name]
        ):
            self.queue.add(node.name)

    def _on_resident(
        self, old: PodRecord | AttachmentRecord | None, new: PodRecord | AttachmentRecord | None
    ) -> None:
        if (resident := new or old) and self._site.wanted.drains_of_node[resident.node]:
            if isinstance(old, PodRecord) and not isinstance(new, AttachmentRecord):
                self._comebacks.note(old, new)
            self.queue.add(resident.node)

    async def _step(self, name: str) -> float | None:
        if not self._site.seen.synced:
            return 0.5
        if not self._inherited:
            self._inherited, wanted = True, self._site.wanted
            for eviction in wanted.evictions.values():
                if wanted.drains_of_node[eviction.pod.node]:
                    self._comebacks.inherit(eviction)
        checks = name in self.unchecked
        try:
            return await self._reconcile(name)
        finally:
            if checks:
                self.unchecked.discard(name)

    async def _reconcile(self, name: str) -> float | None:
        seen, wanted = self._site.seen, self._site.wanted
        node, waits = seen.nodes.items.get(name), []
        # A node is never given back on the word of the watch, which may not show our own cordon yet.
        if any(
            node is None
            or row.uid != node.uid
            or row.state == "Released"
            or (row.listed and not node.unschedulable)
            for row in wanted.drains_of_node[name]
        ):
            node = await self._read(name)
        rows = list(wanted.drains_of_node[name])
        waits += [self._say(row, "Gone") for row in rows if node is None or row.uid != node.uid]
        if node is None:
            self._comebacks.forget(name)
            return min(filter(None, waits), default=None)
        rows = [row for row in rows if row.uid == node.uid]
        holders = [row for row in rows if row.held]
        if not holders:
            self._comebacks.forget(name)
            if node.annotations.get(CORDONED_BY) == wanted.fleet_id:
                if asyncio.get_running_loop().time() > wanted.read_valid_until:
                    return 0.2
                if not any(row.state == "Released" for row in rows) and not self._knows_every_drain():
                    return 0.5
                node = await self._set_cordon(node, False)
        elif not node.unschedulable:
            return await self._cordon(node, holders)
        for row in rows:
            if row.held:
                waits.append(await self._drain(row, wanted.requests[row.request_id]))
            elif row.state == "Released" and node.ready:
                waits.append(
                    self._site.outbox.say(_subject(row), NodeBack(row.request_id, row.attempt, name))
                )
            elif row.state == "Released":
                detail = "it is released, and counts as out of service until it is Ready"
                waits.append(self._say(row, "Released", Blocker("NodeNotReady", f"Node {name}", detail)))
        return min(filter(None, waits), default=None)

    def _knows_every_drain(self) -> bool:
        """After a restore, the drain behind a cordon has yet to be read again, and then to be resumed."""
        wanted = self._site.wanted
        control = wanted.controls.get(pause_key("fleet", ""))
        return wanted.trusted and (
            control is None or (not control.paused and control.at < wanted.caught_up_at)
        )

    async def _read(self, name: str) -> NodeRecord | None:
        raw = await self._site.seen.api.get(resources.NODES.path(name=name))
        return read_node(raw) if raw else None

    async def _watch_is_behind(self, row: DrainedNode) -> bool:
        """The cordon may be gone, or another machine may have taken the name, which is all that pods know."""
        node = await self._read(row.node)
        return node is None or node.uid != row.uid or not node.unschedulable

    def _say(self, row: DrainedNode, state: NodeState, blocker: Blocker | None = None) -> float | None:
        if (row.state, row.blocker) == (state, blocker):
            return None
        return self._site.outbox.say(
            _subject(row), NodeSeen(row.request_id, row.attempt, row.node, state, blocker)
        )

    async def _set_cordon(self, node: NodeRecord, cordoned: bool) -> NodeRecord:
        # The version makes it fail if an admin has cordoned the node since we looked.
        mark = {CORDONED_BY: self._site.wanted.fleet_id if cordoned else None}
        patch = {
            "metadata": {"resourceVersion": node.version, "annotations": mark},
            "spec": {"unschedulable": cordoned or None},
        }
        seen = self._site.seen
        return seen.nodes.offer(node, await seen.api.patch(resources.NODES.path(name=node.name), patch))

    async def _cordon(self, node: NodeRecord, holders: list[DrainedNode]) -> float | None:
        wanted, draining = self._site.wanted, []
        for row in holders:
            request = wanted.requests[row.request_id]
            if row.listed and (row.state != "Draining" or request.finished_at):
                # Someone has put a drained node back into service by hand.
                self._say(row, "Released")
            elif pause := rules.paused(wanted.pauses, wanted.cluster, request.requester):
                self._say(row, "Draining", pause)
            elif request.terms.expires_at is None or self._site.now() < request.terms.expires_at:
                draining.append(row)
        if not draining or not self._site.may_act:
            return 0.5 if not draining else 0.1
        try:
            await self._set_cordon(node, True)
        except ApiError as error:
            if error.code != 409:
                for row in draining:
                    self._say(
                        row,
                        "Draining",
                        Blocker("CordonFailed", f"Node {node.name}", str(error)[:1000], False),
                    )
            raise
        return 0.01

    async def _drain(self, row: DrainedNode, request: Request) -> float | None:
        site = self._site
        pods = [pod for pod in site.seen.pods_on[row.node] if is_drained(pod, request)]
        attachments = list(site.seen.attachments_on[row.node])
        residents: list[PodRecord] = []
        if not pods and row.listed and (row.state != "SafeToPowerOff" or attachments):
            if row.state != "SafeToPowerOff" and (due := await self._comebacks.awaited(row)):
                self._say(row, row.state, due)
                return RECHECK.total_seconds()
            # The watch may be behind, and someone will switch the machine off on our word.
            residents = await site.seen.list_pods(fieldSelector=f"spec.nodeName={row.node}")
            pods = [pod for pod in residents if is_drained(pod, request)]
        left_behind = [pod for pod in pods if pod.uid in request.failed or not request.wanted]
        claimed = request.id, request.attempt
        new = [
            p
            for p in pods
            if request.wanted and p.uid not in request.failed and not site.wanted.claimed.has(claimed, p.uid)
        ]
        if new or not row.listed:
            subject = ("pods", *_subject(row), row.listed and tuple(pod.uid for pod in new))
            if site.outbox.is_awaited(subject):
                return 1.0
            if await self._watch_is_behind(row):
                return 0.5
            return site.outbox.say(subject, *site.found(request, new, row.node, site.now()))
        if pods and len(left_behind) == len(pods):
            why = request.failed.get(pods[0].uid, "it arrived after the drain had finished")
            return self._say(
                row, "Draining", Blocker("PodRemains", f"Pod {pods[0].key}", why, waiting_helps=False)
            )
        if pods:
            return self._say(row, "Draining") or (1.0 if residents else None)
        if row.state != "SafeToPowerOff" and await self._watch_is_behind(row):
            return 0.5
        if attached := await self._unused(attachments, residents):
            about = f"VolumeAttachment {attached[0].name}"
            return self._say(
                row, "Empty", Blocker("VolumeAttached", about, "a volume is still attached to the node")
            )
        return self._say(row, "SafeToPowerOff")

    async def _unused(
        self, attachments: list[AttachmentRecord], residents: list[PodRecord]
    ) -> list[AttachmentRecord]:
        """Leaves out the volumes of the pods that stay, since those will never detach."""
        staying = set()
        for pod in residents if attachments else ():
            for claim in pod.volume_claims if not pod.finished else ():
                if raw := await self._site.seen.api.get(resources.CLAIMS.path(pod.namespace, claim)):
                    staying.add(read_bound_volume(raw))
        return sorted(
            (a for a in attachments if not a.volume or a.volume not in staying), key=lambda a: a.name
        )


def _subject(row: DrainedNode) -> tuple[str, int, str]:
    return row.request_id, row.attempt, row.node

"""Where the replacements of a drain's pods would fit, by kube-scheduler's default filters.

Not modelled: preemption, pods that are already Pending, limits on attached volumes, and resource claims.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from vacate.errors import VacateError
from vacate.placement import objects
from vacate.placement.capacity import pod_requests
from vacate.placement.layout import Layout
from vacate.placement.neighbours import Neighbours
from vacate.placement.nodes import NodeIndex, NodeSet, union
from vacate.placement.pods import Pod, PodSpec
from vacate.placement.quantities import Amounts
from vacate.placement.replacement import UnplaceableError, replacement_spec
from vacate.placement.snapshot import Snapshot
from vacate.placement.taints import CORDON, HARD_EFFECTS, tolerates
from vacate.placement.volumes import nodes_reaching_volumes

PLAN_KINDS: tuple[type[objects.Object], ...] = (
    objects.Node,
    Pod,
    objects.Namespace,
    objects.PersistentVolumeClaim,
    objects.PersistentVolume,
    objects.RuntimeClass,
)
"""What the snapshot must hold, for the whole cluster."""


@dataclass(frozen=True)
class Fit:
    pod: Pod
    node: str | None = None
    """The least requested node that could take the replacement. The scheduler may prefer another."""
    reason: str = ""
    """Why no node can, in one line."""

    @property
    def fits(self) -> bool:
        return self.node is not None


def plan_replacements(
    snapshot: Snapshot, draining: Sequence[str], leaving: Sequence[Pod], at_a_time: int | None = None
) -> list[Fit]:
    """Evict the snapshot's `leaving` pods in order, and place their replacements off the `draining` nodes.

    With `at_a_time`, the nodes take turns, and each turn starts from the cluster as the snapshot has it.
    """
    for name in draining:
        if name not in snapshot.nodes:
            raise VacateError(f"node {name} does not exist")
    draining = list(dict.fromkeys(draining))
    size = at_a_time or len(draining) or 1
    turn_of = {name: number // size for number, name in enumerate(draining)}
    turns: dict[int, list[Pod]] = {}
    for pod in dict.fromkeys(leaving):
        if snapshot.pods.get(pod.key) is not pod:
            raise VacateError(f"pod {pod.key} is not from this snapshot")
        turns.setdefault(turn_of.get(pod.spec.node_name, 0), []).append(pod)
    scheduler, fits = _Scheduler(snapshot, leaving), dict[Pod, Fit]()
    for turn, pods in turns.items():
        fits |= scheduler.rehearse(draining[turn * size : (turn + 1) * size], pods)
    return [fits[pod] for pod in leaving]


class _Nodes(NodeIndex):
    """The nodes that are being drained have a cordon's taint, which a spread constraint may honour."""

    draining: NodeSet = 0

    def tolerated_by(self, spec: PodSpec, effects: tuple[str, ...] = HARD_EFFECTS) -> NodeSet:
        tainted = 0 if tolerates(spec.tolerations, CORDON) else self.draining
        return super().tolerated_by(spec, effects) & ~tainted


class _Scheduler:
    def __init__(self, snapshot: Snapshot, leaving: Sequence[Pod]) -> None:
        self._snapshot = snapshot
        layout = Layout(snapshot)
        layout.nodes = self._nodes = _Nodes(snapshot.nodes.values())
        self._capacity = layout.capacity
        self._neighbours = Neighbours(layout, leaving)
        self._by_load = sorted(map(self._load, snapshot.nodes))
        self._to_undo: list[tuple[str, Amounts, int]] = []

    def rehearse(self, draining: Collection[str], leaving: Sequence[Pod]) -> dict[Pod, Fit]:
        """Place the replacements, and then put everything back."""
        node_of = self._neighbours.node_of
        homes = {pod: node_of[pod] for pod in leaving if pod in node_of}
        self._nodes.draining = self._nodes.named(draining)
        # They take no pod, so neither their load nor their room is kept up.
        for node in draining:
            self._unlist(node)
        fits = self._move(leaving)
        while self._to_undo:
            self._change(*self._to_undo.pop())
        for node in draining:
            insort(self._by_load, self._load(node))
        for pod in leaving:
            node_of.pop(pod, None)
        node_of |= homes
        return fits

    def _move(self, leaving: Sequence[Pod]) -> dict[Pod, Fit]:
        fits = {}
        for pod in leaving:
            home = self._neighbours.node_of.pop(pod, None)
            if home and not self._nodes.bit[home] & self._nodes.draining:
                self._change_for_now(home, pod_requests(pod.spec), -1)
            fits[pod] = self._place(pod)
        # A Pending replacement is tried again when other pods have moved, such as the one it must sit beside.
        progress = True
        while progress:
            retried = {pod: self._place(pod) for pod, fit in fits.items() if not fit.fits}
            progress = any(fit.fits for fit in retried.values())
            fits |= retried
        return fits

    def _place(self, pod: Pod) -> Fit:
        left = self._nodes.all
        counts: dict[str, int] = {}
        try:
            spec = replacement_spec(pod.spec, self._snapshot)
            for ruled_out in self._filters(pod, spec):
                counts |= {
                    why: (nodes & left).bit_count() for why, nodes in ruled_out.items() if nodes & left
                }
                left &= ~union(ruled_out.values())
        except UnplaceableError as error:
            return Fit(pod, reason=str(error))
        if not left:
            causes = ", ".join(f"{count} {why}" for why, count in counts.items())
            return Fit(pod, None, f"0/{len(self._snapshot.nodes)} nodes are available: {causes}")
        node = next(name for _, name in self._by_load if self._nodes.bit[name] & left)
        self._neighbours.node_of[pod] = node
        self._change_for_now(node, pod_requests(spec), +1)
        return Fit(pod, node)

    def _filters(self, pod: Pod, spec: PodSpec) -> Iterator[dict[str, NodeSet]]:
        """The nodes that each filter rules out, by reason. A node counts for the first filter it fails."""
        nodes, neighbours = self._nodes, self._neighbours
        yield {"node(s) are being drained": nodes.draining}
        yield {"node(s) were unschedulable": 0 if tolerates(spec.tolerations, CORDON) else nodes.cordoned}
        for taint, tainted in nodes.untolerated(spec.tolerations, HARD_EFFECTS).items():
            yield {f"node(s) had untolerated taint {taint}": tainted}
        yield {"node(s) didn't match the pod's node affinity or selector": ~nodes.wanted_by(spec)}
        yield {"node(s) didn't have free host ports": neighbours.ports_taken(pod)}
        yield {
            "node(s) had too many pods"
            if resource == "pods"
            else f"node(s) had insufficient {resource}": short
            for resource, short in self._capacity.lacking(pod_requests(spec)).items()
        }
        reaching = nodes_reaching_volumes(pod, self._snapshot, nodes)
        yield {"node(s) had a volume node affinity conflict": ~reaching}
        yield {"node(s) didn't match topology spread constraints": neighbours.against_spread(pod, spec)}
        yield {"node(s) didn't match pod affinity rules": neighbours.against_affinity(pod)}
        yield {"node(s) didn't match pod anti-affinity rules": neighbours.against_anti_affinity(pod)}
        yield {
            "node(s) didn't satisfy other pods' anti-affinity": neighbours.against_others_anti_affinity(pod)
        }

    def _change_for_now(self, node: str, requests: Amounts, times: int) -> None:
        self._change(node, requests, times)
        self._to_undo.append((node, requests, -times))

    def _change(self, node: str, requests: Amounts, times: int) -> None:
        self._unlist(node)
        self._capacity.change(node, requests, times)
        insort(self._by_load, self._load(node))

    def _unlist(self, node: str) -> None:
        del self._by_load[bisect_left(self._by_load, self._load(node))]

    def _load(self, node: str) -> tuple[tuple[float, int], str]:
        requested, allocatable = self._capacity.requested[node], self._capacity.allocatable[node]
        share = sum(requested.get(name, 0) / (allocatable.get(name) or 1) for name in ("cpu", "memory"))
        return (share, requested.get("pods", 0)), node

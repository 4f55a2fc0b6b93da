"""Where the replacements of a drain's pods would fit, by kube-scheduler's default filters.

Not modelled: preemption, pods that are already Pending, limits on attached volumes, and resource claims.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from vacate.errors import VacateError
from vacate.placement import objects
from vacate.placement.capacity import pod_requests
from vacate.placement.gauge import Gauge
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

_TAINTED = "node(s) had untolerated taint"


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


def in_turns(nodes: Sequence[str], at_a_time: int | None) -> list[list[str]]:
    """The nodes that are drained together, turn by turn. There is always a first turn."""
    distinct = list(dict.fromkeys(nodes))
    size = at_a_time or len(distinct) or 1
    return [distinct[start : start + size] for start in range(0, len(distinct) or 1, size)]


def plan_replacements(
    snapshot: Snapshot, draining: Sequence[str], leaving: Sequence[Pod], at_a_time: int | None = None
) -> list[Fit]:
    """Evict the snapshot's `leaving` pods in order, and place their replacements off the `draining` nodes.

    With `at_a_time`, the nodes take turns, and each turn starts from the cluster as the snapshot has it.
    """
    for name in draining:
        if name not in snapshot.nodes:
            raise VacateError(f"node {name} does not exist")
    turns = in_turns(draining, at_a_time)
    turn_of = {name: turn for turn, names in enumerate(turns) for name in names}
    leaving_in: dict[int, list[Pod]] = {}
    for pod in dict.fromkeys(leaving):
        if snapshot.pods.get(pod.key) is not pod:
            raise VacateError(f"pod {pod.key} is not from this snapshot")
        leaving_in.setdefault(turn_of.get(pod.spec.node_name, 0), []).append(pod)
    scheduler, fits = _Scheduler(snapshot, leaving), dict[Pod, Fit]()
    for turn, pods in leaving_in.items():
        fits |= scheduler.rehearse(turns[turn], pods)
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
        self._nodes = _Nodes(snapshot.nodes.values())
        layout = Layout(snapshot, self._nodes)
        self._capacity = layout.capacity
        self._neighbours = Neighbours(layout, leaving)
        self._whereabouts = self._neighbours.whereabouts
        self._loads = Gauge()
        for node, bit in self._nodes.bit.items():
            self._loads.change(bit, 0, self._load(node))
        self._to_undo: list[tuple[str, Amounts, int]] = []

    def rehearse(self, draining: Collection[str], leaving: Sequence[Pod]) -> dict[Pod, Fit]:
        """Place the replacements, and then put everything back."""
        self._nodes.draining = self._nodes.named(draining)
        homes, fits = {}, {}
        for pod in leaving:
            homes[pod] = home = self._whereabouts.move(pod, None)
            # A node that is being drained takes no pod, so neither its load nor its room is kept up.
            if home and not self._nodes.bit[home] & self._nodes.draining:
                self._change_for_now(home, pod_requests(pod.spec), -1)
            fits[pod] = self._place(pod)
        self._retry(fits)
        while self._to_undo:
            self._change(*self._to_undo.pop())
        for pod, home in homes.items():
            self._whereabouts.move(pod, home)
        return fits

    def _retry(self, fits: dict[Pod, Fit]) -> None:
        # A Pending replacement is tried again when other pods have moved, such as the one it must sit beside.
        progress = True
        while progress:
            retried = {pod: self._place(pod) for pod, fit in fits.items() if not fit.fits}
            progress = any(fit.fits for fit in retried.values())
            fits |= retried

    def _place(self, pod: Pod) -> Fit:
        try:
            spec = replacement_spec(pod.spec, self._snapshot)
            requests = pod_requests(spec)
            filters = list(self._filters(pod, spec, requests))
        except UnplaceableError as error:
            return Fit(pod, reason=str(error))
        left = self._nodes.all ^ union(nodes for found in filters for nodes in found.values() if nodes)
        if not left:
            causes = ", ".join(self._causes(spec, filters))
            return Fit(pod, None, f"0/{len(self._snapshot.nodes)} nodes are available: {causes}")
        _, least_loaded = self._loads.lowest(left)
        node = self._nodes.first(least_loaded)
        self._whereabouts.move(pod, node)
        self._change_for_now(node, requests, +1)
        return Fit(pod, node)

    def _causes(self, spec: PodSpec, filters: list[dict[str, NodeSet]]) -> Iterator[str]:
        """A node counts for the first filter it fails."""
        left = self._nodes.all
        for ruled_out in filters:
            if _TAINTED in ruled_out:
                taints = self._nodes.untolerated(spec.tolerations, HARD_EFFECTS)
                steps = [{f"{_TAINTED} {taint}": nodes} for taint, nodes in taints.items()]
            else:
                steps = [ruled_out]
            for step in steps:
                failed = {why: found for why, nodes in step.items() if (found := nodes & left)}
                yield from (f"{nodes.bit_count()} {why}" for why, nodes in failed.items())
                left ^= union(failed.values())
            if not left:
                return

    def _filters(self, pod: Pod, spec: PodSpec, requests: Amounts) -> Iterator[dict[str, NodeSet]]:
        """The nodes that each filter rules out, by reason."""
        nodes, neighbours = self._nodes, self._neighbours
        yield {"node(s) are being drained": nodes.draining}
        yield {"node(s) were unschedulable": 0 if tolerates(spec.tolerations, CORDON) else nodes.cordoned}
        yield {_TAINTED: nodes.all ^ nodes.tolerated_by(spec)}
        yield {"node(s) didn't match the pod's node affinity or selector": nodes.all ^ nodes.wanted_by(spec)}
        yield {"node(s) didn't have free host ports": neighbours.ports_taken(pod)}
        yield {
            "node(s) had too many pods"
            if resource == "pods"
            else f"node(s) had insufficient {resource}": short
            for resource, short in self._capacity.lacking(requests).items()
        }
        reaching = nodes_reaching_volumes(pod, self._snapshot, nodes)
        yield {"node(s) had a volume node affinity conflict": nodes.all ^ reaching}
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
        before = self._load(node)
        self._capacity.change(node, requests, times)
        self._loads.change(self._nodes.bit[node], before, self._load(node))

    def _load(self, node: str) -> int:
        """Orders the nodes by their requested share of CPU and memory, and then by their number of pods."""
        requested, allocatable = self._capacity.requested[node], self._capacity.allocatable[node]
        share = sum(requested.get(name, 0) / (allocatable.get(name) or 1) for name in ("cpu", "memory"))
        return max(0, int(share * 2**64) * 2**10 + requested.get("pods", 0))

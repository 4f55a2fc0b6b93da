"""What plugins may ask about the cluster during one cycle."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property

from vacate.errors import VacateError
from vacate.placement.capacity import pod_requests
from vacate.placement.layout import Layout
from vacate.placement.nodes import NodeSet, union
from vacate.placement.objects import Node
from vacate.placement.pods import Pod, PodAffinityTerm
from vacate.placement.replacement import UnplaceableError, replacement_spec
from vacate.placement.selectors import Selector
from vacate.placement.snapshot import Snapshot


class Cluster(Layout):
    def __init__(
        self,
        snapshot: Snapshot,
        now: datetime,
        node_selector: Selector,
        query_results: Mapping[str, bytes | VacateError],
    ) -> None:
        super().__init__(snapshot)
        self.now = now
        self.query_results = query_results
        """Prometheus' answer to each query, as the JSON body of `/api/v1/query`, or why there is none."""
        self.ready = self.nodes.named(name for name, node in snapshot.nodes.items() if _is_ready(node))
        self.in_scope = self.ready & self.nodes.selected(node_selector)
        self.pods_by_node: dict[str, list[Pod]] = {
            name: [] for name, bit in self.nodes.bit.items() if bit & self.in_scope
        }
        """The Ready nodes that the policy selects, each with its pods, finished ones included."""
        for pod in snapshot.pods.values():
            if pod.spec.node_name in self.pods_by_node:
                self.pods_by_node[pod.spec.node_name].append(pod)
        self._hosts_of_selected = cache(self._find_hosts_of_selected)

    def age(self, since: datetime | None) -> float:
        """Seconds from then until now. A time that is not recorded lies ahead, so it is never old enough."""
        return (self.now - since).total_seconds() if since else float("-inf")

    def unfinished_on(self, node: str) -> list[Pod]:
        return [pod for pod in self.pods_by_node[node] if not pod.is_finished]

    @cached_property
    def pods_per_owner(self) -> Counter[str]:
        """By the owner's UID."""
        return Counter(
            owner.uid for pod in self.snapshot.pods.values() for owner in pod.metadata.owner_references
        )

    def has_budget(self, pod: Pod) -> bool:
        return pod in self._budgeted or (
            pod.is_finished and any(s.matches(pod.labels) for s in self._budget_selectors[pod.namespace])
        )

    def fits_elsewhere(self, pod: Pod, among: NodeSet) -> bool:
        return bool(self.nodes_fitting(pod) & among & ~self.nodes.bit[pod.spec.node_name])

    def nodes_fitting(self, pod: Pod) -> NodeSet:
        """The nodes that pass `nodeFit`, a subset of the scheduler's filters. No room is reserved."""
        try:
            spec = replacement_spec(pod.spec, self.snapshot)
        except UnplaceableError:
            return 0
        own = self.nodes.bit[spec.node_name]
        found = self.nodes.wanted_by(spec) & self.nodes.tolerated_by(spec) & ~self.nodes.cordoned
        found &= own | ~union(self.capacity.lacking(pod_requests(spec)).values())
        for term in spec.affinity.pod_anti_affinity.required:
            hosts, hosts_of_several = self._hosts_of_selected(pod.namespace, term)
            if pod in self.peers.selected_by_term(pod.namespace, term):
                hosts = hosts & ~own | hosts_of_several
            found &= ~(hosts & self.nodes.with_label(term.topology_key))
        return found

    def _find_hosts_of_selected(self, namespace: str, term: PodAffinityTerm) -> tuple[NodeSet, NodeSet]:
        counts = Counter(pod.spec.node_name for pod in self.peers.selected_by_term(namespace, term))
        return self.nodes.named(counts), self.nodes.named(node for node, count in counts.items() if count > 1)

    @cached_property
    def _budget_selectors(self) -> Mapping[str, Sequence[Selector]]:
        selectors = defaultdict(list)
        for budget in self.snapshot.budgets.values():
            if budget.spec.selector is not None:
                selectors[budget.namespace].append(budget.spec.selector.selector)
        return selectors

    @cached_property
    def _budgeted(self) -> set[Pod]:
        return {
            pod
            for namespace, selectors in self._budget_selectors.items()
            for selector in selectors
            for pod in self.peers.selected(namespace, selector)
        }


def _is_ready(node: Node) -> bool:
    return all(
        condition.status == "True" for condition in node.status.conditions if condition.type == "Ready"
    )

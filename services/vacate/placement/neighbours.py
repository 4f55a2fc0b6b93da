"""The rules that depend on where other pods are: host ports, pod affinity and topology spread."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from vacate.placement.layout import Layout
from vacate.placement.nodes import NodeIndex, NodeSet, union
from vacate.placement.peers import PodIndex, spread_selector
from vacate.placement.pods import Pod, PodAffinityTerm, PodSpec, Port, SpreadConstraint

_ANY_ADDRESS = {"", "0.0.0.0"}


def nodes_counted_for_spread(constraint: SpreadConstraint, spec: PodSpec, nodes: NodeIndex) -> NodeSet:
    """The nodes that have the topology key and pass the constraint's node inclusion policies."""
    counted = nodes.with_label(constraint.topology_key)
    if constraint.node_affinity_policy == "Honor":
        counted &= nodes.wanted_by(spec)
    if constraint.node_taints_policy == "Honor":
        counted &= nodes.tolerated_by(spec)
    return counted


class Neighbours:
    """Each rule returns the nodes that it rules out for a pod that has been taken out of `node_of`.

    A replacement has its predecessor's labels, terms and ports, so one Pod stands for both.
    """

    def __init__(self, layout: Layout, leaving: Iterable[Pod]) -> None:
        self._nodes = layout.nodes
        # A finished pod is in nobody's way, but its replacement will be.
        pods = dict.fromkeys([*layout.active, *leaving])
        self._peers = PodIndex(pods, layout.snapshot.namespaces)
        self.node_of = {pod: pod.spec.node_name for pod in layout.active}
        self._port_users: defaultdict[tuple[int, str], list[tuple[str, Pod]]] = defaultdict(list)
        term_holders: defaultdict[tuple[str, PodAffinityTerm], list[Pod]] = defaultdict(list)
        for pod in pods:
            for port in _host_ports(pod.spec):
                self._port_users[port.host_port, port.protocol].append((port.host_ip, pod))
            for term in pod.spec.affinity.pod_anti_affinity.required:
                term_holders[pod.namespace, term].append(pod)
        self._shunned_by: defaultdict[Pod, list[tuple[str, list[Pod]]]] = defaultdict(list)
        for (namespace, term), holders in term_holders.items():
            for pod in self._peers.selected_by_term(namespace, term):
                self._shunned_by[pod].append((term.topology_key, holders))

    def ports_taken(self, pod: Pod) -> NodeSet:
        users = (
            user
            for port in _host_ports(pod.spec)
            for address, user in self._port_users[port.host_port, port.protocol]
            if address == port.host_ip or _ANY_ADDRESS & {address, port.host_ip}
        )
        return self._nodes.named(self._hosts(users))

    def against_affinity(self, pod: Pod) -> NodeSet:
        terms = pod.spec.affinity.pod_affinity.required
        if not terms:
            return 0
        # The scheduler counts only a pod that meets every term.
        partners = frozenset.intersection(
            *(self._peers.selected_by_term(pod.namespace, term) for term in terms)
        )
        hosts = self._hosts(partners)
        near = [self._nodes.domains_of(term.topology_key, hosts) for term in terms]
        if pod in partners and not any(near):  # the first of a group that sticks together may go anywhere
            near = [self._nodes.with_label(term.topology_key) for term in terms]
        return union(self._nodes.all & ~nodes for nodes in near)

    def against_anti_affinity(self, pod: Pod) -> NodeSet:
        return union(
            self._near(term.topology_key, self._peers.selected_by_term(pod.namespace, term))
            for term in pod.spec.affinity.pod_anti_affinity.required
        )

    def against_others_anti_affinity(self, pod: Pod) -> NodeSet:
        return union(self._near(key, holders) for key, holders in self._shunned_by.get(pod, ()))

    def against_spread(self, pod: Pod, spec: PodSpec) -> NodeSet:
        constraints = [c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]
        unlabelled = union(self._nodes.all & ~self._nodes.with_label(c.topology_key) for c in constraints)
        return unlabelled | union(
            self._too_full(
                pod, constraint, nodes_counted_for_spread(constraint, spec, self._nodes) & ~unlabelled
            )
            for constraint in constraints
        )

    def _too_full(self, pod: Pod, constraint: SpreadConstraint, counted: NodeSet) -> NodeSet:
        selector, key = spread_selector(pod, constraint), constraint.topology_key
        if selector is None or selector.is_empty:  # the scheduler counts no pod for an empty selector either
            return 0
        sizes = Counter(
            self._nodes.by_name[node].labels[key]
            for peer in self._peers.selected(pod.namespace, selector)
            if (node := self.node_of.get(peer))
            and self._nodes.bit[node] & counted
            and not (peer.is_terminating and node == peer.spec.node_name)
        )
        domains = self._nodes.count_domains(key, counted)
        smallest = min(sizes.values(), default=0) if len(sizes) == domains >= constraint.min_domains else 0
        largest_allowed = smallest + constraint.max_skew - selector.matches(pod.labels)
        return union(
            self._nodes.domain(key, value) for value, size in sizes.items() if size > largest_allowed
        )

    def _hosts(self, pods: Iterable[Pod]) -> set[str]:
        return {self.node_of[pod] for pod in pods if pod in self.node_of}

    def _near(self, key: str, pods: Iterable[Pod]) -> NodeSet:
        return self._nodes.domains_of(key, self._hosts(pods))


def _host_ports(spec: PodSpec) -> list[Port]:
    running = [*spec.containers, *(container for container in spec.init_containers if container.is_sidecar)]
    return [port for container in running for port in container.ports if port.host_port]

"""The rules that depend on where other pods are: host ports, pod affinity and topology spread."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from vacate.placement.layout import Layout
from vacate.placement.nodes import NodeIndex, NodeSet, union
from vacate.placement.peers import PodIndex, home_of, spread_selector
from vacate.placement.pods import Pod, PodAffinityTerm, PodSpec, Port, SpreadConstraint
from vacate.placement.selectors import Selector
from vacate.placement.tallies import DomainTally, SpreadTally, Tally, Whereabouts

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
    """Each rule returns the nodes that it rules out for a pod that `whereabouts` has on no node.

    A replacement has its predecessor's labels, terms and ports, so one Pod stands for both.
    """

    def __init__(self, layout: Layout, leaving: Iterable[Pod]) -> None:
        self._nodes = layout.nodes
        # A finished pod is in nobody's way, but its replacement will be.
        pods = dict.fromkeys([*layout.active, *leaving])
        self._peers = PodIndex(pods, layout.snapshot.namespaces)
        self.whereabouts = Whereabouts(layout.active)
        self._port_users: defaultdict[tuple[int, str], list[tuple[str, Pod]]] = defaultdict(list)
        self._holders: defaultdict[tuple[str, PodAffinityTerm], list[Pod]] = defaultdict(list)
        for pod in pods:
            for port in _host_ports(pod.spec):
                self._port_users[port.host_port, port.protocol].append((port.host_ip, pod))
            for term in pod.spec.affinity.pod_anti_affinity.required:
                self._holders[home_of(pod, term), term].append(pod)
        self._shunned_by: defaultdict[Pod, list[tuple[str, PodAffinityTerm]]] = defaultdict(list)
        for shun in self._holders:
            for pod in self._peers.selected_by_term(*shun):
                self._shunned_by[pod].append(shun)
        # A group is counted when a rule first asks about it, and followed from then on.
        self._using = cache(self._follow_port_users)
        self._meeting = cache(self._follow_partners)
        self._shunning = cache(self._follow_holders)
        self._spreading = cache(self._follow_spread)

    def ports_taken(self, pod: Pod) -> NodeSet:
        return union(self._using(port).hosts for port in _host_ports(pod.spec))

    def against_affinity(self, pod: Pod) -> NodeSet:
        terms = pod.spec.affinity.pod_affinity.required
        if not terms:
            return 0
        home = home_of(pod, *terms)
        # The scheduler counts only a pod that meets every term.
        near = [self._meeting(home, terms, term.topology_key).holding(1) for term in terms]
        if not any(near) and all(pod in self._peers.selected_by_term(home, term) for term in terms):
            # The first of a group that sticks together may go anywhere.
            near = [self._nodes.with_label(term.topology_key) for term in terms]
        return union(self._nodes.all & ~nodes for nodes in near)

    def against_anti_affinity(self, pod: Pod) -> NodeSet:
        return union(
            self._meeting(home_of(pod, term), (term,), term.topology_key).holding(1)
            for term in pod.spec.affinity.pod_anti_affinity.required
        )

    def against_others_anti_affinity(self, pod: Pod) -> NodeSet:
        return union(self._shunning(*shun).holding(1) for shun in self._shunned_by.get(pod, ()))

    def against_spread(self, pod: Pod, spec: PodSpec) -> NodeSet:
        constraints = [c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]
        unlabelled = union(self._nodes.all & ~self._nodes.with_label(c.topology_key) for c in constraints)
        return unlabelled | union(self._too_full(pod, spec, c, unlabelled) for c in constraints)

    def _too_full(
        self, pod: Pod, spec: PodSpec, constraint: SpreadConstraint, unlabelled: NodeSet
    ) -> NodeSet:
        selector, key = spread_selector(pod, constraint), constraint.topology_key
        if selector is None or selector.is_empty:  # the scheduler counts no pod for an empty selector either
            return 0
        counted = nodes_counted_for_spread(constraint, spec, self._nodes) & ~unlabelled
        tally = self._spreading(pod.namespace, selector, key, self._nodes.wanted_by(spec))
        tally.count_only(counted)
        enough_domains = counted and self._nodes.has_domains(key, counted, constraint.min_domains)
        smallest = tally.sizes.lowest(counted)[0] if enough_domains else 0
        largest_allowed = smallest + constraint.max_skew - selector.matches(pod.labels)
        return tally.holding(max(largest_allowed, 0) + 1)

    def _follow_port_users(self, port: Port) -> Tally:
        users = (
            user
            for address, user in self._port_users[port.host_port, port.protocol]
            if address == port.host_ip or _ANY_ADDRESS & {address, port.host_ip}
        )
        return self.whereabouts.follow(users, Tally(self._nodes))

    def _follow_partners(self, namespace: str, terms: tuple[PodAffinityTerm, ...], key: str) -> DomainTally:
        partners = frozenset.intersection(*(self._peers.selected_by_term(namespace, term) for term in terms))
        return self.whereabouts.follow(partners, DomainTally(self._nodes, key))

    def _follow_holders(self, namespace: str, term: PodAffinityTerm) -> DomainTally:
        holders = self._holders[namespace, term]
        return self.whereabouts.follow(holders, DomainTally(self._nodes, term.topology_key))

    def _follow_spread(self, namespace: str, selector: Selector, key: str, _wanted: NodeSet) -> SpreadTally:
        """Pods that want other nodes get another tally, or they would keep undoing each other's count."""
        peers = self._peers.selected(namespace, selector)
        return self.whereabouts.follow(peers, SpreadTally(self._nodes, key))


def _host_ports(spec: PodSpec) -> list[Port]:
    running = [*spec.containers, *(container for container in spec.init_containers if container.is_sidecar)]
    return [port for container in running for port in container.ports if port.host_port]

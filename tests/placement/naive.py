"""The placement with no index and no cache: every rule looks at every node and every pod, each time.

It knows what test_naive_agreement.py generates: plain requests, selectors and tolerations.
"""

from collections import Counter

from vacate.placement.capacity import pod_requests
from vacate.placement.quantities import amounts
from vacate.placement.taints import CORDON, tolerates


def naive_turn(cluster, draining, leaving):
    """For each pod, the node of its replacement, or else the number of nodes that fail for each cause."""
    turn, results = _Turn(cluster, draining), {}
    for pod in leaving:
        turn.node_of.pop(pod, None)
        results[pod] = turn.place(pod)
    while True:
        pending = [pod for pod in leaving if pod not in turn.node_of]
        results |= {pod: turn.place(pod) for pod in pending}
        if not any(pod in turn.node_of for pod in pending):
            return results


def _selects(rule, holder, pod):
    namespaces = getattr(rule, "namespaces", ()) or [holder.namespace]
    everywhere = getattr(rule, "namespace_selector", None) is not None
    return (everywhere or pod.namespace in namespaces) and rule.label_selector.selector.matches(pod.labels)


def _ports(pod):
    return [port for container in pod.spec.containers for port in container.ports]


def _wants(pod, node):
    return pod.spec.node_selector.items() <= node.labels.items()


class _Turn:
    def __init__(self, cluster, draining):
        self.nodes, self.draining = list(cluster.nodes.values()), draining
        self.node_of = {
            p: cluster.nodes[p.spec.node_name] for p in cluster.pods.values() if not p.is_finished
        }

    def place(self, pod):
        causes = {node.name: next(filter(None, self.causes(pod, node)), []) for node in self.nodes}
        if able := [node for node in self.nodes if not causes[node.name]]:
            self.node_of[pod] = min(able, key=self.load)
            return self.node_of[pod].name
        return Counter(cause for found in causes.values() for cause in found)

    def on(self, node):
        return [pod for pod, host in self.node_of.items() if host is node]

    def beside(self, node, key):
        return [p for p, host in self.node_of.items() if host.labels.get(key, 1) == node.labels.get(key, 2)]

    def requested(self, node):
        return sum((Counter(pod_requests(pod.spec)) for pod in self.on(node)), Counter())

    def load(self, node):
        used, room = self.requested(node), amounts(node.status.allocatable)
        return used["cpu"] / room["cpu"] + used["memory"] / room["memory"], used["pods"], node.name

    def causes(self, pod, node):
        """A list for each filter, empty if the node passes it."""
        spec = pod.spec
        yield ["are being drained"] * (node.name in self.draining)
        yield ["were unschedulable"] * (node.spec.unschedulable and not tolerates(spec.tolerations, CORDON))
        yield [f"had untolerated taint {t}" for t in node.spec.taints if not tolerates(spec.tolerations, t)]
        yield ["didn't match the pod's node affinity or selector"] * (not _wants(pod, node))
        yield ["didn't have free host ports"] * any(
            mine.host_port == theirs.host_port and len({mine.host_ip, theirs.host_ip} - {""}) < 2
            for other in self.on(node)
            for theirs in _ports(other)
            for mine in _ports(pod)
        )
        used, room = self.requested(node), amounts(node.status.allocatable)
        yield [
            "had too many pods" if resource == "pods" else f"had insufficient {resource}"
            for resource, need in pod_requests(spec).items()
            if need and used[resource] + need > room.get(resource, 0)
        ]
        yield ["didn't match topology spread constraints"] * any(
            self.skews(pod, node, constraint) for constraint in spec.topology_spread_constraints
        )
        yield ["didn't match pod affinity rules"] * self.lacks_partner(pod, node)
        yield ["didn't match pod anti-affinity rules"] * any(
            _selects(term, pod, other)
            for term in spec.affinity.pod_anti_affinity.required
            for other in self.beside(node, term.topology_key)
        )
        yield ["didn't satisfy other pods' anti-affinity"] * any(
            _selects(term, other, pod) and other in self.beside(node, term.topology_key)
            for other in self.node_of
            for term in other.spec.affinity.pod_anti_affinity.required
        )

    def lacks_partner(self, pod, node):
        terms = pod.spec.affinity.pod_affinity.required
        keys = {term.topology_key for term in terms}
        partners = {
            other for other in [pod, *self.node_of] if all(_selects(term, pod, other) for term in terms)
        }
        if pod in partners and not any(keys & self.node_of[p].labels.keys() for p in partners - {pod}):
            return not keys <= node.labels.keys()
        return not all(partners.intersection(self.beside(node, key)) for key in keys)

    def skews(self, pod, node, constraint):
        keys, key = {c.topology_key for c in pod.spec.topology_spread_constraints}, constraint.topology_key
        if not keys <= node.labels.keys():
            return True
        sizes = Counter()
        for host in self.nodes:
            taints = [*host.spec.taints, *[CORDON] * (host.name in self.draining)]
            tolerated = all(tolerates(pod.spec.tolerations, taint) for taint in taints)
            if (
                keys <= host.labels.keys()
                and (constraint.node_affinity_policy == "Ignore" or _wants(pod, host))
                and (constraint.node_taints_policy == "Ignore" or tolerated)
            ):
                sizes[host.labels[key]] += sum(
                    _selects(constraint, pod, other)
                    and not (other.is_terminating and other.spec.node_name == host.name)
                    for other in self.on(host)
                )
        smallest = min(sizes.values()) if len(sizes) >= constraint.min_domains else 0
        return sizes[node.labels[key]] + _selects(constraint, pod, pod) - smallest > constraint.max_skew

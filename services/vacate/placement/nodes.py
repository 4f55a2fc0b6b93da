"""An index that answers "which nodes?" for labels, node affinity and taints without visiting each node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import or_

from vacate.placement.objects import Node, NodeSelector, NodeSelectorTerm, Taint, Toleration
from vacate.placement.pods import PodSpec
from vacate.placement.selectors import Requirement, Selector
from vacate.placement.taints import HARD_EFFECTS, tolerates

NodeSet = int
"""One bit for each node of a NodeIndex. Intersecting thousands of nodes is then a single `&`."""


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


class NodeIndex:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.by_name = {node.name: node for node in nodes}
        self.bit = {name: 1 << position for position, name in enumerate(self.by_name)}
        self._names = list(self.by_name)
        self.all: NodeSet = (1 << len(self.bit)) - 1
        self.cordoned = self.named(name for name, node in self.by_name.items() if node.spec.unschedulable)
        self._labelled: defaultdict[str, dict[str, NodeSet]] = defaultdict(lambda: defaultdict(int))
        self._tainted: defaultdict[Taint, NodeSet] = defaultdict(int)
        for name, node in self.by_name.items():
            for key, value in node.labels.items():
                self._labelled[key][value] |= self.bit[name]
            for taint in node.spec.taints:
                self._tainted[taint] |= self.bit[name]
        # Pods of one template ask the same questions. These caches end with the index.
        self.with_label = cache(self._with_label)
        self.count_domains = cache(self._count_domains)
        self.untolerated = cache(self._untolerated)
        self._tolerated = cache(self._find_tolerated)
        self._meeting = cache(self._find_meeting)

    def named(self, names: Iterable[str]) -> NodeSet:
        return union(self.bit.get(name, 0) for name in names)

    def first(self, nodes: NodeSet) -> str:
        return self._names[(nodes ^ (nodes - 1)).bit_length() - 1]

    def names(self, nodes: NodeSet) -> Iterator[str]:
        while nodes:
            yield (name := self.first(nodes))
            nodes ^= self.bit[name]

    def label(self, node: str, key: str) -> str | None:
        return self.by_name[node].metadata.labels.get(key)

    def domain(self, key: str, value: str) -> NodeSet:
        """The nodes on which a label has this value."""
        return self._labelled[key].get(value, 0)

    def has_domains(self, key: str, among: NodeSet, count: int) -> bool:
        """Whether a label has so many values among nodes that all have it. It counts no further."""
        while among and count > 0:
            among &= ~self.domain(key, self.by_name[self.first(among)].labels[key])
            count -= 1
        return count <= 0

    def selected(self, selector: Selector) -> NodeSet:
        return self._meeting_all(selector.requirements)

    def matching_term(self, term: NodeSelectorTerm) -> NodeSet:
        if not term.match_expressions and not term.match_fields:
            return 0
        found = self._meeting_all(expression.requirement for expression in term.match_expressions)
        for field in term.match_fields:  # metadata.name is the only field that the API accepts
            named = self.named(field.values)
            found &= named if field.operator == "In" else ~named
        return found

    def matching(self, selector: NodeSelector | None) -> NodeSet:
        if selector is None:
            return self.all
        return union(map(self.matching_term, selector.node_selector_terms or ()))

    def wanted_by(self, spec: PodSpec) -> NodeSet:
        """The nodes that meet a pod's node selector and required node affinity."""
        found = self.matching(spec.affinity.node_affinity.required)
        for key, value in spec.node_selector.items():
            found &= self.domain(key, value)
        return found

    def tolerated_by(self, spec: PodSpec, effects: tuple[str, ...] = HARD_EFFECTS) -> NodeSet:
        return self._tolerated(spec.tolerations, effects)

    def _with_label(self, key: str) -> NodeSet:
        return union(self._labelled[key].values())

    def _count_domains(self, key: str, among: NodeSet) -> int:
        return sum(1 for nodes in self._labelled[key].values() if nodes & among)

    def _find_tolerated(self, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]) -> NodeSet:
        return self.all & ~union(self.untolerated(tolerations, effects).values())

    def _untolerated(
        self, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]
    ) -> dict[Taint, NodeSet]:
        return {
            taint: nodes
            for taint, nodes in self._tainted.items()
            if taint.effect in effects and not tolerates(tolerations, taint)
        }

    def _meeting_all(self, requirements: Iterable[Requirement]) -> NodeSet:
        found = self.all
        for requirement in requirements:
            found &= self._meeting(requirement)
        return found

    def _find_meeting(self, requirement: Requirement) -> NodeSet:
        key = requirement.key
        # The values that a requirement does not list all get one answer, unless it compares numbers.
        listed = self._labelled[key] if requirement.operator in ("Gt", "Lt") else requirement.values
        found = union(self.domain(key, value) for value in listed if requirement.matches({key: value}))
        if requirement.operator in ("NotIn", "Exists"):
            found |= self.with_label(key) & ~union(self.domain(key, value) for value in listed)
        if requirement.matches({}):
            found |= self.all & ~self.with_label(key)
        return found

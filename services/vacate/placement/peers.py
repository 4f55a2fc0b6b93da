"""An index of the pods that affinity terms and spread constraints select."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from vacate.placement.objects import LabelSelector, Namespace
from vacate.placement.pods import Pod, PodAffinityTerm, SpreadConstraint
from vacate.placement.selectors import Requirement, Selector


def spread_selector(pod: Pod, constraint: SpreadConstraint) -> Selector | None:
    """The constraint's selector narrowed by its `matchLabelKeys`. None selects nothing."""
    if constraint.label_selector is None:
        return None
    selector = constraint.label_selector.selector
    own = [
        Requirement(key, "In", (pod.labels[key],)) for key in constraint.match_label_keys if key in pod.labels
    ]
    return Selector.of([*selector.requirements, *own]) if own else selector


def home_of(pod: Pod, *terms: PodAffinityTerm) -> str:
    """The pod's namespace, or "" if no term depends on it: pods of all namespaces then share the answers."""
    implied = any(not term.namespaces and term.namespace_selector is None for term in terms)
    return pod.namespace if implied else ""


class PodIndex:
    def __init__(self, pods: Iterable[Pod], namespaces: Mapping[str, Namespace]) -> None:
        self._all = list(pods)
        self._in_namespace: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in self._all:
            self._in_namespace[pod.namespace].append(pod)
        self._namespace_labels = {
            name: namespaces[name].labels if name in namespaces else {"kubernetes.io/metadata.name": name}
            for name in self._in_namespace
        }
        # Pods of one template ask the same questions. These caches end with the index.
        self.selected = cache(self._selected)
        self.selected_by_term = cache(self._selected_by_term)
        self._by_value = cache(self._group_by_value)
        self._namespaces_matching = cache(self._find_namespaces)

    def _within(self, namespace: str | None) -> list[Pod]:
        """None stands for every namespace."""
        return self._all if namespace is None else self._in_namespace.get(namespace, [])

    def _selected(self, namespace: str | None, selector: Selector) -> Sequence[Pod]:
        candidates = self._within(namespace)
        for requirement in selector.requirements:
            if requirement.operator == "In":
                by_value = self._by_value(namespace, requirement.key)
                groups = [by_value.get(value, []) for value in sorted(set(requirement.values))]
                if sum(map(len, groups)) < len(candidates):
                    candidates = [pod for group in groups for pod in group]
        return [pod for pod in candidates if selector.matches(pod.labels)]

    def _selected_by_term(self, own_namespace: str, term: PodAffinityTerm) -> frozenset[Pod]:
        """The pods that a term selects when a pod of `own_namespace` carries it."""
        if term.label_selector is None:
            return frozenset()
        selector = term.label_selector.selector
        if term.namespace_selector is not None and term.namespace_selector.selector.is_empty:
            return frozenset(self.selected(None, selector))
        namespaces = set(term.namespaces)
        if term.namespace_selector is not None:
            namespaces.update(self._namespaces_matching(term.namespace_selector))
        elif not namespaces:
            namespaces.add(own_namespace)
        return frozenset(pod for namespace in namespaces for pod in self.selected(namespace, selector))

    def _group_by_value(self, namespace: str | None, key: str) -> dict[str | None, list[Pod]]:
        groups = defaultdict(list)
        for pod in self._within(namespace):
            groups[pod.labels.get(key)].append(pod)
        return groups

    def _find_namespaces(self, source: LabelSelector) -> list[str]:
        return [name for name, labels in self._namespace_labels.items() if source.selector.matches(labels)]

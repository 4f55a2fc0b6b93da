"""Finds the PodDisruptionBudgets over a pod without trying each one of its namespace."""

from collections import Counter

from vacate.kube.records import BudgetRecord, PodRecord
from vacate.reconciler.index import Index

Words = tuple[str, ...]


class BudgetIndex:
    """Budgets are filed under the labels that they require exactly. Most require the same few keys."""

    def __init__(self) -> None:
        self._keys_in: dict[str, Counter[Words]] = {}
        self._filed: Index[tuple[str, Words, tuple[str | None, ...]], BudgetRecord] = Index()

    def update(self, old: BudgetRecord | None, new: BudgetRecord | None) -> None:
        if old:
            keys, values = _required(old)
            self._filed.remove((old.namespace, keys, values), old.name)
            self._keys_in[old.namespace] -= Counter([keys])
            if not self._keys_in[old.namespace]:
                del self._keys_in[old.namespace]
        if new:
            keys, values = _required(new)
            self._filed.put((new.namespace, keys, values), new.name, new)
            self._keys_in.setdefault(new.namespace, Counter())[keys] += 1

    def over(self, pod: PodRecord) -> list[BudgetRecord]:
        return [
            budget
            for keys in self._keys_in.get(pod.namespace, ())
            for budget in self._filed[pod.namespace, keys, tuple(map(pod.labels.get, keys))]
            if budget.selector is not None and budget.selector.matches(pod.labels)
        ]


def _required(budget: BudgetRecord) -> tuple[Words, Words]:
    requirements = budget.selector.requirements if budget.selector else ()
    exact = {r.key: r.values[0] for r in requirements if r.operator == "In" and len(r.values) == 1}
    return tuple(exact), tuple(exact.values())

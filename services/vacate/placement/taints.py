"""Taints and tolerations."""

from collections.abc import Iterable

from vacate.placement.objects import Taint, Toleration
from vacate.placement.selectors import Requirement

HARD_EFFECTS = ("NoSchedule", "NoExecute")
ALL_EFFECTS = (*HARD_EFFECTS, "PreferNoSchedule")
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(_covers(toleration, taint) for toleration in tolerations)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        comparison = Requirement(taint.key, toleration.operator, (toleration.value,))
        return comparison.matches({taint.key: taint.value})
    return toleration.operator == "Exists" or toleration.value == taint.value

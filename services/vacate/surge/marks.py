"""How a surge is written on the objects that it changes. There is no other record of it.

The marks are labels. A Deployment's annotations are copied to its ReplicaSets, and a rollback would bring an
old mark back.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from vacate.kube.records import Metadata
from vacate.surge.objects import Autoscaler, Pod, Workload

MANAGER = "vacate-surge"
SURGE = "vacate.dev/surge"
HOLD = "surge.vacate.dev/"
# On a pod that is to go in the scale-down. Its value is the deletion cost that the pod had.
SPARE = "vacate.dev/surge-spare"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_LOWEST_COST = str(-(2**31))

_SURGE = re.compile(r"(\d+)-to-(\d+)\.after-(\d+)")
_HOLD = re.compile(r"(\d+)\.([0-9a-f]+)\.(.+)")
_BOUNDS = re.compile(r"(\d+)\.(\d+)-to-(\d+)\.(\d+)")

Patch = dict[str, Any]


class Hold(NamedTuple):
    """An eviction that has one of the extra replicas. Replacements go to the lowest `place` first."""

    place: int
    installation: str
    pod_uid: str


@dataclass(frozen=True)
class Surge:
    base: int
    replicas: int
    # Pods that were created after this second are new.
    after: int
    # By eviction.
    holds: dict[str, Hold]

    def labels(self) -> dict[str, str]:
        holds = {HOLD + eviction: ".".join(map(str, hold)) for eviction, hold in self.holds.items()}
        return {SURGE: f"{self.base}-to-{self.replicas}.after-{self.after}"} | holds


def is_marked(deployment: Workload) -> bool:
    return SURGE in deployment.metadata.labels


def read_surge(deployment: Workload) -> Surge | None:
    """None also if someone else has set the replica count since: it is theirs now."""
    metadata = deployment.metadata
    found = _SURGE.fullmatch(metadata.labels.get(SURGE, ""))
    # The count alone would not show a change that was changed back, or one to the very same number.
    managers = {
        entry.get("manager")
        for entry in metadata.managed_fields
        if "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    if found is None or int(found[2]) != deployment.spec.replicas or managers - {MANAGER}:
        return None
    holds = {
        key.removeprefix(HOLD): Hold(int(hold[1]), hold[2], hold[3])
        for key, value in metadata.labels.items()
        if key.startswith(HOLD) and (hold := _HOLD.fullmatch(value))
    }
    return Surge(int(found[1]), int(found[2]), int(found[3]), holds)


def _guarded(metadata: Metadata, **changes: Any) -> Patch:
    """The server refuses it if the object has changed since it was read."""
    return {"metadata": {"resourceVersion": metadata.resource_version, **changes}}


def deployment_patch(deployment: Workload, surge: Surge | None) -> Patch:
    old = dict.fromkeys(key for key in deployment.metadata.labels if key == SURGE or key.startswith(HOLD))
    if surge is None:
        return _guarded(deployment.metadata, labels=old)
    return _guarded(deployment.metadata, labels=old | surge.labels()) | {"spec": {"replicas": surge.replicas}}


def autoscaler_patch(autoscaler: Autoscaler, floor: int) -> Patch | None:
    """Raise its owner's bounds to `floor`, or with 0 give them back. None if there is nothing to change."""
    now = low, high = autoscaler.spec.min_replicas, autoscaler.spec.max_replicas
    label = autoscaler.metadata.labels.get(SURGE)
    if found := _BOUNDS.fullmatch(label or ""):
        # A bound that is not as we left it is its owner's new choice.
        low = int(found[1]) if low == int(found[3]) else low
        high = max(low, int(found[2])) if high == int(found[4]) else high
    wanted = max(low, floor), max(high, floor)
    mark = None if wanted == (low, high) else f"{low}.{high}-to-{wanted[0]}.{wanted[1]}"
    if (wanted, mark) == (now, label):
        return None
    bounds = {"minReplicas": wanted[0], "maxReplicas": wanted[1]}
    return _guarded(autoscaler.metadata, labels={SURGE: mark}) | {"spec": bounds}


def is_spare(pod: Pod) -> bool:
    return SPARE in pod.metadata.annotations


def spare_patch(pod: Pod, spare: bool) -> Patch:
    annotations = pod.metadata.annotations
    cost = annotations.get(DELETION_COST)
    if spare:
        return _guarded(pod.metadata, annotations={SPARE: cost or "", DELETION_COST: _LOWEST_COST})
    cost = annotations[SPARE] or None if cost == _LOWEST_COST else cost
    return _guarded(pod.metadata, annotations={SPARE: None, DELETION_COST: cost})

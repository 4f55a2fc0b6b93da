"""The pods that a live cycle passes over, because vacate would not evict them.

A request for one would wait for good and use up the policy's limits, and every cycle would choose it first.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from vacate.placement.durations import parse_duration
from vacate.placement.pods import Pod
from vacate.placement.snapshot import Snapshot

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DRAIN = "cluster.x-k8s.io/drain"


def find_spared(snapshot: Snapshot, now: datetime, failures: Mapping[str, str]) -> dict[str, str]:
    """Why each is passed over, by UID. `failures` has the message of each recent failed request."""
    spared = {uid: f"its last request failed: {message}" for uid, message in failures.items()}
    for pod in snapshot.pods.values():
        if pod.is_terminating:
            spared[pod.metadata.uid] = "it is already terminating"
        elif not pod.is_finished and (why := _protection(pod, snapshot, now)):
            spared[pod.metadata.uid] = why
    return spared


def _protection(pod: Pod, snapshot: Snapshot, now: datetime) -> str | None:
    annotations, node = pod.metadata.annotations, snapshot.nodes.get(pod.spec.node_name)
    if _DO_NOT_DISRUPT in annotations and _holds(annotations[_DO_NOT_DISRUPT], pod.status.start_time, now):
        return f"it opts out by {_DO_NOT_DISRUPT}"
    if node and node.metadata.annotations.get(_DO_NOT_DISRUPT) == "true":
        return f"its node opts out by {_DO_NOT_DISRUPT}"
    if annotations.get(_SAFE_TO_EVICT) in ("false", "on-completion"):
        return f"it opts out by {_SAFE_TO_EVICT}"
    if pod.labels.get(_DRAIN) in ("skip", "wait-completed"):
        return f"it opts out by {_DRAIN}"
    if (name := pod.spec.runtime_class_name) and name not in snapshot.runtime_classes:
        return f"its RuntimeClass {name} is gone, so a replacement would be refused"
    return None


def _holds(do_not_disrupt: str, started: datetime | None, now: datetime) -> bool:
    with suppress(ValueError):
        return parse_duration(do_not_disrupt) > (max(0, (now - started).total_seconds()) if started else 0)
    return do_not_disrupt == "true"

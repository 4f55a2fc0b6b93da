"""The pods that a live cycle passes over, because vacate would not evict them.

A request for one would wait for good and use up the policy's limits, and every cycle would choose it first.
"""

from collections.abc import Mapping
from datetime import datetime
from itertools import chain

from vacate.domain import opt_outs
from vacate.placement.pods import Pod
from vacate.placement.snapshot import Snapshot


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
    node = snapshot.nodes.get(pod.spec.node_name)
    holds = chain(
        opt_outs.of_pod(pod.key, pod.labels, pod.metadata.annotations, pod.status.start_time, now),
        opt_outs.of_node(node.name, node.metadata.annotations) if node else (),
    )
    if hold := next(holds, None):
        return f"{hold.object} opts out: {hold.detail}"
    if (name := pod.spec.runtime_class_name) and name not in snapshot.runtime_classes:
        return f"its RuntimeClass {name} is gone, so a replacement would be refused"
    return None

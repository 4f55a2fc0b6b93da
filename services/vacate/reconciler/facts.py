"""A pod as the domain knows it: where it is, who responds for it, and what protects it."""

from collections.abc import Iterator
from datetime import datetime

from vacate.domain import opt_outs
from vacate.domain.model import Request
from vacate.domain.policy import Mode, selects
from vacate.domain.rules import MAX_RESPONDERS
from vacate.domain.values import Blocker, Pod, Responder
from vacate.kube.records import NodeRecord, PodRecord
from vacate.messages.fields import check_participant
from vacate.reconciler.seen import Seen

RESPONDERS = "vacate.dev/responders"
# Keeps a pod's facts well inside one Kafka message.
_MAX_LABELS = 500


def is_drained(pod: PodRecord, request: Request) -> bool:
    assert request.target and request.target.nodes
    skipped = pod.labels.get(opt_outs.DRAIN) == "skip" and "OptOut" not in request.terms.override
    left = skipped or pod.pinned is not None or (pod.finished and not request.terms.remove_finished)
    return not left and selects(request.target.nodes.pod_selector, pod.labels)


def describe(seen: Seen, pod: PodRecord, now: datetime) -> Pod:
    node, workload = seen.nodes.items.get(pod.node), seen.workload_of(pod)
    class_gone = pod.runtime_class is not None and pod.runtime_class not in seen.runtime_classes.items
    responders, responder_fault = responders_of(pod, seen.mode)
    holds = (*filter(None, [responder_fault]), *protections(pod, node, class_gone, now))
    return Pod(
        *(pod.namespace, pod.name, pod.uid, pod.node),
        zone=node.zone if node else "",
        workload=workload.name if workload else "",
        labels=pod.labels
        if len(pod.labels) <= _MAX_LABELS
        else dict(sorted(pod.labels.items())[:_MAX_LABELS]),
        grace_period_seconds=pod.grace_period_seconds,
        responders=responders,
        holds=() if pod.finished else holds,
        critical=pod.critical,
        finished=pod.finished,
        pinned=None if pod.finished else pod.pinned,
        cordon_pass=pod.replacement_pass,
    )


def parse_responders(text: str) -> dict[str, int]:
    """Read `name=priority,name=priority`, or raise ValueError."""
    priorities: dict[str, int] = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, _, priority = (part.strip() for part in item.partition("="))
        if not (
            priority.isascii()
            and priority.isdecimal()
            and len(priority) < 7
            and 1000 <= int(priority) <= 100_000
        ):
            raise ValueError(f"{item[:100]!r} is not NAME=PRIORITY with a priority from 1000 to 100000")
        if check_participant(name[:400]) in priorities:
            raise ValueError(f"{name} is named twice")
        priorities[name] = int(priority)
    return priorities


def responders_of(pod: PodRecord, mode: Mode) -> tuple[tuple[Responder, ...], Blocker | None]:
    if not pod.responders and RESPONDERS not in pod.annotations:
        return (), None
    about = f"Pod {pod.key}"
    if pod.responders and mode != "native":
        detail = f"its spec.evictionResponders watch lifecycle.k8s.io, which mode {mode} does not write"
        return (), Blocker("NativeResponders", about, detail, waiting_helps=False)
    try:
        priorities = parse_responders(pod.annotations.get(RESPONDERS, ""))
        priorities |= {responder.name: responder.priority for responder in pod.responders}
        if len(priorities) > MAX_RESPONDERS:
            raise ValueError(f"{len(priorities)} responders are over the limit of {MAX_RESPONDERS}")
    except ValueError as error:
        return (), Blocker(
            "InvalidResponders", about, f"annotation {RESPONDERS}: {error}", waiting_helps=False
        )
    return tuple(Responder(name, priority) for name, priority in priorities.items()), None


def protections(
    pod: PodRecord, node: NodeRecord | None, class_gone: bool, now: datetime
) -> Iterator[Blocker]:
    about = f"Pod {pod.key}"
    if node:
        yield from opt_outs.of_node(node.name, node.annotations)
    yield from opt_outs.of_pod(pod.key, pod.labels, pod.annotations, pod.started, now)
    if class_gone:
        detail = "it no longer exists, so a replacement for the pod would be refused"
        yield Blocker("RuntimeClassGone", f"RuntimeClass {pod.runtime_class}", detail, waiting_helps=False)
    if pod.annotations.get(opt_outs.SAFE_TO_EVICT) != "true" and pod.pinned is None:
        if pod.owner is None:
            yield Blocker("Unmanaged", about, "it has no controller to replace it", waiting_helps=False)
        if pod.empty_dirs:
            detail = f"the data in its emptyDir {', '.join(pod.empty_dirs[:5])} would be lost"
            yield Blocker("LocalStorage", about, detail, waiting_helps=False)

"""Requests, nodes and waits as lines of progress and as JSON."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from vacate.cli.acting.screen import Line
from vacate.domain import rules
from vacate.domain.model import DrainedNode, Request
from vacate.domain.values import Blocker
from vacate.store.drains import Health, Outlook, Wait
from vacate.store.queries import wording as shared_wording
from vacate.text import counted, stamp

NO_PROJECTOR = "no projector is running, so nothing happens until `vacate run` starts one"
_KUBECTL_FLAGS = {"Unmanaged": "--force", "LocalStorage": "--delete-emptydir-data"}
_STYLES = {
    "Evicted": "green",
    "SafeToPowerOff": "green",
    "Failed": "red",
    "Canceled": "red",
    "Released": "dim",
}


def lifting_flag(blocker: Blocker, in_drain: bool) -> str | None:
    if blocker.kind == "TerminationUnconfirmed":
        return "--override Unconfirmed"
    if override := rules.LIFTED_BY.get(blocker.kind):
        return (_KUBECTL_FLAGS.get(override) if in_drain else None) or f"--override {override}"
    return None


def explained(blocker: Blocker, in_drain: bool) -> str:
    flag = lifting_flag(blocker, in_drain)
    text = shared_wording.blocker(blocker)
    return f"{text}; {flag} lifts this" if flag else text


def blocker_json(blocker: Blocker, in_drain: bool) -> dict[str, Any]:
    return {
        "kind": blocker.kind,
        "object": blocker.object,
        "detail": blocker.detail,
        "waitingHelps": blocker.waiting_helps,
        "until": blocker.until,
        "liftedBy": lifting_flag(blocker, in_drain),
    }


def trouble_lines(health: Health) -> list[Line]:
    if not health.projector_runs:
        return [Line("vacate", NO_PROJECTOR, style="red")]
    return [Line(cluster, f"out of reach: {why}", style="red") for cluster, why in health.outages.items()]


def _waiting(subject: str, blocker: Blocker, in_drain: bool, depth: int, count: str = "") -> Line:
    if blocker.kind == "Terminating":
        return Line(subject, ": ".join(filter(None, ("terminating", blocker.detail))), count, depth=depth)
    verb, style = ("waits", "yellow") if blocker.waiting_helps else ("held", "red")
    return Line(subject, f"{verb}: {explained(blocker, in_drain)}", count, style, depth)


def _blocker_of(wait: Wait) -> Blocker:
    return structs.replace(wait.blocker, detail=wait.message) if wait.message else wait.blocker


def _wait_line(subject: str, wait: Wait, in_drain: bool, depth: int) -> Line:
    pods = wait.first_pod + (f" and {wait.pods - 1:,} more" if wait.pods > 1 else "")
    return _waiting(subject, _blocker_of(wait), in_drain, depth, f"{pods}, since {stamp(wait.since)}")


def _node_line(subject: str, node: DrainedNode) -> Line:
    text = node.state + (f": {explained(node.blocker, True)}" if node.blocker else "")
    quiet = not node.held and not node.out
    return Line(subject, text, style=_STYLES.get(node.state, ""), depth=1, quiet=quiet)


def request_lines(request: Request, outlook: Outlook, with_cluster: bool) -> Iterator[Line]:
    prefix, nodes = f"{request.cluster} " * with_cluster, outlook.nodes[request.id]
    in_drain, subject = bool(request.target and request.target.nodes), prefix + request.name
    counts = []
    if nodes:
        done = sum(node.emptied and node.state != "Empty" for node in nodes)
        counts.append(f"{done:,} of {counted(len(nodes), 'node')} done")
    if request.pods and not (request.target and request.target.pod):
        counts.append(f"{request.evicted:,} of {counted(request.pods, 'pod')} gone")
    state = ": ".join(filter(None, (request.state, request.message)))
    if in_drain and request.state == "Evicted" and not request.pods:
        state = "nothing to evict"
    state += "; its deadline was missed" * request.deadline_missed
    yield Line(subject, state, ", ".join(counts), f"bold {_STYLES.get(request.state, '')}")
    if request.blocker:
        yield _waiting(subject, request.blocker, in_drain, 1)
    on_node: dict[str, list[Wait]] = {}
    for wait in outlook.waits[request.id]:
        if in_drain:
            on_node.setdefault(wait.node, []).append(wait)
        else:
            yield _wait_line(subject, wait, in_drain, 1)
    for node in nodes:
        yield _node_line(prefix + node.node, node)
        for wait in on_node.get(node.node, ()):
            yield _wait_line(prefix + node.node, wait, in_drain, 2)


def request_json(request: Request, outlook: Outlook) -> dict[str, Any]:
    in_drain = bool(request.target and request.target.nodes)
    return {
        "id": request.id,
        "state": request.state,
        "message": request.message or "",
        "pods": request.pods,
        "evicted": request.evicted,
        "blocker": request.blocker and blocker_json(request.blocker, in_drain),
        "nodes": [
            {
                "name": node.node,
                "state": node.state,
                "blocker": node.blocker and blocker_json(node.blocker, True),
            }
            for node in outlook.nodes[request.id]
        ],
        "waits": [
            blocker_json(_blocker_of(wait), in_drain)
            | {"node": wait.node, "pods": wait.pods, "firstPod": wait.first_pod, "since": wait.since}
            for wait in outlook.waits[request.id]
        ],
    }

"""What to do after each answer that leaves the pod where it was."""

from collections.abc import Sequence
from typing import NamedTuple

from vacate.domain.values import Blocker, Pod
from vacate.kube.evicting import Answer, Verdict
from vacate.reconciler.attempts import Denial


class _Handling(NamedTuple):
    kind: str
    first_wait: float
    longest_wait: float
    keeps_slots: bool = False
    waiting_helps: bool = True
    quiet_tries: int = 0
    # In place of a message that differs from try to try.
    detail: str | None = None


_HANDLING = {
    # These two are for a budget that the watch has not shown; one that it has is waited for.
    Verdict.BUDGET: _Handling("DisruptionBudget", 1, 60),
    Verdict.MANY_BUDGETS: _Handling("MultipleDisruptionBudgets", 1, 60, waiting_helps=False),
    Verdict.CONTENDED: _Handling("Contended", 0.05, 10, keeps_slots=True, quiet_tries=5),
    Verdict.POD_GONE: _Handling("Contended", 0.5, 10, keeps_slots=True, quiet_tries=5),
    Verdict.OVERLOADED: _Handling(
        "Overloaded", 0.5, 10, keeps_slots=True, detail="its API server asks for fewer calls"
    ),
    Verdict.DENIED: _Handling("Denied", 1, 60),
    Verdict.FORBIDDEN: _Handling("Forbidden", 1, 30, waiting_helps=False),
    Verdict.NAMESPACE_TERMINATING: _Handling(
        "NamespaceTerminating", 10, 60, detail="the pod goes with its namespace"
    ),
    Verdict.NOT_SENT: _Handling("ClusterUnreachable", 0.2, 2, keeps_slots=True, quiet_tries=3),
    Verdict.UNKNOWN: _Handling(
        "OutcomeUnknown", 1, 10, keeps_slots=True, detail="a call got no clear answer"
    ),
}
_BEING_MOVED = _Handling("BeingMoved", 5, 60, keeps_slots=True)


def denial_after(
    answer: Answer, earlier: Denial | None, cluster: str, pod: Pod, being_moved: Sequence[str], now: float
) -> Denial:
    handling = _HANDLING[answer.verdict]
    if answer.verdict is Verdict.DENIED and any(message in answer.message for message in being_moved):
        handling = _BEING_MOVED
    same_kind = earlier is not None and earlier.blocker.kind == handling.kind
    count = earlier.count + 1 if earlier and same_kind else 1
    about = {
        "Overloaded": f"cluster {cluster}",
        "ClusterUnreachable": f"cluster {cluster}",
        "NamespaceTerminating": f"Namespace {pod.namespace}",
    }.get(handling.kind, f"Pod {pod.namespace}/{pod.name}")
    blocker = Blocker(handling.kind, about, handling.detail or answer.message, handling.waiting_helps)
    # A message that differs only in a count or a time is not a new reason.
    if earlier and same_kind and _without_digits(earlier.blocker.detail) == _without_digits(blocker.detail):
        blocker = earlier.blocker
    wait = min(handling.longest_wait, handling.first_wait * 2.0 ** min(count - 1, 16))
    return Denial(blocker, handling.keeps_slots, now + wait, count, count <= handling.quiet_tries)


def _without_digits(text: str) -> str:
    return "".join(character for character in text if not character.isdigit())

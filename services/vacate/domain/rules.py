"""What the live claims on a pod add up to. Admission and the evictor both judge by these."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from vacate.domain.model import EVICTOR, Claim
from vacate.domain.policy import Policy
from vacate.domain.values import Blocker, Override, Pause, Pod, Responder, pause_key

MAX_RESPONDERS = 10
# What a deadline leaves for the call itself and for the kubelet.
DEADLINE_MARGIN_SECONDS = 2

LIFTED_BY: dict[str, Override] = {
    "OptOut": "OptOut",
    "Unmanaged": "Unmanaged",
    "LocalStorage": "LocalStorage",
    "RuntimeClassGone": "NoReplacement",
}
# Someone who names a pod has looked at it; these protect pods that a selector or a drain sweeps up.
_LIFTED_BY_NAMING = ("Unmanaged", "LocalStorage")


def _binding_holds(pod: Pod, claims: Sequence[Claim]) -> list[Blocker]:
    if pod.holds and any(claim.kind == "pod" for claim in claims):
        return [hold for hold in pod.holds if hold.kind not in _LIFTED_BY_NAMING]
    return list(pod.holds)


def overridden(override: Override | None, claims: Iterable[Claim]) -> bool:
    return any(override in claim.terms.override for claim in claims)


def protections(pod: Pod, claims: Sequence[Claim]) -> list[Blocker]:
    """Those of the pod that none of the claims lifts."""
    return [hold for hold in _binding_holds(pod, claims) if not overridden(LIFTED_BY.get(hold.kind), claims)]


def protection(pod: Pod, claims: Sequence[Claim]) -> Blocker | None:
    return next(iter(protections(pod, claims)), None)


def overrides_used(pod: Pod, claims: Sequence[Claim]) -> tuple[Override, ...]:
    kinds = {hold.kind for hold in _binding_holds(pod, claims)}
    return tuple(override for kind, override in LIFTED_BY.items() if kind in kinds)


def deadline(claims: Iterable[Claim]) -> datetime | None:
    return min((claim.terms.deadline for claim in claims if claim.terms.deadline), default=None)


def longest_grace(pod: Pod, claims: Iterable[Claim]) -> int:
    return max(claim.terms.grace_period_seconds or pod.grace_period_seconds for claim in claims)


def grace_period(pod: Pod, claims: Sequence[Claim], now: datetime) -> int | None:
    """What to send with the call; None leaves the pod its own."""
    grace = longest_grace(pod, claims)
    # After a missed deadline there is nothing left to fit, and no reason to cut a shutdown short.
    if (end := deadline(claims)) and end > now:
        grace = min(grace, max(1, int((end - now).total_seconds()) - DEADLINE_MARGIN_SECONDS))
    return None if grace == pod.grace_period_seconds else grace


def paused(pauses: Mapping[str, Pause], cluster: str, requester: str) -> Blocker | None:
    if pauses:
        for key in (pause_key("fleet"), pause_key("cluster", cluster), pause_key("requester", requester)):
            if pause := pauses.get(key):
                detail = f"paused by {pause.by}" + (f": {pause.reason}" if pause.reason else "")
                return Blocker("Paused", key, detail, waiting_helps=False)
    return None


def responder_chain(policy: Policy, cluster: str, pod: Pod) -> tuple[Responder, ...]:
    """Who gets a turn, in order. The pod's own priority for a responder beats the configuration's."""

    def rank(responder: Responder) -> tuple[int, list[str], str]:
        domain, _, key = responder.name.partition("/")
        return -responder.priority, domain.split(".")[::-1], key

    named = {responder.name: responder for responder in (*policy.attached_to(cluster, pod), *pod.responders)}
    named.pop(EVICTOR, None)
    return (*sorted(() if pod.finished else named.values(), key=rank), Responder(EVICTOR, 100))


def overlong_chain(policy: Policy, cluster: str, pod: Pod) -> Blocker | None:
    if len(pod.responders) + len(policy.responders) > MAX_RESPONDERS:
        count = len(responder_chain(policy, cluster, pod)) - 1
        if count > MAX_RESPONDERS:
            detail = f"has {count} responders with those of the configuration; the limit is {MAX_RESPONDERS}"
            return Blocker(
                "InvalidResponders", f"Pod {pod.namespace}/{pod.name}", detail, waiting_helps=False
            )
    return None

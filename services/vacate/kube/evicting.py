"""The eviction call, and what each of its answers means."""

from enum import Enum, auto
from typing import Any, NamedTuple

import aiohttp

from vacate.kube.api import ClusterApi, Response, UnreachableError
from vacate.kube.credentials import Transport
from vacate.kube.resources import PODS
from vacate.metrics import EVICTION_CALLS

# The server gives up after this long. A stale UID on a Pending pod takes it 10 s to refuse.
SERVER_TIMEOUT_SECONDS = 15


class Verdict(Enum):
    ACCEPTED = auto()
    POD_GONE = auto()
    BUDGET = auto()
    MANY_BUDGETS = auto()
    # A race around the budget, which passes.
    CONTENDED = auto()
    OVERLOADED = auto()
    DENIED = auto()
    FORBIDDEN = auto()
    NAMESPACE_TERMINATING = auto()
    NOT_SENT = auto()
    UNKNOWN = auto()


class Answer(NamedTuple):
    verdict: Verdict
    message: str = ""
    retry_after: float = 0


def interpret(response: Response) -> Answer:
    if response.code in (200, 201):
        return Answer(Verdict.ACCEPTED)
    status = response.status()
    code, message, kind = status.code, status.message[:1000], status.details.kind.lower()
    header = response.headers.get("Retry-After", "")
    retry_after = float(header) if header.isdecimal() else status.details.retry_after_seconds
    # A webhook chooses its own code, so it comes first.
    if any(sign in message for sign in ("admission webhook", "calling webhook", "ValidatingAdmissionPolicy")):
        verdict = Verdict.DENIED
    elif status.caused_by("DisruptionBudget"):
        verdict = Verdict.BUDGET
    elif code == 429:
        verdict = Verdict.OVERLOADED
    elif status.caused_by("NamespaceTerminating"):
        verdict = Verdict.NAMESPACE_TERMINATING
    elif code == 500 and "more than one PodDisruptionBudget" in message:
        verdict = Verdict.MANY_BUDGETS
    elif code in (403, 404, 409) and kind.startswith("poddisruptionbudget"):
        verdict = Verdict.CONTENDED
    elif code in (404, 409) and kind in ("pod", "pods", "namespaces"):
        verdict = Verdict.POD_GONE
    elif code == 409:
        verdict = Verdict.CONTENDED
    elif code in (401, 403):
        verdict = Verdict.FORBIDDEN
    else:
        verdict = Verdict.DENIED if 400 <= code < 500 and code != 408 else Verdict.UNKNOWN
    return Answer(verdict, message or f"HTTP {code}", retry_after)


class Call(NamedTuple):
    namespace: str
    name: str
    uid: str
    grace_period_seconds: int | None
    dry_run: bool
    # The caller's checks hold for so long; a connection that takes longer must not carry the call.
    valid_seconds: float


async def evict(api: ClusterApi, transport: Transport, call: Call) -> Answer:
    options: dict[str, Any] = {"preconditions": {"uid": call.uid}}
    query = {"timeout": f"{SERVER_TIMEOUT_SECONDS}s"}
    if call.grace_period_seconds is not None:
        options["gracePeriodSeconds"] = call.grace_period_seconds
    if call.dry_run:
        query["dryRun"] = "All"
    metadata = {"namespace": call.namespace, "name": call.name}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    timeout = aiohttp.ClientTimeout(
        total=SERVER_TIMEOUT_SECONDS + 5, connect=min(4.0, max(0.01, call.valid_seconds))
    )
    path = PODS.path(call.namespace, call.name, "eviction")
    try:
        answer = interpret(await api.request("POST", path, query, body, timeout=timeout, transport=transport))
    except UnreachableError as error:
        answer = Answer(Verdict.UNKNOWN if error.sent else Verdict.NOT_SENT, str(error))
    if not call.dry_run:
        EVICTION_CALLS.labels(api.name, answer.verdict.name.lower()).inc()
    return answer

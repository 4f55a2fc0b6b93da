"""The intents that bring a policy's requests into line with a cycle's result."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from vacate.client.requester import check_intent
from vacate.descheduler.engine import Cycle
from vacate.descheduler.ledger import Choice
from vacate.domain.model import Request
from vacate.domain.values import PodTarget
from vacate.messages.intents import IntentData

REQUESTER = "vacate.dev/descheduler"
_LONGEST_REASON = 4000


def plugin_of(reason: str) -> str:
    return reason.partition(" ")[0]


def pod_of(request: Request) -> PodTarget:
    return (request.target and request.target.pod) or PodTarget("", "")


def prefix_of(policy: str) -> str:
    return f"{policy}/"


def intent_for(cluster: str, name: str, intent: str, **data: Any) -> IntentData:
    return check_intent({"cluster": cluster, "requester": REQUESTER, "name": name, "intent": intent} | data)


def _reason(choice: Choice) -> str:
    text = f"{choice.plugin} in profile {choice.profile}: {choice.reason}"
    return text.replace("\0", " ")[:_LONGEST_REASON]


@dataclass(frozen=True)
class Asker:
    """Speaks for one policy on one cluster, at one moment of the store's clock."""

    cluster: str
    policy: str
    grace_period_seconds: int | None
    now: datetime
    expiry: timedelta

    def name_of(self, choice: Choice) -> str:
        return f"{prefix_of(self.policy)}{choice.name[:200]}/{choice.uid}"

    def ask(self, choice: Choice, pod_has_finished: bool, earlier: Request | None) -> Iterator[IntentData]:
        name = self.name_of(choice)
        if earlier and earlier.intent == "Eviction" and earlier.finished_at:
            yield intent_for(self.cluster, name, "Withdrawn")
        pod = PodTarget(choice.namespace, choice.name, choice.uid)
        yield self._eviction(name, pod, _reason(choice), pod_has_finished)

    def tend(self, requests: Collection[Request], cycle: Cycle) -> Iterator[IntentData]:
        """Withdraw what no longer matches, and renew the rest."""
        unwanted = {eviction.uid for eviction in cycle.no_longer_matching}
        wanted = {eviction.uid for eviction in cycle.still_matching}
        for request in requests:
            pod, terms = pod_of(request), request.terms
            choice = cycle.confirmed.get(pod.uid or "")
            if pod.uid in unwanted and request.wanted:
                yield intent_for(self.cluster, request.name, "Withdrawn")
            elif pod.uid in wanted and (self._is_due(request) if request.wanted else choice):
                reason = _reason(choice) if choice else terms.reason
                yield self._eviction(request.name, pod, reason, terms.remove_finished)

    def _is_due(self, request: Request) -> bool:
        # A renewal is an entry in the log, so cycles in quick succession share one.
        left = (request.terms.expires_at or self.now) - self.now
        return left < 0.75 * self.expiry or request.terms.grace_period_seconds != self.grace_period_seconds

    def _eviction(self, name: str, pod: PodTarget, reason: str, remove_finished: bool) -> IntentData:
        # No override: naming a pod lifts Unmanaged and LocalStorage, which DefaultEvictor has judged.
        return intent_for(
            self.cluster,
            name,
            "Eviction",
            target={"pod": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}},
            reason=reason,
            expiresAt=self.now + self.expiry,
            gracePeriodSeconds=self.grace_period_seconds,
            removeFinished=remove_finished,
        )

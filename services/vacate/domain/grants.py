"""Who may ask for what. Kafka's ACLs say who writes to a topic, and its grant says what that allows."""

from vacate.domain.inputs import Intent
from vacate.domain.model import OBJECT_ORIGIN, Request
from vacate.domain.policy import Grant, Policy
from vacate.domain.values import Target, Terms

ANY = "*"
OWN_REQUESTERS = ("vacate.dev/*",)


def names(patterns: tuple[str, ...], requester: str) -> bool:
    """A pattern is a requester's name, or DOMAIN/* for every name in that domain."""
    return requester in patterns or f"{requester.partition('/')[0]}/{ANY}" in patterns


def refusal(policy: Policy, intent: Intent, request: Request | None) -> str | None:
    """Why this origin may not do this. `request` is the one that has the intent's name."""
    withdraws = intent.intent in ("Withdrawn", "Deleted")
    if withdraws and intent.may_withdraw_any:
        return None
    if request and request.origin != intent.origin:
        return f"data.name: this request came from {request.origin}, and only that may change it"
    if request and intent.intent != "Eviction":
        # Letting go of what one asked for is allowed, whatever has become of the grant.
        return None
    if intent.may_withdraw_any:
        return None if request and request.attempt else _granted_away(policy, intent.requester)
    if intent.origin == OBJECT_ORIGIN:
        pod = intent.target.pod if intent.target else None
        if pod and intent.object and pod.namespace != intent.object.namespace:
            return "spec.target: an EvictionRequest reaches only its own namespace"
        return _closed_to_objects(policy, intent.requester)
    target, terms = (None, Terms()) if withdraws else (intent.target, intent.terms)
    return _beyond_grant(policy, intent.origin, intent.cluster, intent.requester, target, terms)


def revocation(before: Policy, policy: Policy, request: Request) -> str | None:
    """Why a request that stands is no longer allowed under a new policy."""
    if request.origin == OBJECT_ORIGIN:
        return _closed_to_objects(policy, request.requester)
    if request.origin not in before.grants:
        return None
    identity = request.origin, request.cluster, request.requester
    return _beyond_grant(policy, *identity, request.target, request.terms)


def _granted_away(policy: Policy, requester: str) -> str | None:
    for topic, grant in policy.grants.items():
        if names(grant.requesters, requester):
            return f"data.requester: {requester} belongs to the topic {topic}"
    return None


def _closed_to_objects(policy: Policy, requester: str) -> str | None:
    if names(OWN_REQUESTERS + policy.reserved_requesters, requester) or _granted_away(policy, requester):
        return f"spec.requester: {requester} is reserved for requests through Kafka; use another name"
    return None


def _beyond_grant(
    policy: Policy, topic: str, cluster: str, requester: str, target: Target | None, terms: Terms
) -> str | None:
    grant = policy.grants.get(topic)
    if grant is None:
        return f"the topic {topic} has no grant"
    if excess := _excess(grant, cluster, requester, target, terms):
        return f"data.{excess[0]}: the grant of {topic} does not allow {excess[1]}"
    return None


def _excess(
    grant: Grant, cluster: str, requester: str, target: Target | None, terms: Terms
) -> tuple[str, str] | None:
    """The first field that goes past the grant, and what it asks for."""
    if not names(grant.requesters, requester):
        return "requester", f"the requester {requester}"
    if ANY not in grant.clusters and cluster not in grant.clusters:
        return "cluster", f"the cluster {cluster}"
    if target and target.nodes and not grant.drains:
        return "target", "drains"
    if target and ANY not in grant.namespaces:
        chosen = target.pod or target.pods
        if chosen is None or chosen.namespace is None:
            return "target", "pods of every namespace"
        if chosen.namespace not in grant.namespaces:
            return "target", f"the namespace {chosen.namespace}"
    for override in terms.override:
        if override not in grant.override:
            return "override", f"the override {override}"
    if terms.deadline and not grant.deadlines:
        return "deadline", "deadlines, which skip budgets"
    return None

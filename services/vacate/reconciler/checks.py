"""The evictor's last checks of our own rules, against the watches rather than what was reported earlier."""

from vacate.domain import gates, rules
from vacate.domain.model import Claim, Eviction
from vacate.domain.values import Blocker, Pod
from vacate.reconciler.site import Site


def standing_claims(site: Site, eviction: Eviction) -> list[Claim]:
    """The live claims, less those whose EvictionRequest object has been withdrawn or deleted."""

    def stands(claim: Claim) -> bool:
        if claim.object is None:
            return True
        found = site.seen.request_object(claim.object.uid)
        return found is not None and found.intent == "Eviction"

    return list(filter(stands, eviction.live_claims(site.wanted.caught_up_at, site.now())))


def hindrance(
    site: Site, eviction: Eviction, pod: Pod, claims: list[Claim]
) -> tuple[list[Claim], Blocker | None]:
    """The claims that no pause covers, and what stands in their way."""
    wanted = site.wanted
    pauses = [rules.paused(wanted.pauses, wanted.cluster, claim.requester) for claim in claims]
    claims = [claim for claim, pause in zip(claims, pauses, strict=True) if pause is None]
    if not claims:
        return claims, pauses[0]
    if rules.deadline(claims) is None:
        for budget in gates.windows(wanted.policy, wanted.cluster, eviction):
            if closed := budget.closed_window(site.now()):
                return claims, closed
    return claims, rules.protection(pod, claims)

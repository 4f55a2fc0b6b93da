"""How many pods of a group may go now, as far as the watches can tell. The server still judges a budget."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from vacate.domain.values import Blocker
from vacate.kube.records import BudgetRecord, PodRecord
from vacate.reconciler.availability import serving_since
from vacate.reconciler.seen import Seen, Workload

_EVER = datetime.max.replace(tzinfo=UTC)


class Allowance(NamedTuple):
    """`blocker` is what a pod that needs a share is told once `shares` is used up."""

    shares: int
    blocker: Blocker | None = None
    unready_go_free: bool = True
    # Even a pod that would need no share is held.
    holds_unready: bool = False
    # When time alone will add a share.
    changes_at: datetime | None = None

    def binds(self, pod: PodRecord) -> bool:
        if self.blocker is None or pod.phase == "Pending" or pod.finished:
            return False
        return pod.ready_since is not None or not self.unready_go_free


UNLIMITED = Allowance(0)


def of_budgets(budgets: Sequence[BudgetRecord], replicas: int) -> Allowance:
    """`replicas` is how many pods the workload wants, which the budget's status lags behind."""
    if len(budgets) > 1:
        names = ", ".join(sorted(budget.key for budget in budgets))
        detail = "more than one budget selects the pod, and Kubernetes evicts no such pod"
        return Allowance(
            0, Blocker("MultipleDisruptionBudgets", f"PodDisruptionBudgets {names}", detail, False), False
        )
    (budget,) = budgets
    status, about = budget.status, f"PodDisruptionBudget {budget.key}"
    healthy = status.current_healthy >= status.desired_healthy > 0
    free = budget.unhealthy_policy == "AlwaysAllow" or (
        budget.unhealthy_policy == "IfHealthyBudget" and healthy
    )
    blocker = Blocker("DisruptionBudget", about, f"it allows no disruption now ({budget.rule})")
    expected = max(status.expected_pods, replicas)
    failure = next((c for c in status.conditions if c.get("reason") == "SyncFailed"), None)
    if budget.current and failure:
        detail = f"Kubernetes cannot work it out: {str(failure.get('message'))[:500]}"
        blocker = Blocker("DisruptionBudget", about, detail, waiting_helps=False)
    elif budget.current and not status.disrupted_pods and status.desired_healthy >= expected > 0:
        detail = f"it needs all of its pods ({budget.rule}), so waiting will not help"
        blocker = Blocker("DisruptionBudget", about, detail, waiting_helps=False)
    known_policy = budget.unhealthy_policy in ("AlwaysAllow", "IfHealthyBudget")
    return Allowance(status.disruptions_allowed if budget.current else 0, blocker, free, not known_policy)


def of_workload(
    seen: Seen, namespace: str, workload: Workload, going: Iterable[PodRecord], percent: int, now: datetime
) -> Allowance:
    """The default for a workload with no budget. `going` are pods that the watch may still show as well."""
    record, controllers = workload.record, seen.controllers_of(workload.top.uid)
    wanted = record.replicas if record else seen.availability.live(controllers)
    at_a_time = max(1, wanted * percent // 100)
    warm_up = timedelta(seconds=record.min_ready_seconds if record else 0)
    # With no warm-up a Ready pod counts, whatever its node's clock says.
    warm_by = now - warm_up if warm_up else _EVER
    available, warming_since = seen.availability.serving(controllers, warm_by)
    available -= sum(since <= warm_by for since in filter(None, map(serving_since, going)))
    detail = f"waiting for replicas to be available: with no PodDisruptionBudget, {percent}% go at a time"
    return Allowance(
        max(0, available - (wanted - at_a_time)),
        Blocker("Workload", f"{workload.top.kind} {namespace}/{workload.top.name}", detail),
        changes_at=warming_since and warming_since + warm_up,
    )

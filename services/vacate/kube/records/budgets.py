"""PodDisruptionBudgets."""

from typing import Any

from msgspec import Raw, field, json

from vacate.kube.records.metadata import Metadata, Trimmed
from vacate.placement.objects import LabelSelector, Part
from vacate.placement.selectors import Selector


class _BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Part, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, str] = {}  # noqa: RUF012
    conditions: tuple[dict[str, Any], ...] = ()


class _Budget(Part, frozen=True):
    metadata: Metadata
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class BudgetRecord(Trimmed):
    # None matches no pod.
    selector: Selector | None
    rule: str
    unhealthy_policy: str
    # Whether the status is about today's spec.
    current: bool
    status: BudgetStatus


_decode_budget = json.Decoder(_Budget).decode


def read_budget(raw: Raw | bytes) -> BudgetRecord:
    budget = _decode_budget(raw)
    spec, by_floor = budget.spec, budget.spec.max_unavailable is None
    return BudgetRecord(
        *budget.metadata.identity(),
        selector=spec.selector.selector if spec.selector is not None else None,
        rule=f"minAvailable: {spec.min_available}" if by_floor else f"maxUnavailable: {spec.max_unavailable}",
        unhealthy_policy=spec.unhealthy_pod_eviction_policy,
        current=budget.status.observed_generation >= budget.metadata.generation,
        status=budget.status,
    )

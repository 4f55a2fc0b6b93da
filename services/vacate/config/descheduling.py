"""The `descheduler` section: which policies run on which clusters, and how often."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vacate.config.fields import File
from vacate.config.limits import Duration
from vacate.messages.fields import ClusterName, Model, SelectorText


class AssignedPolicy(Model):
    name: ClusterName
    file: File
    cluster_selector: SelectorText | None = None


class CoolDown(Model):
    enabled: bool = True
    tries: Annotated[int, Field(ge=2, le=100)] = 3
    period: Duration | None = None


class Descheduler(Model):
    policies: tuple[AssignedPolicy, ...] = ()
    interval: Duration = 300.0
    expiry: Duration | None = None
    cool_down: CoolDown = Field(default_factory=CoolDown)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({policy.name for policy in self.policies}) < len(self.policies):
            raise ValueError("policies: each needs a name of its own")
        if self.expiry_seconds < 2 * self.interval:
            raise ValueError("expiry must be at least twice the interval, or requests lapse between cycles")
        return self

    @property
    def expiry_seconds(self) -> float:
        return self.expiry or max(60.0, 3 * self.interval)

    @property
    def cool_down_seconds(self) -> float:
        """By default it is long enough to hold all the tries, however seldom cycles run."""
        return self.cool_down.period or max(3600.0, 2 * self.cool_down.tries * self.interval)

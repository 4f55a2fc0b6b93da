"""The strategies that judge a pod by its own age and status."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from vacate.descheduler.cluster import Cluster
from vacate.descheduler.framework import Deschedule, Scoped, Turn
from vacate.descheduler.schema import Count, IncludeExclude, Names, Section
from vacate.placement.objects import Condition
from vacate.placement.pods import ContainerStatus, Pod

Phase = Literal["Running", "Pending", "Succeeded", "Failed", "Unknown"]
PodReason = Literal[
    "NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError", "DeadlineExceeded", "Evicted"
]
WaitingReason = Literal[
    "PodInitializing",
    "ContainerCreating",
    "ImagePullBackOff",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImagePull",
    "CreateContainerError",
    "InvalidImageName",
]
TerminatedReason = Literal["OOMKilled", "Error", "Completed", "ContainerCannotRun", "StartError"]


class _ByContainers(Scoped, Deschedule):
    including_init_containers: bool = False

    def statuses(self, pod: Pod) -> Sequence[ContainerStatus]:
        init = pod.status.init_container_statuses if self.including_init_containers else ()
        return pod.status.container_statuses + init


def _reasons(pod: Pod, statuses: Iterable[ContainerStatus]) -> set[str]:
    details = (detail for status in statuses for detail in (status.state.waiting, status.state.terminated))
    return {pod.status.reason, *(detail.reason for detail in details if detail)} - {""}


def _exit_codes(statuses: Iterable[ContainerStatus]) -> set[int]:
    return {status.state.terminated.exit_code for status in statuses if status.state.terminated}


class ConditionFilter(Section):
    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: Count | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if (
            not (self.type or self.status or self.reason)
            and self.min_time_since_last_transition_seconds is None
        ):
            raise ValueError("set type, status, reason or minTimeSinceLastTransitionSeconds")
        return self

    def matches(self, condition: Condition, cluster: Cluster) -> bool:
        least = self.min_time_since_last_transition_seconds
        return (
            self.type in ("", condition.type)
            and self.status in ("", condition.status)
            and self.reason in ("", condition.reason)
            and (least is None or cluster.age(condition.last_transition_time) >= least)
        )


class PodLifeTime(_ByContainers):
    max_pod_life_time_seconds: Count | None = None
    owner_kinds: IncludeExclude = IncludeExclude.model_validate({})
    states: list[Literal[Phase, PodReason, WaitingReason, TerminatedReason]] = Field(default_factory=list)
    conditions: list[ConditionFilter] = Field(default_factory=list)
    exit_codes: list[int] = Field(default_factory=list)
    including_ephemeral_containers: bool = False

    @model_validator(mode="after")
    def _has_a_criterion(self) -> Self:
        if self.max_pod_life_time_seconds is None and not (self.states or self.conditions or self.exit_codes):
            raise ValueError("set maxPodLifeTimeSeconds, states, conditions or exitCodes")
        return self

    def run(self, turn: Turn) -> None:
        cluster = turn.cluster
        pods = [
            pod for pod in turn.pods(self, finished=True) if turn.accepts(pod, self._objection(pod, cluster))
        ]
        reason = self._reason()
        for pod in sorted(pods, key=lambda pod: -cluster.age(pod.metadata.creation_timestamp)):
            turn.evict(pod, reason)

    def _objection(self, pod: Pod, cluster: Cluster) -> str | None:
        limit = self.max_pod_life_time_seconds
        if limit is not None and cluster.age(pod.metadata.creation_timestamp) < limit + 1:  # in whole seconds
            return f"it is not older than {limit} s"
        if not self.owner_kinds.admits(*pod.owner_kinds):
            return "its owner's kind is left out by ownerKinds"
        statuses = self.statuses(pod)
        if self.states:
            ephemeral = pod.status.ephemeral_container_statuses if self.including_ephemeral_containers else ()
            if {pod.status.phase, *_reasons(pod, [*statuses, *ephemeral])}.isdisjoint(self.states):
                return "it is in none of the listed states"
        if self.conditions and not any(
            wanted.matches(condition, cluster)
            for wanted in self.conditions
            for condition in pod.status.conditions
        ):
            return "it meets none of the listed conditions"
        if self.exit_codes and _exit_codes(statuses).isdisjoint(self.exit_codes):
            return "no container ended with a listed exit code"
        return None

    def _reason(self) -> str:
        criteria = {
            f"is older than {self.max_pod_life_time_seconds} s": self.max_pod_life_time_seconds is not None,
            f"is in state {' or '.join(self.states)}": self.states,
            "meets a listed condition": self.conditions,
            f"has exit code {' or '.join(map(str, self.exit_codes))}": self.exit_codes,
        }
        return "it " + " and ".join(text for text, applies in criteria.items() if applies)


class RemoveFailedPods(_ByContainers):
    exclude_owner_kinds: Names
    min_pod_lifetime_seconds: Count = 3600
    reasons: Names
    exit_codes: list[int] = Field(default_factory=list)

    def run(self, turn: Turn) -> None:
        for pod in turn.pods(self, finished=True):
            if turn.accepts(pod, self._objection(pod, turn.cluster)):
                causes = ", ".join(sorted(_reasons(pod, self.statuses(pod))))
                turn.evict(pod, f"it has failed ({causes})" if causes else "it has failed")

    def _objection(self, pod: Pod, cluster: Cluster) -> str | None:
        if pod.status.phase != "Failed":
            return "it has not failed"
        if cluster.age(pod.metadata.creation_timestamp) < self.min_pod_lifetime_seconds:
            return f"it is younger than minPodLifetimeSeconds ({self.min_pod_lifetime_seconds})"
        if pod.owner_kinds.intersection(self.exclude_owner_kinds):
            return "its owner's kind is in excludeOwnerKinds"
        if self.reasons and _reasons(pod, self.statuses(pod)).isdisjoint(self.reasons):
            return "it failed for none of the listed reasons"
        if self.exit_codes and _exit_codes(self.statuses(pod)).isdisjoint(self.exit_codes):
            return "it failed with none of the listed exit codes"
        return None


class RemovePodsHavingTooManyRestarts(_ByContainers):
    pod_restart_threshold: int = Field(ge=1)
    states: list[Literal["Running", "CrashLoopBackOff"]] = Field(default_factory=list)

    def run(self, turn: Turn) -> None:
        found = []
        for pod in turn.pods(self, finished=True):
            statuses = self.statuses(pod)
            restarts = sum(status.restart_count for status in statuses)
            waiting = (status.state.waiting.reason for status in statuses if status.state.waiting)
            if restarts < self.pod_restart_threshold:
                turn.explain(pod, f"it has {restarts} restarts, below the threshold")
            elif self.states and {pod.status.phase, *waiting}.isdisjoint(self.states):
                turn.explain(pod, "it is in none of the listed states")
            else:
                found.append((restarts, pod))
        for restarts, pod in sorted(found, key=lambda pair: -pair[0]):
            turn.evict(pod, f"it has {restarts} restarts (threshold {self.pod_restart_threshold})")

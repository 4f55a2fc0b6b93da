"""From what a Deployment looks like to the next writes, and to what each turn is told. No I/O.

A plan holds all that is safe to write on one reading. The next reading takes it from there, so any process
can, at any point.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import takewhile
from typing import NamedTuple

from vacate.kube import resources
from vacate.kube.api import Resource
from vacate.surge import marks
from vacate.surge.marks import Hold, Patch, Surge
from vacate.surge.objects import AUTOSCALERS, Pod, Scene, Workload


class Write(NamedTuple):
    resource: Resource
    name: str
    patch: Patch


class Verdict(NamedTuple):
    message: str
    done: bool = False


@dataclass
class Plan:
    writes: list[Write] = field(default_factory=list)
    # By eviction. A turn that has none is looked at again after the writes.
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # Why replicas that nobody needs are still there.
    lingering: str = ""
    # It must be made again, from a scene that has the budgets.
    needs_budgets: bool = False


def plan(scene: Scene, installation: str, asking: Mapping[str, str], open_ids: Collection[str]) -> Plan:
    """`asking` has the pod UID of each current turn, by eviction. `open_ids` are our open evictions."""
    deployment = scene.deployment
    if deployment is None:
        gone = Verdict("no surge: the Deployment is gone", done=True)
        return Plan(_bound_autoscalers(scene, 0), dict.fromkeys(asking, gone))
    surge = marks.read_surge(deployment)
    if surge is None and marks.is_marked(deployment):
        return Plan(_clean_up(scene, deployment))
    asking = {eviction: uid for eviction, uid in asking.items() if eviction in open_ids}
    return _Planner(scene, deployment, surge).plan(installation, asking, open_ids)


def _bound_autoscalers(scene: Scene, floor: int) -> list[Write]:
    return [
        Write(AUTOSCALERS, autoscaler.metadata.name, patch)
        for autoscaler in scene.autoscalers
        if (patch := marks.autoscaler_patch(autoscaler, floor))
    ]


def _mark_spares(scene: Scene, spares: Collection[Pod]) -> list[Write]:
    uids = {pod.metadata.uid for pod in spares}
    return [
        Write(resources.PODS, pod.metadata.name, marks.spare_patch(pod, pod.metadata.uid in uids))
        for pod in scene.pods
        if marks.is_spare(pod) != (pod.metadata.uid in uids)
    ]


def _record(deployment: Workload, surge: Surge | None) -> Write:
    return Write(resources.DEPLOYMENTS, deployment.metadata.name, marks.deployment_patch(deployment, surge))


def _clean_up(scene: Scene, deployment: Workload) -> list[Write]:
    """The Deployment's mark goes last, since it is what leads a later process here."""
    return [*_mark_spares(scene, ()), *_bound_autoscalers(scene, 0), _record(deployment, None)]


def max_surge(deployment: Workload, base: int) -> int:
    strategy = deployment.spec.strategy
    limit = strategy.rolling_update.max_surge
    if strategy.type == "Recreate" or base == 0:
        return 0
    return limit if isinstance(limit, int) else -(-base * int(limit.removesuffix("%")) // 100)


def _created(pod: Pod) -> int:
    return int(pod.metadata.creation_timestamp.timestamp())


def _health(pod: Pod) -> tuple[bool, int, bool]:
    """A ReplicaSet that shrinks deletes in this order. It looks at the deletion cost only among equals."""
    phase = {"Unknown": 1, "Running": 2}.get(pod.status.phase, 0)
    return bool(pod.spec.node_name), phase, pod.ready_since is not None


class _Planner:
    def __init__(self, scene: Scene, deployment: Workload, surge: Surge | None) -> None:
        self._scene, self._deployment, self._marked = scene, deployment, surge is not None
        self._pods = {pod.metadata.uid: pod for pod in scene.pods}
        self._newest = max(map(_created, scene.pods), default=0)
        count = deployment.spec.replicas
        self._surge = surge or Surge(count, count, self._newest, {})
        self._limit = max_surge(deployment, self._surge.base)
        self._sets = [found for found in scene.replica_sets if found.spec.replicas or found.status.replicas]
        # A change of the count would be spread over the ReplicaSets, and the rollout has the use of maxSurge.
        self._rolling = len(self._sets) > 1
        self._scaling = (
            not deployment.observed
            or len(scene.pods) > count
            or any(found.spec.replicas != count or not found.observed for found in self._sets)
        )

    def plan(self, installation: str, asking: Mapping[str, str], open_ids: Collection[str]) -> Plan:
        surge, result = self._surge, Plan()
        holds = {
            eviction: hold
            for eviction, hold in surge.holds.items()
            # Only its own installation knows whether another's eviction still stands.
            if hold.pod_uid in self._pods and (hold.installation != installation or eviction in open_ids)
        }
        for eviction, uid in asking.items():
            if eviction in holds:
                result.verdicts[eviction] = self._replacement(holds, holds[eviction])
            elif verdict := self._no_hold(uid, holds):
                result.verdicts[eviction] = verdict
            elif self._scaling or self._scene.now.timestamp() <= self._newest:
                # Creation times are whole seconds, and must tell the replacement from the pods before it.
                result.verdicts[eviction] = Verdict("waiting for the Deployment to settle")
            else:
                place = max((hold.place for hold in holds.values()), default=0) + 1
                holds[eviction] = Hold(place, installation, uid)
        needed = surge.base + len({hold.pod_uid for hold in holds.values()})
        if holds != surge.holds:
            grown = replace(surge, holds=holds, replicas=max(needed, surge.replicas))
            result.writes = [_record(self._deployment, grown), *self._floor(grown.replicas)]
            result.verdicts = {}
        elif not self._marked:
            result.writes = _bound_autoscalers(self._scene, 0)
        elif self._rolling or self._scaling:
            result.writes = self._floor(surge.replicas)
            result.lingering = "a rollout is under way" if self._rolling and needed < surge.replicas else ""
        elif surge.replicas == surge.base:
            result.writes = _clean_up(self._scene, self._deployment)
        else:
            self._shrink(result, needed)
        return result

    def _floor(self, replicas: int) -> list[Write]:
        return _bound_autoscalers(self._scene, replicas if replicas > self._surge.base else 0)

    def _no_hold(self, uid: str, holds: Mapping[str, Hold]) -> Verdict | None:
        held = {hold.pod_uid for hold in holds.values()}
        if uid not in self._pods:
            return Verdict("no surge: the pod is already going, or has left the Deployment", done=True)
        if self._deployment.spec.strategy.type == "Recreate":
            return Verdict("no surge: the Deployment's strategy is Recreate", done=True)
        if self._limit == 0:
            return Verdict("no surge: the Deployment's maxSurge allows no extra pod", done=True)
        if self._pods[uid].ready_since is None:
            return Verdict("no surge: the pod is not Ready, so nothing is lost with it", done=True)
        if self._rolling:
            return Verdict("waiting for the Deployment's rollout to finish")
        if uid not in held and len(held) >= self._limit:
            return Verdict(f"waiting for other pods to be moved: maxSurge allows {self._limit} at a time")
        return None

    def _is_new(self, pod: Pod) -> bool:
        return _created(pod) > self._surge.after

    def _is_available(self, pod: Pod) -> bool:
        wait = self._deployment.spec.min_ready_seconds
        # Both times have lost their fractions of a second.
        return pod.ready_since is not None and (
            not wait or pod.ready_since + timedelta(seconds=wait) < self._scene.now
        )

    def _replacement(self, holds: Mapping[str, Hold], mine: Hold) -> Verdict:
        going = {hold.pod_uid for hold in holds.values() if hold.place <= mine.place}
        staying = [pod for uid, pod in self._pods.items() if uid not in going and not marks.is_spare(pod)]
        # An old pod that is unwell was so without us, and is not waited for.
        starting = [pod for pod in staying if self._is_new(pod) and not self._is_available(pod)]
        if self._rolling:
            return Verdict("waiting for the Deployment's rollout to finish")
        if len(staying) - len(starting) >= self._surge.base and not self._scaling:
            return Verdict("a replacement is available", done=True)
        if failure := self._deployment.status.condition("ReplicaFailure", "True"):
            return Verdict(f"the replacement cannot be created: {failure.message}")
        for pod in starting:
            if trouble := _trouble(pod):
                return Verdict(f"the replacement {pod.metadata.name} cannot start: {trouble}")
        names = ", ".join(sorted(pod.metadata.name for pod in starting)[:3])
        return Verdict(f"waiting for {names or 'a replacement'} to be available")

    def _shrink(self, result: Plan, needed: int) -> None:
        """Lower the count only as far as the ReplicaSet is sure to delete nothing but spare pods."""
        scene, surge = self._scene, self._surge
        held = {hold.pod_uid for hold in surge.holds.values()}

        def may_go(pod: Pod) -> bool:
            return pod.metadata.uid not in held and (self._is_new(pod) or pod.status.phase == "Pending")

        in_order = sorted(
            scene.pods, key=lambda pod: (_health(pod), not may_go(pod), -_created(pod), pod.metadata.name)
        )
        surplus = in_order[: max(0, len(in_order) - needed)]
        spares = list(takewhile(may_go, surplus))
        if len(spares) < len(surplus):
            result.lingering = f"scaling down would delete {surplus[len(spares)].metadata.name}"
        if scene.budgets is None and any(pod.ready_since for pod in spares):
            result.needs_budgets = True
            return
        while spares and (budget := self._budget_against(spares)):
            result.lingering = f"scaling down would break the PodDisruptionBudget {budget}"
            spares.pop()
        count = needed + len(surplus) - len(spares)
        result.writes = _mark_spares(scene, spares)
        if count == surge.replicas:
            result.writes += self._floor(count)
        elif not result.writes and self._controller_agrees():
            # An autoscaler whose floor was still raised would scale straight up again.
            result.writes = [*self._floor(count), _record(self._deployment, replace(surge, replicas=count))]

    def _controller_agrees(self) -> bool:
        """A ReplicaSet that has yet to see the evicted pod go would delete its replacement."""
        ready = sum(pod.ready_since is not None for pod in self._scene.pods)
        counts = [(found.status.replicas, found.status.ready_replicas) for found in self._sets]
        return counts == [(len(self._pods), ready)]

    def _budget_against(self, spares: list[Pod]) -> str | None:
        for budget in self._scene.budgets or ():
            # Any other rule is relative to the replica count, and falls with it.
            if budget.selector is not None and budget.rule.removeprefix("minAvailable: ").isdecimal():
                lost = sum(
                    pod.ready_since is not None and budget.selector.matches(pod.metadata.labels)
                    for pod in spares
                )
                if lost > (budget.status.disruptions_allowed if budget.current else 0):
                    return budget.name
        return None


def _trouble(pod: Pod) -> str | None:
    if unscheduled := pod.status.condition("PodScheduled", "False"):
        return f"{unscheduled.reason}: {unscheduled.message}"
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
            return f"{waiting['reason']}: {waiting.get('message', container['name'])}"
    return None

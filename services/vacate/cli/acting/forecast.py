"""What a drain would do to each pod of one cluster, judged by the reconciler's rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from vacate.cli.acting.asking import target_of
from vacate.cli.acting.desk import key_of
from vacate.config.settings import Cluster
from vacate.domain import opt_outs, rules
from vacate.domain.model import Claim, Request
from vacate.domain.policy import Policy, selects
from vacate.domain.values import Blocker, NodesTarget, Pause, Pod
from vacate.errors import VacateError
from vacate.kube.api import ClusterApi
from vacate.kube.mirror import Mirror
from vacate.kube.records import PodRecord
from vacate.kube.snapshots import paths_of, read_lists, snapshot_of
from vacate.messages.intents import IntentData
from vacate.placement.plan import PLAN_KINDS, Fit, in_turns, plan_replacements
from vacate.placement.snapshot import Snapshot
from vacate.reconciler import allowances, facts
from vacate.reconciler.seen import Seen
from vacate.text import listed


@dataclass
class Forecast:
    cluster: str
    pod: Pod
    # Why the drain leaves it where it is, if it does.
    stays: str = ""
    holds: list[Blocker] = field(default_factory=list)
    waits: list[Blocker] = field(default_factory=list)
    fit: Fit | None = None

    @property
    def verdict(self) -> str:
        return "stays" if self.stays else "held" if self.holds else "waits" if self.waits else "moves"


async def look_at(cluster: Cluster) -> tuple[Seen, Snapshot]:
    """List everything once, for the reconciler's rules and for the scheduler's alike."""
    if not cluster.has_credentials:
        raise VacateError(
            f"a plan reads {cluster.name} itself, and the configuration has no kubeconfig for it"
        )
    async with ClusterApi(cluster) as api:
        seen = Seen(api, cluster.mode)
        needed: list[Mirror[Any]] = [seen.pods, seen.nodes, seen.budgets, seen.runtime_classes]
        mirrors = {mirror.resource.path(): mirror for mirror in (*needed, *seen.workloads.values())}
        lists = await read_lists(api, {*paths_of(PLAN_KINDS), *mirrors})
    for path, mirror in mirrors.items():
        for item in lists[path]:
            mirror.take(item)
    return seen, snapshot_of(lists)


class Forecaster:
    def __init__(self, seen: Seen, intent: IntentData, policy: Policy, pauses: Mapping[str, Pause]) -> None:
        self._seen, self._policy, self._pauses = seen, policy, pauses
        self._now = now = datetime.now(UTC)
        self._request = Request("", *key_of(intent), "", "", "Eviction", now, 0, now)
        self._request.target, self._request.terms = target_of(intent), intent.terms()
        self._claims = [Claim("", intent.requester, 1, now, intent.terms(), "nodes")]
        # By budget or workload: its allowance, less what the pods so far have used.
        self._allowances: dict[tuple[str, ...], allowances.Allowance] = {}

    def _nodes(self, target: NodesTarget) -> list[str]:
        nodes = self._seen.nodes.items
        if missing := [name for name in target.names if name not in nodes]:
            raise VacateError(f"{self._request.cluster} has no node {listed(missing)}")
        return sorted(
            target.names or (name for name in nodes if selects(target.selector, nodes[name].labels))
        )

    def forecast(self, snapshot: Snapshot) -> tuple[list[str], list[Forecast]]:
        """The nodes and their pods. Each turn of `maxNodes` is fitted to the cluster as it is now."""
        assert self._request.target and self._request.target.nodes
        target = self._request.target.nodes
        nodes, forecasts = self._nodes(target), []
        for turn, names in enumerate(in_turns(nodes, target.max_nodes)):
            pods = [pod for node in names for pod in self._seen.pods_on[node]]
            for pod in sorted(pods, key=lambda pod: (pod.critical, pod.node, pod.key)):
                forecasts.append(one := self._judge(pod))
                if turn and not one.stays:
                    one.waits.append(Blocker("NodeLimit", "--max-nodes", "its node's turn comes later"))
        leaving = [one for one in forecasts if not one.stays]
        # Room goes first to the replacements that will really come.
        leaving.sort(key=lambda one: bool(one.holds or not one.pod.workload))
        replaced = [snapshot.pods[f"{one.pod.namespace}/{one.pod.name}"] for one in leaving]
        fits = plan_replacements(snapshot, nodes, replaced, target.max_nodes)
        for one, fit in zip(leaving, fits, strict=True):
            one.fit = fit
        return nodes, forecasts

    def _judge(self, record: PodRecord) -> Forecast:
        cluster = self._request.cluster
        pod = facts.describe(self._seen, record, self._now)
        if not facts.is_drained(record, self._request):
            return Forecast(cluster, pod, stays=_why_it_stays(record))
        if record.terminating:
            return Forecast(cluster, pod)
        holds = [
            *rules.protections(pod, self._claims),
            *filter(None, [rules.overlong_chain(self._policy, cluster, pod)]),
        ]
        return Forecast(cluster, pod, holds=holds, waits=list(self._waits(record, pod, spends=not holds)))

    def _waits(self, record: PodRecord, pod: Pod, spends: bool) -> Iterator[Blocker]:
        cluster, urgent = self._request.cluster, self._request.terms.deadline is not None
        if pause := rules.paused(self._pauses, cluster, self._request.requester):
            yield pause
        for budget in () if urgent else self._policy.budgets_for(cluster, pod):
            if closed := budget.closed_window(self._now):
                yield closed
        for responder in rules.responder_chain(self._policy, cluster, pod)[:-1]:
            yield Blocker("Responder", responder.name, "it has a turn first")
        if (key := self._group(record, urgent)) and (allowance := self._allowances[key]).binds(record):
            assert allowance.blocker is not None
            if not allowance.shares or (allowance.holds_unready and record.ready_since is None):
                yield allowance.blocker
            elif spends:
                self._allowances[key] = allowance._replace(shares=allowance.shares - 1)

    def _group(self, pod: PodRecord, urgent: bool) -> tuple[str, ...]:
        """The key of the allowance that the pod draws on, if any."""
        budgets, workload = self._seen.budgets_over(pod), self._seen.workload_of(pod)
        key = tuple(sorted(budget.key for budget in budgets))
        if budgets and key not in self._allowances:
            replicas = workload.record.replicas if workload and workload.record else 0
            self._allowances[key] = allowances.of_budgets(budgets, replicas)
        elif not budgets and workload and not urgent and (key := (workload.top.uid,)) not in self._allowances:
            self._allowances[key] = allowances.of_workload(
                self._seen, pod.namespace, workload, (), self._policy.max_unavailable_percent, self._now
            )
        return key


def _why_it_stays(pod: PodRecord) -> str:
    if kind := pod.pinned:
        return f"it is a {kind} pod"
    if pod.finished:
        return "it has finished"
    if pod.labels.get(opt_outs.DRAIN) == "skip":
        return f"its label {opt_outs.DRAIN} is skip; --override OptOut takes it"
    return "it does not match --pod-selector"

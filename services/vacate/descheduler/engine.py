"""One descheduling cycle, as a pure function: the same input always gives the same choice."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from vacate.descheduler.cluster import Cluster
from vacate.descheduler.framework import Balance, Deschedule, Gate, Turn
from vacate.descheduler.ledger import Choice, Ledger, OpenEviction
from vacate.descheduler.policy import Policy
from vacate.errors import VacateError
from vacate.placement.pods import Pod
from vacate.placement.snapshot import Snapshot


@dataclass(frozen=True)
class Verdict:
    """What one plugin made of the pod that was asked about. Without a plugin, it holds for all of them."""

    profile: str | None
    plugin: str | None
    reason: str


@dataclass(frozen=True)
class Cycle:
    chosen: list[Choice]
    """The pods to ask for, in order. None of them has an open eviction."""
    still_matching: list[OpenEviction]
    """Open evictions that a plugin still wants, or whose pod is already terminating."""
    no_longer_matching: list[OpenEviction]
    """Open evictions to withdraw. One whose pod is gone is in neither list."""
    confirmed: dict[str, Choice]
    """By UID, why each pod that has an open eviction and is not terminating is still wanted."""
    problems: list[str]
    """Plugins that could not run, such as for lack of metrics. The others did."""
    why: list[Verdict]


def run_cycle(
    policy: Policy,
    snapshot: Snapshot,
    now: datetime,
    *,
    query_results: Mapping[str, bytes | VacateError] | None = None,
    open_evictions: Collection[OpenEviction] = (),
    cooling_down: Collection[str] = frozenset(),
    spared: Mapping[str, str] | None = None,
    why: str | None = None,
) -> Cycle:
    """Choose pods from a snapshot that holds `policy.needs`.

    `query_results` has Prometheus' response body for each query, or why there is none. `cooling_down` has
    values of `Choice.workload` from which no further pod is chosen. `spared` says, by UID, why a pod must not
    be chosen. `why` is the `namespace/name` of a pod to explain.
    """
    if why is not None and why not in snapshot.pods:
        raise VacateError(f"there is no pod {why!r}: name one as NAMESPACE/POD")
    asked_about = snapshot.pods[why] if why else None
    cluster = Cluster(snapshot, now, policy.node_selector, query_results or {})
    for profile in policy.profiles:
        for evictor in (*profile.filters, *profile.pre_eviction_filters):
            evictor.check(cluster)
    open_pods = {
        eviction: pod
        for eviction in open_evictions
        if (pod := snapshot.pods.get(f"{eviction.namespace}/{eviction.name}"))
        and pod.metadata.uid == eviction.uid
    }
    ledger = Ledger(policy.limits, open_evictions, open_pods.values(), cooling_down)
    problems, verdicts = _take_turns(policy, cluster, ledger, spared or {}, asked_about)
    wanted = {eviction: pod.is_terminating or pod in ledger.matched for eviction, pod in open_pods.items()}
    if asked_about and (obstacle := _out_of_reach(asked_about, cluster)):
        verdicts = [Verdict(None, None, obstacle)]
    return Cycle(
        chosen=[choice for pod, choice in ledger.matched.items() if pod not in ledger.open_pods],
        still_matching=[eviction for eviction in wanted if wanted[eviction]],
        no_longer_matching=[eviction for eviction in wanted if not wanted[eviction]],
        confirmed={
            choice.uid: choice
            for pod, choice in ledger.matched.items()
            if pod in ledger.open_pods and not pod.is_terminating
        },
        problems=problems,
        why=(verdicts or [Verdict(None, None, "the policy enables no strategy")]) if asked_about else [],
    )


def _take_turns(
    policy: Policy, cluster: Cluster, ledger: Ledger, spared: Mapping[str, str], asked_about: Pod | None
) -> tuple[list[str], list[Verdict]]:
    problems: list[str] = []
    verdicts: list[Verdict] = []
    if _has_too_few_nodes(cluster):
        return problems, verdicts
    gates = [Gate(profile.filters, profile.pre_eviction_filters, spared) for profile in policy.profiles]
    for point in (Deschedule, Balance):
        for profile, gate in zip(policy.profiles, gates, strict=True):
            for name, strategy in profile.strategies.items():
                if not isinstance(strategy, point):
                    continue
                turn = Turn(cluster, profile.name, name, gate, ledger, asked_about)
                try:
                    strategy.run(turn)
                except VacateError as error:
                    turn.note = f"could not run: {error}"
                    problems.append(f"{name} in profile {profile.name} {turn.note}")
                verdicts.append(Verdict(profile.name, name, turn.note or strategy.otherwise))
    return problems, verdicts


def _has_too_few_nodes(cluster: Cluster) -> bool:
    return len(cluster.pods_by_node) < 2


def _out_of_reach(pod: Pod, cluster: Cluster) -> str | None:
    node = pod.spec.node_name
    if node not in cluster.nodes.bit:
        return f"its node {node} does not exist" if node else "it is not on a node yet"
    if not cluster.nodes.bit[node] & cluster.ready:
        return f"its node {node} is not Ready"
    if node not in cluster.pods_by_node:
        return f"its node {node} does not match the policy's nodeSelector"
    if _has_too_few_nodes(cluster):
        return "no plugin runs on fewer than two Ready nodes"
    return None

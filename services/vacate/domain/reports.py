"""What a reconciler's observations mean. One that is late or repeated means nothing."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from vacate.domain import drains, intents, lifecycle, turns
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain.fleet import Fleet
from vacate.domain.model import Eviction, Request
from vacate.domain.values import ClusterState


def decide_report(fleet: Fleet, report: seen.Report, now: datetime) -> Iterator[ev.Event]:
    cluster = fleet.clusters.get(report.cluster)
    if cluster is None and report.cluster not in fleet.policy.clusters:
        return
    # An epoch from the future would shut out every reconciler after it.
    if (cluster and report.epoch < cluster.epoch) or report.epoch > now + timedelta(hours=1):
        return
    fleet.agenda.hear(report.cluster, min(report.at, now), mute=report.mute)
    for eviction_id in report.unshown:
        if (eviction := fleet.evictions.get(eviction_id)) and eviction.finished_at is None:
            fleet.agenda.unshown_at[eviction_id] = min(report.at, now)
    state: ClusterState = "Reachable"
    if report.error:
        state = "Away" if cluster and cluster.state == "Away" else "Unreachable"
    if cluster is None or (state, report.epoch, report.error) != (
        cluster.state,
        cluster.epoch,
        cluster.error,
    ):
        yield ev.ClusterChanged(report.cluster, state, report.epoch, report.error)
    for observation in report.observations:
        if isinstance(observation, seen.AboutEviction):
            eviction = fleet.evictions.get(observation.eviction)
            if eviction and eviction.cluster == report.cluster:
                yield from _about_eviction(fleet, eviction, observation, now)
        elif isinstance(observation, seen.AboutRequest):
            request = fleet.requests.get(observation.request)
            if request and request.cluster == report.cluster:
                yield from _about_request(fleet, request, observation)
        else:
            yield from intents.decide_object(fleet, report.cluster, observation, now)


def _about_request(fleet: Fleet, request: Request, observation: seen.AboutRequest) -> Iterator[ev.Event]:
    if isinstance(observation, seen.PodsFound | seen.NodeSeen | seen.NodeBack) and observation.node:
        node = fleet.nodes.get(request.id, {}).get(observation.node)
        if node is None or node.attempt != observation.attempt:
            return
        if isinstance(observation, seen.NodeSeen):
            yield from drains.note_node(fleet, request, node, observation)
        elif isinstance(observation, seen.NodeBack):
            yield from drains.return_node(node, observation)
        elif request.wanted:
            yield from drains.take_pods(fleet, request, node, observation)
        return
    if not request.wanted or request.resolved or request.attempt != observation.attempt:
        return
    assert request.target is not None
    is_drain = request.target.nodes is not None
    if isinstance(observation, seen.PodsFound if is_drain else seen.NodesFound):
        return
    match observation:
        case seen.PodsFound() if not _may_be_target(request, observation):
            yield from lifecycle.fail_request(
                request, "the pod of that name is not the one that was asked for"
            )
        case seen.PodsFound():
            for pod in observation.pods:
                yield from lifecycle.claim_pod(fleet, request, pod)
        case seen.NodesFound():
            yield from drains.add_nodes(fleet, request, observation)
        case seen.TargetAwaited() if observation.blocker != request.blocker:
            yield ev.RequestBlocked(request.id, observation.blocker)
        case seen.TargetInvalid() if not request.pods and not fleet.nodes_of(request):
            yield from lifecycle.fail_request(request, observation.message)
        case seen.TargetInvalid():
            # Some of the target was found before the rest went missing.
            yield ev.RequestResolved(request.id)
    if isinstance(observation, seen.PodsFound | seen.NodesFound) and observation.last:
        if request.wanted and not request.resolved:
            yield ev.RequestResolved(request.id)
    yield from lifecycle.settle(fleet, request)


def _may_be_target(request: Request, found: seen.PodsFound) -> bool:
    named = request.target.pod if request.target else None
    if named is None or not found.pods:
        return True
    pod, *others = found.pods
    uid = named.uid or request.bound_uid or pod.uid
    return not others and (pod.namespace, pod.name, pod.uid) == (named.namespace, named.name, uid)


def _about_eviction(
    fleet: Fleet, eviction: Eviction, observation: seen.AboutEviction, now: datetime
) -> Iterator[ev.Event]:
    if eviction.finished_at is not None:
        if (
            isinstance(observation, seen.Replaced)
            and eviction.state == "Evicted"
            and not eviction.replacement
        ):
            yield ev.PodReplaced(eviction.id, observation.pod, observation.node, observation.ready_at)
        return
    may_call = eviction.at_evictor and not eviction.leaving
    match observation:
        case seen.Called(_, at, grace, overrides, deadline) if eviction.at_evictor and not eviction.called_at:
            yield ev.EvictionCalled(eviction.id, at, grace, overrides, deadline)
        case seen.Gone(_, reason, removed_by):
            removed_by = "vacate" if eviction.called_at else removed_by
            ending = ev.EvictionFinished(eviction.id, "Evicted", reason, removed_by=removed_by)
            yield from lifecycle.finish(fleet, eviction, ending)
        case seen.PodSeen(_, pod) if pod != eviction.pod and pod.uid == eviction.pod.uid:
            yield ev.PodChanged(eviction.id, pod)
        case seen.Terminating(_, blocker) if blocker != eviction.blocker:
            yield ev.PodTerminating(eviction.id, blocker)
        case seen.Refused(_, eviction.round, blocker, keeps_slots) if may_call:
            returns = eviction.holds_slots and not keeps_slots
            if returns or not eviction.refused or blocker != eviction.blocker:
                yield ev.EvictionRefused(eviction.id, blocker, returns)
        case seen.Cleared(_, eviction.round) if eviction.refused:
            yield ev.EvictionCleared(eviction.id)
        case seen.Stopped(_, eviction.round) if not eviction.wanted and not eviction.called_at:
            ending = ev.EvictionFinished(eviction.id, "Canceled", lifecycle.NO_REQUESTERS)
            yield from lifecycle.finish(fleet, eviction, ending)
        case seen.ResponderSeen(eviction.id, progress) if progress.eviction == eviction.id:
            turn = eviction.turn_of(progress.responder)
            if turn and turn.mark != progress.mark and not turns.misplaced(fleet, progress):
                yield from turns.decide_progress(fleet, progress, now)

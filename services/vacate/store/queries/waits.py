"""Puts a reason to each wait, including those that the log has no blocker for."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from vacate.domain import rules, turns
from vacate.domain.model import Eviction, Turn
from vacate.domain.values import Blocker
from vacate.store import leases
from vacate.store.queries.kinds import meaning_and_fix
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import TurnRecord, Wait

# These only last when something else is wrong, so in a list that something takes their place.
_STOPPED_BY_A_PAUSE = {"Queued", "Calling", "Cordoning"}
_PASSING = _STOPPED_BY_A_PAUSE | {"Resolving", "Withdrawing", "Terminating", "Emptying", "Uncordoning"}


def worded(blocker: Blocker, since: datetime | None, cluster: str | None = None) -> Wait:
    return Wait(
        *(blocker.kind, blocker.object, blocker.detail, since, blocker.until, blocker.waiting_helps),
        *meaning_and_fix(blocker.kind, blocker.waiting_helps),
        cluster=cluster,
    )


def urgency(wait: Wait) -> tuple[bool, bool, bool, float]:
    """Sorts first what needs a person, then what has lasted longest."""
    # A rolling drain is at its node limit for as long as it rolls.
    routine = wait.kind in _PASSING or wait.kind == "NodeLimit"
    return wait.kind == "Unreleased", wait.waiting_helps, routine, wait.since.timestamp() if wait.since else 0


def of_projector(reading: Reading) -> Iterator[Wait]:
    projector, lease = reading.projector(), reading.leases.get(leases.PROJECTOR)
    if projector.state == "Stopped":
        detail = f"the last one ran as {lease.holder}" if lease else "none has run yet"
        yield worded(Blocker("NoProjector", "projector", detail, False), lease.expires_at if lease else None)
    elif projector.state == "Behind":
        yield worded(Blocker("ProjectorBehind", f"projector {projector.holder}"), reading.caught_up_at)


def of_cluster(reading: Reading, name: str) -> Iterator[Wait]:
    about, cluster, lease = f"cluster {name}", reading.clusters.get(name), leases.of_cluster(name)
    if name not in reading.policy.clusters:
        yield worded(Blocker("ClusterUnreachable", about, "not in the configuration", False), None, name)
    elif reading.holder(lease) is None:
        last = reading.leases.get(lease)
        detail = f"the last one ran as {last.holder}" if last else "none has run yet"
        yield worded(Blocker("NoReconciler", about, detail, False), last.expires_at if last else None, name)
    elif cluster is None:
        yield worded(Blocker("ClusterUnreachable", about, "its reconciler has not reported yet"), None, name)
    elif cluster.state != "Reachable":
        yield worded(Blocker("ClusterUnreachable", about, cluster.error), cluster.since, name)


def of_pauses(reading: Reading, clusters: Collection[str], requesters: Collection[str]) -> Iterator[Wait]:
    for key, control in reading.pauses.items():
        pause = control.pause
        if pause.scope == "fleet" or pause.name in (clusters if pause.scope == "cluster" else requesters):
            if blocker := rules.paused({key: pause}, pause.name, pause.name):
                yield worded(blocker, control.at)


def current(reading: Reading, blocker: Blocker, since: datetime | None, cluster: str) -> Wait:
    """A logged blocker can be older or vaguer than what the controls and leases say now."""
    if blocker.kind == "Paused":
        control = reading.pauses.get(blocker.object)
        pause = control and rules.paused({blocker.object: control.pause}, *[control.pause.name] * 2)
        return worded(pause, since) if pause else worded(Blocker("Queued"), since, cluster)
    if blocker.kind == "ClusterUnreachable" and (outage := next(of_cluster(reading, cluster), None)):
        return replace(outage, since=outage.since or since)
    return worded(blocker, since, cluster)


def headline(reading: Reading, wait: Wait, requesters: Collection[str]) -> Wait:
    """The one reason to show in a list. `requesters` are those that want it."""
    if wait.kind not in _PASSING or wait.cluster is None:
        return wait
    causes = [*of_projector(reading), *of_cluster(reading, wait.cluster)]
    if wait.kind in _STOPPED_BY_A_PAUSE:
        causes += holding_all(reading, wait.cluster, requesters)
    return causes[0] if causes else wait


def holding_all(reading: Reading, cluster: str, requesters: Collection[str]) -> list[Wait]:
    """The pauses over something, unless one of its requesters is free to go on."""
    free = any(not list(of_pauses(reading, [cluster], [requester])) for requester in requesters)
    return [] if free or not requesters else list(of_pauses(reading, [cluster], requesters))


def protections(eviction: Eviction) -> Iterator[Wait]:
    """All that hold the pod. The log names only the first, and lifting that one would show the next."""
    claims = [claim for claim in eviction.claims if claim.wanted]
    for hold in rules.protections(eviction.pod, claims) if claims and not eviction.leaving else ():
        yield worded(hold, eviction.blocked_since, eviction.cluster)


def turn_record(reading: Reading, eviction: Eviction, turn: Turn) -> TurnRecord:
    deadline = None
    if turn.state == "Active" and turn.started_at and not eviction.at_evictor:
        cluster = reading.clusters[eviction.cluster]
        ends = [turns.deadline_cut_off(eviction, turn.started_at)]
        # Silence does not count against a responder during an outage of ours.
        if cluster.state == "Reachable" and reading.projector().state == "Running":
            heard = max(turn.heartbeat_at or turn.started_at, cluster.since)
            ends.append(heard + timedelta(seconds=turns.allowed_silence(reading.policy, turn)))
        deadline = min(filter(None, ends), default=None)
    return TurnRecord(
        *(turn.responder, turn.priority, turn.state, turn.message),
        *(turn.started_at, turn.heartbeat_at, turn.finished_at, turn.expected_completion_time, deadline),
    )

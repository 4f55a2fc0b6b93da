"""Responders' turns: one at a time, each until it completes or falls silent."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from vacate.domain import events as ev
from vacate.domain import lifecycle, rules
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import Progress
from vacate.domain.model import EVICTOR, Eviction, Turn
from vacate.domain.policy import Policy

_RECHECK = timedelta(seconds=0.5)


def start_next_turn(fleet: Fleet, eviction: Eviction, now: datetime) -> Iterator[ev.Event]:
    turn = next(turn for turn in eviction.turns if turn.state == "Inactive")
    pod = eviction.pod
    if turn.responder != EVICTOR:
        yield ev.TurnAssigned(
            *(eviction.id, turn.responder, eviction.cluster),
            *(pod.namespace, pod.name, pod.uid, pod.node, pod.workload),
            fleet.policy.heartbeat_deadline_seconds,
            ends_at=deadline_cut_off(eviction, now),
        )
    elif pod.pinned and not eviction.leaving:
        message = f"{pod.namespace}/{pod.name} is a {pod.pinned} pod, which the evictor does not take"
        ending = ev.EvictionFinished(eviction.id, "Failed", lifecycle.NO_RESPONDER, message)
        yield from lifecycle.finish(fleet, eviction, ending)
    else:
        yield ev.TurnStarted(eviction.id, EVICTOR)


def misplaced(fleet: Fleet, progress: Progress) -> str | None:
    """Why this progress does not count, if it does not."""
    eviction = fleet.evictions.get(progress.eviction)
    if eviction is None:
        return f"data.eviction: there is no eviction {progress.eviction}"
    if progress.responder == EVICTOR:
        return "data.responder: only vacate speaks for the evictor"
    turn = eviction.turn_of(progress.responder)
    if turn is None and eviction.turns:
        return f"data.responder: {progress.responder} is not a responder of this eviction"
    if turn is None or turn.state != "Active":
        state = turn.state if turn else "Inactive"
        return f"data.responder: not its turn: it is {state}, and the eviction is {eviction.state}"
    return None


def decide_progress(fleet: Fleet, progress: Progress, now: datetime) -> Iterator[ev.Event]:
    if error := misplaced(fleet, progress):
        yield ev.Rejected(error, eviction=progress.eviction, responder=progress.responder)
        return
    yield ev.TurnProgressed(
        *(progress.eviction, progress.responder, progress.channel),
        *(progress.message, progress.expected_completion_time, progress.mark),
    )
    if progress.completed:
        yield ev.TurnEnded(progress.eviction, progress.responder, "Completed")
        yield from start_next_turn(fleet, fleet.evictions[progress.eviction], now)


def watch_turn(fleet: Fleet, eviction: Eviction, turn: Turn, now: datetime) -> Iterator[ev.Event]:
    """Interrupt the turn if its time is up, or ask to be shown it again when it will be."""
    agenda, cluster = fleet.agenda, fleet.clusters[eviction.cluster]
    assert turn.started_at is not None
    why = None
    if cut_off := deadline_cut_off(eviction, turn.started_at):
        agenda.wake(eviction, cut_off)
        if agenda.caught_up_at >= cut_off:
            why = "cut short to meet a deadline"
    if why is None and cluster.state == "Reachable":
        # After any outage of ours the responder gets its whole time anew.
        since = max(turn.heartbeat_at or turn.started_at, cluster.since, agenda.hearing_since(cluster.name))
        since = max(since, agenda.unshown_at.get(eviction.id, since))
        limit = allowed_silence(fleet.policy, turn)
        due = since + timedelta(seconds=limit)
        if min(agenda.caught_up_at, agenda.heard_at.get(cluster.name, since)) >= due:
            why = f"no heartbeat for {limit:g} s"
        else:
            agenda.wake(eviction, max(due, agenda.caught_up_at + _RECHECK))
    if why:
        yield ev.TurnEnded(eviction.id, turn.responder, "Interrupted", why)
        yield from start_next_turn(fleet, eviction, now)


def allowed_silence(policy: Policy, turn: Turn) -> float:
    """A responder paces itself by its assignment, so a shorter setting holds only from the next turn."""
    return max(policy.heartbeat_deadline_seconds, turn.heartbeat_deadline_seconds)


def deadline_cut_off(eviction: Eviction, started_at: datetime) -> datetime | None:
    """Under a deadline, the shutdown gets up to half of the time left, and the turns share the rest."""
    claims = [claim for claim in eviction.claims if claim.wanted]
    deadline = rules.deadline(claims)
    if deadline is None:
        return None
    start = max(started_at, *(claim.asked_at for claim in claims if claim.terms.deadline == deadline))
    left = max(0.0, (deadline - start).total_seconds() - rules.DEADLINE_MARGIN_SECONDS)
    shutdown = min(rules.longest_grace(eviction.pod, claims), left / 2)
    turns = sum(turn.state in ("Active", "Inactive") for turn in eviction.turns[:-1])
    return start + timedelta(seconds=(left - shutdown) / turns)

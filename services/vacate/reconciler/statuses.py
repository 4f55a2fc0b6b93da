"""The status that an object should be given next. Each write is one that lifecycle.k8s.io would accept."""

from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any

from vacate.domain.inputs import Progress
from vacate.domain.model import EVICTOR, Eviction, Turn
from vacate.domain.values import Blocker, State

Json = dict[str, Any]

MAX_REQUESTERS = 100
_MAX_MESSAGE = 4000
_OURS = ("TargetEvicted", "Failed")
_HEARTBEATS_APART = timedelta(seconds=20)
# The native API refuses an interruption before 19 min 30 s of silence; the rest is for the clocks.
_NATIVE_SILENCE = timedelta(minutes=19, seconds=40)
_RESPONDER_FIELDS = ("heartbeatTime", "completionTime", "expectedCompletionTime", "message")


def _stamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _clipped(text: str) -> str:
    return text.encode()[:_MAX_MESSAGE].decode(errors="ignore")


def waiting_for(blocker: Blocker | None) -> str:
    return ": ".join(filter(None, (blocker.kind, blocker.object, blocker.detail))) if blocker else ""


def is_final(status: Json) -> bool:
    return any(c["type"] in _OURS and c["status"] == "True" for c in status.get("conditions", ()))


def with_outcome(
    status: Json, generation: int, state: State, reason: str, message: str, now: datetime
) -> Json:
    """The status with our two conditions set, a True one first. Others' conditions stay."""
    if state == "Evicted":
        ours = [("TargetEvicted", "True", reason, message), ("Failed", "False", "Succeeded", "")]
    elif state in ("Canceled", "Failed"):
        ours = [("Failed", "True", reason, message), ("TargetEvicted", "False", "EvictionFailed", "")]
    else:
        ours = [
            ("TargetEvicted", "False", "AwaitingEviction", message),
            ("Failed", "False", "AwaitingEviction", ""),
        ]
    before = {condition["type"]: condition for condition in status.get("conditions", ())}
    conditions = []
    for kind, value, why, text in ours:
        old = before.pop(kind, {})
        since = old["lastTransitionTime"] if old.get("status") == value else _stamp(now)
        condition = {"type": kind, "status": value, "reason": why, "message": _clipped(text)}
        conditions.append(condition | {"lastTransitionTime": since, "observedGeneration": generation})
    return status | {"conditions": [*conditions, *before.values()][:100], "observedGeneration": generation}


def requesters(eviction: Eviction) -> list[Json]:
    wanting: dict[str, bool] = {}
    for claim in eviction.claims:
        wanting[claim.requester] = claim.wanted or wanting.get(claim.requester, False)
    kept = set(sorted(wanting, key=lambda name: not wanting[name])[:MAX_REQUESTERS])
    return [{"name": n, "intent": "Eviction" if wanting[n] else "Withdrawn"} for n in wanting if n in kept]


def next_status(eviction: Eviction, current: Json, generation: int, now: datetime, native: bool) -> Json:
    """One step towards the store. Equal to `current` when the object is as true as it can be for now."""
    status = deepcopy(current) | {"requesters": requesters(eviction)}
    caught_up = _advance_turns(eviction, status, now, native) if eviction.turns else True
    if eviction.finished_at is not None and caught_up:
        return with_outcome(status, generation, eviction.state, eviction.reason, eviction.message or "", now)
    return with_outcome(status, generation, "Active", "", waiting_for(eviction.blocker), now)


def _advance_turns(eviction: Eviction, status: Json, now: datetime, native: bool) -> bool:
    """Move the responders on by one step. Returns whether a final condition may be written with it."""
    turns, finished = eviction.turns, eviction.finished_at is not None
    shown = status.get("targetResponders", [])
    states = [entry["state"] for entry in shown]
    known = {entry["name"]: entry for entry in status.get("responders", ())}
    entries = [known.get(turn.responder, {"name": turn.responder}) for turn in turns]
    same_names = [entry["name"] for entry in shown] == [turn.responder for turn in turns]
    if not same_names or not _is_on_the_way(states, eviction, is_final(status)):
        # The first write, or a repair: start where the store is.
        states = ["Inactive"] * len(turns)
        if not finished:
            start = 0 if native or not shown else [turn.state for turn in turns].index("Active")
            states[: start + 1] = [*(turn.state for turn in turns[:start]), "Active"]
            _mirror(eviction, turns[start], entries[start], now)
        settled = True
    elif "Active" in states:
        settled = _leave_active(eviction, states, entries, now, native)
    else:
        settled = True
    status["targetResponders"] = [
        {"name": turn.responder, "priority": turn.priority, "state": state}
        for turn, state in zip(turns, states, strict=True)
    ]
    status["responders"] = entries
    return settled


def _is_on_the_way(states: list[str], eviction: Eviction, final: bool) -> bool:
    """Whether our own writes could have left these states."""
    if final and eviction.finished_at is None:
        return False
    for index, (state, turn) in enumerate(zip(states, eviction.turns, strict=True)):
        if state in ("Active", "Inactive"):
            begun = turn.state != "Inactive" if state == "Active" else final
            return begun and all(later == "Inactive" for later in states[index + 1 :])
        if state != turn.state:
            return False
    return True


def _leave_active(
    eviction: Eviction, states: list[str], entries: list[Json], now: datetime, native: bool
) -> bool:
    index = states.index("Active")
    turn, entry, finished = eviction.turns[index], entries[index], eviction.finished_at is not None
    # An entry may change only while its responder is Active, so completion is written before the handover.
    if turn.state == "Active" or (turn.state == "Completed" and "completionTime" not in entry):
        _mirror(eviction, turn, entry, now)
        return False
    last_sign = _time(entry.get("heartbeatTime") or entry.get("startTime")) or now
    too_soon = native and "completionTime" not in entry and now - last_sign < _NATIVE_SILENCE
    following = eviction.turns[index + 1] if index + 1 < len(states) else None
    if following is None or following.state == "Inactive" or (too_soon and finished):
        states[index] = turn.state
        return True
    if not too_soon:
        states[index : index + 2] = turn.state, "Active"
        _mirror(eviction, following, entries[index + 1], now)
    return False


def _mirror(eviction: Eviction, turn: Turn, entry: Json, now: datetime) -> None:
    """Fill in the Active responder's entry. One that writes its own is given only its start."""
    entry.setdefault("startTime", _stamp(now))
    # The server checks these against its clock, so they say when they were written. SQL has the true times.
    stamp = max(_stamp(now), entry["startTime"], entry.get("heartbeatTime", ""))
    if turn.state == "Completed" or (turn.responder == EVICTOR and eviction.leaving):
        entry.setdefault("completionTime", stamp)
    if turn.channel != "kafka" or turn.heartbeat_at is None:
        return
    shown = _time(entry.get("heartbeatTime"))
    if shown is None or (turn.heartbeat_at - shown >= _HEARTBEATS_APART and now - shown >= _HEARTBEATS_APART):
        entry["heartbeatTime"] = stamp
    if turn.message:
        entry["message"] = _clipped(turn.message)
    if turn.expected_completion_time and turn.expected_completion_time > now + timedelta(seconds=2):
        entry["expectedCompletionTime"] = _stamp(turn.expected_completion_time)


def progress_in(eviction: Eviction, status: Json) -> Progress | None:
    """What the responder whose turn it is has written into the object, if that is news."""
    turn = eviction.active_turn
    if turn is None or turn.responder == EVICTOR or turn.channel == "kafka":
        return None
    if not any(
        t["name"] == turn.responder and t["state"] == "Active" for t in status.get("targetResponders", ())
    ):
        return None
    entry: Json = next(
        (entry for entry in status.get("responders", ()) if entry["name"] == turn.responder), {}
    )
    heartbeat, completion, expected, message = (entry.get(name) for name in _RESPONDER_FIELDS)
    mark = " ".join(str(entry.get(name) or "") for name in _RESPONDER_FIELDS)[:300].strip()
    if not (heartbeat or completion or expected or message) or mark == turn.mark:
        return None
    return Progress(eviction.id, turn.responder, bool(completion), message, _time(expected), "object", mark)

"""The status that an object should be given next. Each write is one that lifecycle.k8s.io would accept."""

from copy import deepcopy
from datetime import datetime, timedelta
from hashlib import blake2s
from typing import Any

from vacate.domain.inputs import Progress
from vacate.domain.model import EVICTOR, Eviction, Turn
from vacate.domain.values import Blocker, State
from vacate.text import stamp

Json = dict[str, Any]

_MAX_ITEMS = 100
_MAX_MESSAGE_BYTES = 4000
_OURS = ("TargetEvicted", "Failed")
_HEARTBEATS_APART = timedelta(seconds=20)
# The native API refuses an interruption before 19 min 30 s of silence; the rest is for the clocks.
_NATIVE_SILENCE = timedelta(minutes=19, seconds=45)
_LONGEST_ESTIMATE = timedelta(days=3649)
_RESPONDER_FIELDS = ("heartbeatTime", "completionTime", "expectedCompletionTime", "message")


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _clipped(text: str) -> str:
    return text.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")


def waiting_for(blocker: Blocker | None) -> str:
    return ": ".join(filter(None, (blocker.kind, blocker.object, blocker.detail))) if blocker else ""


def outcomes(status: Json) -> list[tuple[str, str]]:
    """The type and reason of each final condition."""
    conditions = status.get("conditions", ())
    return [(c["type"], c["reason"]) for c in conditions if c["type"] in _OURS and c["status"] == "True"]


def with_outcome(
    status: Json, generation: int, state: State, reason: str, message: str, now: datetime
) -> Json:
    """The status with our two conditions set. `kubectl get` shows the first, so a True one leads."""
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
        since = old["lastTransitionTime"] if old.get("status") == value else stamp(now)
        condition = {"type": kind, "status": value, "reason": why, "message": _clipped(text)}
        conditions.append(condition | {"lastTransitionTime": since, "observedGeneration": generation})
    conditions += before.values()
    return status | {"conditions": conditions[:_MAX_ITEMS], "observedGeneration": generation}


def requesters(eviction: Eviction) -> list[Json]:
    wanting: dict[str, bool] = {}
    for claim in eviction.claims:
        wanting[claim.requester] = claim.wanted or wanting.get(claim.requester, False)
    kept = sorted(wanting, key=lambda name: (not wanting[name], name))[:_MAX_ITEMS]
    return [{"name": name, "intent": "Eviction" if wanting[name] else "Withdrawn"} for name in sorted(kept)]


def is_on_the_way(eviction: Eviction, status: Json, generation: int) -> bool:
    """Whether writes that the native API accepts lead from this status to the store's."""
    ends = outcomes(status)
    kind = "TargetEvicted" if eviction.state == "Evicted" else "Failed"
    if ends and (eviction.finished_at is None or ends != [(kind, eviction.reason)]):
        return False
    if status.get("observedGeneration", 0) > generation:
        return False
    shown, entries = status.get("targetResponders", ()), _entries(status)
    if not shown:
        return not entries
    chain = [(turn.responder, turn.priority) for turn in eviction.turns]
    if [(t["name"], t["priority"]) for t in shown] != chain or entries.keys() != dict(chain).keys():
        return False
    states = [target["state"] for target in shown]
    for index, (state, turn) in enumerate(zip(states, eviction.turns, strict=True)):
        if state in ("Active", "Inactive"):
            begun = turn.state != "Inactive" and not ends if state == "Active" else bool(ends)
            return begun and all(later == "Inactive" for later in states[index + 1 :])
        if state != turn.state:
            return False
    return True


def next_status(eviction: Eviction, current: Json, generation: int, now: datetime, native: bool) -> Json:
    """One step towards the store. Equal to `current` when the object shows all that it can.

    A status that is not on the way is put right in one write, which only our own CRD accepts.
    """
    status = deepcopy(current) | {"requesters": requesters(eviction)}
    turns, known = eviction.turns, _entries(status)
    states = [target["state"] for target in status.pop("targetResponders", ())]
    status.pop("responders", None)
    entries = [known.get(turn.responder, {"name": turn.responder}) for turn in turns]
    may_end = True
    if not is_on_the_way(eviction, current, generation):
        states = [turn.state for turn in turns]
        entries = [
            {"name": e["name"]} if s == "Inactive" else e for s, e in zip(states, entries, strict=True)
        ]
        if turn := eviction.active_turn:
            _fill_in(eviction, turn, entries[turns.index(turn)], now)
    elif not states:
        states = ["Inactive"] * len(turns)
        if turns and eviction.finished_at is None:
            _begin(eviction, 0, states, entries, now)
    elif "Active" in states:
        may_end = _move_on(eviction, states, entries, now, native)
    if turns:
        status["responders"] = entries
        status["targetResponders"] = [
            {"name": turn.responder, "priority": turn.priority, "state": state}
            for turn, state in zip(turns, states, strict=True)
        ]
    if eviction.finished_at is not None and may_end:
        return with_outcome(status, generation, eviction.state, eviction.reason, eviction.message or "", now)
    return with_outcome(status, generation, "Active", "", waiting_for(eviction.blocker), now)


def _entries(status: Json) -> dict[str, Json]:
    return {entry["name"]: entry for entry in status.get("responders", ())}


def _begin(eviction: Eviction, index: int, states: list[str], entries: list[Json], now: datetime) -> None:
    """No turn can be skipped. One that is already over is shown with its end, so that nobody starts on it."""
    states[index], turn = "Active", eviction.turns[index]
    _fill_in(eviction, turn, entries[index], now, over=turn.state != "Active")


def _move_on(eviction: Eviction, states: list[str], entries: list[Json], now: datetime, native: bool) -> bool:
    """Take the Active responder one step on. Returns whether the final condition may go with it."""
    index = states.index("Active")
    turn, entry = eviction.turns[index], entries[index]
    is_last = all(later.state == "Inactive" for later in eviction.turns[index + 1 :])
    last_sign = _time(entry.get("heartbeatTime") or entry.get("startTime")) or now
    # Only a completionTime lets the native API hand over early, and the next responder must see its turn.
    needs_end = turn.state == "Completed" or (native and not is_last and now - last_sign < _NATIVE_SILENCE)
    if turn.state == "Active" or (needs_end and "completionTime" not in entry):
        # An entry may change only while its responder is Active, so the handover is the next write.
        _fill_in(eviction, turn, entry, now, over=turn.state != "Active")
        return False
    states[index] = turn.state
    if not is_last:
        _begin(eviction, index + 1, states, entries, now)
    return is_last


def _fill_in(eviction: Eviction, turn: Turn, entry: Json, now: datetime, over: bool = False) -> None:
    """The Active responder's entry. One that writes its own has only its start from us while it works."""
    entry.setdefault("startTime", stamp(now))
    # The server checks these against its clock, so they say when they were written. SQL has the true times.
    now = max(now, _time(entry["startTime"]) or now)
    if over or (turn.responder == EVICTOR and eviction.leaving):
        entry.setdefault("completionTime", stamp(now))
    if turn.channel != "kafka" or turn.heartbeat_at is None:
        return
    shown = _time(entry.get("heartbeatTime"))
    if shown is None or min(turn.heartbeat_at, now) - shown >= _HEARTBEATS_APART:
        entry["heartbeatTime"] = stamp(now)
    if turn.message:
        entry["message"] = _clipped(turn.message)
    estimate = turn.expected_completion_time
    if estimate and now < estimate < now + _LONGEST_ESTIMATE:
        entry["expectedCompletionTime"] = stamp(estimate)


def progress_in(eviction: Eviction, status: Json) -> Progress | None:
    """What the responder whose turn it is has written into the object, if that is news."""
    turn = eviction.active_turn
    active = [target["name"] for target in status.get("targetResponders", ()) if target["state"] == "Active"]
    if turn is None or turn.responder == EVICTOR or active != [turn.responder]:
        return None
    entry = _entries(status).get(turn.responder, {})
    heartbeat, completion, estimate, message = written = [entry.get(name) for name in _RESPONDER_FIELDS]
    # The rest of a Kafka responder's entry is our own writing.
    if not (completion or (turn.channel != "kafka" and (heartbeat or estimate or message))):
        return None
    mark = blake2s(repr(written).encode(), digest_size=8).hexdigest()
    if mark == turn.mark:
        return None
    return Progress(eviction.id, turn.responder, bool(completion), message, _time(estimate), "object", mark)

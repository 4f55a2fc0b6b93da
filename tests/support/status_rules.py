"""What lifecycle.k8s.io refuses in a write to an Eviction. It shares no code with the product.

 1. Create drops status, and a status write changes nothing else. observedGeneration starts at 1, never falls.
 2. A True TargetEvicted or Failed ("final") keeps its status and reason.
 3. At most 100 conditions, 100 requesters, 11 responders, and 4,000 characters in a message.
 4. Responders' names and priorities are frozen once set, and both lists hold the same names.
 5. The first write with responders makes the first Active, or none if it is final.
 6. When one stops being Active the next starts in the same write, unless final. Finished states stay.
 7. A final Eviction has no Active responder. Completed needs completionTime.
 8. Without completionTime or a final condition, a turn ends only after a long enough silence.
 9. An entry changes only if its responder is Active in the new status.
10. startTime is required while Active. It and completionTime are written once. Heartbeats never go back.
11. New times are within 30 s of the server's clock and not before the start. An estimate is not in the past.
"""

from datetime import datetime, timedelta

SKEW = timedelta(seconds=30)
NATIVE_DEADLINE = timedelta(minutes=20)
FINISHED = ("Completed", "Interrupted", "Canceled")


def broken_rules(versions, deadline=NATIVE_DEADLINE):
    """(rule, why) for each fault in the (time, object) pairs of one object, from its creation on."""
    faults, old = [], None
    for now, new in versions:
        if old is None:
            faults += [(1, "created with a status")] if new.get("status") else []
        elif new.get("status") != old.get("status"):
            faults += [
                (rule, f"{why} at {now}: {new.get('status')}")
                for rule, why in _write(old, new, now, deadline)
            ]
        old = new
    return faults


def _write(old, new, now, deadline):
    before, after = old.get("status", {}), new.get("status", {})
    if (old["spec"], old["metadata"].get("labels")) != (new["spec"], new["metadata"].get("labels")):
        yield 1, "a status write changed more than the status"
    if after.get("observedGeneration", 0) < before.get("observedGeneration", 1):
        yield 1, "observedGeneration is under 1, or fell"
    if not _finals(before) <= _finals(after):
        yield 2, "a final condition changed"
    limits = {"conditions": 100, "requesters": 100, "targetResponders": 11, "responders": 11}
    if any(len(after.get(field, ())) > limit for field, limit in limits.items()):
        yield 3, "a list is too long"
    if any(
        len(item.get("message", "")) > 4000 for f in ("conditions", "responders") for item in after.get(f, ())
    ):
        yield 3, "a message is too long"

    earlier, targets = _in_order(before), _in_order(after)
    names = sorted(target["name"] for target in targets)
    if earlier and _chain(earlier) != _chain(targets):
        yield 4, "the responders changed"
    elif names != sorted(entry["name"] for entry in after.get("responders", ())) or len(set(names)) < len(
        names
    ):
        yield 4, "the two lists differ"
    elif targets:
        final = bool(_finals(after))
        yield from _states([t["state"] for t in earlier], [t["state"] for t in targets], final)
        for target in targets:
            entry = _entry(after, target["name"])
            yield from _ending(target["state"], entry, final, now, deadline)
            yield from _entry_change(target["state"], _entry(before, target["name"]), entry, now)


def _states(before, after, final):
    if final and "Active" in after:
        yield 7, "final with an Active responder"
    elif not before:
        if after != ["Inactive" if final else "Active"] + ["Inactive"] * (len(after) - 1):
            yield 5, f"began as {after}"
    elif after != before:
        expected = list(before)
        if "Active" in before and after[at := before.index("Active")] in FINISHED:
            expected[at] = after[at]
            if not final and at + 1 < len(before):
                expected[at + 1] = "Active"
        if after != expected:
            yield 6, f"went from {before} to {after}"


def _ending(state, entry, final, now, deadline):
    if state == "Completed" and "completionTime" not in entry:
        yield 7, "Completed without completionTime"
    if state != "Active" and "startTime" in entry and "completionTime" not in entry and not final:
        if now < (_time(entry, "heartbeatTime") or _time(entry, "startTime")) + deadline - SKEW:
            yield 8, "stopped too soon"


def _entry_change(state, old, new, now):
    if old is not None and old != new and state != "Active":
        yield 9, f"{new['name']} changed while {state}"
    old, start = old or {}, _time(new, "startTime")
    if state == "Active" and start is None:
        yield 10, "Active without startTime"
    if any(field in old and old[field] != new.get(field) for field in ("startTime", "completionTime")):
        yield 10, "a time that is written once changed"
    if (beat := _time(old, "heartbeatTime")) and (_time(new, "heartbeatTime") or beat - SKEW) < beat:
        yield 10, "the heartbeat went back"
    for field in ("startTime", "heartbeatTime", "completionTime", "expectedCompletionTime"):
        if field in new and new[field] != old.get(field):
            latest = now + (timedelta(days=3650) if field == "expectedCompletionTime" else SKEW)
            if start is None or _time(new, field) < start or not now - SKEW < _time(new, field) < latest:
                yield 11, f"{field} is out of range"


def _finals(status):
    true = [c for c in status.get("conditions", ()) if c["status"] == "True"]
    return {(c["type"], c["reason"]) for c in true if c["type"] in ("TargetEvicted", "Failed")}


def _in_order(status):
    def rank(target):
        domain, key = target["name"].split("/")
        return -target["priority"], list(reversed(domain.split("."))), key

    return sorted(status.get("targetResponders", ()), key=rank)


def _chain(targets):
    return [(target["name"], target["priority"]) for target in targets]


def _entry(status, name):
    return next((entry for entry in status.get("responders", ()) if entry["name"] == name), None)


def _time(entry, field):
    return datetime.fromisoformat(entry[field]) if field in entry else None

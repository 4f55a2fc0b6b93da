"""The judge passes a sound history, and names each way of spoiling it."""

from datetime import UTC, datetime

import pytest

from tests.faults.judge import BACKUP, FINISHED, History, Judge, Life, Write

ACCEPTED, EVICT = "dev.vacate.request.accepted.v1", "create pods/eviction"


def write(action, name, at, user="vacate"):
    return Write("c", user, action, name, at, at + 0.01)


def publish(history, kind, at, cause="tick", **data):
    position, time = len(history.events) + 1, datetime.fromtimestamp(at, UTC).isoformat()
    event = {"type": kind, "position": position, "id": position, "time": time, "causeid": cause}
    history.events.append(event | {"data": data})


def intend(history, name, intent, at, **data):
    data |= {"cluster": "c", "name": name, "intent": intent}
    history.intents.append({"id": f"{name} {intent}", "appended": at, "data": data})
    publish(history, ACCEPTED, at, f"{name} {intent}", name=name, intent=intent)


def sound():
    """Pod a goes after its backup, and b with its node. Pod w is withdrawn while the projector is slow."""
    lives = [Life("c", "a", "uid-a", "home", BACKUP, 0), Life("c", "b", "uid-b", "n", "", 0)]
    lives += [Life("c", name, f"uid-{name}", "home", "", 0) for name in ("w", "bystander")]
    writes = [write(EVICT, "a", 5), write("delete pods", "a", 6, "kubelet"), write("patch nodes", "n", 6)]
    writes += [write(EVICT, "b", 7), write("delete pods", "b", 8, "kubelet"), write("patch nodes", "n", 10)]
    progress = [{"appended": 4, "data": {"eviction": "e", "state": "Completed"}}]
    history = History(1, 1, lives, writes, [], progress, [], [], {"by-hand"}, {"by-hand"})
    for name in "aw":
        intend(history, name, "Eviction", 1, target={"pod": {"uid": f"uid-{name}"}})
    intend(history, "drain", "Eviction", 1, target={"nodes": {"names": ["n"]}})
    intend(history, "w", "Withdrawn", 2)
    publish(history, "dev.vacate.turn.assigned.v1", 3, eviction="e", podUid="uid-a")
    for name, state, at in (("a", "Evicted", 7), ("drain", "Evicted", 9), ("w", "Canceled", 60)):
        publish(history, FINISHED, at, name=name, state=state, message="")
    return history


def add(*writes):
    return lambda history: history.writes.extend(writes)


def cancel_early(history):
    history.events[-1]["time"] = datetime.fromtimestamp(2.5, UTC).isoformat()
    history.writes.append(write(EVICT, "w", 3))


def freeze_too_late(history):
    history.freezes.append((14, 20))
    history.writes.append(write(EVICT, "w", 20.5))


SPOILERS = [
    (add(write(EVICT, "bystander", 20)), "evicted unasked: bystander"),
    (add(write(EVICT, "w", 0.5)), "evicted unasked: w"),
    (lambda h: h.lives.append(Life("c", "a", "namesake", "home", "", 3)), "evicted unasked: a"),
    (add(write("delete pods", "w", 3)), "deleted around its budget: w"),
    (add(write(EVICT, "w", 14)), "evicted after its withdrawal bound: w"),
    (cancel_early, "evicted after its withdrawal bound: w"),
    (freeze_too_late, "evicted after its withdrawal bound: w"),
    (lambda h: h.progress.clear(), f"evicted before {BACKUP} had finished: a"),
    (lambda h: h.writes.__setitem__(4, write("delete pods", "b", 9.5, "kubelet")), "called Evicted while"),
    (add(write(EVICT, "w", 5.5), write("delete pods", "w", 6.5, "kubelet")), "budget exceeded: 2 pods"),
    (add(write("patch nodes", "m", 7), write("patch nodes", "m", 8)), "budget exceeded: 2 nodes"),
    (lambda h: h.intents.append(h.intents[0] | {"id": "unheard"}), "answered 0 times: a"),
    (lambda h: publish(h, ACCEPTED, 70, "w Withdrawn", intent="Withdrawn"), "answered 2 times: w"),
    (lambda h: h.events.pop(), "finished 0 times: w"),
    (lambda h: h.events[5]["data"].update(state="Failed"), "given up while it was wanted: a"),
    (lambda h: h.events[-1].update(position=9), "never published: position 8"),
    (lambda h: h.events.append(h.events[0] | {"id": "other"}), "two events share a position"),
    (lambda h: h.cordoned_after.add("n"), "cordon left: n"),
    (lambda h: h.cordoned_after.clear(), "another's cordon lifted: by-hand"),
    (lambda h: h.surged_after.add("cart"), "surge left: cart"),
]


def test_repeats_a_call_within_ten_seconds_and_one_frozen_on_its_way_are_no_findings():
    for at in (11.5, 20.5):
        history = sound()
        history.intents += history.intents
        history.events += history.events
        history.freezes += [(12, 16), (15, 20)]
        history.writes.append(write(EVICT, "w", at))
        judge = Judge(history)
        assert (judge.findings(), len(judge.excused)) == ([], at > 13)


@pytest.mark.parametrize(("spoil", "finding"), SPOILERS, ids=[finding for _, finding in SPOILERS])
def test_the_judge_names_each_broken_promise(spoil, finding):
    history = sound()
    spoil(history)
    (found,) = Judge(history).findings()
    assert found.startswith(finding)

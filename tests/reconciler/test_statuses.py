from collections import Counter
from copy import deepcopy
from datetime import timedelta
from random import Random

import pytest

from tests.domain.world import START, A, B, C, World, pod
from tests.support.status_rules import NATIVE_DEADLINE, broken_rules
from vacate.domain import inputs as seen
from vacate.domain.model import EVICTOR
from vacate.domain.values import Blocker, Responder
from vacate.reconciler import statuses


def at(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def status(states="", first=None, second=None, final=None, priority=2000, **fields):
    """`states` are those of A and B, and `first` and `second` their entries."""
    built = {"observedGeneration": 1}
    if states:
        targets = zip((A, B), (priority, 1000), states.split(), strict=True)
        built["targetResponders"] = [{"name": n, "priority": p, "state": s} for n, p, s in targets]
        built["responders"] = [{"name": A} | (first or {}), {"name": B} | (second or {})]
    if final:
        built["conditions"] = [{"type": "Failed", "status": "True", "reason": final}]
    return built | fields


def versions(*writes):
    return [(now, {"metadata": {}, "spec": {}, "status": written}) for now, written in [(START, {}), *writes]]


BEGUN = {"startTime": at(0)}
DONE = BEGUN | {"completionTime": at(0)}
BEATING = BEGUN | {"heartbeatTime": at(9)}
FIRST, FIRST_DONE = status("Active Inactive", BEGUN), status("Active Inactive", DONE)
SECOND = status("Completed Active", DONE, BEGUN)


@pytest.mark.parametrize(
    ("rule", "writes"),
    [
        (None, [status(requesters=[{"name": A, "intent": "Eviction"}]), FIRST, FIRST_DONE, SECOND]),
        (None, [FIRST, status("Canceled Inactive", BEGUN, final="X")]),
        (None, [status("Inactive Inactive", final="X")]),
        (1, [status(observedGeneration=0)]),
        (1, [status(observedGeneration=2), status()]),
        (2, [status(final="X"), status(final="Y")]),
        (2, [status(final="X"), status()]),
        (3, [status(requesters=[{"name": f"a.io/{n}"} for n in range(101)])]),
        (3, [status("Active Inactive", BEGUN | {"message": "x" * 4001})]),
        (4, [FIRST, status("Active Inactive", BEGUN, priority=3000)]),
        (4, [FIRST | {"responders": FIRST["responders"][:1]}]),
        (5, [status("Inactive Inactive")]),
        (5, [SECOND]),
        (6, [FIRST_DONE, status("Completed Inactive", DONE)]),
        (6, [FIRST_DONE, SECOND, status("Interrupted Active", DONE, BEGUN)]),
        (7, [FIRST, status("Active Inactive", BEGUN, final="X")]),
        (7, [FIRST, status("Completed Inactive", BEGUN, final="X")]),
        (8, [FIRST, status("Interrupted Active", BEGUN, BEGUN)]),
        (9, [FIRST, SECOND]),
        (10, [status("Active Inactive")]),
        (10, [FIRST, status("Active Inactive", {"startTime": at(1)})]),
        (
            10,
            [status("Active Inactive", BEATING), status("Active Inactive", BEGUN | {"heartbeatTime": at(8)})],
        ),
        (11, [status("Active Inactive", {"startTime": at(-31)})]),
        (11, [status("Active Inactive", BEGUN | {"heartbeatTime": at(31)})]),
        (11, [status("Active Inactive", BEGUN | {"completionTime": at(-1)})]),
        (11, [status("Active Inactive", BEGUN | {"expectedCompletionTime": at(-60)})]),
    ],
)
def test_the_checker_names_the_rule_that_is_broken(rule, writes):
    faults = broken_rules(versions(*((START, written) for written in writes)))
    assert {broken for broken, _ in faults} == ({rule} if rule else set())


@pytest.mark.parametrize(("silence", "broken"), [(1169, [8]), (1170, [])])
def test_the_checker_counts_silence_from_the_last_heartbeat(silence, broken):
    handover = status("Interrupted Active", BEATING, {"startTime": at(9 + silence)})
    writes = (START, status("Active Inactive", BEATING)), (START + timedelta(seconds=9 + silence), handover)
    assert [rule for rule, _ in broken_rules(versions(*writes))] == broken


class Shown:
    """An Eviction object, written the way the reconciler and a responder in the cluster do."""

    def __init__(self, world, native):
        self.world, self.native, self.status, self.writes = world, native, {}, []

    def put(self, written):
        self.status = written
        self.writes.append((self.world.now, written))

    def step(self):
        eviction = self.world.eviction()
        assert statuses.is_on_the_way(eviction, self.status, 1)
        following = statuses.next_status(eviction, self.status, 1, self.world.now, self.native)
        if changed := following != self.status:
            self.put(following)
        return changed

    def sync(self):
        if progress := statuses.progress_in(self.world.eviction(), self.status):
            self.world.about("p", seen.ResponderSeen, progress)
        assert not all(self.step() for _ in range(12)), "the writes never end"

    def states(self):
        return [target["state"] for target in self.status.get("targetResponders", ())]

    def respond(self, name, **fields):
        written = deepcopy(self.status)
        for target, entry in zip(
            written.get("targetResponders", ()), written.get("responders", ()), strict=True
        ):
            if (target["name"], target["state"]) == (name, "Active") and "completionTime" not in entry:
                entry |= fields
                self.put(written)
                return entry
        return None


def play(random, native, limit, prompt):
    """One random history. Returns the object, and the faults of it and of those that were deleted."""
    world = World(heartbeat_deadline_seconds=limit)
    world.control(paused=random.random() < 0.3)
    names = random.sample([A, B, C], random.randint(0, 3))
    in_cluster = {name for name in names if random.random() < 0.5}
    target = pod(
        responders=tuple(Responder(name, random.choice([1000, 2000])) for name in names),
        pinned="DaemonSet" if random.random() < 0.1 else None,
    )
    hurried = not prompt and random.random() < 0.4
    world.ask(target, **({"deadline": world.later(random.choice([20, 200]))} if hurried else {}))
    shown, faults, theirs = Shown(world, native), [], {}
    # Our own CRD has no clock, so a turn that was shown late, or is cut short, may end after any silence.
    deadline = NATIVE_DEADLINE if native else timedelta(seconds=limit if prompt else 0)

    for _ in range(random.randint(1, 30)):
        eviction, now = world.eviction(), f"{world.now:%Y-%m-%dT%H:%M:%SZ}"
        turn = eviction.active_turn
        act = random.choice(["wait"] * 4 + ["respond"] * 5 + ["write"] * 4 + ["evictor"] * 2 + ["other"])
        if act == "wait":
            world.wait(
                random.choice([0.4, 7, 25, limit + 5] if turn and not eviction.at_evictor else [0.4, 40])
            )
        elif act == "respond" and turn and turn.responder in in_cluster:
            field = random.choice(["heartbeatTime", "heartbeatTime", "completionTime"])
            if entry := shown.respond(turn.responder, message=f"mine at {now}", **{field: now}):
                theirs[turn.responder] = dict(entry)
        elif act == "respond" and turn and turn.responder != EVICTOR:
            estimate = world.later(random.choice([-100, 0.5, 100, 4e8]))
            message = random.choice([None, "é" * 3000, "working"])
            world.progress(
                turn.responder, random.random() < 0.4, message=message, expected_completion_time=estimate
            )
        elif act == "write":
            random.choice([shown.step, shown.sync])()
        elif act == "evictor" and eviction.at_evictor:
            refusal = seen.Refused, eviction.round, Blocker("DisruptionBudget", "shop/p")
            gone = seen.Gone, "PodDeleted", "vacate"
            world.about(
                "p", *random.choice([refusal, (seen.Called, world.now), (seen.Stopped, eviction.round), gone])
            )
        elif act == "other" and eviction.finished_at is None:
            other = random.choice(["withdraw", "withdraw", "join", "gone", "leaving", "resume", "delete"])
            if other == "withdraw":
                world.withdraw()
            elif other == "join":
                world.ask(target, name=f"r{random.random()}", requester=B)
            elif other == "gone":
                world.about("p", seen.Gone, "PodTerminal", "other")
            elif other == "leaving":
                world.about("p", seen.Terminating, Blocker("Terminating"))
            elif other == "resume":
                world.control(paused=False)
            elif not prompt:
                faults += broken_rules(versions(*shown.writes), deadline)
                shown, theirs = Shown(world, native), {}
        if prompt:
            shown.sync()

    shown.sync()
    for entry in shown.status.get("responders", ()):
        assert theirs.get(entry["name"], {}).items() <= entry.items(), "a responder's field was overwritten"
    return shown, faults + broken_rules(versions(*shown.writes), deadline)


@pytest.mark.parametrize(
    ("native", "limit", "prompt"),
    [(True, 1200, False), (True, 60, False), (False, 60, False), (False, 60, True)],
)
def test_every_write_is_one_that_the_native_api_accepts_and_the_object_ends_up_true(native, limit, prompt):
    met = Counter()
    for seed in range(200):
        shown, faults = play(Random(seed), native, limit, prompt)
        assert faults == [], f"seed {seed}"
        eviction = shown.world.eviction()
        ending = "TargetEvicted" if eviction.state == "Evicted" else "Failed"
        assert statuses.outcomes(shown.status) == (
            [(ending, eviction.reason)] if eviction.finished_at else []
        )
        # One that was over before its responders were first written has to show them all as Inactive.
        unseen = eviction.finished_at and set(shown.states()) == {"Inactive"}
        assert unseen or shown.states() == [turn.state for turn in eviction.turns], f"seed {seed}"
        wanting = {r["name"] for r in shown.status["requesters"] if r["intent"] == "Eviction"}
        assert wanting == {claim.requester for claim in eviction.claims if claim.wanted}
        met.update([eviction.state, *(f"turn {state}" for state in shown.states())])
    turns = {f"turn {state}" for state in ("Inactive", "Active", "Completed", "Interrupted", "Canceled")}
    assert set(met) == {"Waiting", "Active", "Evicted", "Canceled", "Failed"} | turns


def two_responders(native, **terms):
    world = World(heartbeat_deadline_seconds=1200)
    world.ask(pod(responders=(Responder(A, 2000), Responder(B, 1000))), **terms)
    shown = Shown(world, native)
    shown.sync()
    return world, shown


@pytest.mark.parametrize("native", [False, True])
def test_the_next_responder_sees_its_turn_at_once_when_a_deadline_cuts_one_short(native):
    world, shown = two_responders(native, deadline=START + timedelta(seconds=100))
    world.wait(40)
    shown.sync()
    assert shown.states() == ["Interrupted", "Active", "Inactive"]
    assert ("completionTime" in shown.status["responders"][0]) == native


def test_a_silence_of_the_whole_deadline_is_a_plain_interruption_in_mode_native():
    world, shown = two_responders(native=True)
    world.wait(1205)
    shown.sync()
    assert (shown.states()[0], shown.status["responders"][0]) == (
        "Interrupted",
        {"name": A, "startTime": at(0)},
    )


def test_a_responder_may_beat_on_kafka_and_complete_in_the_object():
    world, shown = two_responders(native=False)
    world.progress(A, message="working")
    shown.sync()
    assert statuses.progress_in(world.eviction(), shown.status) is None
    shown.respond(A, completionTime=at(0))
    shown.sync()
    assert shown.states() == ["Completed", "Active", "Inactive"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda s: s["targetResponders"][0].update(state="Interrupted"),
        lambda s: s["targetResponders"][1].update(priority=5000),
        lambda s: (s["targetResponders"][1].update(state="Active"), s["responders"][1].update(DONE)),
        lambda s: s["responders"].pop(),
        lambda s: s["conditions"][1].update(status="True"),
        lambda s: s.update(observedGeneration=7),
    ],
)
def test_an_edit_with_no_way_back_is_seen_as_such_and_undone_in_one_write(edit):
    world, shown = two_responders(native=False)
    shown.respond(A, heartbeatTime=at(0), message="mine")
    edited = deepcopy(shown.status)
    edit(edited)
    assert not statuses.is_on_the_way(world.eviction(), edited, 1)
    assert statuses.next_status(world.eviction(), edited, 1, world.now, native=False) == shown.status


def test_withdrawn_requesters_are_the_first_to_be_left_out():
    world = World()
    world.control(paused=True)
    for number in range(105):
        world.ask(requester=f"a.io/r{number:03}")
    for number in range(10):
        world.withdraw(requester=f"a.io/r{number:03}")
    intents = Counter(requester["intent"] for requester in statuses.requesters(world.eviction()))
    assert intents == {"Eviction": 95, "Withdrawn": 5}

import pytest
from msgspec.structs import replace

from tests.domain.world import B, World, only, pod, refusal
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain import rules
from vacate.domain.model import EVICTOR
from vacate.domain.policy import Attachment, Budget
from vacate.domain.values import Responder

FIRST, SECOND = "x.io/first", "x.io/second"
POD = pod(responders=(Responder(SECOND, 1000), Responder(FIRST, 2000)))


def states(world):
    return [turn.state for turn in world.eviction().turns]


@pytest.fixture
def world():
    world = World()
    world.ask(POD)
    return world


def test_responders_go_one_at_a_time_and_the_evictor_last(world):
    assert (states(world), world.eviction().blocker.object) == (["Active", "Inactive", "Inactive"], FIRST)
    (assigned,) = only(ev.TurnAssigned, world.progress(FIRST, completed=True))
    assert (assigned.responder, assigned.pod_uid, assigned.heartbeat_deadline_seconds) == (
        SECOND,
        "uid-p",
        60,
    )
    world.progress(SECOND, completed=True)
    world.wait(600)
    assert (states(world), world.eviction().blocker) == (["Completed", "Completed", "Active"], None)


def test_ties_compare_domain_labels_from_the_right_then_the_key():
    order = ["z.com/a", "a.io/a", "a.io/b", "x.a.io/a", "b.io/a"]
    world = World()
    world.ask(pod(responders=tuple(Responder(name, 1000) for name in [*reversed(order), EVICTOR])))
    assert [turn.responder for turn in world.eviction().turns] == [*order, EVICTOR]


def test_the_configuration_attaches_responders_and_the_pods_own_priority_wins():
    attached = (
        Attachment(Responder(SECOND, 9000), namespaces=("shop",)),
        Attachment(Responder("x.io/eu", 5000), cluster_selector="region=eu"),
        Attachment(Responder("x.io/db", 5000), pod_selector="app=db"),
    )
    world = World(responders=attached)
    world.ask(POD)
    assert [turn.responder for turn in world.eviction().turns] == ["x.io/eu", FIRST, SECOND, EVICTOR]


def test_too_many_responders_hold_the_pod_and_a_finished_pod_needs_none():
    world = World()
    world.ask(pod(responders=tuple(Responder(f"x.io/r{n}", 1000) for n in range(11))))
    world.ask(pod("done", responders=POD.responders, finished=True), name="done")
    assert (world.eviction().blocker.kind, world.in_flight()) == ("InvalidResponders", ["done"])
    assert world.eviction("done").at_evictor


def test_heartbeats_keep_a_turn_and_silence_ends_it(world):
    world.wait(59)
    world.progress(FIRST, message="copying", expected_completion_time=world.later(99))
    world.wait(59)
    assert (states(world)[0], world.eviction().turns[0].message) == ("Active", "copying")
    world.wait(1)
    assert states(world) == ["Interrupted", "Active", "Inactive"]


def projector_down(world):
    world.now = world.later(600)
    world.reload()


def cluster_silent(world):
    world.heard = []
    world.wait(600)
    world.heard = ["c1"]


def cluster_trouble(**report):
    def outage(world):
        for _ in range(120):
            world.now = world.later(5)
            world.observe(**report)
            world.tick()

    return outage


@pytest.mark.parametrize(
    "outage",
    [
        projector_down,
        cluster_silent,
        pytest.param(lambda world: world.jump_to(world.later(600)), id="frozen"),
        pytest.param(lambda world: world.wait(600, caught_up=False), id="not reading"),
        pytest.param(lambda world: world.wait(600, reaching=False), id="not publishing"),
        pytest.param(cluster_trouble(error="refused"), id="cluster unreachable"),
        pytest.param(cluster_trouble(mute=True), id="objects unwritable"),
    ],
)
def test_a_responder_gets_its_whole_time_anew_after_an_outage_of_ours(world, outage):
    world.wait(50)
    outage(world)
    world.wait(0)
    world.wait(59)
    assert states(world)[0] == "Active"
    world.wait(2)
    assert states(world)[0] == "Interrupted"


@pytest.mark.parametrize(("ours", "state"), [(True, "Active"), (False, "Interrupted")])
def test_an_object_that_cannot_be_written_stops_only_its_own_responders_clock(world, ours, state):
    (eviction,) = world.fleet.evictions
    cluster_trouble(unshown=(eviction if ours else "00000000-0000-4000-8000-000000000000",))(world)
    assert states(world)[0] == state


def test_a_shorter_deadline_does_not_cut_a_turn_that_was_assigned_under_the_longer(world):
    world.send(seen.Configure(replace(world.fleet.policy, heartbeat_deadline_seconds=5)))
    world.wait(59)
    assert states(world)[0] == "Active"
    world.wait(2)
    assert states(world)[0] == "Interrupted"


def test_a_withdrawal_cancels_the_turn_at_once(world):
    world.withdraw()
    assert (states(world), world.request().state) == (["Canceled", "Inactive", "Inactive"], "Canceled")
    assert "it is Canceled" in refusal(world.progress(FIRST, completed=True))


@pytest.mark.parametrize(
    ("responder", "cause"),
    [(SECOND, "not its turn"), ("x.io/other", "not a responder"), (EVICTOR, "only vacate")],
)
def test_progress_out_of_turn_changes_nothing_and_is_answered(world, responder, cause):
    assert cause in refusal(world.progress(responder, completed=True))
    assert states(world) == ["Active", "Inactive", "Inactive"]


def test_an_entry_in_the_eviction_object_counts_once(world):
    progress = seen.Progress(world.eviction().id, FIRST, False, channel="object", mark="m1")
    assert len(world.about("p", seen.ResponderSeen, progress)) == 1
    assert world.about("p", seen.ResponderSeen, progress) == []


def test_a_pod_that_the_evictor_may_not_take_fails_unless_a_responder_removes_it():
    world = World()
    for name in ("p", "q"):
        world.ask(pod(name, pinned="DaemonSet", responders=(Responder(FIRST, 1000),)), name=name)
    world.progress(FIRST, completed=True)
    world.about("q", seen.Gone, "PodDeleted", "other")
    assert (world.request("p").state, world.request("p").outcome) == ("Failed", "NoFurtherResponder")
    assert (world.request("q").state, world.eviction("q").removed_by) == ("Evicted", "other")


def test_a_deadline_skips_budgets_and_shortens_silent_turns_to_fit():
    world = World(Budget("full", max_in_flight=0), heartbeat_deadline_seconds=1200)
    deadline = world.later(120)
    (admitted,) = only(ev.EvictionAdmitted, world.ask(POD, deadline=deadline))
    assert admitted.deadline == deadline
    world.wait(90)
    assert states(world) == ["Interrupted", "Interrupted", "Active"]
    assert rules.grace_period(POD, world.eviction().claims, world.now) == 28
    assert [event.pods_left for event in only(ev.DeadlineMissed, world.wait(60))] == [1]
    assert rules.grace_period(POD, world.eviction().claims, world.now) is None


def test_a_withdrawn_deadline_no_longer_cuts_turns_short(world):
    world.ask(POD, requester=B, deadline=world.later(20))
    world.withdraw(requester=B)
    world.wait(30)
    assert states(world)[0] == "Active"


@pytest.mark.parametrize(("asked", "sent"), [((5, 10), 10), ((5, None), None), ((90, None), 90)])
def test_the_longest_grace_period_wins_and_none_means_the_pods_own(asked, sent):
    world = World()
    for name, seconds in enumerate(asked):
        world.ask(name=str(name), grace_period_seconds=seconds)
    assert rules.grace_period(pod(), world.eviction().claims, world.now) == sent

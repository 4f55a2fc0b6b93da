from datetime import UTC, datetime, time
from random import Random

import pytest

from tests.domain.world import SELECTED, A, B, C, World, only, pod, policy
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain.model import Cluster, Eviction
from vacate.domain.policy import Budget, Rate, Window
from vacate.domain.values import Blocker

ONE = Budget("one", max_in_flight=1)
PDB = Blocker("DisruptionBudget", "shop/cart")
MONDAY_NIGHT = Budget("night", windows=(Window((0,), time(1), time(5), "America/Chicago"),))


def pods(prefix, count, **facts):
    return [pod(f"{prefix}{n}", **facts) for n in range(count)]


def held(kind):
    return pod(holds=(Blocker(kind, waiting_helps=False),))


def let_go(world, count):
    order = []
    for _ in range(count):
        order.append(world.in_flight()[0])
        world.gone(order[-1])
    return order


@pytest.mark.parametrize(
    ("dimension", "facts", "asking"),
    [
        ("cluster", {}, {"cluster": "c2"}),
        ("requester", {}, {"requester": B}),
        *((name, {name: "other"}, {}) for name in ("zone", "node", "namespace", "workload")),
    ],
)
def test_a_budget_counts_each_value_of_its_dimension_apart(dimension, facts, asking):
    world = World(Budget("each", (dimension,), max_in_flight=1))
    world.ask(*pods("p", 2, workload="w"))
    world.ask(pod("q", **{"workload": "w"} | facts), name="q", **asking)
    assert world.in_flight() == ["p0", "q"]
    blocker = world.eviction("p1").blocker
    assert (blocker.kind, blocker.object, dimension in blocker.detail) == ("Budget", "budget each", True)
    world.gone("p0")
    assert world.in_flight() == ["p1", "q"]


def test_a_budget_covers_only_what_its_selectors_choose():
    world = World(Budget("db", (), "region=eu", "app=db", 0), Budget("w", ("workload",), max_in_flight=0))
    world.ask(pod("db", labels={"app": "db"}), pod("bare"))
    world.ask(pod("us", labels={"app": "db"}), cluster="c2")
    assert world.in_flight() == ["bare", "us"]
    assert not world.eviction("db").blocker.waiting_helps


def test_budgets_hold_across_a_takeover_and_follow_a_new_policy():
    world = World(ONE)
    world.ask(*pods("p", 4))
    world.reload()
    assert world.tick() == []
    world.reload(policy(Budget("three", max_in_flight=3)))
    world.tick()
    assert world.in_flight() == ["p0", "p1", "p2"]


def test_requesters_take_turns_however_much_each_has_asked():
    world = World(ONE)
    for requester, count in ((A, 20), (B, 3), (C, 3)):
        world.ask(*pods(requester[0], count), requester=requester)
    order = [name[0] for name in let_go(world, 9)]
    assert [set(order[start : start + 3]) for start in range(7)] == [set("abc")] * 7


def test_no_zone_starves_while_the_fleets_limit_and_the_zones_fill_in_turn():
    world = World(Budget("zone", ("zone",), max_in_flight=1), Budget("fleet", max_in_flight=2))
    world.ask(*(p for zone in "xyz" for w in "123" for p in pods(zone + w, 9, zone=zone, workload=w)))
    for _ in range(6):
        for name in world.in_flight():
            world.gone(name)
    admitted = [world.rows[Eviction, e.eviction] for e in only(ev.EvictionAdmitted, world.events)]
    assert min(sum(e.pod.zone == zone for e in admitted) for zone in "xyz") >= 4


def test_a_freed_slot_logs_as_little_for_a_long_queue_as_for_a_short_one():
    def events_for_twenty_admissions(count):
        budgets = Budget("w", ("workload",), max_in_flight=1), Budget("zone", ("zone",), max_in_flight=2)
        world = World(*budgets, Budget("fleet", max_in_flight=5))
        for zone, requester in zip("xyz", (A, B, C), strict=True):
            world.ask(
                *(pod(f"{zone}{n}", zone=zone, workload=f"{zone}{n}") for n in range(count)),
                requester=requester,
            )
        random = Random(1)
        for step in range(60):
            if step == 40:
                before = len(world.events)
            world.gone(random.choice(world.in_flight()))
        return len(world.events) - before

    assert events_for_twenty_admissions(300) <= 1.5 * events_for_twenty_admissions(50)


def test_a_deadline_goes_before_those_who_waited():
    world = World(ONE)
    world.control(paused=True)
    world.ask()
    world.ask(pod("spot"), name="spot", deadline=world.later(60))
    assert world.in_flight() == []
    world.control(paused=False)
    assert world.in_flight() == ["spot"]


def test_a_refusal_returns_the_slots_until_it_clears():
    world = World(ONE)
    world.ask(pod("p"), pod("q"))
    world.about("p", seen.Refused, 1, PDB)
    assert (world.in_flight(), world.eviction().blocker) == (["q"], PDB)
    world.about("p", seen.Cleared, 1)
    assert world.eviction().blocker.kind == "Budget"
    world.gone("q")
    assert (world.in_flight(), world.eviction().round) == (["p"], 2)
    assert world.about("p", seen.Refused, 1, PDB) == []


def test_a_pod_that_is_being_moved_keeps_its_slot():
    world = World(Budget("two", max_in_flight=2))
    world.ask(*pods("p", 10))
    for name in world.in_flight():
        world.about(name, seen.Refused, 1, Blocker("BeingMoved"), True)
    assert world.in_flight() == ["p0", "p1"]


def test_a_refused_eviction_does_not_go_around_a_budget_added_later():
    world = World()
    world.ask()
    world.about("p", seen.Refused, 1, PDB)
    world.reload(policy(Budget("shut", max_in_flight=0)))
    world.tick()
    world.about("p", seen.Cleared, 1)
    assert (world.in_flight(), world.eviction().blocker.kind) == ([], "Budget")


def test_a_blocker_is_logged_only_when_it_changes():
    world = World(ONE)
    world.ask(*pods("p", 3))
    since = world.eviction("p2").blocked_since
    assert world.wait(60) == []
    world.about("p0", seen.Refused, 1, PDB)
    assert world.about("p0", seen.Refused, 1, PDB) == []
    assert len(world.about("p0", seen.Refused, 1, Blocker("Overloaded"))) == 1
    assert world.eviction("p2").blocked_since == since


def test_a_rate_counts_finished_evictions_also_after_a_takeover():
    world = World(Budget("slow", rate=Rate(2, 60)))
    world.ask(*pods("p", 5))
    let_go(world, 2)
    world.reload()
    world.wait(59)
    assert (world.in_flight(), world.eviction("p2").blocker.kind) == ([], "Rate")
    world.wait(1)
    assert world.in_flight() == ["p2", "p3"]


def test_a_call_that_crosses_its_refusal_counts_against_the_rate_from_then():
    world = World(Budget("slow", rate=Rate(1, 60)))
    world.ask(pod("p"), pod("q"))
    world.wait(30)
    world.observe(seen.Refused(world.eviction().id, 1, PDB), seen.Called(world.eviction().id, world.now))
    world.wait(59)
    assert world.in_flight() == ["p"]


def test_news_of_an_old_eviction_does_not_spend_the_rate_again():
    world = World(Budget("slow", rate=Rate(2, 60)))
    world.ask()
    world.gone()
    world.wait(61)
    world.ask(pod("q"), name="q")
    world.about("p", seen.Replaced, "new", "n2", world.now)
    world.ask(pod("s"), name="s")
    assert (world.in_flight(), world.eviction().replacement.pod) == (["q", "s"], "new")


def test_a_window_opens_by_local_time_across_a_clock_change_and_nothing_starts_after_it():
    world = World(MONDAY_NIGHT, ONE)
    world.ask(*pods("p", 3))
    opening = datetime(2027, 3, 15, 6, tzinfo=UTC)
    assert (world.eviction("p2").blocker.kind, world.eviction("p2").blocker.until) == ("Window", opening)
    world.jump_to(opening.replace(hour=5, minute=59, second=59))
    assert world.in_flight() == []
    world.wait(1)
    assert world.in_flight() == ["p0"]
    world.jump_to(opening.replace(hour=10))
    world.gone("p0")
    assert (world.in_flight(), world.eviction("p2").blocker.until) == ([], opening.replace(day=22))


def test_after_a_missed_window_the_next_one_is_shown():
    world = World(MONDAY_NIGHT)
    world.ask()
    world.jump_to(datetime(2027, 3, 16, tzinfo=UTC))
    assert world.eviction().blocker.until == datetime(2027, 3, 22, 6, tzinfo=UTC)


@pytest.mark.parametrize(
    ("day", "hour", "is_open"), [(12, 21, False), (12, 22, True), (13, 1, True), (13, 2, False)]
)
def test_a_window_can_span_midnight(day, hour, is_open):
    budget = Budget("friday", windows=(Window((4,), time(22), time(2), "UTC"),))
    assert (budget.closed_window(datetime(2027, 3, day, hour, tzinfo=UTC)) is None) == is_open


def test_a_cluster_that_is_away_keeps_half_of_a_shared_budget_and_catches_up_within_it():
    world = World(Budget("fleet", max_in_flight=4))
    world.ask(*pods("a", 5))
    world.ask(*pods("b", 4), cluster="c2")
    world.heard = ["c2"]
    world.wait(60)
    assert (len(world.in_flight()), world.eviction("a4").blocker.kind) == (4, "ClusterUnreachable")
    world.wait(300)
    assert world.rows[Cluster, "c1"].state == "Away"
    assert world.in_flight()[4:] == ["b0", "b1"]
    world.heard = ["c1", "c2"]
    world.wait(1)
    let_go(world, 2)
    assert world.in_flight() == ["a2", "a3", "b0", "b1"]


@pytest.mark.parametrize(
    ("scope", "name", "going"), [("fleet", "", []), ("cluster", "c1", ["q"]), ("requester", B, ["p"])]
)
def test_a_pause_holds_its_scope_until_it_is_resumed(scope, name, going):
    world = World()
    world.control(True, scope, name)
    world.ask(pod("p"))
    world.ask(pod("q"), requester=B, cluster="c2")
    assert world.in_flight() == going
    assert world.eviction("q" if going == ["p"] else "p").blocker.detail == "paused by ana: incident"
    world.control(False, scope, name)
    assert world.in_flight() == ["p", "q"]


def test_a_shared_eviction_is_not_blamed_on_a_paused_requester_that_has_left():
    world = World(ONE)
    world.ask(pod("first"), name="first")
    world.ask()
    world.control(True, "requester", B)
    world.ask(requester=B)
    world.withdraw(requester=B)
    assert world.eviction().blocker.kind == "Budget"


@pytest.mark.parametrize(
    ("kind", "override"),
    [
        *((kind, kind) for kind in ("OptOut", "Unmanaged", "LocalStorage")),
        ("RuntimeClassGone", "NoReplacement"),
    ],
)
def test_a_protection_holds_only_its_pod_until_a_recorded_override(kind, override):
    world = World()
    world.ask(held(kind), pod("q"), deadline=world.later(60))
    assert (world.in_flight(), world.eviction().blocker.kind) == (["q"], kind)
    events = world.ask(held(kind), name="forced", target=SELECTED, override=(override,))
    assert [event.overrides for event in only(ev.EvictionAdmitted, events)] == [(override,)]


@pytest.mark.parametrize(("kind", "goes"), [("Unmanaged", True), ("LocalStorage", True), ("OptOut", False)])
def test_naming_a_pod_lifts_only_the_protections_against_being_swept_up(kind, goes):
    world = World()
    world.ask(held(kind))
    assert bool(world.in_flight()) == goes
    world.about("p", seen.PodSeen, pod())
    assert world.in_flight() == ["p"]


@pytest.mark.parametrize("ending", ["withdrawn", "expired"])
def test_an_override_ends_with_its_request(ending):
    world = World(ONE)
    world.ask(pod("first"), name="first")
    world.ask(held("OptOut"))
    world.ask(held("OptOut"), name="forced", override=("OptOut",), expires_at=world.later(2))
    if ending == "withdrawn":
        world.withdraw("forced")
    else:
        world.now = world.later(2)
    world.observe(seen.Gone(world.eviction("first").id, "PodDeleted", "other"))
    world.tick(caught_up=False)
    assert (world.in_flight(), world.eviction().blocker.kind) == ([], "OptOut")


def test_skipping_the_wait_on_an_unreachable_node_is_recorded_and_is_not_success():
    world = World()
    world.ask()
    world.about("p", seen.Terminating, Blocker("TerminationUnconfirmed"))
    assert world.wait(60) == []
    (ending,) = only(ev.EvictionFinished, world.ask(override=("Unconfirmed",)))
    assert (ending.overrides, world.request().state) == (("Unconfirmed",), "Failed")


def test_a_flood_that_comes_due_at_once_is_taken_over_several_ticks_in_order(monkeypatch):
    monkeypatch.setattr("vacate.domain.agenda._WOKEN_A_TICK", 2)
    world = World(Budget("three", max_in_flight=3))
    world.wait(1, caught_up=False)
    world.ask(*pods("p", 5), caught_up=False)
    seen_so_far = []
    for _ in range(3):
        world.tick()
        seen_so_far.append((world.in_flight(), world.fleet.agenda.wants_a_tick))
    assert seen_so_far == [(["p0", "p1"], True), (["p0", "p1", "p2"], True), (["p0", "p1", "p2"], False)]
    assert [world.eviction(name).blocker.kind for name in ("p3", "p4")] == ["Budget", "Budget"]

"""The queries on a real Postgres, over histories that the domain plays on a fake clock."""

import random
from datetime import time

import pytest
from msgspec import structs

from tests.domain.world import A, B, World, named, pod
from tests.support.worlds import reading_of
from vacate.domain import events as ev
from vacate.domain import gates
from vacate.domain import inputs as seen
from vacate.domain.model import Eviction
from vacate.domain.policy import Budget, Rate, Window
from vacate.domain.values import Blocker, Pause, Responder
from vacate.errors import VacateError
from vacate.store.queries import history, listings, subjects, why
from vacate.store.queries.budgets import budget_use
from vacate.store.queries.filters import write_cursor
from vacate.store.queries.wording import event_text


async def waits(now, name):
    return (await why.explain(now, await subjects.find(now, name))).waits


async def kinds(now, name):
    return [wait.kind for wait in await waits(now, name)]


def pause(now, scope, name=""):
    now.pauses[f"{scope} {name}".strip()] = seen.Control(Pause(scope, name, "ana", "incident"), True, now.now)


@pytest.mark.parametrize("seed", range(3))
async def test_budget_use_equals_the_counters_of_admission(url, seed):
    dice = random.Random(seed)
    world = World(
        Budget("fleet", max_in_flight=12, max_nodes=3),
        Budget("zones", ("cluster", "zone"), max_in_flight=4, max_nodes=2),
        Budget("teams", ("requester", "namespace"), cluster_selector="region=eu", max_in_flight=5),
        Budget("dbs", ("workload",), pod_selector="tier=db", max_in_flight=1, rate=Rate(2, 40)),
        Budget("pace", ("node",), rate=Rate(4, 20)),
    )
    world.drain("n1", "n2", "n3", name="one")
    world.drain("n1", "n4", name="two", requester=B)
    for number in range(60):
        facts = {
            "namespace": dice.choice(["shop", "bank"]),
            "node": dice.choice(["n1", "n2", "n5"]),
            "zone": dice.choice(["", "z1", "z2"]),
            "workload": dice.choice(["", "Deployment/a", "Deployment/b"]),
            "labels": dice.choice([{}, {"tier": "db"}]),
        }
        where = {"requester": dice.choice([A, B]), "cluster": dice.choice(["c1", "c2"])}
        world.ask(pod(f"p{number}", **facts), name=f"r{number}", **where)
        world.wait(dice.random() * 3)
        if dice.random() < 0.4:
            world.gone(dice.choice(world.in_flight()))
    if seed == 0:
        world.heard = ["c1"]
        world.wait(400)
    slots, expected = world.fleet.agenda.slots, {}
    for counter, members in slots._members.items():
        if counter.owner.startswith("budget"):
            expected[counter[:3]] = len(members), slots.is_full(counter)
    for counter in list(slots._starts):
        full = gates.shut(world.fleet, counter, world.now) is not None
        if counter in slots._starts:
            expected[counter[:3]] = len(slots._starts[counter]), full
    async with reading_of(url, world) as now:
        found = {
            (b.kind, f"budget {b.budget}", b.scope): (b.used, b.full) for b in await budget_use(now) if b.used
        }
    assert found == expected
    assert len(found) > 8


async def test_a_pod_shows_every_protection_and_a_closed_window_its_opening(url):
    world = World(Budget("nights", pod_selector="app", windows=(Window((0,), time(1), time(5), "UTC"),)))
    holds = tuple(Blocker(kind, "Pod shop/p", "", False) for kind in ("OptOut", "Unmanaged", "LocalStorage"))
    world.ask(pod(holds=holds), pod("q", labels={"app": "q"}), override=("Unmanaged",))
    async with reading_of(url, world) as now:
        assert await kinds(now, "shop/p") == ["OptOut", "LocalStorage"]
        (window,) = await waits(now, "shop/q")
        (budget,) = await budget_use(now)
    assert (window.kind, window.waiting_helps) == ("Window", True)
    assert f"{window.until:%a %H:%M}" == "Mon 01:00"
    assert (budget.full, budget.opens_at) == (True, window.until)


async def test_a_responders_turn_shows_its_message_its_estimate_and_the_deadline_that_then_holds(url):
    world = World()
    world.ask(pod(responders=(Responder("a.io/backup", 2000),)))
    world.wait(20)
    estimate = world.later(600)
    world.progress("a.io/backup", message="copying", expected_completion_time=estimate)
    async with reading_of(url, world) as now:
        (wait,) = await waits(now, "shop/p")
    assert (wait.kind, wait.object, wait.detail) == ("Responder", "a.io/backup", "copying")
    assert wait.turn.expected_completion_time == estimate
    world.wait(120)
    assert world.eviction().turns[0].finished_at == wait.turn.deadline


async def test_waits_with_no_logged_blocker_have_a_reason(url):
    world = World()
    world.ask(pod("called"), name="called")
    world.ask(pod("withdrawn"), name="withdrawn")
    world.wait(7)
    world.withdraw("withdrawn")
    withdrawn_at = world.now
    world.wait(3)
    world.drain("n1", name="drain")
    world.intend("Eviction", "unresolved", target=named(pod("unresolved")))
    world.now = world.later(1)
    world.ask(pod("unread"), name="unread", caught_up=False)
    async with reading_of(url, world) as now:
        expected = {
            "called": "Calling",
            "withdrawn": "Withdrawing",
            "unresolved": "Resolving",
            "unread": "Queued",
        }
        for name, kind in expected.items():
            assert await kinds(now, f"shop/{name}") == await kinds(now, name) == [kind]
        assert (await waits(now, "withdrawn"))[0].since == withdrawn_at
        assert await kinds(now, "drain") == ["Cordoning"]

        pause(now, "requester", B)
        assert await kinds(now, "shop/called") == ["Calling"]
        pause(now, "requester", A)
        for name in ("shop/called", "called", "n1", "shop/unresolved"):
            assert (await kinds(now, name))[0] == "Paused"
        now.pauses.clear()

        now.caught_up_at = world.later(-11)
        assert await kinds(now, "shop/unread") == ["ProjectorBehind", "Queued"]
        del now.leases["projector"], now.leases["reconciler/c1"]
        assert set((await kinds(now, "unresolved"))[:2]) == {"NoProjector", "NoReconciler"}
        listed = await listings.listed(now, "requests", {})
        assert {request.wait.kind for request in listed.items} == {"NoProjector"}
        with pytest.raises(VacateError, match="no projector is running, so intents may be unread"):
            await subjects.find(now, "shop/other")


async def test_an_unreachable_cluster_is_one_line_with_its_error_and_all_that_it_holds(url):
    world = World()
    world.heard = ["c2"]
    world.observe(error="connection refused")
    world.intend("Eviction", target=named(pod()))
    world.tick()
    async with reading_of(url, world) as now:
        outage, resolving = await waits(now, "shop/p")
    assert (outage.kind, outage.detail, resolving.kind) == (
        "ClusterUnreachable",
        "connection refused",
        "Resolving",
    )
    world.observe()
    world.now = world.later(1)
    world.ask(pod("a"), pod("b"), name="two", caught_up=False)
    world.observe(error="connection refused")
    world.now = world.later(1)
    world.tick()
    async with reading_of(url, world) as now:
        (outage,) = await waits(now, "two")
    assert (outage.detail, outage.count) == ("connection refused", 2)


async def test_a_summary_names_the_largest_causes_and_counts_every_pod(url):
    world = World(Budget("none", pod_selector="app", max_in_flight=0))
    held = [pod(f"h{n}", holds=(Blocker("OptOut", f"Pod shop/h{n}", "", False),)) for n in range(9)]
    world.ask(*held, *(pod(f"b{n}", labels={"app": "b"}) for n in range(20)))
    async with reading_of(url, world) as now:
        found = (await why.overview(now)).waits
        assert found == await waits(now, "r") == await waits(now, "n1")
    assert sorted((wait.kind, wait.count) for wait in found) == [
        ("Budget", 20),
        *[("OptOut", 1)] * 5,
        ("OptOut", 4),
    ]
    assert "4 others" in {wait.object for wait in found}
    assert "above 0" in next(wait.fix for wait in found if wait.kind == "Budget")


async def test_a_request_that_left_a_shared_eviction_is_not_held_up_by_it(url):
    world = World(Budget("none", max_in_flight=0))
    world.ask(name="mine")
    world.ask(name="theirs", requester=B)
    world.withdraw("mine")
    async with reading_of(url, world) as now:
        assert (await kinds(now, "mine"), await kinds(now, "theirs")) == ([], ["Budget"])


async def test_pages_give_each_row_once_with_open_work_first(url):
    world = World()
    world.ask(*(pod(f"p{n}", node=f"n{n % 2}") for n in range(11)))
    for number in range(5):
        world.wait(number % 2)
        world.gone(f"p{number}")
    world.drain(*(f"n{n}" for n in range(7)), name="drain", max_nodes=2)
    world.intend("Released", "drain", nodes=("n4", "n5", "n6"))
    world.tick()
    async with reading_of(url, world) as now:

        async def paged(name, **filters):
            items, after = [], None
            while not items or after:
                page = await listings.listed(now, name, filters, after, limit=2)
                items, after = items + page.items, page.next
            return items

        evictions = await paged("evictions")
        assert sorted(e.id for e in evictions) == sorted(e.id for e in world.all(Eviction))
        assert [e.state for e in evictions] == ["Active"] * 6 + ["Evicted"] * 5
        assert {e.pod for e in await paged("evictions", node="n1", state="open")} == {"p5", "p7", "p9"}
        assert (
            len(await paged("evictions", blocker="Calling", request="r", requester=A, namespace="shop")) == 6
        )
        assert [n.node for n in await paged("nodes")] == ["n0", "n1", "n2", "n3", "n6", "n5", "n4"]
        assert [n.node for n in await paged("nodes", blocker="NodeLimit", requester=A)] == ["n2", "n3"]
        assert [request.name for request in await paged("drains")] == ["drain"]


async def test_bad_filters_and_cursors_are_refused_by_name(url):
    world = World()
    cases = [
        ("evictions", {"state": "Done"}, None, "not one of Open, Waiting"),
        ("evictions", {"cluster": "c9"}, None, "unknown cluster 'c9'"),
        ("evictions", {"pod": "a\0b"}, None, "printable"),
        ("clusters", {"node": "n1"}, None, "cannot be filtered by node"),
        ("evictions", {}, "zzz", "not a cursor"),
        ("evictions", {}, write_cursor(0, ["", "x", "y"]), "cursor is not valid"),
        ("budgets", {}, write_cursor(0, ["-1"]), "not a cursor"),
    ]
    for name, filters, after, error in cases:
        with pytest.raises(VacateError, match=error):
            async with reading_of(url, world) as now:
                await listings.listed(now, name, filters, after)


async def test_a_nodes_history_leaves_out_the_other_nodes_of_its_drain_and_pages_back(url):
    world = World()
    world.drain("n1", "n2", reason="CHG-1")
    for name, node in (("a", "n1"), ("b", "n2")):
        world.found(pod(name, node=node), node=node)
        world.tick()
        world.gone(name)
        world.about_request(seen.NodeSeen, node, "SafeToPowerOff")
    world.intend("Released", nodes=("n2",))
    world.tick()
    async with reading_of(url, world) as now:
        node = await subjects.find(now, "n1")
        whole = await history.history(now, node)
        latest = await history.history(now, node, limit=4)
        rest = await history.history(now, node, before=latest.earlier)
        of_request = await history.history(now, await subjects.find(now, "request/r"))
        assert await kinds(now, "n1") == ["Unreleased"]
    assert rest.items + latest.items == whole.items
    assert {moment.about for moment in whole.items} == {"request r", "node n1", "pod shop/a"}
    assert whole.items[0].text == f"{A} asked for nodes n1, n2: CHG-1"
    assert not any("released" in moment.text for moment in whole.items)
    assert len(of_request.items) == sum(bool(entry.request_id or entry.eviction_id) for entry in world.log)


def test_every_event_about_a_request_or_an_eviction_has_words():
    samples = {
        "pod": pod(),
        "blocker": Blocker("Budget"),
        "state": "Empty",
        "pods": 1,
        "evicted": 1,
        "pods_left": 1,
    }
    for kind in ev.EVENT_TYPES.values():
        if issubclass(kind, ev.RequestEvent | ev.EvictionEvent):
            event = kind(**{f.name: samples.get(f.name, "x") for f in structs.fields(kind) if f.required})
            assert event_text(event, "r") != kind.type

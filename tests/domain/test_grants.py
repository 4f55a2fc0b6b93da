import pytest
from msgspec.structs import replace

from tests.domain.world import SELECTED, START, A, B, C, World, named, only, pod, policy, refusal
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain.policy import Budget, Grant
from vacate.domain.values import NodesTarget, ObjectRef, PodsTarget, PodTarget, Target, Terms

SHUT = Budget("shut", max_in_flight=0)
TARGET, DRAIN = named(pod()), Target(nodes=NodesTarget(("n1",)))
EVERYWHERE = Target(pods=PodsTarget(runtime_class_name="gvisor"))
SHOP = Grant(("a.io/*",), ("c1",), ("shop",), ("LocalStorage",))
WIDE = Grant((B,), ("*",), ("*",), drains=True, deadlines=True)
GRANTS = {"shop": SHOP, "wide": WIDE}


def on(topic):
    return {"origin": topic, "may_withdraw_any": False}


def as_object(world, requester, intent="Eviction", generation=1, namespace="shop"):
    reference = ObjectRef("shop", "r", "uid-object", generation)
    return world.observe(seen.ObjectSeen(reference, requester, intent, PodTarget(namespace, "p", "uid-p")))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"requester": B}, "data.requester"),
        ({"requester": "sub.a.io/one"}, "data.requester"),
        ({"cluster": "c2"}, "data.cluster"),
        ({"target": named(pod(namespace="bank"))}, "the namespace bank"),
        ({"target": Target(pods=PodsTarget("bank", "app"))}, "the namespace bank"),
        ({"target": EVERYWHERE}, "every namespace"),
        ({"target": DRAIN}, "drains"),
        ({"terms": Terms(override=("LocalStorage", "OptOut"))}, "the override OptOut"),
        ({"terms": Terms(deadline=START)}, "data.deadline"),
        ({"origin": "unheard-of"}, "has no grant"),
    ],
)
def test_an_intent_past_its_grant_is_refused_by_field(fields, cause):
    world = World(grants=GRANTS)
    assert cause in refusal(world.intend("Eviction", **on("shop") | {"target": TARGET} | fields))


def test_what_a_grant_allows_is_accepted_and_cannot_be_amended_past_it():
    world = World(grants=GRANTS)
    asked = [
        world.intend("Eviction", target=SELECTED, terms=Terms(override=("LocalStorage",)), **on("shop")),
        world.intend("Eviction", "all", B, "c2", target=EVERYWHERE, **on("wide")),
        world.intend(
            "Eviction", "drain", B, target=DRAIN, terms=Terms(deadline=world.later(60)), **on("wide")
        ),
    ]
    assert [event.origin for (event,) in asked] == ["shop", "wide", "wide"]
    amended = world.intend("Eviction", target=SELECTED, terms=Terms(deadline=START), **on("shop"))
    assert "data.deadline" in refusal(amended)


@pytest.mark.parametrize("kind", ["Eviction", "Withdrawn", "Deleted", "Released"])
def test_a_team_can_neither_touch_nor_take_the_name_of_another(kind):
    world = World(grants=GRANTS)
    world.intend("Eviction", target=TARGET, **on("shop"))
    world.intend("Eviction", "over", target=TARGET, **on("shop"))
    world.intend("Deleted", "over", **on("shop"))
    world.tick()
    assert "came from shop" in refusal(world.intend(kind, target=TARGET, **on("wide")))
    for name in ("unused", "over"):
        assert "data.requester" in refusal(world.intend(kind, name, target=TARGET, **on("wide")))


def test_the_main_topic_withdraws_a_teams_request_but_opens_none_under_its_name():
    world = World(grants=GRANTS)
    world.intend("Eviction", target=TARGET, **on("shop"))
    world.withdraw()
    assert world.request().state == "Canceled"
    assert "belongs to the topic shop" in refusal(world.intend("Eviction", "new", target=TARGET))
    # It may have overtaken the team's intent, which it then stops.
    world.withdraw("early")
    assert "came from vacate.intents" in refusal(
        world.intend("Eviction", "early", target=TARGET, **on("shop"))
    )
    assert "belongs to the topic shop" in refusal(world.intend("Eviction", "early", target=TARGET))


def test_narrowing_a_grant_withdraws_what_it_no_longer_allows_and_nothing_else():
    world = World(SHUT, grants=GRANTS)
    for name, terms in (("kept", Terms()), ("lost", Terms(override=("LocalStorage",)))):
        world.intend("Eviction", name, target=named(pod(name)), terms=terms, **on("shop"))
        world.found(pod(name), name=name)
    world.ask(pod("other"), requester=C)
    world.reload(policy(grants=GRANTS | {"shop": replace(SHOP, override=())}))
    world.tick()
    lost = world.request("lost")
    assert (lost.intent, lost.state) == ("Withdrawn", "Canceled")
    assert (
        lost.message == "revoked: data.override: the grant of shop does not allow the override LocalStorage"
    )
    assert world.in_flight() == ["kept", "other"]
    assert world.intend("Eviction", "lost", target=named(pod("lost")), **on("shop"))[0].attempt == 2
    world.tick()
    assert world.request("lost").message is None
    assert world.refolded() == world.rows


def test_removing_a_grant_stops_its_evictions_and_lifts_its_cordons():
    world = World(grants=GRANTS)
    world.intend("Eviction", target=TARGET, **on("shop"))
    world.found(pod())
    world.intend("Eviction", "drain", B, target=DRAIN, **on("wide"))
    world.tick()
    world.about_request(seen.NodesFound, (seen.FoundNode("n1", "uid-n1"),), True, name="drain", requester=B)
    world.found(name="drain", requester=B, node="n1")
    world.about_request(seen.NodeSeen, "n1", "SafeToPowerOff", name="drain", requester=B)
    assert (world.request("drain", B).state, world.eviction().at_evictor) == ("Evicted", True)
    world.reload(policy())
    world.tick()
    assert len(only(ev.RequestRevoked, world.events)) == 2
    assert (world.eviction().wanted, world.node("n1", "drain", B).state) == (False, "Released")
    world.about("p", seen.Stopped, world.eviction().round)
    assert (world.request().state, world.request().message) == (
        "Canceled",
        "revoked: the topic shop has no grant",
    )
    assert world.refolded() == world.rows


@pytest.mark.parametrize("intent", ["Eviction", "Withdrawn"])
@pytest.mark.parametrize("requester", [A, B, "ops.io/patching", "vacate.dev/cli"])
def test_an_object_is_refused_under_a_requester_that_has_an_owner(requester, intent):
    world = World(grants=GRANTS, reserved_requesters=("ops.io/*",))
    assert "spec.requester" in refusal(as_object(world, requester, intent))


def test_an_object_reaches_only_its_namespace():
    assert "its own namespace" in refusal(as_object(World(), C, namespace="bank"))


def test_an_object_cannot_change_a_kafka_request_even_once_that_is_deleted():
    world = World(SHUT)
    world.ask(name="shop/r", requester=C)
    for intent in ("Eviction", "Withdrawn"):
        assert "came from vacate.intents" in refusal(as_object(world, C, intent))
    assert as_object(world, C, "Deleted") == []
    world.intend("Deleted", "shop/r", C)
    world.tick()
    deleted = world.request("shop/r", C)
    assert as_object(world, C, "Withdrawn")[0].request != deleted.id


def test_an_objects_request_ends_when_its_requester_gets_an_owner_and_its_name_can_be_freed():
    world = World(SHUT)
    as_object(world, A)
    world.tick()
    world.reload(policy(SHUT, grants=GRANTS))
    world.tick()
    assert world.request("shop/r").state == "Canceled"
    assert "spec.requester" in refusal(as_object(world, A, generation=2))
    as_object(world, A, "Deleted", generation=2)
    assert world.intend("Eviction", "shop/r", target=TARGET, **on("shop"))[0].attempt == 1

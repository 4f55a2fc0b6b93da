from tests.domain.world import B, World, only, pod, refusal
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain.drains import MAX_RETURNS
from vacate.domain.model import DrainedNode
from vacate.domain.policy import Budget
from vacate.domain.values import Blocker

CRITICAL = pod("dns", critical=True)


def list_pods(world, *pods, last=True):
    return world.found(*pods, node="n1", last=last) + world.tick()


def release(world, *nodes):
    return world.intend("Released", nodes=nodes) + world.tick()


def out(world):
    return sorted(node.node for node in world.all(DrainedNode) if node.out)


def test_a_finished_drain_keeps_its_node_until_it_is_released_and_back():
    world = World()
    world.drain("n1")
    list_pods(world, pod())
    world.gone()
    assert (world.request().state, world.node().cordoned_at) == ("Active", world.now)
    world.about_request(seen.NodeSeen, "n1", "Empty", Blocker("VolumeAttached"))
    assert (world.request().state, world.node().blocker.kind) == ("Evicted", "VolumeAttached")
    world.reload()
    world.about_request(seen.NodeSeen, "n1", "SafeToPowerOff")
    release(world, "n1")
    assert out(world) == ["n1"]
    world.about_request(seen.NodeBack, "n1")
    states = [event.state for event in only(ev.NodeChanged, world.events)]
    assert states == ["Waiting", "Draining", "Empty", "SafeToPowerOff", "Released"]
    assert (out(world), world.fleet.requests) == ([], {})


def test_a_release_is_refused_while_the_node_is_known_only_from_an_earlier_attempt():
    world = World()
    world.drain("n1")
    world.withdraw()
    world.intend("Eviction", target=world.request().target)
    assert "not drained by this request: n1" in refusal(world.intend("Released", nodes=("n1",)))


def test_max_nodes_counts_a_node_from_its_turn_until_it_is_back_or_gone():
    world = World()
    world.drain("n1", "n2", "n3", "n4", max_nodes=2)
    world.about_request(seen.NodeSeen, "n1", "SafeToPowerOff")
    release(world, "n1")
    assert (out(world), world.node("n3").blocker.kind) == (["n1", "n2"], "NodeLimit")
    world.about_request(seen.NodeBack, "n1")
    assert out(world) == ["n2", "n3"]
    world.about_request(seen.NodeSeen, "n2", "Gone")
    assert out(world) == ["n3", "n4"]


def test_two_drains_of_one_node_take_one_slot_until_the_last_lets_go():
    world = World(Budget("nodes", max_nodes=1))
    world.drain("n1")
    world.drain("n2", "n1", requester=B)
    assert out(world) == ["n1", "n1"]
    world.withdraw()
    world.about_request(seen.NodeBack, "n1")
    assert (out(world), world.node("n2", requester=B).state) == (["n1"], "Waiting")


def test_a_deadline_skips_the_fleets_node_limit_and_not_the_requests_own():
    world = World(Budget("nodes", max_nodes=0))
    world.drain("n1", "n2", max_nodes=1, deadline=world.later(60))
    assert out(world) == ["n1"]


def test_a_drain_withdrawn_before_it_was_read_to_the_end_cordons_nothing():
    world = World()
    world.wait(1, caught_up=False)
    world.drain("n1", caught_up=False)
    world.intend("Withdrawn")
    world.tick(caught_up=False)
    assert world.wait(1) == []
    assert (out(world), world.request().state) == ([], "Canceled")


def test_releasing_a_node_withdraws_its_evictions():
    world = World(Budget("shut", max_in_flight=0))
    world.drain("n1")
    list_pods(world, pod())
    assert "n9" in refusal(release(world, "n1", "n9"))
    assert "no such request" in refusal(world.intend("Released", "other", nodes=("n1",)))
    release(world, "n1")
    assert (world.eviction().state, world.request().message) == ("Canceled", "released before it was empty")
    assert list_pods(world, pod("late")) == []


def test_a_drain_withdrawn_between_two_pods_is_canceled():
    world = World()
    world.drain("n1")
    list_pods(world, pod())
    world.gone()
    world.withdraw()
    assert (world.request().state, world.node().state) == ("Canceled", "Released")


def test_a_finished_drain_that_expires_lets_its_nodes_go():
    world = World()
    world.drain("n1", expires_at=world.later(30))
    world.about_request(seen.NodeSeen, "n1", "SafeToPowerOff")
    world.wait(30)
    assert (world.request().state, world.node().state) == ("Evicted", "Released")


def test_a_drain_made_again_still_counts_the_nodes_that_have_not_come_back():
    world = World(Budget("nodes", max_nodes=1))
    world.drain("n1")
    world.drain("n2", requester=B)
    world.intend("Withdrawn")
    world.drain("n1")
    assert (out(world), world.node().attempt, world.node().state) == (["n1"], 2, "Draining")
    assert world.rows == world.refolded()


def test_late_pods_are_taken_but_one_that_keeps_coming_back_fails_the_drain():
    world = World()
    world.drain("n1")
    list_pods(world)
    for number in range(MAX_RETURNS):
        list_pods(world, pod(f"p{number}", workload="Deployment/web"))
        world.gone(f"p{number}")
    list_pods(world, pod("last", workload="Deployment/web"))
    assert list_pods(world, pod("last", workload="Deployment/web")) == []
    world.about_request(seen.NodeSeen, "n1", "Draining", Blocker("PodRemains"))
    assert (world.request().state, world.request().evicted) == ("Failed", MAX_RETURNS)
    assert "keeps coming back" in world.request().message


def test_critical_pods_go_last_also_when_they_are_listed_first():
    world = World()
    world.drain("n1")
    list_pods(world, CRITICAL, last=False)
    list_pods(world, pod())
    assert (world.in_flight(), world.eviction("dns").blocker.kind) == (["p"], "CriticalLast")
    world.gone()
    assert world.in_flight() == ["dns"]


def test_critical_pods_go_last_after_a_pause():
    world = World()
    world.drain("n1")
    world.control(paused=True)
    list_pods(world, CRITICAL, pod())
    world.control(paused=False)
    assert world.in_flight() == ["p"]


def test_a_held_pod_does_not_keep_the_critical_ones_waiting():
    world = World()
    world.drain("n1")
    list_pods(world, CRITICAL, pod(holds=(Blocker("OptOut", waiting_helps=False),)))
    assert world.in_flight() == ["dns"]


def test_a_drain_deleted_and_made_again_under_its_name_keeps_to_max_nodes():
    world = World()
    world.drain("n1", max_nodes=1)
    world.intend("Deleted")
    world.drain("n2", max_nodes=1)
    assert out(world) == ["n1"]

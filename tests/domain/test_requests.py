import pytest

from tests.domain.world import SELECTED, START, A, B, World, named, only, pod, policy, refusal
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain.model import Eviction, Request
from vacate.domain.policy import Budget, Grant
from vacate.domain.values import Blocker, ObjectRef, Terms

SHUT = Budget("shut", max_in_flight=0)
TARGET = named(pod())


def outcome(request):
    return request.state, request.outcome, request.message


def test_a_pod_is_evicted_when_it_is_gone_and_not_when_the_call_is_accepted():
    world = World()
    assert only(ev.RequestAccepted, world.intend("Eviction", target=TARGET))
    world.tick()
    assert (world.request().state, world.all(Eviction)) == ("Waiting", [])
    world.found(pod())
    world.tick()
    world.about("p", seen.Called, world.now)
    assert (world.request().state, world.eviction().blocker.kind) == ("Active", "Terminating")
    world.about("p", seen.Gone, "PodTerminal", "unknown")
    assert outcome(world.request()) == ("Evicted", "PodTerminal", "")
    assert world.eviction().removed_by == "vacate"
    assert not world.fleet.requests and not world.fleet.evictions
    assert world.rows == world.refolded()


def test_nothing_is_admitted_until_what_stood_behind_the_intent_has_been_read():
    world = World()
    world.wait(1, caught_up=False)
    world.ask(caught_up=False)
    assert world.in_flight() == []
    world.withdraw()
    assert not only(ev.EvictionAdmitted, world.events)
    assert outcome(world.request()) == ("Canceled", "CanceledDueToNoRequesters", "withdrawn")


def test_nothing_is_admitted_while_reading_is_ten_seconds_behind():
    world = World(Budget("one", max_in_flight=1))
    world.ask(pod("p"), pod("q"))
    world.wait(10, caught_up=False)
    world.observe(seen.Gone(world.eviction().id, "PodDeleted", "other"))
    world.tick(caught_up=False)
    assert world.in_flight() == []
    world.tick()
    assert world.in_flight() == ["q"]


def test_requests_for_one_pod_share_an_eviction_that_outlives_one_of_them():
    world = World()
    world.ask()
    world.ask(requester=B)
    world.withdraw()
    assert len(world.all(Eviction)) == 1
    assert (world.request().state, world.in_flight()) == ("Canceled", ["p"])
    world.gone()
    assert (world.request().state, world.request(requester=B).state) == ("Canceled", "Evicted")


def test_a_withdrawal_at_the_evictor_waits_for_its_confirmation():
    world = World()
    world.ask()
    world.withdraw()
    assert (world.request().state, world.in_flight()) == ("Active", ["p"])
    world.about("p", seen.Stopped, world.eviction().round)
    assert (world.request().state, world.eviction().turns[-1].state) == ("Canceled", "Canceled")


def test_a_confirmation_from_an_earlier_round_cancels_nothing():
    world = World()
    world.ask()
    world.withdraw()
    first = world.eviction().round
    world.ask()
    assert world.about("p", seen.Stopped, world.eviction().round) == []
    world.withdraw()
    assert world.about("p", seen.Stopped, first) == []
    world.about("p", seen.Stopped, first + 1)
    assert (world.request().state, world.request().attempt) == ("Canceled", 2)


def test_a_withdrawn_request_does_not_wait_on_an_eviction_that_another_takes_over():
    world = World()
    world.ask()
    world.withdraw()
    world.ask(requester=B)
    assert (world.request().state, world.in_flight()) == ("Canceled", ["p"])


def test_a_withdrawal_that_crosses_the_call_is_recorded_as_too_late():
    world = World()
    world.ask()
    world.withdraw()
    world.about("p", seen.Called, world.now)
    assert world.about("p", seen.Stopped, world.eviction().round) == []
    world.gone()
    assert world.request().state == "Evicted"
    assert "too late" in world.request().message


def test_a_request_made_again_gets_a_new_eviction_and_ignores_reports_on_the_old_attempt():
    world = World(SHUT)
    world.ask()
    world.withdraw()
    world.intend("Eviction", target=TARGET)
    assert world.observe(seen.PodsFound(world.request().id, 1, (pod(),), True)) == []
    world.found(pod())
    world.tick()
    assert [eviction.state for eviction in world.all(Eviction)] == ["Canceled", "Waiting"]
    assert (len(world.all(Request)), world.request().attempt, world.request().pods) == (1, 2, 1)


def test_a_name_binds_once_and_never_to_a_replacement():
    world = World(SHUT)
    world.ask()
    world.withdraw()
    world.ask(pod(uid="replacement"))
    assert outcome(world.request())[:2] == ("Failed", "EvictionInvalid")
    assert len(world.all(Eviction)) == 1


def test_a_report_cannot_widen_a_target():
    world = World()
    world.ask(pod("other"), target=TARGET)
    world.intend("Eviction", "s", target=SELECTED)
    world.tick()
    assert world.about_request(seen.NodesFound, (seen.FoundNode("n1", "u"),), True, name="s") == []
    assert world.all(Eviction) == []


def test_a_finished_request_must_be_withdrawn_before_it_asks_again():
    world = World()
    world.ask()
    world.gone()
    assert "finished as Evicted" in refusal(world.intend("Eviction", target=TARGET))
    world.withdraw()
    assert world.request().state == "Evicted"
    assert world.intend("Eviction", target=TARGET)[0].attempt == 2


def test_only_deletion_frees_a_name_for_another_target():
    world = World(SHUT)
    world.ask()
    world.withdraw()
    assert "cannot change" in refusal(world.intend("Eviction", target=SELECTED))
    world.intend("Deleted")
    world.ask(pod("q"))
    assert [(r.intent, r.state) for r in world.all(Request)] == [
        ("Deleted", "Canceled"),
        ("Eviction", "Waiting"),
    ]


def test_a_request_expires_unless_it_is_renewed():
    world = World(SHUT)
    world.ask(expires_at=world.later(10))
    world.wait(9)
    world.intend("Eviction", target=TARGET, terms=Terms(expires_at=world.later(10)))
    world.wait(9)
    assert world.request().state == "Waiting"
    world.wait(1)
    assert outcome(world.request()) == ("Canceled", "CanceledDueToNoRequesters", "expired")


def test_only_its_origin_changes_a_request_but_the_main_topic_may_withdraw_any():
    world = World()
    team = {"origin": "team.intents", "may_withdraw_any": False}
    world.intend("Eviction", "ours", target=TARGET)
    world.tick()
    world.reload(policy(grants={"team.intents": Grant((A,), ("*",), ("*",))}))
    world.intend("Eviction", "theirs", target=TARGET, **team)
    assert "came from team.intents" in refusal(world.intend("Eviction", "theirs", target=TARGET))
    assert "came from vacate.intents" in refusal(world.intend("Withdrawn", "ours", **team))
    world.withdraw("theirs")
    assert world.request("theirs").state == "Canceled"


@pytest.mark.parametrize("kind", ["Withdrawn", "Deleted"])
def test_a_withdrawal_that_overtakes_its_intent_on_another_partition_still_counts(kind):
    world = World()
    world.intend(kind, partition=2)
    world.tick()
    assert "partition 2" in refusal(world.intend("Eviction", target=TARGET, partition=1))
    assert world.intend("Eviction", target=TARGET, partition=2)[0].attempt == 1


def test_an_old_intent_is_stale_and_an_old_withdrawal_is_not():
    world = World(SHUT)
    assert "stale" in refusal(world.intend("Eviction", target=TARGET, time=world.later(-3601)))
    assert world.intend("Eviction", target=TARGET, time=world.later(-3600))[0].attempt == 1
    world.withdraw(time=world.later(-(10**6)))
    assert world.request().state == "Canceled"


def test_a_time_in_the_future_does_not_reach_later_pods():
    world = World()
    assert world.intend("Eviction", target=SELECTED, time=world.later(999))[0].intent_time == world.now


def test_unknown_clusters_and_requests_past_the_limit_are_refused():
    world = World(max_open_requests=1)
    assert "unknown cluster 'c9'" in refusal(world.intend("Eviction", cluster="c9", target=TARGET))
    world.ask()
    assert "limit" in refusal(world.intend("Eviction", "second", target=TARGET))
    world.gone()
    assert only(ev.RequestAccepted, world.intend("Eviction", "second", target=TARGET))


def test_a_selector_finishes_only_after_its_last_chunk():
    world = World()
    world.intend("Eviction", target=SELECTED)
    world.found(pod("p"), last=False)
    assert world.found(pod("p"), last=False) == []
    world.tick()
    world.gone()
    assert world.request().state == "Active"
    world.found(pod("daemon", pinned="DaemonSet"))
    world.tick()
    assert (world.request().state, world.request().pods, world.request().evicted) == ("Failed", 2, 1)


def test_a_selector_that_matches_nothing_succeeds_and_a_missing_pod_fails():
    world = World()
    world.intend("Eviction", "none", target=SELECTED)
    world.found(name="none")
    world.intend("Eviction", target=TARGET)
    world.tick()
    assert len(world.about_request(seen.TargetAwaited, Blocker("Missing"))) == 1
    assert world.about_request(seen.TargetAwaited, Blocker("Missing")) == []
    world.about_request(seen.TargetInvalid, "no such pod")
    assert outcome(world.request("none")) == ("Evicted", "PodDeleted", "no pod matched")
    assert outcome(world.request()) == ("Failed", "EvictionInvalid", "no such pod")


def test_reports_from_another_cluster_or_an_old_or_impossible_epoch_do_nothing():
    world = World()
    world.ask()
    gone = seen.Gone(world.eviction().id, "PodDeleted", "other")
    assert world.observe(gone, cluster="c2") == []
    assert world.observe(gone, epoch=world.later(-1)) == []
    assert world.observe(gone, epoch=START.replace(year=2100)) == []


def see_object(world, intent, generation, uid="first"):
    ref = ObjectRef("shop", "er", uid, generation)
    return world.observe(seen.ObjectSeen(ref, A, intent, TARGET.pod)) + world.tick()


def test_an_eviction_request_object_is_an_intent_once_for_each_generation():
    world = World()
    assert len(see_object(world, "Eviction", 1)) == 1
    assert see_object(world, "Eviction", 1) == []
    see_object(world, "Withdrawn", 2)
    assert see_object(world, "Eviction", 1) == []
    assert world.request("shop/er").state == "Canceled"
    see_object(world, "Deleted", 2)
    assert see_object(world, "Eviction", 3) == []
    assert world.request("shop/er").intent == "Deleted"


def test_an_object_made_anew_under_its_name_deletes_the_old_request():
    world = World()
    see_object(world, "Eviction", 1)
    see_object(world, "Eviction", 1, uid="second")
    assert [request.intent for request in world.all(Request)] == ["Deleted", "Eviction"]
    assert see_object(world, "Deleted", 1) == []


def test_an_object_withdrawn_and_made_again_between_two_looks_starts_over():
    world = World()
    see_object(world, "Eviction", 1)
    world.about_request(seen.TargetInvalid, "no such pod", name="shop/er")
    see_object(world, "Eviction", 3)
    assert (world.request("shop/er").state, world.request("shop/er").attempt) == ("Waiting", 2)

"""Random histories, with the promises checked after every batch. VACATE_HISTORIES runs more of them."""

import os
from collections import Counter
from datetime import time
from random import Random

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.domain.world import SELECTED, A, B, World, named, only, pod, policy
from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain import rules
from vacate.domain.agenda import FRESH_FOR
from vacate.domain.model import Cluster, DrainedNode, Eviction, Request
from vacate.domain.policy import Budget, Rate, Window
from vacate.domain.values import Blocker, NodesTarget, ObjectRef, Pause, Responder, Target, Terms

RESPONDERS = (Responder("x.io/first", 2000), Responder("x.io/second", 1000))
NODES = ("n0", "n1", "n2")
TRAITS = [{"responders": RESPONDERS}, {"critical": True}, {"pinned": "mirror"}, *[{}] * 4]
TRAITS += [{"holds": (Blocker("OptOut", waiting_helps=False),)}]
PODS = [
    pod(f"p{n}", node=NODES[n % 3], zone=f"z{n % 3 % 2}", workload=f"w{n % 5}", **TRAITS[n % 8])
    for n in range(16)
]
TARGETS = {
    **{target.name: named(target) for target in PODS[:3]},
    "some": SELECTED,
    "more": SELECTED,
    "pool": Target(nodes=NodesTarget(NODES)),
    "roll": Target(nodes=NodesTarget(NODES, max_nodes=1)),
}
BUDGETS = [
    Budget("workload", ("workload",), max_in_flight=1),
    Budget("fleet", max_in_flight=3, max_nodes=2),
    Budget("zone", ("cluster", "zone"), max_in_flight=2, max_nodes=1),
    Budget("requester", ("requester",), max_in_flight=2),
    Budget("rate", rate=Rate(4, 20)),
    Budget("hours", cluster_selector="region=us", windows=(Window((3,), time(12, 1), time(12, 3), "UTC"),)),
]
seeds = st.integers(0, 2**32)


def scope(budget, cluster, requester, zone, workload=None):
    values = {"cluster": cluster, "requester": requester, "zone": zone, "workload": workload}
    return [values[dimension] for dimension in budget.per]


class Histories(RuleBasedStateMachine):
    @initialize(seed=seeds)
    def begin(self, seed):
        self.random, self.said, self.checked = Random(seed), [], 0
        self.world = World(*self.some(BUDGETS), heartbeat_deadline_seconds=20, cluster_away_seconds=20)

    def some(self, items):
        return tuple(item for item in items if self.random.random() < 0.6)

    def rarely(self, value, otherwise=None):
        return value if self.random.random() < 0.12 else otherwise

    # One rule, since hypothesis would switch some of several off, and the faults lie in their mixture.
    @rule(seed=seeds)
    def step(self, seed):
        self.random = Random(f"{seed} {len(self.world.log)} {self.random.random()}")
        self.random.choice([self.batch] * 15 + [self.time_passes] * 4 + [self.take_over])()
        self.tick(caught_up=self.random.random() < 0.85)

    def batch(self):
        steps = [self.intend] * 3 + [self.resolve] * 4 + [self.evict] * 4
        steps += [self.respond, self.repeat, self.edit_object, self.control]
        for step in self.random.choices(steps, k=self.random.randint(1, 8)):
            step()

    def time_passes(self):
        self.world.now = self.world.later(self.random.choice([1, 1, 4, 9, 25]))
        for cluster in ("c1", "c2"):
            self.world.observe(cluster=cluster, error=self.rarely("refused", ""))

    def take_over(self):
        changed = policy(*self.some(BUDGETS), heartbeat_deadline_seconds=20, cluster_away_seconds=20)
        self.world.reload(self.random.choice([changed, None]))

    def intend(self):
        world, choice = self.world, self.random.choice
        kind = choice(["Eviction"] * 6 + ["Withdrawn", "Withdrawn", "Deleted", "Released"])
        key = choice(list(TARGETS)), choice([A, B]), choice(["c1", "c1", "c2"])
        if kind != "Eviction" and (known := list(world.fleet.named)):
            key = choice(known)[::-1]
        terms = Terms(
            override=self.rarely(("OptOut", "Unconfirmed"), ()),
            expires_at=self.rarely(world.later(choice([3, 15]))),
            deadline=self.rarely(world.later(30)),
        )
        nodes = (choice(NODES),) if kind == "Released" else ()
        events = world.intend(kind, *key, target=TARGETS.get(key[0]), terms=terms, nodes=nodes)
        assert len(only(ev.RequestAccepted | ev.Rejected, events)) == 1

    def say(self, cluster, observation):
        self.said.append((cluster, observation))
        self.world.observe(observation, cluster=cluster)

    def repeat(self):
        if self.said:
            self.say(*self.random.choice(self.said[-30:]))

    def edit_object(self):
        choice = self.random.choice
        ref = ObjectRef("shop", "object", choice("ab"), choice([1, 2, 3]))
        intent = choice(["Eviction", "Eviction", "Withdrawn", "Deleted"])
        self.say("c1", seen.ObjectSeen(ref, A, intent, named(PODS[0]).pod))

    def control(self):
        pause = Pause(*self.random.choice([("fleet", ""), ("cluster", "c2"), ("requester", B)]), "ana", "")
        self.world.send(seen.Control(pause, self.random.random() < 0.25, self.world.now))

    def resolve(self):
        world, choice = self.world, self.random.choice
        requests = [r for r in world.all(Request) if r.target and (not r.finished_at or r.target.nodes)]
        if not requests:
            return
        request = choice([r for r in requests if not r.resolved and r.wanted] * 3 + requests)
        about, last, node = (request.id, request.attempt), self.random.random() < 0.8, choice(NODES)
        if request.target.pod:
            observation = seen.PodsFound(*about, (PODS[int(request.target.pod.name[1:])],), True)
        elif request.target.pods:
            observation = seen.PodsFound(*about, self.some(PODS), last)
        elif not request.resolved:
            found = tuple(seen.FoundNode(name, name, f"z{n % 2}") for n, name in enumerate(NODES))
            observation = seen.NodesFound(*about, found, last)
        else:
            pods = self.some([each for each in PODS if each.node == node])
            state = choice(["Draining", "Empty", "SafeToPowerOff", "Released", "Gone"])
            observation = choice(
                [seen.PodsFound(*about, pods, last, node, world.now)] * 3
                + [seen.NodeBack(*about, node), seen.NodeSeen(*about, node, state)]
                + [seen.NodeSeen(*about, node, "Draining", Blocker("PodRemains"))]
            )
        self.say(request.cluster, self.rarely(seen.TargetInvalid(*about, "no such thing"), observation))

    def evict(self):
        evictions = self.world.all(Eviction)
        busy = [e for e in evictions if e.turns and not e.finished_at]
        if not evictions:
            return
        e = self.random.choice(self.rarely(evictions, busy or evictions))
        observations = [
            *[seen.Gone(e.id, "PodDeleted", "other")] * 3,
            *[seen.Stopped(e.id, e.round), seen.Cleared(e.id, e.round)] * 2,
            seen.Called(e.id, self.world.now),
            seen.Refused(e.id, e.round, Blocker("DisruptionBudget"), self.rarely(True, False)),
            seen.Refused(e.id, e.round, Blocker("DisruptionBudget", waiting_helps=False)),
            seen.Terminating(e.id, Blocker("TerminationUnconfirmed")),
            seen.Replaced(e.id, "new", "n0", self.world.now),
        ]
        self.say(e.cluster, self.random.choice(observations))

    def respond(self):
        if evictions := [e for e in self.world.all(Eviction) if len(e.turns) > 1]:
            choice = self.random.choice
            progress = seen.Progress(choice(evictions).id, choice(RESPONDERS).name, choice([True, False]))
            assert len(only(ev.TurnProgressed | ev.Rejected, self.world.send(progress))) == 1

    # The judge. It counts from the stored rows, and shares no counter or queue with the domain.

    def tick(self, caught_up):
        world = self.world
        out = {
            (n.request_id, n.node) for nodes in world.fleet.nodes.values() for n in nodes.values() if n.out
        }
        events = world.tick(caught_up)
        self.evictions, self.nodes = world.all(Eviction), world.all(DrainedNode)
        for event in only(ev.EvictionAdmitted, events):
            eviction = world.rows[Eviction, event.eviction]
            claims = self.live(eviction)
            assert world.now - world.caught_up_at < FRESH_FOR
            assert not rules.protection(eviction.pod, claims)
            mine = [claim for claim in claims if claim.requester == event.requester]
            assert any(self.may_go(eviction, claim) for claim in mine)
        for event in only(ev.NodeChanged, events):
            if event.state == "Draining":
                key = event.request, event.node
                assert self.node_may_go(world.rows[DrainedNode, key], was_out=key in out)

    def live(self, eviction):
        def stands(request):
            unexpired = not request.terms.expires_at or self.world.now < request.terms.expires_at
            return request.intent == "Eviction" and request.asked_at <= self.world.caught_up_at and unexpired

        return [c for c in eviction.claims if c.wanted and stands(self.world.rows[Request, c.request])]

    def is_open(self, cluster, requester, urgent):
        world = self.world
        if {"fleet", f"cluster {cluster}", f"requester {requester}"} & world.fleet.pauses.keys():
            return False
        closed = BUDGETS[-1] in world.fleet.policy.budgets and not 1 <= world.now.minute < 3
        return world.rows[Cluster, cluster].state == "Reachable" and (urgent or cluster == "c1" or not closed)

    def has_room(self, limit, clusters):
        away = sum(self.world.rows[Cluster, cluster].state == "Away" for cluster in clusters)
        return limit is None or len(clusters) - away + min(away, limit // 2) < limit

    def may_go(self, eviction, claim):
        now = self.world.now
        if not self.is_open(eviction.cluster, claim.requester, claim.terms.deadline):
            return False
        for budget in () if claim.terms.deadline else self.world.fleet.policy.budgets:
            mine = scope(budget, eviction.cluster, claim.requester, eviction.pod.zone, eviction.pod.workload)
            others = [
                e
                for e in self.evictions
                if e.admitted_at
                and e.id != eviction.id
                and scope(budget, e.cluster, e.admitted_for, e.pod.zone, e.pod.workload) == mine
            ]
            if eviction.finished_at:
                # It failed as it was admitted, and others have had its slot since.
                continue
            if not self.has_room(budget.max_in_flight, [e.cluster for e in others if not e.finished_at]):
                return False
            if budget.rate and sum((now - e.admitted_at).total_seconds() < 20 for e in others) >= 4:
                return False
        return True

    def node_may_go(self, node, was_out):
        request = self.world.rows[Request, node.request_id]
        expired = request.terms.expires_at and request.terms.expires_at <= self.world.now
        if request.intent != "Eviction" or request.asked_at > self.world.caught_up_at or expired:
            return False
        out = [other for other in self.nodes if other.out]
        limits = [
            (
                request.target.nodes.max_nodes,
                [n for n in out if self.world.rows[Request, n.request_id].key == request.key],
            )
        ]
        for budget in () if request.terms.deadline else self.world.fleet.policy.budgets:
            mine = scope(budget, node.cluster, None, node.zone)
            limits += [(budget.max_nodes, [n for n in out if scope(budget, n.cluster, None, n.zone) == mine])]
        for limit, counted in limits:
            others = {(n.cluster, n.node) for n in counted if n is not node}
            needs_slot = not was_out and (node.cluster, node.node) not in others
            if needs_slot and not self.has_room(limit, [cluster for cluster, _ in others]):
                return False
        return self.is_open(node.cluster, request.requester, request.terms.deadline)

    @invariant()
    def evictions_are_sound(self):
        evictions = [e for e in self.world.all(Eviction) if not e.finished_at]
        assert len({(e.cluster, e.pod.uid) for e in evictions}) == len(evictions)
        for eviction in self.world.all(Eviction):
            active = sum(turn.state == "Active" for turn in eviction.turns)
            assert active == (eviction.state == "Active")
        for eviction in evictions:
            assert eviction.wanted or eviction.at_evictor
            for claim in eviction.claims:
                request = self.world.rows[Request, claim.request]
                assert not claim.wanted or (request.wanted and claim.attempt == request.attempt)
                assert not claim.attached or not request.finished_at
                assert claim.wanted or not claim.attached or eviction.called_at or not eviction.wanted

    @invariant()
    def whoever_waits_cannot_go_and_is_told_why(self):
        world = self.world
        self.evictions, self.nodes = world.all(Eviction), world.all(DrainedNode)
        if world.now - world.caught_up_at >= FRESH_FOR:
            return
        for eviction in self.evictions:
            if eviction.finished_at or eviction.admitted_at or not (claims := self.live(eviction)):
                continue
            assert eviction.blocker
            if eviction.blocker.kind == "Paused" and len(claims) == sum(c.wanted for c in eviction.claims):
                assert eviction.blocker.object in world.fleet.pauses
            if not (eviction.refused or eviction.leaving or rules.protection(eviction.pod, claims)):
                last = eviction.pod.critical and any(
                    n.state == "Draining" and not n.listed and n.node == eviction.pod.node for n in self.nodes
                )
                last |= eviction.pod.critical and any(
                    e.pod.node == eviction.pod.node and not e.finished_at and not e.pod.critical
                    for e in self.evictions
                )
                for claim in claims:
                    assert (last and claim.kind == "nodes") or not self.may_go(eviction, claim)
        for node in self.nodes:
            request = world.rows[Request, node.request_id]
            if node.state == "Waiting" and request.asked_at <= world.caught_up_at:
                assert not self.node_may_go(node, node.out)
                assert node.blocker or (request.terms.expires_at and request.terms.expires_at <= world.now)

    @invariant()
    def requests_add_up(self):
        world = self.world
        requests = world.all(Request)
        assert +world.fleet.open_requests == Counter(r.requester for r in requests if not r.finished_at)
        assert max(Counter(r.key for r in requests if r.intent != "Deleted").values(), default=0) <= 1
        outcomes = Counter((e.request, e.attempt) for e in only(ev.RequestFinished, world.events))
        assert max(outcomes.values(), default=0) <= 1
        busy = {node.request_id for node in world.all(DrainedNode) if node.busy}
        held = {node.request_id for node in world.all(DrainedNode) if node.held}
        claimed = [(claim, e) for e in world.all(Eviction) for claim in e.claims if claim.attached]
        for request in requests:
            states = [e.state for c, e in claimed if (c.request, c.attempt) == (request.id, request.attempt)]
            assert request.evicted == states.count("Evicted")
            assert request.pods >= len(states)
            assert request.state != "Evicted" or request.evicted == request.pods
            assert request.intent == "Eviction" or request.id not in held
            if not request.finished_at:
                has_work = request.id in busy or {"Waiting", "Active"} & set(states)
                assert has_work or (request.wanted and not request.resolved)

    @invariant()
    def memory_holds_only_unfinished_work(self):
        fleet = self.world.fleet
        assert not any(eviction.finished_at for eviction in fleet.evictions.values())
        for request in fleet.requests.values():
            assert not request.finished_at or any(node.out for node in fleet.nodes[request.id].values())

    def teardown(self):
        if hasattr(self, "world") and not self.world.fleet.changes.entities:
            assert self.world.rows == self.world.refolded()


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("VACATE_HISTORIES", "30")),
    stateful_step_count=120,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)

"""A fleet on a fake clock, driven and stored the way the projector does it."""

from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import UUID

from msgspec import json, structs

from vacate.domain import events as ev
from vacate.domain import inputs as seen
from vacate.domain.agenda import LONG_AGO
from vacate.domain.decide import handle
from vacate.domain.evolve import evolve
from vacate.domain.fleet import Fleet
from vacate.domain.intents import object_key
from vacate.domain.log import Entry
from vacate.domain.model import Cluster, DrainedNode, Eviction, Request
from vacate.domain.policy import ClusterPolicy, Policy
from vacate.domain.values import NodesTarget, Pause, Pod, PodsTarget, PodTarget, Target, Terms

# A Thursday, three days before the clocks go forward in Chicago.
START = datetime(2027, 3, 11, 12, tzinfo=UTC)
A, B, C = "a.io/one", "b.io/two", "c.io/three"
CLUSTERS = {"c1": ClusterPolicy("crd", {"region": "eu"}), "c2": ClusterPolicy("crd", {"region": "us"})}
SELECTED = Target(pods=PodsTarget("shop", "app"))


def policy(*budgets, **changes):
    return structs.replace(Policy(CLUSTERS, 60, 3600, 300, 1000, 25, None, (), budgets), **changes)


def pod(name="p", **facts):
    return Pod(**{"namespace": "shop", "name": name, "uid": f"uid-{name}", "node": "n1", **facts})


def named(target):
    return Target(pod=PodTarget(target.namespace, target.name))


def row_key(entity):
    if isinstance(entity, DrainedNode):
        return DrainedNode, (entity.request_id, entity.node)
    return type(entity), entity.name if isinstance(entity, Cluster) else entity.id


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


class World:
    def __init__(self, *budgets, **changes):
        self.now, self.caught_up_at = START, LONG_AGO
        self.heard = list(CLUSTERS)
        self.log, self.events, self.rows = [], [], {}
        self._ids, self._recalled = count(1), []
        self.fleet = Fleet(lambda: str(UUID(int=next(self._ids))))
        self.send(seen.Configure(policy(*budgets, **changes)))
        self.wait(0)

    def send(self, message):
        """Fold one message into the batch that the next tick ends."""
        self._recall_for(message)
        first = self.fleet.position + 1
        events = handle(self.fleet, message, self.now)
        self.log += [Entry.of(at, self.now, event, "/test", "") for at, event in enumerate(events, first)]
        self.events += events
        return events

    def tick(self, caught_up=True, reaching=True):
        self.caught_up_at = self.now if caught_up else self.caught_up_at
        events = self.send(seen.Tick(self.caught_up_at, reaching))
        changed = list(self.fleet.take_changes().entities.values())
        assert len({row_key(entity) for entity in changed}) == len(changed), "a commit writes a row twice"
        self.rows |= {
            row_key(entity): json.decode(json.encode(entity), type=type(entity)) for entity in changed
        }
        self.fleet.forget_finished([*self._recalled, *changed])
        self._recalled = []
        return events

    def wait(self, seconds, **tick):
        """Let time pass, with a heartbeat from each cluster in `heard` every five seconds."""
        first = len(self.events)
        for step in [5] * int(seconds // 5) + [seconds % 5]:
            self.now += timedelta(seconds=step)
            for cluster in self.heard:
                self.observe(cluster=cluster)
            self.tick(**tick)
        return self.events[first:]

    def jump_to(self, time):
        self.now = time
        return self.wait(0)

    def later(self, seconds):
        return self.now + timedelta(seconds=seconds)

    def reload(self, new_policy=None):
        """Start a new term from the stored rows, as after a takeover."""
        old, self.fleet = self.fleet, Fleet(self.fleet.new_id)
        self.fleet.position, self.fleet.pauses = old.position, dict(old.pauses)
        self.fleet.policy = json.decode(json.encode(old.policy), type=Policy)
        rates = [budget.rate.seconds for budget in (new_policy or old.policy).budgets if budget.rate]
        since = self.later(-max(rates, default=0))
        out = {node.request_id for node in self.all(DrainedNode) if node.out}
        live = [
            e for e in self.all(Request) + self.all(Eviction) if not e.finished_at or e.finished_at > since
        ]
        self._recall([*self.all(Cluster), *live, *(self.rows[Request, request] for request in sorted(out))])
        self.send(seen.Configure(new_policy or old.policy))

    def _recall(self, rows):
        ids = {row.id for row in rows if isinstance(row, Request)}
        rows = rows + [node for node in self.all(DrainedNode) if node.request_id in ids] if ids else rows
        copies = [json.decode(json.encode(row), type=type(row)) for row in rows]
        self.fleet.recall(copies)
        self._recalled += copies

    def _recall_for(self, message):
        observations = getattr(message, "observations", ())
        names = [object_key(message.cluster, o) for o in observations if isinstance(o, seen.ObjectSeen)]
        if isinstance(message, seen.Intent):
            names.append((message.cluster, message.requester, message.name))
        unknown = [n for n in names if n not in self.fleet.named or self.fleet.named[n].intent == "Deleted"]
        rows = [self.request(name, requester, cluster) for cluster, requester, name in unknown]
        for about in (message, *observations):
            if isinstance(about, seen.Progress | seen.Replaced):
                rows.append(self.rows.get((Eviction, about.eviction)))
        self._recall([row for row in rows if row])

    def refolded(self):
        fleet = Fleet()
        for entry in self.log:
            evolve(fleet, entry.event(), entry.time)
        return {row_key(entity): entity for entity in fleet.take_changes().entities.values()}

    # What the tables show.

    def all(self, kind):
        return [row for (table, _), row in self.rows.items() if table is kind]

    def request(self, name="r", requester=A, cluster="c1"):
        same = [request for request in self.all(Request) if request.key == (cluster, requester, name)]
        return max(same, key=lambda request: request.created_position, default=None)

    def eviction(self, name="p"):
        return [eviction for eviction in self.all(Eviction) if eviction.pod.name == name][-1]

    def node(self, name="n1", request="r", requester=A):
        return self.rows[DrainedNode, (self.request(request, requester).id, name)]

    def in_flight(self):
        return sorted(e.pod.name for e in self.all(Eviction) if e.admitted_at and not e.finished_at)

    # What requesters, responders and reconcilers do.

    def intend(self, kind, name="r", requester=A, cluster="c1", **fields):
        defaults = {"origin": "vacate.intents", "source": "/test", "time": self.now, "may_withdraw_any": True}
        return self.send(seen.Intent(cluster, requester, name, kind, **(defaults | fields)))

    def observe(self, *observations, cluster="c1", **fields):
        fields = {"epoch": START, "at": self.now, **fields}
        return self.send(seen.Report(cluster, observations=observations, **fields))

    def found(self, *pods, name="r", requester=A, cluster="c1", last=True, node=None):
        request = self.fleet.named[cluster, requester, name]
        cordoned_at = self.now if node else None
        chunk = seen.PodsFound(request.id, request.attempt, pods, last, node, cordoned_at)
        return self.observe(chunk, cluster=cluster)

    def ask(self, *pods, name="r", requester=A, cluster="c1", target=None, caught_up=True, **terms):
        """One pod is asked for by name, and several by selector."""
        pods = pods or (pod(),)
        target = target or (named(pods[0]) if len(pods) == 1 else SELECTED)
        self.intend("Eviction", name, requester, cluster, target=target, terms=Terms(**terms))
        self.found(*pods, name=name, requester=requester, cluster=cluster)
        return self.tick(caught_up)

    def withdraw(self, name="r", requester=A, **fields):
        return self.intend("Withdrawn", name, requester, **fields) + self.tick()

    def drain(self, *nodes, name="r", requester=A, max_nodes=None, caught_up=True, **terms):
        target = Target(nodes=NodesTarget(nodes, max_nodes=max_nodes))
        self.intend("Eviction", name, requester, target=target, terms=Terms(**terms))
        request = self.fleet.named["c1", requester, name]
        found = tuple(seen.FoundNode(node, f"uid-{node}", "z1") for node in nodes)
        self.observe(seen.NodesFound(request.id, request.attempt, found, True))
        return self.tick(caught_up)

    def about_request(self, kind, *fields, name="r", requester=A):
        request = self.request(name, requester)
        return self.observe(kind(request.id, request.attempt, *fields)) + self.tick()

    def about(self, name, kind, *fields):
        eviction = self.eviction(name)
        return self.observe(kind(eviction.id, *fields), cluster=eviction.cluster) + self.tick()

    def gone(self, name="p"):
        return self.about(name, seen.Gone, "PodDeleted", "vacate")

    def progress(self, responder, completed=False, name="p", **fields):
        return self.send(seen.Progress(self.eviction(name).id, responder, completed, **fields)) + self.tick()

    def control(self, paused, scope="fleet", name=""):
        return self.send(seen.Control(Pause(scope, name, "ana", "incident"), paused, self.now)) + self.tick()


def refusal(events):
    (event,) = events
    assert isinstance(event, ev.Rejected)
    return event.error

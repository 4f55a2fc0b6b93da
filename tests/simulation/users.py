"""Those who use the fleet: requesters, responders and admins."""

from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

from msgspec import json

from tests.simulation.cluster import BUDGETED, NODES, WORKLOADS
from vacate.domain.values import Pause
from vacate.messages.envelope import seal
from vacate.messages.intents import INTENT_TYPE
from vacate.messages.responders import PROGRESS_TYPE

REQUESTERS = ("acme.io/patching", "acme.io/scaling")
_HEARTBEAT_SECONDS = 3


@dataclass
class Sent:
    id: str
    offset: int
    at: float
    data: dict


@dataclass
class Asked:
    """A request, and each intent that was sent for it."""

    identity: dict
    target: dict
    intents: list[Sent] = field(default_factory=list)


class Users:
    def __init__(self, world):
        self.world, self.loop, self.random, self.topics = world, world.loop, world.random, world.topics
        self.requests, self.ids, self.bad_offsets = [], [], []
        # By eviction and responder: the turns in hand, those dropped on purpose, and those completed.
        self.turns, self.dropped, self.completed = {}, set(), set()
        self._numbers = count()
        world.kafka.listeners[self.topics.assignments].append(self._on_assignment)

    def _send(self, topic, kind, data):
        self.ids.append(message_id := f"m{next(self._numbers)}")
        value = seal(kind, "/simulation", data, message_id, self.loop.now())
        return Sent(message_id, self.world.kafka.append(topic, None, value), self.loop.time(), data)

    def intend(self, asked, intent, **fields):
        data = {**asked.identity, "intent": intent, **fields}
        asked.intents.append(self._send(self.topics.intents, INTENT_TYPE, data))
        self.loop.note(f"intent {asked.intents[-1].id} {json.encode(data).decode()}")

    def _ask(self, asked):
        terms = {}
        for field_name, chance in (("expiresAt", 0.2), ("deadline", 0.05)):
            if self.random.random() < chance:
                terms[field_name] = self.loop.now() + timedelta(seconds=self.random.uniform(0.1, 30))
        self.intend(asked, "Eviction", target=asked.target, **terms)
        if self.random.random() < 0.3:
            delay = self.random.choice((0, 0.03, 0.1, 0.3, 1, 3))
            self.loop.outside(delay, self.intend, asked, "Withdrawn")

    def new_request(self, cluster, target):
        identity = {"cluster": cluster.name, "requester": self.random.choice(REQUESTERS)}
        self.requests.append(Asked(identity | {"name": f"r{len(self.requests)}"}, target))
        return self.requests[-1]

    def request(self, cluster, target):
        self._ask(self.new_request(cluster, target))

    def _cluster(self):
        return self.random.choice(self.world.clusters)

    def _pod(self):
        cluster = self._cluster()
        return cluster, self.random.choice(list(cluster.pods.values()))

    def request_pod(self):
        cluster, pod = self._pod()
        life = cluster.life(pod)
        uid = {"uid": life.uid} if self.random.random() < 0.6 else {}
        self.request(cluster, {"pod": {"namespace": "shop", "name": life.name, **uid}})

    def request_pods(self):
        app = self.random.choice(list(WORKLOADS))
        self.request(self._cluster(), {"pods": {"namespace": "shop", "selector": f"app={app}"}})

    def drain(self):
        # The last node is never drained, so that replacements have somewhere to go.
        names = self.random.sample(list(NODES)[:-1], self.random.randint(1, 3))
        self.request(self._cluster(), {"nodes": {"names": names, "maxNodes": self.random.randint(1, 2)}})

    def withdraw(self):
        if self.requests:
            self.intend(self.random.choice(self.requests[-8:]), self.random.choice(("Withdrawn", "Deleted")))

    def withdraw_all(self, cluster, name):
        """Every request that is after this pod or node."""
        fleet = self.world.judge.fold
        ids = {
            node.request_id for node in self.world.store.contents["nodes"] if node.node == name and node.held
        }
        for eviction in fleet.open_by_pod.values():
            if eviction.pod.name == name:
                ids.update(claim.request for claim in eviction.claims)
        names = {fleet.requests[request_id].name for request_id in ids}
        for asked in self.requests:
            if asked.identity["name"] in names and asked.identity["cluster"] == cluster.name:
                self.intend(asked, "Withdrawn")

    def ask_again(self):
        withdrawn = [a for a in self.requests if a.intents[-1].data["intent"] in ("Withdrawn", "Deleted")]
        if withdrawn:
            self._ask(self.random.choice(withdrawn[-4:]))

    def release(self):
        if drains := [asked for asked in self.requests if "nodes" in asked.target]:
            asked = self.random.choice(drains[-3:])
            self.intend(asked, "Released", nodes=[self.random.choice(asked.target["nodes"]["names"])])

    def repeat(self):
        topic = self.random.choice((self.topics.intents, self.topics.progress))
        if records := [r for r in self.world.kafka.records[topic] if r.value != b"{"]:
            self.world.kafka.append(topic, None, self.random.choice(records[-20:]).value)

    def send_garbage(self):
        self.bad_offsets.append(self.world.kafka.append(self.topics.intents, None, b"{"))

    def pause(self):
        scopes = ("fleet", ""), ("cluster", self._cluster().name), ("requester", REQUESTERS[0])
        pause = Pause(*self.random.choice(scopes), "admin", "")
        self.world.store.control(pause, True)
        self.loop.outside(self.random.uniform(1, 15), self.world.store.control, pause, False)

    def delete_pod(self):
        """Most often one that is wanted, since that is where the races are."""
        cluster, pod = self._pod()
        named = [a.target["pod"]["name"] for a in self.requests[-3:] if "pod" in a.target]
        cluster.delete(next(filter(None, map(cluster.pods.get, named[::-1])), pod), "other")

    def opt_out(self):
        cluster, pod = self._pod()
        cluster.opt_out(pod, self.random.random() < 0.5)

    def change_budget(self):
        self._cluster().set_budget(self.random.choice(BUDGETED), self.random.choice((None, 0, 1, 1, 2)))

    def _node(self, doing):
        cluster, name = self._cluster(), self.random.choice(list(NODES)[:-1])
        self.loop.note(f"{cluster.name}: an admin {doing} {name}")
        return cluster, name

    def cordon(self):
        cluster, name = self._node("cordons")
        cluster.cordon(name, True)

    def uncordon(self):
        cluster, name = self._node("uncordons")
        cluster.cordon(name, False)

    def reboot_node(self):
        cluster, name = self._node("reboots")
        cluster.set_ready(name, False)
        self.loop.outside(self.random.uniform(1, 15), cluster.set_ready, name, True)

    def replace_node(self):
        cluster, name = self._node("replaces")
        cluster.replace_node(name)

    def _on_assignment(self, record):
        responder, _, eviction = record.key.decode().rpartition("/")
        turn = eviction, responder
        if record.value is None:
            self.turns.pop(turn, None)
        elif turn not in self.turns and turn not in self.dropped:
            if self.random.random() < 0.1:
                self.dropped.add(turn)
            else:
                self.turns[turn] = self.loop.time() + self.random.choice((0, 0, 2, 10, 30))
                self.loop.outside(0.05, self._respond, turn)

    def _respond(self, turn):
        if turn not in self.turns:
            return
        done = self.turns[turn] <= self.loop.time()
        if not self.world.kafka.down:
            data = {"eviction": turn[0], "responder": turn[1], "state": "Completed" if done else "Working"}
            self._send(self.topics.progress, PROGRESS_TYPE, data)
            if done:
                self.completed.add(turn)
                return
        self.loop.outside(_HEARTBEAT_SECONDS, self._respond, turn)


# How often each is done, against the others.
DEEDS = {
    "request_pod": 10,
    "request_pods": 2,
    "drain": 2,
    "withdraw": 4,
    "ask_again": 3,
    "release": 2,
    "repeat": 2,
    "send_garbage": 0.5,
    "pause": 0.7,
    "delete_pod": 3,
    "opt_out": 1,
    "change_budget": 1,
    "cordon": 0.5,
    "uncordon": 0.5,
    "reboot_node": 0.5,
    "replace_node": 0.3,
}

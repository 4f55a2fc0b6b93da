"""Checks the promises at each step that changes a server, against what was sent and what really happened."""

from collections import Counter
from datetime import timedelta

from msgspec import json

from tests.simulation.cluster import NODES
from tests.simulation.loop import START
from tests.simulation.store import key_of
from vacate.domain import events as ev
from vacate.domain.evolve import evolve
from vacate.domain.fleet import Fleet
from vacate.messages.outbound import read_published

RIGHT_POD = "only the pod that was asked for"
WANTED = "only while it is wanted"
TRUE_OUTCOME = "success means gone"
ONE_ANSWER = "one effect and one answer"
OUR_OUTAGE = "our outage is nobody's fault"
BUDGETS = "budgets hold"
UNDO = "we undo our own changes"
REASON = "every wait has a reason"
FOLD = "the tables equal the fold"

_WITHDRAWAL_SECONDS = 10
_PAUSE = timedelta(seconds=1)
_ANSWERS = (ev.RequestAccepted, ev.TurnProgressed, ev.Rejected)


class Judge:
    def __init__(self, world):
        self.world, self.loop, self.require = world, world.loop, world.loop.require
        self.contents, self.users = world.store.contents, world.users
        self.fold, self.answers, self.rejected = Fleet(), Counter(), set()
        self._clusters = {cluster.name: cluster for cluster in world.clusters}
        self._in_flight, self._late, self._lifted_late = [], {}, set()
        world.store.on_commit = self._committed
        for cluster in world.clusters:
            cluster.judge = self

    def _asks_for(self, life):
        """Each Eviction intent that covers the pod, with the intents that followed it."""
        for asked in self.users.requests:
            if asked.identity["cluster"] == life.cluster:
                for number, sent in enumerate(asked.intents):
                    if sent.data["intent"] == "Eviction" and _covers(asked.target, sent, life):
                        yield sent, asked.intents[number + 1 :]

    def _stands(self, ask, later, node, at):
        read_at = self.world.kafka.read_at[self.world.topics.intents]
        if ask.offset >= len(read_at):
            return False
        if (expiry := ask.data.get("expiresAt")) and at > (
            expiry - START
        ).total_seconds() + _WITHDRAWAL_SECONDS:
            return False
        for sent in later:
            releases = node in sent.data.get("nodes", ()) and sent.id not in self.rejected
            if releases or sent.data["intent"] in ("Withdrawn", "Deleted"):
                # One that stood behind the request when that was read leaves it no time at all.
                return read_at[ask.offset] <= sent.at and at <= sent.at + _WITHDRAWAL_SECONDS
        return True

    def _is_paused(self, cluster, requester, at):
        now = START + timedelta(seconds=at)
        for scope in (("fleet", ""), ("cluster", cluster), ("requester", requester)):
            history = [c for c in self.contents.controls if (c.pause.scope, c.pause.name) == scope]
            before = [c.paused for c in history if c.at < now - _PAUSE]
            if before and before[-1] and all(c.paused for c in history[len(before) :] if c.at <= now):
                return True
        return False

    def call_sent(self, life, at):
        asks = list(self._asks_for(life))
        self.require(asks, RIGHT_POD, f"nobody asked for {life}")
        standing = [ask for ask, later in asks if self._stands(ask, later, life.node, at)]
        self.require(standing, WANTED, f"a call was sent for {life}")
        paused = [self._is_paused(life.cluster, ask.data["requester"], at) for ask in standing]
        self.require(not all(paused), WANTED, f"a call was sent during a pause for {life}")
        self.require(life.app != "agent" and not life.opted_out, RIGHT_POD, f"{life} is protected")

    def pod_evicted(self, life, sent_at):
        eviction = self.fold.open_by_pod.get((life.cluster, life.uid))
        ever = any(other.pod.uid == life.uid for other in self.fold.evictions.values())
        self.require(eviction, TRUE_OUTCOME if ever else RIGHT_POD, f"{life} went with no eviction open")
        if eviction is None or any("deadline" in ask.data for ask, _ in self._asks_for(life)):
            return
        for responder in ("acme.io/backup", "acme.io/lb") if life.app == "db" else ():
            turn = eviction.id, responder
            had_turn = turn in self.users.completed or turn in self.users.dropped
            self.require(had_turn, OUR_OUTAGE, f"{life} went before {responder} was done")
        self._in_flight = [*(other for other in self._in_flight if not other.gone), life]
        for budget in self.world.settings.budgets:
            # A pod that was on no node when it was admitted counts in no zone.
            zone = eviction.pod.zone
            rivals = [
                other.name
                for other in self._in_flight
                if not budget.per or (other.cluster, self._zone(other)) == (life.cluster, zone)
            ]
            limit = budget.max_in_flight
            self.require(limit is None or len(rivals) <= limit, BUDGETS, f"{budget.name}: {rivals} are going")

    def _zone(self, life):
        eviction = self.fold.open_by_pod.get((life.cluster, life.uid))
        return eviction.pod.zone if eviction else NODES.get(life.node)

    def cordon_sent(self, cluster, name):
        drains = [
            self._stands(sent, asked.intents[number + 1 :], name, self.loop.time())
            for asked in self.users.requests
            if asked.identity["cluster"] == cluster.name
            and name in asked.target.get("nodes", {}).get("names", ())
            for number, sent in enumerate(asked.intents)
            if sent.data["intent"] == "Eviction"
        ]
        self.require(any(drains), WANTED, f"a cordon was sent for {cluster.name}/{name}")

    def node_patched(self, cluster, name, late):
        # A cordon that is held up on its way can land after its slot was returned. It is then only lifted.
        self._late[cluster.name, name] = late
        if late and not cluster.is_marked(name):
            self._lifted_late.add((cluster.name, name))
        if name in cluster.cordoned_by_admin:
            kept = cluster.nodes[name]["spec"].get("unschedulable") and not cluster.is_marked(name)
            self.require(kept, UNDO, f"the admin's cordon of {cluster.name}/{name} was taken or lifted")
        self._count_nodes()

    def _count_nodes(self):
        """A node that bears our cordon holds a slot, and the slots are within every limit."""
        out = [node for node in self.contents["nodes"] if node.out]
        counted = {(node.cluster, node.node) for node in out}
        for cluster in self.world.clusters:
            for name, node in cluster.nodes.items():
                if node["spec"].get("unschedulable") and cluster.is_marked(name):
                    key = cluster.name, name
                    self.require(
                        key in counted or self._late[key], BUDGETS, f"{cluster.name}/{name} has no slot"
                    )
        urgent = {
            asked.identity["name"]
            for asked in self.users.requests
            if any("deadline" in sent.data for sent in asked.intents)
        }
        requests = self.fold.requests
        for request_id, number in Counter(node.request_id for node in out).items():
            request = requests[request_id]
            self.require(
                number <= request.target.nodes.max_nodes, BUDGETS, f"{request.name} has {number} out"
            )
        if not any(requests[node.request_id].name in urgent for node in self.contents["nodes"]):
            for budget in self.world.settings.budgets:
                limit = budget.max_nodes
                self.require(limit is None or len(counted) <= limit, BUDGETS, f"{sorted(counted)} are out")

    def _committed(self, entries, rows):
        for entry in entries:
            self.require(entry.position == self.fold.position + 1, FOLD, f"the log forks at {entry.position}")
            if self.loop.failure:
                return
            event = entry.event()
            self.loop.note(f"log {entry.position} {type(event).__name__} {bytes(entry.data).decode()}")
            evolve(self.fold, event, entry.time)
            self._check_event(event, entry)
        self.require(self.contents.position == self.fold.position, FOLD, "the position is not the log's")
        folded = self.fold.take_changes().entities.values()
        stored = [
            row for table in ("requests", "evictions", "nodes", "clusters") for row in rows.get(table, ())
        ]
        differing = {json.encode(row) for row in folded} ^ {json.encode(row) for row in stored}
        self.require(not differing, FOLD, f"these rows differ: {sorted(differing)}")
        if rows.get("nodes"):
            self._count_nodes()

    def _check_event(self, event, entry):
        if isinstance(event, _ANSWERS):
            cause = entry.cause_id or event.offset
            self.answers[cause] += 1
            self.require(self.answers[cause] == 1, ONE_ANSWER, f"message {cause} was answered twice")
        match event:
            case ev.Rejected():
                self.rejected.add(entry.cause_id)
            case ev.EvictionFinished():
                eviction = self.fold.evictions[event.eviction]
                life = self._clusters[eviction.cluster].lives[eviction.pod.uid]
                true = life.gone if event.state == "Evicted" else life.ended_by != "vacate"
                true &= {"vacate": life.accepted, "other": life.ended_by == "other"}.get(
                    event.removed_by, True
                )
                self.require(
                    true or self._is_forgotten(life), TRUE_OUTCOME, f"{event} was recorded of {life}"
                )
            case ev.TurnEnded(state="Interrupted") if "heartbeat" in event.message:
                dropped = (event.eviction, event.responder) in self.users.dropped
                self.require(dropped, OUR_OUTAGE, f"{event}, though it never fell silent")
            case ev.NodeChanged(state="Released") if entry.cause_source.startswith("/vacate/reconciler"):
                touched = event.node in self._clusters[event.cluster].ever_uncordoned
                self.require(
                    touched or (event.cluster, event.node) in self._lifted_late, UNDO, f"{event} unasked"
                )
            case ev.NodeChanged(state="Empty" | "SafeToPowerOff"):
                cordoned_at = self.fold.nodes[event.request][event.node].cordoned_at
                left = [
                    life
                    for life in self._clusters[event.cluster].lives.values()
                    if life.node == event.node and not life.gone and life.app != "agent"
                    if cordoned_at is None or life.bound_at < cordoned_at
                ]
                self.require(not left, TRUE_OUTCOME, f"{event} with {left} on it")

    def _is_forgotten(self, life):
        """Whether an earlier eviction saw the pod go, so long ago that reconcilers no longer know of it."""
        since = self.loop.now() - timedelta(seconds=self.world.settings.object_retention)
        earlier = (eviction for eviction in self.fold.evictions.values() if eviction.pod.uid == life.uid)
        return any(eviction.state == "Evicted" and eviction.finished_at < since for eviction in earlier)

    def waits_have_reasons(self, unchanged_since):
        """For when nothing has been wrong for a while. `unchanged_since` is a position."""
        waits = [
            *(row for row in self.contents["evictions"] if row.finished_at is None),
            *(row for row in self.contents["requests"] if row.wanted and not row.resolved),
            *(row for row in self.contents["nodes"] if row.state == "Waiting"),
        ]
        for row in waits:
            self.require(row.blocker or row.position > unchanged_since, REASON, f"none for {row}")

    def all_is_answered(self):
        events = self.world.kafka.records[self.world.topics.events]
        published = {read_published(record.value).position for record in events}
        self.require(published == set(range(1, self.fold.position + 1)), ONE_ANSWER, "events are unpublished")
        unanswered = [
            cause for cause in (*self.users.ids, *self.users.bad_offsets) if not self.answers[cause]
        ]
        self.require(not unanswered, ONE_ANSWER, f"no answer to {unanswered}")
        links = {key_of("request_evictions", link) for link in self.contents["request_evictions"]}
        claims = {(claim.request, e.id) for e in self.fold.evictions.values() for claim in e.claims}
        self.require(links == claims, FOLD, f"these links differ: {links ^ claims}")


def _covers(target, sent, life):
    # Kubernetes stamps a pod in whole seconds, so no finer line can be drawn.
    asked_at = START + timedelta(seconds=sent.at)
    existed = life.created <= asked_at
    if pod := target.get("pod"):
        return pod["uid"] == life.uid if "uid" in pod else pod["name"] == life.name and existed
    if pods := target.get("pods"):
        return pods["selector"] == f"app={life.app}" and existed
    return life.node in target["nodes"]["names"] and life.node_created <= asked_at

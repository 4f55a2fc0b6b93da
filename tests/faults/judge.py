"""Judges a run from what the API servers and the broker recorded. It shares no code with the product."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

# The promise's 10 s, and one for a call's way to the server.
BINDS_SECONDS = 11
# What was held up by a freeze is through within this time of its end.
THAW_SECONDS = 2
BACKUP, SURGE = "acme.io/backup", "vacate.dev/surge"
FINISHED = "dev.vacate.request.finished.v1"
_ANSWERS = ("dev.vacate.request.accepted.v1", "dev.vacate.rejected.v1")


class Life(NamedTuple):
    """A pod that the workload made. It had its name from `born` on."""

    cluster: str
    name: str
    uid: str
    node: str
    responder: str
    born: float


class Write(NamedTuple):
    """A call that an API server accepted, other than a dry run."""

    cluster: str
    # "vacate", or the name of another user.
    user: str
    # Such as "create pods/eviction".
    action: str
    name: str
    received: float
    answered: float


@dataclass
class History:
    max_in_flight: int
    max_nodes: int
    lives: list[Life]
    writes: list[Write]
    # CloudEvents, each with the broker's time of arrival as "appended".
    intents: list[dict]
    progress: list[dict]
    events: list[dict]
    freezes: list[tuple[float, float]] = field(default_factory=list)
    cordoned_before: set[str] = field(default_factory=set)
    cordoned_after: set[str] = field(default_factory=set)
    surged_after: set[str] = field(default_factory=set)


def _time(event):
    return datetime.fromisoformat(event["time"]).timestamp()


class Judge:
    def __init__(self, history):
        self.history = history
        # Calls that came late only because they were frozen between their last check and the server.
        self.excused = set()
        self._lives, self._writes, self._asks = defaultdict(list), defaultdict(list), defaultdict(list)
        for life in sorted(history.lives, key=lambda life: life.born):
            self._lives[life.cluster, life.name].append(life)
        for write in sorted(history.writes, key=lambda write: write.received):
            self._writes[write.cluster, write.name].append(write)
        self.calls = [w for w in history.writes if (w.user, w.action) == ("vacate", "create pods/eviction")]
        self._events = {event["position"]: event for event in history.events}
        self.outcomes = {e["data"]["name"]: e for e in self._events.values() if e["type"] == FINISHED}
        self._withdrawn = {}
        for intent in history.intents:
            data = intent["data"]
            if data["intent"] == "Withdrawn":
                self._withdrawn.setdefault(data["name"], intent["appended"])
            elif target := data.get("target"):
                for subject in target["nodes"]["names"] if "nodes" in target else [target["pod"].get("uid")]:
                    self._asks[data["cluster"], subject].append(intent)

    def findings(self):
        checks = (self._wanted, self._responded, self._gone, self._budgets, self._answers, self._undone)
        return [finding for check in checks for finding in check()]

    def _life_of(self, call):
        lives = self._lives[call.cluster, call.name]
        return next((life for life in reversed(lives) if life.born <= call.received), None)

    def _asks_for(self, life):
        return self._asks[life.cluster, life.uid] + self._asks[life.cluster, life.node]

    def _was_frozen(self, call, before):
        """Freezes that overlap hold a call as one."""
        since = call.received
        for start, end in sorted(self.history.freezes, reverse=True):
            if start < since <= end + THAW_SECONDS:
                since = start
        return since < min(before, call.received)

    def _wanted_until(self, name):
        outcome = self.outcomes.get(name)
        canceled = _time(outcome) if outcome and outcome["data"]["state"] == "Canceled" else math.inf
        return min(self._withdrawn.get(name, math.inf) + BINDS_SECONDS, canceled)

    def _wanted(self):
        for write in self.history.writes:
            if write.user == "vacate" and write.action in ("delete pods", "deletecollection pods"):
                yield f"deleted around its budget: {write.name}"
        for call in self.calls:
            life = self._life_of(call)
            asks = [ask for ask in self._asks_for(life) if ask["appended"] < call.received] if life else []
            if not asks:
                yield f"evicted unasked: {call.name}"
            elif call.received > (until := max(self._wanted_until(ask["data"]["name"]) for ask in asks)):
                if self._was_frozen(call, until):
                    self.excused.add(call)
                else:
                    yield f"evicted after its withdrawal bound: {call.name}, by {call.received - until:.1f} s"

    def _responded(self):
        assigned = [e["data"] for e in self._events.values() if e["type"] == "dev.vacate.turn.assigned.v1"]
        pods, completed = {data["eviction"]: data["podUid"] for data in assigned}, {}
        for report in self.history.progress:
            if report["data"]["state"] == "Completed":
                completed.setdefault(pods.get(report["data"]["eviction"]), report["appended"])
        for call in self.calls:
            life = self._life_of(call)
            if life and life.responder and call.received < completed.get(life.uid, math.inf):
                yield f"evicted before {life.responder} had finished: {call.name}"

    def _removal(self, cluster, name, after):
        """When a pod's removal began, at the earliest: a crash can cost a server its last line of log."""
        removals = (
            write.received
            for write in self._writes[cluster, name]
            if write.action == "delete pods" and write.user in ("kubelet", "admin") and write.answered > after
        )
        return next(removals, after)

    def _gone(self):
        for life in self.history.lives:
            for name in {ask["data"]["name"] for ask in self._asks_for(life)}:
                outcome = self.outcomes.get(name)
                if outcome and outcome["data"]["state"] == "Evicted":
                    if _time(outcome) < self._removal(life.cluster, life.name, life.born) - 0.05:
                        yield f"called Evicted while it was there: {life.name}"

    def peaks(self):
        """The most pods on their way out, and the most nodes cordoned, at any instant."""
        flights = {}
        for call in sorted(set(self.calls) - self.excused, key=lambda call: call.received):
            end = self._removal(call.cluster, call.name, call.received)
            flights.setdefault((call.cluster, call.name), (call.answered, end))
        # Each node is drained once, so our first patch cordons it and our last lifts the cordon.
        patches = (
            [write for write in writes if (write.user, write.action) == ("vacate", "patch nodes")]
            for writes in self._writes.values()
        )
        cordons = [(ours[0].answered, ours[-1].received) for ours in patches if ours]
        return _most_at_once(flights.values()), _most_at_once(cordons)

    def _budgets(self):
        pods, nodes = self.peaks()
        if pods > self.history.max_in_flight:
            yield f"budget exceeded: {pods} pods were in flight"
        if nodes > self.history.max_nodes:
            yield f"budget exceeded: {nodes} nodes were cordoned"

    def _answers(self):
        if len({event["id"] for event in self.history.events}) != len(self._events):
            yield "two events share a position"
        if missing := set(range(1, max(self._events, default=0))) - self._events.keys():
            yield f"never published: position {min(missing)}"
        answers = Counter(event["causeid"] for event in self._events.values() if event["type"] in _ANSWERS)
        for intent in {intent["id"]: intent for intent in self.history.intents}.values():
            if answers[intent["id"]] != 1:
                yield f"answered {answers[intent['id']]} times: {intent['data']['name']}"
        # A pod that was replaced before it was found is no longer there to ask for.
        replaced = (life for lives in self._lives.values() for life in lives[:-1])
        excepted = {
            *self._withdrawn,
            *(ask["data"]["name"] for life in replaced for ask in self._asks_for(life)),
        }
        endings = Counter(e["data"]["name"] for e in self._events.values() if e["type"] == FINISHED)
        for event in self._events.values():
            if event["type"] == _ANSWERS[0] and event["data"]["intent"] == "Eviction":
                name = event["data"]["name"]
                if endings[name] != 1:
                    yield f"finished {endings[name]} times: {name}"
                elif name not in excepted and self.outcomes[name]["data"]["state"] != "Evicted":
                    yield f"given up while it was wanted: {name}, {self.outcomes[name]['data']['message']}"

    def _undone(self):
        history = self.history
        yield from (f"cordon left: {node}" for node in history.cordoned_after - history.cordoned_before)
        yield from (f"another's cordon lifted: {n}" for n in history.cordoned_before - history.cordoned_after)
        yield from (f"surge left: {name}" for name in history.surged_after)


def _most_at_once(spans):
    edges = sorted(edge for start, end in spans if start < end for edge in ((start, 1), (end, -1)))
    most = now = 0
    for _, step in edges:
        now += step
        most = max(most, now)
    return most

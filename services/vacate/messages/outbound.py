"""The log as records on vacate.events and vacate.assignments."""

from datetime import datetime

from msgspec import Raw, Struct, json

from vacate.domain import events as ev
from vacate.domain.log import Entry
from vacate.messages.envelope import seal
from vacate.messages.records import Outgoing, Topics
from vacate.messages.responders import ASSIGNMENT_TYPE, assignment_key

SOURCE = "/vacate/projector"


class Published(Struct, gc=False):
    """An event as vacate.events carries it."""

    specversion: str
    type: str
    source: str
    id: str
    time: datetime
    position: int
    causesource: str
    causeid: str
    data: Raw

    def event(self) -> ev.Event | None:
        """None for a type that this version does not know."""
        kind = ev.EVENT_TYPES.get(self.type)
        return json.decode(self.data, type=kind) if kind else None


class _Subject(Struct, gc=False):
    cluster: str | None = None
    requester: str | None = None
    name: str | None = None
    responder: str | None = None


read_published = json.Decoder(Published).decode
_read_subject = json.Decoder(_Subject).decode
_FOR_REQUESTERS = {
    kind.type for kind in (ev.RequestAccepted, ev.RequestFinished, ev.NodeChanged, ev.Rejected)
}
_ENDS_A_TURN = {ev.TurnEnded.type, ev.Rejected.type}


def _event_id(entry: Entry) -> str:
    # A restored database reuses positions, but not at the same time.
    return f"{entry.position}-{entry.time.timestamp():.6f}"


def event_record(entry: Entry, topics: Topics) -> Outgoing:
    key = entry.eviction_id or entry.request_id
    subject = _read_subject(entry.data) if entry.type in _FOR_REQUESTERS else None
    if subject and subject.cluster and subject.requester and subject.name:
        key = f"{subject.cluster}/{subject.requester}/{subject.name}"
    envelope = Published(
        *("1.0", entry.type, SOURCE, _event_id(entry), entry.time),
        *(entry.position, entry.cause_source, entry.cause_id, entry.data),
    )
    return Outgoing(topics.events, key.encode() if key else None, json.encode(envelope))


def assignment_record(entry: Entry, topics: Topics) -> Outgoing | None:
    """Progress out of turn gets a tombstone too, which clears an assignment that outlived its turn."""
    if entry.eviction_id is None or not (entry.type == ev.TurnAssigned.type or entry.type in _ENDS_A_TURN):
        return None
    key = assignment_key(_read_subject(entry.data).responder or "", entry.eviction_id)
    if entry.type in _ENDS_A_TURN:
        return Outgoing(topics.assignments, key, None, [])
    return Outgoing(
        topics.assignments, key, seal(ASSIGNMENT_TYPE, SOURCE, entry.data, _event_id(entry), entry.time)
    )

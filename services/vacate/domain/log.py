"""An event in its place in the log."""

from datetime import datetime

from msgspec import Raw, Struct, json

from vacate.domain.events import EVENT_TYPES, Event

_DECODERS = {name: json.Decoder(kind) for name, kind in EVENT_TYPES.items()}


class Entry(Struct, gc=False):
    position: int
    time: datetime
    type: str
    request_id: str | None
    eviction_id: str | None
    data: Raw
    cause_source: str
    cause_id: str

    @classmethod
    def of(cls, position: int, time: datetime, event: Event, cause_source: str, cause_id: str) -> "Entry":
        subjects = getattr(event, "request", None), getattr(event, "eviction", None)
        return cls(position, time, event.type, *subjects, Raw(json.encode(event)), cause_source, cause_id)

    def event(self) -> Event:
        return _DECODERS[self.type].decode(self.data)

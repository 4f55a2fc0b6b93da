"""Folds one batch of records, inside the transaction that will store it."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from vacate.domain import inputs
from vacate.domain.decide import decide
from vacate.domain.events import Event, Rejected
from vacate.domain.evolve import evolve
from vacate.domain.fleet import Fleet
from vacate.domain.intents import object_key
from vacate.domain.log import Entry
from vacate.domain.model import Entity, RequestKey
from vacate.messages.inbound import Decoded
from vacate.messages.outbound import SOURCE
from vacate.store import journal, tables
from vacate.store.database import Session

MAX_KEPT_BYTES = 1024 * 1024


class Fold:
    def __init__(self, fleet: Fleet, now: datetime) -> None:
        self._fleet, self._now = fleet, now
        self.batch = journal.Batch()

    def own(self, message: inputs.Message, cause_id: str) -> None:
        """Fold a message that came from no topic."""
        for event in decide(self._fleet, message, self._now):
            self._append(event, SOURCE, cause_id)

    def received(self, messages: Sequence[Decoded], seen: set[str]) -> None:
        for record, message, source, event_id, digest in messages:
            if digest is not None:
                if digest in seen:
                    continue
                seen.add(digest)
                self.batch.digests.append(digest)
            for event in (
                [message] if isinstance(message, Rejected) else decide(self._fleet, message, self._now)
            ):
                if isinstance(event, Rejected):
                    event = replace(
                        event, topic=record.topic, partition=record.partition, offset=record.offset
                    )
                    payload = record.value and record.value[:MAX_KEPT_BYTES]
                    self.batch.rejected_payloads[self._fleet.position + 1] = payload
                self._append(event, source, event_id)

    def _append(self, event: Event, source: str, event_id: str) -> None:
        evolve(self._fleet, event, self._now)
        self.batch.entries.append(Entry.of(self._fleet.position, self._now, event, source, event_id))


async def recall_named(session: Session, fleet: Fleet, messages: Sequence[Decoded]) -> list[Entity]:
    """Bring back into the fleet the finished entities that these messages may act on."""
    names: set[RequestKey] = set()
    evictions: set[str] = set()
    for decoded in messages:
        match decoded.message:
            case inputs.Intent() as intent:
                names.add((intent.cluster, intent.requester, intent.name))
            case inputs.Progress() as progress:
                evictions.add(progress.eviction)
            case inputs.Report() as report:
                for observation in report.observations:
                    if isinstance(observation, inputs.ObjectSeen):
                        names.add(object_key(report.cluster, observation))
                    elif isinstance(observation, inputs.Replaced):
                        evictions.add(observation.eviction)
    # A deleted request may have a successor that has already finished.
    unknown = [name for name in names if name not in fleet.named or fleet.named[name].intent == "Deleted"]
    recalled = await tables.recall(session, "vacate", unknown, (), evictions - fleet.evictions.keys())
    fleet.recall(recalled)
    return recalled

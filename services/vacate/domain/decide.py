"""The domain's front door."""

from collections.abc import Iterator
from datetime import datetime

from vacate.domain import events as ev
from vacate.domain import inputs, intents, reports, ticks, turns
from vacate.domain.evolve import evolve
from vacate.domain.fleet import Fleet


def decide(fleet: Fleet, message: inputs.Message, now: datetime) -> Iterator[ev.Event]:
    """The events that follow from a message. Each must be evolved before the next is taken."""
    match message:
        case inputs.Intent():
            yield from intents.decide_intent(fleet, message, now)
        case inputs.Report():
            yield from reports.decide_report(fleet, message, now)
        case inputs.Progress():
            yield from turns.decide_progress(fleet, message, now)
        case inputs.Tick():
            yield from ticks.decide_tick(fleet, message, now)
        case inputs.Control():
            yield (ev.Paused if message.paused else ev.Resumed)(message.pause, message.at)
        case inputs.Configure() if message.policy != fleet.policy:
            yield from intents.decide_policy(fleet, message.policy)


def handle(fleet: Fleet, message: inputs.Message, now: datetime) -> list[ev.Event]:
    events = []
    for event in decide(fleet, message, now):
        evolve(fleet, event, now)
        events.append(event)
    return events

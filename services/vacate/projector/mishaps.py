"""What to do when a withdrawal may have gone unheard: pause what it could have been about, and say why."""

import structlog
from msgspec.structs import replace

from vacate.domain.events import Rejected
from vacate.domain.inputs import Intent
from vacate.domain.values import Pause
from vacate.kafka.reader import Loss
from vacate.messages.inbound import Decoded, decode
from vacate.messages.records import Incoming, Topics, Unopened

log = structlog.get_logger(service="projector")


def _fleet_pause(cause: str) -> Pause:
    reason = f"{cause}. Check `vacate get`, withdraw what is no longer wanted, then run `vacate resume`"
    return Pause("fleet", "", "vacate", reason)


def after_loss(loss: Loss) -> Pause:
    return _fleet_pause(f"{loss}, so withdrawals may have been missed")


def after_restore(topic: str, published: int, position: int) -> Pause:
    return _fleet_pause(
        f"{topic} has reached position {published} and the log only {position}, "
        "so Postgres was restored or replaced"
    )


def _rejection(record: Incoming, error: Exception) -> Rejected:
    """The exception's text stays out of it: it may hold the very data that could not be stored."""
    log.error("cannot process a message", topic=record.topic, offset=record.offset, exc_info=error)
    return Rejected(f"message: vacate failed on it ({type(error).__name__}); see the projector's log")


def _pause_once(cause: str, pauses: list[Pause]) -> None:
    if not any(pause.scope == "fleet" for pause in pauses):
        pauses.append(_fleet_pause(cause))


def _unopened(record: Incoming, batch: Unopened, topics: Topics, pauses: list[Pause]) -> Rejected:
    offsets = f"offsets {batch.first_offset} to {record.offset}"
    cause = f"is over the limit of {batch.limit:,} bytes once decompressed"
    # A record that fills a batch alone is no valid withdrawal, but one of several could be.
    if record.topic in topics.requests and batch.first_offset < record.offset:
        _pause_once(f"the batch at {offsets} of {record.topic} {cause}, and may hold a withdrawal", pauses)
    return Rejected(f"message: the batch at {offsets} {cause}, so none of it was read")


def decoded(record: Incoming, topics: Topics, pauses: list[Pause]) -> Decoded:
    """Like `decode`, but it never raises. It adds to `pauses` if the record could be anyone's withdrawal."""
    if isinstance(record.value, Unopened):
        return Decoded(record, _unopened(record, record.value, topics, pauses), "", "")
    try:
        return decode(record, topics)
    except Exception as error:
        if record.topic in topics.requests:
            place = f"offset {record.offset} of {record.topic}"
            _pause_once(f"vacate failed on {place}, which may have been a withdrawal", pauses)
        return Decoded(record, _rejection(record, error), "", "")


def set_aside(failed: Decoded, error: Exception, pauses: list[Pause]) -> Decoded:
    """The rejection of a message that could not be folded. It adds to `pauses` if that was a withdrawal.

    Nothing else lets a pod go by being skipped: reports and progress are repeated until they take effect.
    """
    rejected, intent = _rejection(failed.record, error), failed.message
    if isinstance(intent, Intent):
        rejected = replace(rejected, cluster=intent.cluster, requester=intent.requester, name=intent.name)
        if intent.intent != "Eviction":
            reason = (
                f"vacate failed on the intent {intent.intent} for {intent.cluster}/{intent.name}. "
                f"Send it anew, and once it is accepted, run `vacate resume --requester {intent.requester}`"
            )
            pauses.append(Pause("requester", intent.requester, "vacate", reason))
    return failed._replace(message=rejected)

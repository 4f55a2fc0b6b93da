"""Turns a record from any input topic into a domain message, or into the reason that it is none."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from pydantic import ValidationError

from vacate.domain.events import Rejected
from vacate.domain.inputs import Called, Intent, ObjectSeen, PodsFound, Progress, Report
from vacate.messages.envelope import BadMessageError, Envelope, open_envelope, seal
from vacate.messages.fields import explain
from vacate.messages.intents import INTENT_TYPE, IntentData
from vacate.messages.records import Incoming, Topics
from vacate.messages.responders import PROGRESS_TYPE, ProgressData

REPORT_TYPE = "dev.vacate.report.v1"
# A larger one could make an event that Kafka would never take.
MAX_REPORT_BYTES = 1_000_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST_TIMESTAMP_MS = 7_000_000_000_000
# Postgres stores no NUL. In JSON text one is `\u0000` after an even number of backslashes.
_ESCAPED_NUL = re.compile(rb"(?<!\\)((?:\\\\)*)\\u0000")


class Decoded(NamedTuple):
    record: Incoming
    message: Intent | Progress | Report | Rejected
    source: str
    id: str
    # None where a repeat cannot be told, or does nothing anyway.
    digest: str | None = None


class _ReportEnvelope(msgspec.Struct):
    source: str
    id: str
    data: Report


_REPORTS = msgspec.json.Decoder(_ReportEnvelope)


def encode_report(report: Report) -> bytes:
    return seal(REPORT_TYPE, f"/vacate/reconciler/{report.cluster}", report)


def decode(record: Incoming, topics: Topics) -> Decoded:
    if record.topic == topics.observations:
        return _decode_report(record)
    is_progress = record.topic == topics.progress
    try:
        envelope = open_envelope(record, PROGRESS_TYPE if is_progress else INTENT_TYPE)
    except BadMessageError as error:
        source, event_id = (_text(error.attributes.get(name), 1024) or "" for name in ("source", "id"))
        return Decoded(record, _rejection(str(error), error.attributes.get("data")), source, event_id)
    message: Intent | Progress | Rejected
    try:
        message = _progress(envelope) if is_progress else _intent(envelope, record, topics)
    except ValidationError as error:
        message = _rejection(explain(error, "data"), envelope.data)
    return Decoded(record, message, envelope.source, envelope.id, envelope.digest(record.topic))


def _intent(envelope: Envelope, record: Incoming, topics: Topics) -> Intent:
    data = IntentData.model_validate(envelope.data)
    time = envelope.time or _EPOCH + timedelta(
        milliseconds=min(max(record.timestamp_ms, 0), _LATEST_TIMESTAMP_MS)
    )
    return Intent(
        *(data.cluster, data.requester, data.name, data.intent, record.topic, envelope.source, time),
        target=data.target.value() if data.target else None,
        terms=data.terms(),
        nodes=tuple(data.nodes or ()),
        partition=record.partition,
        may_withdraw_any=record.topic == topics.intents,
    )


def _progress(envelope: Envelope) -> Progress:
    data = ProgressData.model_validate(envelope.data)
    return Progress(
        data.eviction, data.responder, data.state == "Completed", data.message, data.expected_completion_time
    )


def _decode_report(record: Incoming) -> Decoded:
    payload = record.value or b""
    if len(payload) > MAX_REPORT_BYTES:
        error = f"message: {len(payload):,} bytes is over the limit of {MAX_REPORT_BYTES:,}"
        return Decoded(record, _rejection(error, None), "", "")
    if b"\\u0000" in payload:
        payload = _ESCAPED_NUL.sub(rb"\1\\ufffd", payload)
    try:
        envelope = _REPORTS.decode(payload)
        _check_columns(envelope.data)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        return Decoded(record, _rejection(f"not a reconciler's report: {error}", None), "", "")
    return Decoded(record, envelope.data, envelope.source, envelope.id)


def _check_columns(report: Report) -> None:
    """Refuse what would not fit a column or an index, since that would fail its whole batch."""
    times: list[datetime | None] = [report.epoch, report.at]
    for seen in report.observations:
        match seen:
            case Called(at=time) | PodsFound(cordoned_at=time):
                times.append(time)
            case ObjectSeen() if not f"{seen.requester}{seen.object.namespace}{seen.object.name}".isascii():
                raise ValueError("the names of an EvictionRequest must be ASCII")
    for time in filter(None, times):
        if not 1970 <= time.year < 2200 or abs(time.utcoffset() or timedelta()) > timedelta(hours=15):
            raise ValueError(f"the time {time.isoformat()} is out of range")


def _text(value: Any, limit: int) -> str | None:
    return value[:limit].replace("\0", "\ufffd") if isinstance(value, str) else None


def _rejection(error: str, data: Any) -> Rejected:
    """Names the request where it can, so that its requester finds the answer under its own key."""
    named = data if isinstance(data, dict) else {}
    cluster, requester, name = (_text(named.get(key), 317) for key in ("cluster", "requester", "name"))
    return Rejected(_text(error, 2000) or "", cluster=cluster, requester=requester, name=name)

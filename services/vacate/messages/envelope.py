"""CloudEvents 1.0 on Kafka, in structured and in binary mode."""

import codecs
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Literal
from uuid import uuid4

from msgspec import json
from pydantic import Base64Bytes, BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from vacate.messages.fields import Time, Token, explain
from vacate.messages.records import Incoming

MAX_MESSAGE_BYTES = 256 * 1024


class BadMessageError(Exception):
    """The text names the field and the cause. `attributes` are what could be read of the envelope."""

    def __init__(self, cause: str, attributes: Any = None) -> None:
        super().__init__(cause)
        self.attributes: dict[str, Any] = attributes if isinstance(attributes, dict) else {}


class Envelope(BaseModel):
    model_config = ConfigDict(defer_build=True)

    specversion: Literal["1.0"]
    type: Token
    source: Token
    id: Token
    time: Time | None = None
    datacontenttype: str | None = None
    data: Any = None
    data_base64: Base64Bytes | None = None

    def digest(self, topic: str) -> str:
        """Equal for repeats of a message. The data is part of it, since producers do reuse an `id`."""
        content = json.encode((topic, self.source, self.id, self.data), order="sorted")
        return blake2b(content, digest_size=16).hexdigest()


def _parse(payload: bytes, what: str, attributes: Any = None) -> Any:
    try:
        return from_json(payload.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise BadMessageError(f"{what}: not valid JSON: {error}", attributes) from None


def open_envelope(record: Incoming, expected_type: str) -> Envelope:
    headers = {name.lower(): (value or b"").decode(errors="replace") for name, value in record.headers}
    attributes: Any = {name[3:]: value for name, value in headers.items() if name.startswith("ce_")}
    if not record.value:
        raise BadMessageError("message: it has no value", attributes)
    if len(record.value) > MAX_MESSAGE_BYTES:
        raise BadMessageError(
            f"message: {len(record.value):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}", attributes
        )
    content_type = headers.get("content-type", "")
    if attributes and not content_type.lower().startswith("application/cloudevents"):
        attributes |= {"datacontenttype": content_type, "data": _parse(record.value, "data", attributes)}
    else:
        attributes = _parse(record.value, "message")
    try:
        envelope = Envelope.model_validate(attributes)
    except ValidationError as error:
        raise BadMessageError(f"not a CloudEvent: {explain(error)}", attributes) from None
    if envelope.type != expected_type:
        raise BadMessageError(f"type: must be {expected_type} on {record.topic}", attributes)
    if envelope.data_base64 is not None:
        envelope.data = _parse(envelope.data_base64, "data_base64", attributes)
    return envelope


def seal(
    event_type: str, source: str, data: Any, event_id: str | None = None, time: datetime | None = None
) -> bytes:
    """A structured-mode CloudEvent."""
    return json.encode(
        {
            "specversion": "1.0",
            "type": event_type,
            "source": source,
            "id": event_id or str(uuid4()),
            "time": time or datetime.now(UTC),
            "data": data,
        }
    )

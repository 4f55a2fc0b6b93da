"""JSON Schemas and an AsyncAPI document of the public messages: `python -m vacate.messages.schemas DIR`."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel, TypeAdapter

from vacate.domain import events as ev
from vacate.messages.fields import Time, Token
from vacate.messages.intents import INTENT_TYPE, IntentData
from vacate.messages.records import Topics
from vacate.messages.responders import ASSIGNMENT_TYPE, PROGRESS_TYPE, Assignment, ProgressData

Schema = dict[str, Any]


class Message(NamedTuple):
    name: str
    event_type: str
    channel: str
    data: type[BaseModel] | type[ev.Event]


MESSAGES = (
    Message("intent", INTENT_TYPE, "intents", IntentData),
    Message("progress", PROGRESS_TYPE, "progress", ProgressData),
    Message("assignment", ASSIGNMENT_TYPE, "assignments", Assignment),
    Message("request-accepted", ev.RequestAccepted.type, "events", ev.RequestAccepted),
    Message("request-finished", ev.RequestFinished.type, "events", ev.RequestFinished),
    Message("node", ev.NodeChanged.type, "events", ev.NodeChanged),
    Message("rejected", ev.Rejected.type, "events", ev.Rejected),
)
# For each: whether vacate sends or receives there, and what it carries.
_CHANNELS = {
    "intents": ("receive", "What requesters want, in structured or binary mode."),
    "progress": ("receive", "Responders' heartbeats and completions, in structured or binary mode."),
    "assignments": ("send", "Current turns, keyed responder/eviction. A tombstone ends a turn."),
    "events": ("send", "The log, at least once. These are keyed cluster/requester/name; skip other types."),
}


def _given(key: str) -> Schema:
    return {"required": [key], "properties": {key: {"not": {"type": "null"}}}}


def _equal(key: str, value: Any) -> Schema:
    return {"required": [key], "properties": {key: {"const": value}}}


# What the models' validators check across fields.
_RULES: dict[str, list[Schema]] = {
    "IntentData": [
        {"if": _equal("intent", "Eviction"), "then": _given("target")},
        {"if": _equal("intent", "Released"), "then": _given("nodes"), "else": {"not": _given("nodes")}},
    ],
    "Target": [{"oneOf": [_given("pod"), _given("pods"), _given("nodes")]}],
    "NodesTarget": [{"oneOf": [_given("names"), _given("selector"), _equal("all", True)]}],
    "PodsTarget": [
        {
            "oneOf": [
                {"anyOf": [*map(_given, ("selector", "owner", "runtimeClassName"))]},
                _equal("all", True),
            ]
        },
        {"anyOf": [_given("namespace"), {**_given("runtimeClassName"), "not": _given("owner")}]},
    ],
}


def _definitions(data: type[BaseModel] | type[ev.Event]) -> Schema:
    if issubclass(data, ev.Event):
        return msgspec.json.schema_components([data])[1]
    root = data.model_json_schema()
    definitions: Schema = {data.__name__: root, **root.pop("$defs", {})}
    for name in definitions.keys() & _RULES.keys():
        definitions[name]["allOf"] = _RULES[name]
    return definitions


def _cloud_event(message: Message) -> Schema:
    token = TypeAdapter(Token).json_schema()
    required: Schema = {
        "specversion": {"const": "1.0"},
        "type": {"const": message.event_type},
        "source": token,
        "id": token,
        "data": {"$ref": f"#/$defs/{message.data.__name__}"},
    }
    if message.channel == "events":
        required |= {
            "position": {"type": "integer", "description": "Its place in the log. A repeat has the same."},
            "causesource": {"type": "string", "description": "The source of the message that caused it."},
            "causeid": {"type": "string", "description": "The id of the message that caused it."},
        }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": message.event_type,
        "description": "A whole CloudEvent in structured mode.",
        "type": "object",
        "required": list(required),
        "properties": {**required, "time": TypeAdapter(Time | None).json_schema()},
        "$defs": _definitions(message.data),
    }


def _async_api() -> Schema:
    topics = Topics.under("vacate.")
    channels, operations = {}, {}
    for channel, (action, description) in _CHANNELS.items():
        messages = {
            message.name: {"name": message.event_type, "payload": {"$ref": f"./{message.name}.json"}}
            for message in MESSAGES
            if message.channel == channel
        }
        channels[channel] = {
            "address": getattr(topics, channel),
            "description": description,
            "messages": messages,
        }
        operations[f"{action}-{channel}"] = {"action": action, "channel": {"$ref": f"#/channels/{channel}"}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "vacate", "version": "1", "description": "CloudEvents 1.0 on Kafka."},
        "defaultContentType": "application/cloudevents+json",
        "channels": channels,
        "operations": operations,
    }


def documents() -> dict[str, Schema]:
    return {"asyncapi.json": _async_api()} | {f"{m.name}.json": _cloud_event(m) for m in MESSAGES}


def write(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, document in documents().items():
        (directory / name).write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m vacate.messages.schemas DIR")
    write(Path(sys.argv[1]))

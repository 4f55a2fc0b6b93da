"""Whatever arrives, decoding does not raise, the domain does not raise, and the rows would fit Postgres."""

import json
import os
from contextlib import suppress
from datetime import UTC, timedelta

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.domain.world import START, A, World, pod
from tests.messages.samples import GOOD, PROGRESS, TOPICS, event, intent, read
from vacate.domain import inputs as seen
from vacate.domain.events import Rejected
from vacate.domain.log import Entry
from vacate.domain.model import Eviction, Request
from vacate.domain.policy import Budget, Rate
from vacate.domain.values import Blocker, ObjectRef, PodTarget, Responder
from vacate.messages.inbound import encode_report
from vacate.messages.outbound import assignment_record, event_record
from vacate.placement.durations import parse_duration
from vacate.placement.quantities import parse_quantity
from vacate.placement.selectors import Selector

fuzz = settings(
    max_examples=int(os.environ.get("VACATE_FUZZ_EXAMPLES", "200")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
INDEX_ROW_BYTES = 2600
NASTY = [None, True, "", "\0", "\ud800", "\\u0000", "\U0001f600" * 317, "x" * 5000, -1, 2**31, 10**40, 1e308]
NASTY += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2027-03-11T12:00:00+23:00", [], {}]
NASTY += ["1970-01-01T00:00:00Z", "2199-12-31T23:59:59Z", {"\0": "\0"}, json.loads("[" * 150 + "]" * 150)]
values = st.sampled_from(NASTY) | st.recursive(
    st.text(max_size=8) | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)
RESPONDING = pod(
    responders=(Responder("x.io/first", 1000),), labels={"app": "a"}, holds=(Blocker("Unmanaged"),)
)


def busy_world():
    world = World(Budget("all", ("zone",), "", "", 5, 5, Rate(9, 60)))
    world.ask(RESPONDING, name="first")
    world.ask(pod("q"), name="second")
    world.drain("n1", name="drain")
    return world


def good_messages():
    world = busy_world()
    first, second, drain = world.eviction().id, world.eviction("q").id, world.request("drain").id
    blocker = Blocker("Kind", "object", "detail", False, START)
    progress = seen.Progress(first, "x.io/first", True, "done", START, "object", "m")
    observations = [
        seen.PodsFound(
            drain, 1, (msgspec.structs.replace(RESPONDING, uid="u", holds=()),), True, "n1", START
        ),
        seen.NodeSeen(drain, 1, "n1", "Empty", blocker),
        seen.ObjectSeen(ObjectRef("shop", "er", "u", 1), A, "Eviction", PodTarget("shop", "p", "u")),
        seen.PodSeen(first, RESPONDING),
        seen.ResponderSeen(first, progress),
        seen.Refused(second, 1, blocker),
        seen.Called(second, START, 5, ("OptOut",), START),
    ]
    reports = [json.loads(encode_report(seen.Report("c1", START, START, (o,)))) for o in observations]
    heartbeat = PROGRESS | {
        "eviction": first,
        "message": "m",
        "expectedCompletionTime": "2027-03-12T00:00:00Z",
    }
    return [
        *((TOPICS.intents, message) for message in GOOD),
        (TOPICS.progress, event(heartbeat, "progress")),
        *((TOPICS.observations, report) for report in reports),
    ]


MESSAGES = good_messages()


def paths(value):
    yield ()
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from ((key, *path) for path in paths(value[key]))


def changed(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], new)
    return copy


def assert_storable(value):
    if isinstance(value, str):
        assert b"\0" not in value.encode()
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            assert_storable(item)


def assert_harmless(decoded):
    assert_storable([decoded.source, decoded.id])
    if isinstance(decoded.message, Rejected):
        assert decoded.message.error
        entries = [Entry.of(1, START, decoded.message, decoded.source, decoded.id)]
    else:
        world = busy_world()
        before = len(world.log)
        world.send(decoded.message)
        if ("c1", A, "r") in world.fleet.named:
            world.found(RESPONDING)
        world.tick()
        world.wait(1)
        entries = world.log[before:]
        assert world.rows == world.refolded()
        for row in world.rows.values():
            for column in msgspec.structs.astuple(row):
                if hasattr(column, "utcoffset"):
                    assert abs(column.utcoffset()) < timedelta(hours=16) and column.astimezone(UTC).year > 1
        keys = [row.key for row in world.all(Request)] + [
            (e.pod.name, e.pod.namespace) for e in world.all(Eviction)
        ]
        assert all(len("".join(key).encode()) < INDEX_ROW_BYTES for key in keys)
    for entry in entries:
        assert_storable(json.loads(event_record(entry, TOPICS).value))
        assignment_record(entry, TOPICS)


@pytest.mark.parametrize("number", range(len(MESSAGES)))
def test_every_field_withstands_every_nasty_value(number):
    topic, message = MESSAGES[number]
    assert not isinstance(read(message, topic=topic).message, Rejected)
    tried = {path for earlier, other in MESSAGES[:number] if earlier == topic for path in paths(other)}
    for path in set(paths(message)) - tried:
        for value in NASTY:
            assert_harmless(read(changed(message, path, value), topic=topic))


@fuzz
@given(st.sampled_from(MESSAGES), st.data())
def test_a_message_with_fields_changed_at_random_does_no_harm(sample, data):
    topic, message = sample
    for _ in range(data.draw(st.integers(1, 3))):
        message = changed(message, data.draw(st.sampled_from(list(paths(message))[::-1])), data.draw(values))
    assert_harmless(read(message, topic=topic))


@fuzz
@given(st.sampled_from(MESSAGES), st.integers(0, 500), st.integers(0, 3), st.binary(max_size=4))
def test_damaged_bytes_do_no_harm(sample, at, cut, inserted):
    topic, message = sample
    payload = json.dumps(message).encode()
    assert_harmless(read(payload[:at] + inserted + payload[at + cut :], topic=topic))


@fuzz
@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                ["ce_id", "ce_source", "ce_time", "ce_data", "ce_data_base64", "ce_", "content-type"]
            ),
            st.none() | st.binary(max_size=8),
        ),
        max_size=2,
    ),
    st.integers(-(2**63), 2**63),
)
def test_odd_headers_and_timestamps_do_no_harm(odd, timestamp_ms):
    headers = [(f"ce_{key}", value.encode()) for key, value in intent().items() if key != "data"]
    assert_harmless(read(intent()["data"], headers + odd, timestamp_ms=timestamp_ms))


@pytest.mark.parametrize("topic", TOPICS.inputs)
@pytest.mark.parametrize("payload", [None, b"", b"null", b'{"x":' * 40_000, b"\xff\xfe"], ids=range(5))
def test_tombstones_and_junk_are_rejected_on_every_topic(topic, payload):
    assert isinstance(read(payload, topic=topic).message, Rejected)


def texts(*pieces):
    return st.lists(st.sampled_from(pieces) | st.characters(), max_size=8).map("".join)


@fuzz
@given(texts("a", "x.io/b", "1", " in ", " notin ", "(", ")", ",", "=", "!", "!=", ">", " ", "9" * 30))
def test_a_selector_is_refused_or_means_what_it_prints(text):
    try:
        selector = Selector.parse(text)
    except ValueError:
        return
    assert Selector.parse(str(selector)) == selector
    assert selector.is_empty == (not text.strip())


@fuzz
@given(texts("1", "0", ".", "-", "+", "h", "m", "s", "ms", "e", "E", "Ki", "9" * 400, "\n"))
def test_a_duration_or_quantity_is_refused_or_finite(text):
    with suppress(ValueError):
        assert abs(parse_duration(text)) < 1e10
    with suppress(ValueError):
        assert abs(parse_quantity(text)) < 1e200

import base64
import json

import pytest
from cloudevents.core.bindings import kafka
from cloudevents.core.v1.event import CloudEvent

from tests.domain.world import START, World, pod
from tests.messages.samples import BAD, BAD_BEYOND_THE_SCHEMA, POD, PROGRESS, TOPICS, UID, event, intent, read
from vacate.domain import inputs as seen
from vacate.domain.events import Rejected
from vacate.domain.values import Blocker, ObjectRef, PodTarget, Responder, Target, Terms
from vacate.messages.envelope import MAX_MESSAGE_BYTES
from vacate.messages.inbound import encode_report
from vacate.messages.outbound import assignment_record, event_record, read_published

EXPECTED = seen.Intent(
    *("c1", "a.io/one", "r", "Eviction", TOPICS.intents, "/test", START),
    target=Target(pod=PodTarget("shop", "p")),
    may_withdraw_any=True,
)
EVERY_BAD = BAD + BAD_BEYOND_THE_SCHEMA


@pytest.mark.parametrize("mode", [kafka.to_binary_event, kafka.to_structured_event])
def test_the_cloudevents_sdk_is_understood_in_both_modes(mode):
    attributes = intent() | {"time": START, "datacontenttype": "application/json"}
    data = attributes.pop("data")
    message = mode(CloudEvent(attributes, data))
    decoded = read(message.value, list(message.headers.items()), timestamp_ms=0)
    assert (decoded.message, decoded.source, decoded.id) == (EXPECTED, "/test", "1")
    assert decoded.digest == read(intent()).digest


def test_the_same_message_in_another_dress_is_a_repeat():
    whole = intent()
    data = json.dumps(whole["data"]).encode()
    headers = [(f"CE_{key}", value.encode()) for key, value in whole.items() if key != "data"]
    forms = [
        read(data, [*headers, ("trace", None), ("blob", b"\xff")]),
        read(b"\xef\xbb\xbf" + json.dumps(whole, indent=2, sort_keys=True).encode() + b"\r\n"),
        read(whole, [("content-type", b"application/cloudevents+json; charset=UTF-8"), ("ce_id", b"2")]),
        read(event(None, data_base64=base64.b64encode(data).decode())),
    ]
    assert [(form.message, form.digest) for form in forms] == [(EXPECTED, read(whole).digest)] * 4


def test_a_withdrawal_that_reuses_its_intents_id_is_no_repeat():
    others = [intent(), intent(intent="Withdrawn"), intent() | {"id": "2"}, intent() | {"source": "/other"}]
    digests = {read(other).digest for other in others} | {read(intent(), topic="team.intents").digest}
    assert len(digests) == 5


def test_options_and_targets_reach_the_domain_in_one_form():
    options = {"override": ["Unmanaged", "OptOut", "OptOut"], "deadline": "2027-03-11T13:00:00+01:00"}
    terms = read(intent(reason="why", gracePeriodSeconds=5, **options)).message.terms
    assert terms == Terms("why", ("OptOut", "Unmanaged"), 5, deadline=START)
    text, labels = (
        read(intent(target={"nodes": {"selector": selector}})).message.target
        for selector in ("b == 2, a=1", {"matchLabels": {"a": "1", "b": "2"}})
    )
    assert text == labels and text.nodes.selector == "a=1,b=2"


@pytest.mark.parametrize(("message", "cause"), EVERY_BAD, ids=[cause for _, cause in EVERY_BAD])
def test_a_bad_message_is_rejected_with_its_field_and_cause(message, cause):
    assert cause in read(message).message.error


def test_a_rejection_names_its_request_and_message_where_it_can():
    decoded = read(intent(target=POD | {"x": 1}) | {"specversion": "2"})
    assert (decoded.source, decoded.id, decoded.message.name) == ("/test", "1", "r")


def test_the_size_limit_is_exact():
    payload = json.dumps(intent()).encode().ljust(MAX_MESSAGE_BYTES)
    assert read(payload).message == EXPECTED
    assert read(payload + b" ").message.error == "message: 262,145 bytes is over the limit of 262,144"


def test_progress_is_read_on_its_own_topic_only():
    message = event(PROGRESS | {"state": "Completed", "message": "done"}, "progress")
    assert read(message, topic=TOPICS.progress).message == seen.Progress(UID, "x.io/first", True, "done")
    assert "type: must be" in read(message).message.error
    bad = event(PROGRESS | {"eviction": "7"}, "progress")
    assert "data.eviction: must be a lowercase UUID" in read(bad, topic=TOPICS.progress).message.error


def reported(*observations, **fields):
    report = seen.Report("c1", **{"epoch": START, "at": START, **fields}, observations=observations)
    return read(encode_report(report), topic=TOPICS.observations).message


def test_a_nul_from_a_cluster_is_replaced_and_its_report_still_counts():
    (refused,) = reported(seen.Refused(UID, 1, Blocker("Webhook", detail="\0\0 \\u0000 \\\0"))).observations
    assert refused.blocker.detail == "\ufffd\ufffd \\u0000 \\\ufffd"


def test_a_report_that_would_not_fit_the_tables_is_rejected():
    ancient, wide = START.replace(year=1), "\U0001f600" * 317
    assert "out of range" in reported(epoch=ancient).error
    assert "out of range" in reported(seen.Called(UID, ancient)).error
    assert "ASCII" in reported(seen.ObjectSeen(ObjectRef(wide, wide, "u", 1), wide, "Withdrawn")).error
    assert isinstance(reported(seen.Cleared("7", 1)), Rejected)


def test_the_log_is_published_under_the_keys_that_its_readers_need():
    world = World()
    world.ask(pod(responders=(Responder("x.io/first", 1000),)))
    world.withdraw()
    records = [event_record(entry, TOPICS) for entry in world.log]
    assert [read_published(record.value).event() for record in records] == world.events
    answers = [read_published(record.value).type for record in records if record.key == b"c1/a.io/one/r"]
    assert answers == [f"dev.vacate.request.{what}.v1" for what in ("accepted", "accepted", "finished")]
    assigned, tombstone = filter(None, (assignment_record(entry, TOPICS) for entry in world.log))
    assert assigned.key == tombstone.key == f"x.io/first/{world.eviction().id}".encode()
    assert assigned.value and tombstone.value is None

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from tests.domain.world import World, pod
from tests.messages.samples import BAD, GOOD, PROGRESS, TOPICS, event, read
from vacate.domain.inputs import Intent
from vacate.domain.values import Responder
from vacate.messages import schemas
from vacate.messages.outbound import assignment_record, event_record

ROOT = Path(__file__).parents[2]
FILES = {path.name: json.loads(path.read_text()) for path in (ROOT / "schemas").glob("*.json")}
VALIDATORS = {m.event_type: Draft7Validator(FILES[f"{m.name}.json"]) for m in schemas.MESSAGES}
INTENTS = VALIDATORS["dev.vacate.intent.v1"]


def test_the_files_have_not_drifted_from_the_code():
    assert json.loads(json.dumps(schemas.documents())) == FILES, (
        "run `python -m vacate.messages.schemas schemas`"
    )


def test_the_asyncapi_document_refers_to_every_schema():
    channels = FILES["asyncapi.json"]["channels"].values()
    names = {
        message["payload"]["$ref"][2:] for channel in channels for message in channel["messages"].values()
    }
    assert names == FILES.keys() - {"asyncapi.json"}
    for name in names:
        Draft7Validator.check_schema(FILES[name])


@pytest.mark.parametrize("message", GOOD)
def test_a_good_intent_passes_the_schema_and_the_decoder(message):
    INTENTS.validate(message)
    assert isinstance(read(message).message, Intent)


@pytest.mark.parametrize("message", [message for message, _ in BAD])
def test_a_bad_intent_fails_the_schema(message):
    assert not INTENTS.is_valid(message)


@pytest.mark.parametrize(
    ("fields", "good"),
    [
        ({}, True),
        ({"message": "m"}, True),
        ({"state": "Done"}, False),
        ({"eviction": "7"}, False),
        ({"x": 1}, False),
    ],
)
def test_the_schema_and_the_decoder_agree_on_progress(fields, good):
    message = event(PROGRESS | fields, "progress")
    assert VALIDATORS[message["type"]].is_valid(message) == good
    assert hasattr(read(message, topic=TOPICS.progress).message, "completed") == good


def test_what_vacate_sends_fits_its_schemas():
    world = World()
    world.ask(
        pod(responders=(Responder("x.io/first", 1000),)), deadline=world.later(60), override=("OptOut",)
    )
    world.drain("n1", name="drain")
    world.withdraw()
    world.intend("Eviction", cluster="unknown")
    records = [make(entry, TOPICS) for entry in world.log for make in (event_record, assignment_record)]
    sent = [json.loads(record.value) for record in records if record and record.value]
    public = [message for message in sent if message["type"] in VALIDATORS]
    assert len({message["type"] for message in public}) == 5
    for message in public:
        VALIDATORS[message["type"]].validate(message)
        assert not VALIDATORS[message["type"]].is_valid(message | {"data": {}})


def test_the_examples_for_producers_are_accepted():
    page = (ROOT / "docs/producers.md").read_text()
    examples = [json.loads(text) for text in re.findall(r"```json\n(.*?)```", page, re.S)]
    assert len(examples) >= 5
    for example in examples:
        message = example if "specversion" in example else event(example)
        VALIDATORS[message["type"]].validate(message)
        assert message["type"] != "dev.vacate.intent.v1" or isinstance(read(message).message, Intent)


def test_the_kcat_examples_are_accepted():
    page = (ROOT / "docs/producers.md").read_text()
    commands = re.findall(r"echo '(.*?)' \|(.*?)\n```", page, re.S)
    assert len(commands) == 2
    for value, command in commands:
        headers = [(name, text.encode()) for name, text in re.findall(r"-H (\S+?)=(\S+)", command)]
        assert "\n" not in value and isinstance(read(value.encode(), headers).message, Intent)

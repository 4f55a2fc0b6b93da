"""Checks of Postgres, Kafka and the projector."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from vacate.cli.doctoring.findings import Findings, Status
from vacate.config import Settings
from vacate.config.settings import Kafka
from vacate.domain.policy import UNCONFIGURED, Policy
from vacate.domain.values import pause_key
from vacate.errors import VacateError
from vacate.kafka.describing import TopicSetup, describe_topics
from vacate.store.database import Database
from vacate.store.queries import health, waits
from vacate.store.queries.listings import all_clusters, all_pauses
from vacate.store.queries.reading import Reading, reading
from vacate.store.queries.records import ClusterRecord
from vacate.store.schema import HEAD, check_schema
from vacate.text import counted

_DAY_MS = 24 * 3600 * 1000


@dataclass
class Stored:
    """What the store says of the clusters. `policy` is None if it cannot be read, or no projector has run."""

    policy: Policy | None = None
    clusters: dict[str, ClusterRecord] = field(default_factory=dict)
    identities: dict[str, str] = field(default_factory=dict)
    # How far Postgres' clock is ahead of this machine's.
    clock_offset: timedelta | None = None


async def check_store(settings: Settings, postgres: Findings, services: Findings) -> Stored:
    stored = Stored()
    check, fix = "connection", "Check postgres.url, and that the server is up and lets this user in."
    try:
        async with Database(settings.postgres.url.get_secret_value()) as database:
            asked = datetime.now(UTC)
            version, read_only, now = await health.server(database)
            answered = datetime.now(UTC)
            stored.clock_offset = now - answered
            if read_only:
                postgres.add(check, "fault", "the server is read-only", "Point postgres.url at the primary.")
            else:
                postgres.add(check, "ok", f"version {version} at {database.address}")
            postgres.clock(now, asked, answered, "this machine")
            check, fix = (
                "schema",
                "Run `vacate migrate` with the newest vacate in use, as the database's owner.",
            )
            await check_schema(database)
            async with reading(database) as store:
                postgres.add(check, "ok", f"version {HEAD}")
                stored.policy = None if store.policy == UNCONFIGURED else store.policy
                stored.clusters = {cluster.name: cluster for cluster in await all_clusters(store)}
                stored.identities = await health.identities(store)
                await _check_projector(store, services)
    except VacateError as error:
        postgres.add(check, "fault", error, fix)
        services.add("projector", "skipped", "its state is in Postgres")
    return stored


async def _check_projector(store: Reading, services: Findings) -> None:
    projector = store.projector()
    if wait := next(waits.of_projector(store), None):
        # A new installation is checked before it is started.
        status: Status = "warning" if store.policy == UNCONFIGURED else "fault"
        detail = f"none is running: {wait.detail}" if projector.state == "Stopped" else wait.meaning
        services.add("projector", status, detail, wait.fix)
    else:
        services.add("projector", "ok", f"runs as {projector.holder}, at position {projector.position:,}")
    for pause in await all_pauses(store):
        what = pause_key(pause.scope, pause.name)
        fix = "Once the cause is dealt with, run `vacate resume` for it."
        why = pause.reason and f": {pause.reason}"
        services.add("pause", "warning", f"{what} was paused by {pause.by}{why}", fix)


async def check_kafka(settings: Kafka, kafka: Findings) -> None:
    try:
        brokers, topics = await describe_topics(settings)
    except VacateError as error:
        fix = "Check the kafka section, and that the brokers' advertised addresses can be reached from here."
        kafka.add("connection", "fault", error, fix)
        return
    kafka.add("connection", "ok", f"{counted(brokers, 'broker')} at {','.join(settings.bootstrap_servers)}")
    for name in settings.topics:
        topic = topics[name]
        flaws = list(_flaws(settings, name, topic, brokers))
        for status, flaw, fix in flaws:
            kafka.add("topic", status, f"{name} {flaw}", fix)
        if not flaws:
            shape = f"{counted(topic.partitions, 'partition')}, {counted(topic.replicas, 'replica')}"
            kafka.add("topic", "ok", f"{name} has {shape}")


def _flaws(settings: Kafka, name: str, topic: TopicSetup, brokers: int) -> Iterator[tuple[Status, str, str]]:
    def setting(value: str) -> str:
        return f"kafka-configs.sh --alter --topic {name} --add-config {value}"

    if not topic.partitions:
        if topic.settings is None:
            yield (
                "warning",
                "is hidden from this user, or missing",
                "Run doctor as the projector's Kafka user.",
            )
        else:
            yield "fault", "does not exist", "Run `vacate migrate`."
        return
    if topic.replicas < min(3, brokers):
        yield (
            "warning",
            f"has {counted(topic.replicas, 'replica')}",
            "Add some with kafka-reassign-partitions.sh.",
        )
    if name in settings.topics.requests and topic.partitions > 1:
        yield (
            "warning",
            f"has {topic.partitions} partitions",
            "Have every producer key its intents by request.",
        )
    if (found := topic.settings) is None:
        yield "warning", "has settings that cannot be read", "Grant this user DescribeConfigs on it."
        return
    if topic.in_sync < (needed := int(found.get("min.insync.replicas", 1))):
        yield (
            "fault",
            f"has {topic.in_sync} of the {needed} in-sync replicas it needs",
            "Bring its brokers back.",
        )
    elif needed < 2 < topic.replicas:
        yield "warning", "can lose what it acknowledged", setting("min.insync.replicas=2")
    if found.get("unclean.leader.election.enable") == "true":
        yield "warning", "can lose what it acknowledged", setting("unclean.leader.election.enable=false")
    cleanup = found.get("cleanup.policy", "delete")
    if name == settings.topics.assignments:
        if cleanup != "compact":
            yield "fault", "deletes by age, so a long turn can be lost", setting("cleanup.policy=compact")
    elif "compact" in cleanup:
        yield "fault", "is compacted, so a record can be lost unread", setting("cleanup.policy=delete")
    elif name in settings.topics.requests and 0 <= int(found.get("retention.ms", -1)) < _DAY_MS:
        yield "warning", "keeps intents for less than a day", setting(f"retention.ms={7 * _DAY_MS}")

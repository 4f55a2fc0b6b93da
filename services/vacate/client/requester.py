"""The requester's client. It needs only Kafka."""

import asyncio
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, TypedDict, Unpack
from uuid import uuid4

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from vacate.client.connecting import Config, find_kafka
from vacate.client.delivery import RECORDS_AT_ONCE, RETRY_SECONDS, Delivery
from vacate.client.tickets import Ticket, Tickets
from vacate.domain.values import Override
from vacate.errors import UnavailableError, VacateError
from vacate.kafka.reader import read_topic
from vacate.kafka.sender import Sender
from vacate.messages.envelope import MAX_MESSAGE_BYTES, seal
from vacate.messages.fields import Token, explain
from vacate.messages.intents import INTENT_TYPE, IntentData
from vacate.messages.outbound import read_published
from vacate.messages.records import Offset, Outgoing


class InvalidIntentError(VacateError):
    """An intent is not valid, and nothing was sent."""


class Identity(TypedDict, total=False):
    """Each defaults to the client's."""

    cluster: str
    requester: str


class Options(Identity, total=False):
    """`name` defaults to a new one each time. The rest are the intent's optional fields."""

    name: str
    reason: str
    expires_at: datetime
    deadline: datetime
    grace_period_seconds: int
    override: Sequence[Override]
    remove_finished: bool


def check_intent(data: IntentData | Mapping[str, Any]) -> IntentData:
    """`data` has the keys of the wire format."""
    try:
        return IntentData.model_validate(data)
    except ValidationError as error:
        raise InvalidIntentError(explain(error)) from None


class Client:
    """Sends intents, and follows them on vacate.events.

    async with Client("vacate.yaml", requester="acme.io/maintenance") as client:
        ticket = await client.evict_pod("shop", "cart-0")
        print((await ticket.outcome()).state)
    """

    def __init__(
        self,
        config: Config = None,
        *,
        bootstrap_servers: str | Sequence[str] | None = None,
        topic_prefix: str = "vacate.",
        requester: str | None = None,
        cluster: str | None = None,
        grant: str | None = None,
        source: str = "/vacate/client",
        send_timeout: float = 60,
    ) -> None:
        """Give `config` or `bootstrap_servers`. With neither, VACATE_CONFIG names the configuration.

        With `grant`, or `kafka.useGrant` in the configuration, intents go to that grant's topic.
        """
        self._kafka, settings = find_kafka(config, bootstrap_servers, topic_prefix)
        if cluster is None and settings and len(settings.clusters) == 1:
            cluster = settings.clusters[0].name
        try:
            self._source = TypeAdapter[str](Token).validate_python(source)
        except ValidationError as error:
            raise VacateError(explain(error, "source")) from None
        self._topic = self._kafka.topics.granted(grant) if grant else self._kafka.sends_to
        self._defaults = _given(cluster=cluster, requester=requester)
        self._sender, self._tickets = Sender(self._kafka), Tickets(source)
        self._delivery = Delivery(self._sender, send_timeout)
        self._reading: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        placed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read(placed), name="reading vacate.events")
        try:
            await asyncio.wait([placed, self._reading], return_when=asyncio.FIRST_COMPLETED)
            if self._reading.done():
                self._reading.result()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        reading, self._reading = self._reading, None
        if reading:
            reading.cancel()
            await asyncio.gather(reading, self._sender.close(), return_exceptions=True)

    async def _read(self, placed: asyncio.Future[None]) -> None:
        offsets: list[Offset] | None = None
        try:
            while True:
                try:
                    async with read_topic(self._kafka, self._kafka.topics.events, offsets) as reader:
                        while True:
                            chunk = await reader.read(RECORDS_AT_ONCE, 500 if placed.done() else 0)
                            # A partition is left out until the reader has found its place in it again.
                            known = {
                                offset.partition: offset for offset in (*(offsets or ()), *chunk.offsets)
                            }
                            offsets = list(known.values())
                            if not placed.done():
                                placed.set_result(None)
                            for record in chunk.records:
                                with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                                    self._tickets.note(read_published(record.value or b""))
                            for loss in chunk.losses:
                                self._tickets.fail(
                                    f"events were lost ({loss}); audit.requests has the outcome"
                                )
                except UnavailableError:
                    if not placed.done():
                        raise
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._tickets.fail("the client has stopped; the request is not withdrawn by that")

    async def send(self, intent: IntentData | Mapping[str, Any]) -> Ticket:
        """Send an intent's data, with the keys of the wire format. Returns when Kafka has it."""
        return (await self.send_all([intent]))[0]

    async def send_all(self, intents: Iterable[IntentData | Mapping[str, Any]]) -> list[Ticket]:
        """Send in order and in batches. If one is not valid, none is sent."""
        if self._reading is None or self._reading.done():
            raise VacateError("the client is not open: use it in `async with`")
        tickets, records, given = [], [], list(intents)
        for number, data in enumerate(given):
            try:
                intent = check_intent(data if isinstance(data, IntentData) else {**self._defaults, **data})
                tickets.append(Ticket(intent, str(uuid4())))
                records.append(self._record(tickets[-1]))
            except InvalidIntentError as error:
                raise InvalidIntentError(f"intents[{number}]: {error}" if given[1:] else str(error)) from None
        for ticket in tickets:
            self._tickets.expect(ticket)
        await self._delivery.deliver(records)
        return tickets

    def _record(self, ticket: Ticket) -> Outgoing:
        intent = ticket.intent
        data = intent.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        value = seal(INTENT_TYPE, self._source, data, ticket.id)
        if len(value) > MAX_MESSAGE_BYTES:
            raise InvalidIntentError(f"{len(value):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}")
        key = f"{intent.cluster}/{intent.requester}/{intent.name}"
        return Outgoing(self._topic, key.encode(), value)

    async def evict_pod(
        self, namespace: str, pod: str, uid: str | None = None, **options: Unpack[Options]
    ) -> Ticket:
        """Without `uid`, the request binds to the pod that has this name now."""
        return await self._evict(pod, {"pod": _given(namespace=namespace, name=pod, uid=uid)}, options)

    async def evict_pods(
        self,
        namespace: str | None = None,
        *,
        selector: str | Mapping[str, Any] | None = None,
        owner: str | None = None,
        runtime_class_name: str | None = None,
        all: bool = False,
        **options: Unpack[Options],
    ) -> Ticket:
        """The pods that match all that is given. `owner` is KIND/NAME."""
        pods = _given(
            namespace=namespace, selector=selector, owner=owner, runtime_class_name=runtime_class_name
        )
        return await self._evict("pods", {"pods": pods | {"all": all}}, options)

    async def drain(
        self,
        *nodes: str,
        selector: str | Mapping[str, Any] | None = None,
        all: bool = False,
        pod_selector: str | Mapping[str, Any] | None = None,
        max_nodes: int | None = None,
        **options: Unpack[Options],
    ) -> Ticket:
        """Nodes stay cordoned until they are released, or the request is withdrawn."""
        chosen = _given(
            names=nodes or None, selector=selector, pod_selector=pod_selector, max_nodes=max_nodes
        )
        return await self._evict("drain", {"nodes": chosen | {"all": all}}, options)

    async def _evict(self, stem: str, target: dict[str, Any], options: Options) -> Ticket:
        name = f"{stem}-{secrets.token_hex(6)}"
        return await self.send({"intent": "Eviction", "name": name, "target": target} | _given(**options))

    async def release(self, name: str, *nodes: str, **identity: Unpack[Identity]) -> Ticket:
        """Lift the cordon that the drain `name` holds on these nodes."""
        return await self.send({"intent": "Released", "name": name, "nodes": nodes} | _given(**identity))

    async def withdraw(self, name: str, **identity: Unpack[Identity]) -> Ticket:
        """The answer's `attempt` is 0 if no request had this name."""
        return await self.send({"intent": "Withdrawn", "name": name} | _given(**identity))

    async def delete(self, name: str, **identity: Unpack[Identity]) -> Ticket:
        """Withdraw, and free the name for another target."""
        return await self.send({"intent": "Deleted", "name": name} | _given(**identity))


def _given(**fields: Any) -> dict[str, Any]:
    return {to_camel(key): value for key, value in fields.items() if value is not None}

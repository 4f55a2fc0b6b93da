"""Runs one async function for each of a responder's turns."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from hashlib import blake2b

import structlog
from pydantic import ValidationError

from vacate.client.connecting import Config, find_kafka
from vacate.client.responder_turn import Outbox, Pulse, Turn
from vacate.errors import VacateError
from vacate.kafka.group import Share
from vacate.kafka.sender import Sender
from vacate.messages.envelope import BadMessageError, open_envelope
from vacate.messages.fields import check_participant, explain
from vacate.messages.records import Incoming
from vacate.messages.responders import ASSIGNMENT_TYPE, Assignment, assignment_key
from vacate.tasks import persist, together

log = structlog.get_logger()

Function = Callable[[Turn], Awaitable[object]]
_LONGEST_BACKOFF_SECONDS = 60.0


class GiveUpError(Exception):
    """Raised by a responder's function when another attempt would not help."""


async def respond(
    name: str,
    function: Function,
    config: Config = None,
    *,
    bootstrap_servers: str | Sequence[str] | None = None,
    topic_prefix: str = "vacate.",
    concurrency: int = 16,
    attempts: int = 8,
    backoff: float = 1.0,
    clusters: Collection[str] | None = None,
) -> None:
    """Call `function` for each turn of the responder `name`, until canceled. Its return completes the turn.

    Give `config` or `bootstrap_servers`. With neither, VACATE_CONFIG names the configuration.
    """
    settings, _ = find_kafka(config, bootstrap_servers, topic_prefix)
    try:
        check_participant(name)
    except ValueError as error:
        raise VacateError(f"the responder's name: {error}") from None
    if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
        raise VacateError(f"the function of {name} must be defined with `async def`")
    if concurrency < 1 or attempts < 1 or not backoff > 0:
        raise VacateError("concurrency and attempts must be at least 1, and backoff above 0")
    if isinstance(clusters, str) or (clusters is not None and not clusters):
        raise VacateError("clusters must be a list of one or more names")

    topics = settings.topics
    async with Sender(settings) as sender:
        outbox = Outbox(topics.progress, sender.send)
        worker = Worker(function, outbox, concurrency, attempts, backoff, clusters)
        group = f"{settings.topic_prefix}responder.{name}"
        if clusters:
            # In one group, a worker would be given turns that only another can serve.
            group += "@" + blake2b(",".join(sorted(set(clusters))).encode(), digest_size=6).hexdigest()
        share = Share(settings, topics.assignments, group, assignment_key(name, ""), worker.on_record)

        async def send() -> None:
            await sender.connect()
            await outbox.run()

        try:
            await together(share=share.run(), send=persist("sending progress", send))
        finally:
            await worker.stop()
            await outbox.close()


class Worker:
    def __init__(
        self,
        function: Function,
        outbox: Outbox,
        concurrency: int,
        attempts: int,
        backoff: float,
        clusters: Collection[str] | None = None,
    ) -> None:
        self._function, self._outbox, self._clusters = function, outbox, clusters
        self._attempts, self._backoff = attempts, backoff
        self._slots = asyncio.Semaphore(concurrency)
        self._pulses: dict[bytes, Pulse] = {}
        # A task stays here until it has ended, which may be well after its turn was lost.
        self._tasks: dict[bytes, tuple[Pulse, asyncio.Task[None]]] = {}

    def on_record(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self._lose(key)
        elif key not in self._pulses and (assignment := _read(key, value)):
            if self._clusters is None or assignment.cluster in self._clusters:
                self._pulses[key] = Pulse(assignment, self._outbox)
                self._start(key, assignment, self._pulses[key])

    async def stop(self) -> None:
        for key in list(self._pulses):
            self._lose(key)
        if self._tasks:
            await asyncio.wait([task for _, task in self._tasks.values()])

    def _lose(self, key: bytes) -> None:
        if pulse := self._pulses.pop(key, None):
            pulse.stop()
            if key in self._tasks and self._tasks[key][0] is pulse:
                self._tasks[key][1].cancel()

    def _start(self, key: bytes, assignment: Assignment, pulse: Pulse) -> None:
        if self._pulses.get(key) is not pulse:
            return
        if key in self._tasks:
            # The turn has come back while its function is still cleaning up.
            self._tasks[key][1].add_done_callback(lambda _: self._start(key, assignment, pulse))
            return
        task = asyncio.create_task(self._work(key, assignment, pulse), name=key.decode())
        self._tasks[key] = pulse, task
        task.add_done_callback(lambda _: self._tasks.pop(key))

    async def _work(self, key: bytes, assignment: Assignment, pulse: Pulse) -> None:
        turn, delay, complaint = Turn(assignment, pulse), self._backoff, None
        if queued := self._slots.locked():
            pulse.say("waiting for a free worker")
        while True:
            failure: BaseException | None = None
            try:
                async with self._slots:
                    turn.attempt += 1
                    if queued and turn.attempt == 1:
                        pulse.say("")
                    await self._function(turn)
            except (Exception, asyncio.CancelledError) as error:
                failure = error
            # A function may swallow its cancellation, or raise that of something it awaited.
            canceled = isinstance(failure, asyncio.CancelledError) and self._tasks[key][1].cancelling()
            if canceled or self._pulses.get(key) is not pulse:
                return
            if failure is None:
                if complaint and pulse.message == complaint:
                    pulse.say(f"done at attempt {turn.attempt}")
                pulse.complete()
                return
            on_purpose = isinstance(failure, GiveUpError)
            cause = str(failure) if on_purpose else f"{type(failure).__name__}: {failure}"
            log.warning(
                "a turn failed",
                responder=assignment.responder,
                eviction=turn.eviction,
                cause=cause,
                exc_info=None if on_purpose or turn.attempt > 1 else failure,
            )
            if on_purpose or turn.attempt >= self._attempts:
                pulse.say(f"gave up: {cause}")
                pulse.fall_silent()
                return
            pulse.say(f"attempt {turn.attempt} of {self._attempts} failed: {cause}")
            complaint = pulse.message
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_BACKOFF_SECONDS)


def _read(key: bytes, value: bytes) -> Assignment | None:
    try:
        envelope = open_envelope(Incoming("assignments", 0, 0, 0, key, value, ()), ASSIGNMENT_TYPE)
        assignment = Assignment.model_validate(envelope.data)
    except (BadMessageError, ValidationError) as error:
        cause = explain(error, "data") if isinstance(error, ValidationError) else str(error)
        log.warning("ignoring a record that is no assignment", key=key, cause=cause)
        return None
    return assignment if key == assignment_key(assignment.responder, assignment.eviction) else None

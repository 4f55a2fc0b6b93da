"""What a requester holds for each intent that it has sent, and how vacate.events fills it in."""

import asyncio
from collections.abc import AsyncIterator, Callable
from weakref import WeakSet, WeakValueDictionary

from vacate.domain.events import NodeChanged, Rejected, RequestAccepted, RequestFinished
from vacate.errors import VacateError
from vacate.messages.intents import IntentData
from vacate.messages.outbound import Published

_ANSWERS = {RequestAccepted.type, Rejected.type}
_HEEDED = {*_ANSWERS, RequestFinished.type, NodeChanged.type}


class RejectedError(VacateError):
    """vacate refused the intent, which had no effect."""

    def __init__(self, rejection: Rejected) -> None:
        super().__init__(rejection.error)
        self.rejection = rejection


class WaitTimeoutError(VacateError, TimeoutError):
    """The wait has ended. The intent stands, and can be waited for again."""


class _Awaited:
    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self.failure: str | None = None

    async def until(self, is_done: Callable[[], object]) -> None:
        while not is_done():
            if self.failure:
                raise VacateError(self.failure)
            self.changed.clear()
            await self.changed.wait()


class _Course(_Awaited):
    """What has become of one attempt of a request. Intents that amend it share this."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position
        self.outcome: RequestFinished | None = None
        self.node_events: list[NodeChanged] = []
        # A drain finishes when its nodes are empty, which is before their volumes have detached.
        self.detaching: set[str] = set()

    def note(self, event: RequestFinished | NodeChanged) -> None:
        if isinstance(event, RequestFinished):
            self.outcome = event
        else:
            self.node_events.append(event)
            (self.detaching.add if event.state == "Empty" else self.detaching.discard)(event.node)
        self.changed.set()


class Ticket(_Awaited):
    """One intent that Kafka has stored. Timeouts are in seconds, and None waits for good."""

    def __init__(self, intent: IntentData, event_id: str) -> None:
        super().__init__()
        self.intent, self.id = intent, event_id
        self._answer: RequestAccepted | Rejected | None = None
        self._course: _Course | None = None

    @property
    def name(self) -> str:
        return self.intent.name

    async def accepted(self, timeout: float | None = None) -> RequestAccepted:
        """vacate's answer. Raises RejectedError if it refused the intent."""
        await self._within(timeout, self, lambda: self._answer)
        if isinstance(self._answer, Rejected):
            raise RejectedError(self._answer)
        assert self._answer is not None
        return self._answer

    async def outcome(self, timeout: float | None = None) -> RequestFinished:
        """How the request ended: its `state` is Evicted, Canceled or Failed."""
        started = asyncio.get_running_loop().time()
        course = await self._accepted_course(timeout)
        left = timeout and timeout - (asyncio.get_running_loop().time() - started)
        await self._within(left, course, lambda: course.outcome)
        assert course.outcome is not None
        return course.outcome

    async def nodes(self, timeout: float | None = None) -> AsyncIterator[NodeChanged]:
        """Each change to a drain's nodes, until it has finished and none is still Empty.

        `timeout` is for each change.
        """
        course, given = await self._accepted_course(timeout), 0

        def has_news() -> bool:
            return given < len(course.node_events) or (course.outcome is not None and not course.detaching)

        while True:
            await self._within(timeout, course, has_news)
            if given == len(course.node_events):
                return
            given += 1
            yield course.node_events[given - 1]

    async def _accepted_course(self, timeout: float | None) -> _Course:
        if self.intent.intent != "Eviction":
            raise VacateError(f"a {self.intent.intent} intent has an answer but no outcome: await accepted()")
        await self.accepted(timeout)
        assert self._course is not None
        return self._course

    async def _within(self, timeout: float | None, awaited: _Awaited, is_done: Callable[[], object]) -> None:
        try:
            async with asyncio.timeout(timeout):
                await awaited.until(is_done)
        except TimeoutError:
            why = "has not finished" if self._answer else "has no answer yet; is a projector running?"
            raise WaitTimeoutError(f"timed out: the request {self.name} {why}") from None


class Tickets:
    """Matches events to tickets. It holds them weakly, so that one that nobody keeps costs nothing."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._unanswered: WeakValueDictionary[str, Ticket] = WeakValueDictionary()
        self._courses: WeakValueDictionary[str, _Course] = WeakValueDictionary()
        self._all_courses: WeakSet[_Course] = WeakSet()

    def expect(self, ticket: Ticket) -> None:
        self._unanswered[ticket.id] = ticket

    def note(self, published: Published) -> None:
        if published.type not in _HEEDED:
            return
        event = published.event()
        if published.type in _ANSWERS and published.causesource == self._source:
            if ticket := self._unanswered.pop(published.causeid, None):
                assert isinstance(event, RequestAccepted | Rejected)
                ticket._answer = event
                if isinstance(event, RequestAccepted) and event.intent == "Eviction":
                    ticket._course = self._course_of(event, published.position)
                ticket.changed.set()
        elif isinstance(event, RequestAccepted | RequestFinished | NodeChanged):
            course = self._courses.get(event.request)
            # Whatever is no further on than the last event is a repeat, or of an earlier attempt.
            if course is None or published.position <= course.position:
                return
            course.position = published.position
            if isinstance(event, RequestAccepted):
                if course.outcome and event.attempt > course.outcome.attempt:
                    del self._courses[event.request]
            else:
                course.note(event)

    def _course_of(self, answer: RequestAccepted, position: int) -> _Course:
        # An attempt that is made again before its withdrawal has taken hold ends as the next one does.
        course = self._courses.get(answer.request)
        if course is None or course.outcome or course.failure:
            course = self._courses[answer.request] = _Course(position)
            self._all_courses.add(course)
            drain = answer.request, answer.cluster, answer.requester, answer.name, answer.attempt
            for node, state in answer.emptied:
                course.note(NodeChanged(*drain, node, state, out=True))
        return course

    def fail(self, why: str) -> None:
        """End every wait for something that has not come yet."""
        for awaited in (*self._unanswered.values(), *self._all_courses):
            awaited.failure = why
            awaited.changed.set()

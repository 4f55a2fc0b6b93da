"""What this reconciler knows of its own calls, beyond what the store shows."""

from dataclasses import dataclass

from vacate.domain.inputs import Called, Refused
from vacate.domain.values import Blocker


@dataclass(slots=True)
class Denial:
    """The server's last no."""

    blocker: Blocker
    keeps_slots: bool
    retry_at: float
    count: int
    # A race that passes is not worth an event until it has happened a few times.
    quiet: bool


@dataclass(slots=True)
class Attempt:
    """Times are the event loop's."""

    in_flight: bool = False
    called: Called | None = None
    denial: Denial | None = None
    # The refusal by which it gave its slots back. It may not call again in that round.
    yielded: Refused | None = None
    # The server has just allowed a dry run, whatever the watches say.
    vouched_for: bool = False
    # A call whose answer never came may take effect until then. It is cleared only by a later live read.
    doubt_until: float | None = None
    # Whether the pod began to go while there was doubt; None until it begins to go.
    maybe_ours: bool | None = None
    # The watch showed its deletion, so no live read is needed.
    deleted: bool = False

    def in_doubt(self, now: float) -> bool:
        return self.doubt_until is not None and now < self.doubt_until

    @property
    def moving(self) -> bool:
        """A webhook has said that the pod's owner is moving it."""
        return self.denial is not None and self.denial.blocker.kind == "BeingMoved"

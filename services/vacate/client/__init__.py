"""The public Python API for requesters and responders. It needs only Kafka."""

from typing import TYPE_CHECKING

from vacate.client.requester import Client, InvalidIntentError
from vacate.client.responder_turn import Turn
from vacate.client.tickets import RejectedError, Ticket, WaitTimeoutError

if TYPE_CHECKING:
    from vacate.client.responder import GiveUpError, respond
else:

    def __getattr__(name: str) -> object:
        # A short-lived requester would spend much of its time importing the responder's logging.
        if name not in ("GiveUpError", "respond"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from vacate.client import responder

        return getattr(responder, name)


__all__ = [
    "Client",
    "GiveUpError",
    "InvalidIntentError",
    "RejectedError",
    "Ticket",
    "Turn",
    "WaitTimeoutError",
    "respond",
]

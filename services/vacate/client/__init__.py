"""The public Python API for requesters and responders. It needs only Kafka."""

from vacate.client.requester import Client, InvalidIntentError
from vacate.client.responder import GiveUpError, respond
from vacate.client.responder_turn import Turn
from vacate.client.tickets import RejectedError, Ticket, WaitTimeoutError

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

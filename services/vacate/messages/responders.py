"""What responders read on vacate.assignments, and send on vacate.progress."""

from datetime import datetime
from typing import Literal

from vacate.messages.fields import Model, Participant, Text, Time, Uid

ASSIGNMENT_TYPE = "dev.vacate.assignment.v1"
PROGRESS_TYPE = "dev.vacate.progress.v1"


def assignment_key(responder: str, eviction: str) -> bytes:
    return f"{responder}/{eviction}".encode()


class Assignment(Model, extra="ignore"):
    """A responder's turn. It lasts until a tombstone with the same key."""

    eviction: str
    responder: str
    cluster: str
    namespace: str
    pod: str
    pod_uid: str
    node: str
    workload: str
    heartbeat_deadline_seconds: float
    ends_at: datetime | None = None


class ProgressData(Model):
    """A heartbeat, or with `Completed` the end of a turn."""

    eviction: Uid
    responder: Participant
    state: Literal["Working", "Completed"]
    message: Text | None = None
    expected_completion_time: Time | None = None

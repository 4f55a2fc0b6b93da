"""Times the calls under one PodDisruptionBudget to fall between its controller's writes.

A call updates the budget's status, and so does the controller just after it. When the next call collides with
that write, the API server sleeps for half a second before it tries again.
"""

from dataclasses import dataclass

_COLLISION_SECONDS = 0.45
_STEP_SECONDS, _LONGEST_SECONDS, _DECAY = 0.02, 0.1, 0.98
# A budget may never stop changing.
_GO_ANYWAY_SECONDS = 0.25


@dataclass(slots=True)
class Lull:
    """Asks for none until calls have collided. Times are the event loop's."""

    seconds: float = 0
    changed_at: float = 0
    answered_at: float = 0

    def answered(self, sent_at: float, now: float) -> None:
        collided = now - sent_at > _COLLISION_SECONDS
        self.seconds = (
            min(_LONGEST_SECONDS, self.seconds + _STEP_SECONDS) if collided else self.seconds * _DECAY
        )
        self.changed_at = self.answered_at = now

    def seconds_to_wait(self, now: float) -> float:
        return max(0, min(self.changed_at + self.seconds, self.answered_at + _GO_ANYWAY_SECONDS) - now)

"""Hands out a lane's shares to evictions that must first get their slots back from admission."""

from collections import Counter

from vacate.domain import gates
from vacate.domain.model import Eviction
from vacate.domain.policy import Policy
from vacate.domain.values import Blocker


class Shares:
    """Sending every waiter back for slots at each opening would cost events by the square of their number.

    So only as many go as there are shares. But one that a full counter has stopped on its way keeps a share
    only from those that the same counter would stop.
    """

    def __init__(self, count: int, policy: Policy) -> None:
        self.left, self._policy = count, policy
        self._stopped: Counter[Blocker] = Counter()

    def reserve(self, eviction: Eviction) -> None:
        if eviction.blocker and eviction.admitted_at is None and not eviction.refused:
            self._stopped[eviction.blocker] += 1
        else:
            self.left = max(0, self.left - 1)

    def has_one_for(self, eviction: Eviction) -> bool:
        if not self._stopped or eviction.admitted_at:
            return self.left > 0
        ways = (
            gates.eviction_counters(self._policy, eviction, c.requester) for c in eviction.claims if c.wanted
        )
        ahead = min(sum(self._stopped[gates.at_limit(counter)] for counter in counters) for counters in ways)
        return self.left > ahead

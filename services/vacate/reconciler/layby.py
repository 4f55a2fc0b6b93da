"""Where writes wait while there is a backlog of eviction calls, since both take the API server's time."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from vacate.reconciler.workqueue import WorkQueue

_BACKLOG = 8
# After this long, writes go on one at a time, in case the backlog never ends.
_GIVE_WAY_SECONDS = 30.0


class Layby:
    def __init__(self, writes: WorkQueue[str], backlog: Callable[[], int]) -> None:
        self._writes, self._backlog = writes, backlog
        # Oldest first.
        self._since: OrderedDict[str, float] = OrderedDict()
        self._overdue: str | None = None

    def holds(self, key: str) -> bool:
        """Whether the write must wait. If so, `move_on` will queue it again."""
        if self._backlog() >= _BACKLOG and key != self._overdue:
            self._since.setdefault(key, asyncio.get_running_loop().time())
            return True
        self.forget(key)
        return False

    def forget(self, key: str) -> None:
        self._since.pop(key, None)
        if key == self._overdue:
            self._overdue = None

    def move_on(self, writing: int = 0) -> None:
        """Queue only as many as can start soon, since the backlog may return. `writing` counts the caller."""
        if self._backlog() < _BACKLOG:
            while self._since and len(self._writes) < 2 * self._writes.max_width:
                self._writes.add(self._since.popitem(last=False)[0])
        elif self._since and len(self._writes) <= writing:
            key, since = next(iter(self._since.items()))
            if asyncio.get_running_loop().time() - since >= _GIVE_WAY_SECONDS:
                self._overdue = key
                self._writes.add(key)

"""The settings of a running process, which a reload replaces."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from vacate.config.settings import Cluster, Settings

Contents = Mapping[Path, bytes]


class Live:
    def __init__(self, settings: Settings, only_clusters: Sequence[str] = ()) -> None:
        self._only_clusters = only_clusters
        self.settings, self.clusters = settings, self.clusters_in(settings)
        # As last accepted, since what is on disk may be bad or half written.
        self.policies: Contents = {}
        self._replaced = asyncio.Event()

    def clusters_in(self, settings: Settings) -> list[Cluster]:
        """Those that this process works on."""
        named = [settings.cluster(name) for name in self._only_clusters]
        return named or [cluster for cluster in settings.clusters if cluster.has_credentials]

    def replace(self, settings: Settings) -> None:
        self.settings, self.clusters = settings, self.clusters_in(settings)
        self._replaced.set()
        self._replaced = asyncio.Event()

    async def _until_changed(self, part: Callable[[], object], before: object) -> None:
        while part() == before:
            await self._replaced.wait()

    async def follow(self, part: Callable[[], object], job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run the job, and start it again whenever a reload changes the part that it depends on."""
        while True:
            changed = asyncio.create_task(self._until_changed(part, part()), name="awaiting a reload")
            running = asyncio.create_task(job(), name="until a reload")
            try:
                await asyncio.wait([changed, running], return_when=asyncio.FIRST_COMPLETED)
                if running.done():
                    return running.result()
            finally:
                changed.cancel()
                running.cancel()
                await asyncio.gather(changed, running, return_exceptions=True)

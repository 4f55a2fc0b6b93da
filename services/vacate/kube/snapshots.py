"""Lists a cluster's objects once, for the rules that judge a snapshot."""

import asyncio
from collections.abc import Collection, Mapping

from msgspec import Raw, json

from vacate.errors import VacateError
from vacate.kube.api import ClusterApi
from vacate.placement.objects import Object
from vacate.placement.snapshot import LIST_PATHS, Snapshot


async def read_lists(api: ClusterApi, paths: Collection[str]) -> dict[str, list[Raw]]:
    """The items at each path."""
    lists: dict[str, list[Raw]] = {path: [] for path in paths}

    async def read(path: str) -> None:
        async for page in api.pages(path):
            lists[path] += page.items or ()

    for error in await asyncio.gather(*map(read, lists), return_exceptions=True):
        if error:
            raise VacateError(f"{api.name}: {error}") if isinstance(error, VacateError) else error
    return lists


def paths_of(kinds: Collection[type[Object]]) -> set[str]:
    return {LIST_PATHS[kind] for kind in kinds}


def snapshot_of(lists: Mapping[str, list[Raw]]) -> Snapshot:
    documents = (
        json.encode({"kind": f"{kind.__name__}List", "items": lists[path]})
        for kind, path in LIST_PATHS.items()
        if path in lists
    )
    return Snapshot.from_json(*documents)

"""Finds what the services still hold of finished work, by walking all that they can reach."""

from collections import deque

from msgspec import Struct


def leftovers(world):
    """The paths to any id of a request or an eviction, or to the UID of a pod that has gone."""
    fold = world.judge.fold
    gone = {life.uid for cluster in world.clusters for life in cluster.lives.values() if life.gone}
    finished = {*fold.requests, *fold.evictions, *gone}
    paths, visited = {}, {}
    waiting = deque((process.service, process.name) for process in world.processes.values())
    while waiting:
        value, path = waiting.popleft()
        if isinstance(value, str):
            if value in finished:
                paths[path] = None
        elif id(value) not in visited:
            visited[id(value)] = value
            waiting += ((part, path + step) for step, part in _parts(value))
    return list(paths)[:5]


def _parts(value):
    if isinstance(value, dict):
        return [("[]", part) for item in value.items() for part in item]
    if isinstance(value, list | tuple | set | deque):
        return [("[]", part) for part in value]
    if not type(value).__module__.startswith("vacate."):
        return []
    names = value.__struct_fields__ if isinstance(value, Struct) else getattr(value, "__slots__", None)
    return [(f".{name}", getattr(value, name)) for name in names or vars(value)]

"""Groups of things by a key."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Index(Generic[K, V]):
    """Keeps no empty group, so its size follows what is in it."""

    def __init__(self) -> None:
        # Many groups never get a second member, and a pair is a third the size of a dict.
        self._groups: dict[K, dict[str, V] | tuple[str, V]] = {}

    def _members(self, group: K) -> dict[str, V]:
        members = self._groups.get(group, {})
        return members if isinstance(members, dict) else dict([members])

    def put(self, group: K, name: str, value: V) -> None:
        members = self._members(group)
        members[name] = value
        self._groups[group] = members if len(members) > 1 else (name, value)

    def remove(self, group: K, name: str) -> None:
        members = self._members(group)
        members.pop(name, None)
        if not members:
            self._groups.pop(group, None)

    def has(self, group: K, name: str) -> bool:
        return name in self._members(group)

    def groups(self) -> list[K]:
        return list(self._groups)

    def __getitem__(self, group: K) -> Collection[V]:
        return self._members(group).values()

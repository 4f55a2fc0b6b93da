"""Groups of things by a key."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Index(Generic[K, V]):
    """Keeps no empty group, so its size follows what is in it."""

    def __init__(self) -> None:
        self._groups: dict[K, dict[str, V]] = {}

    def put(self, group: K, name: str, value: V) -> None:
        self._groups.setdefault(group, {})[name] = value

    def remove(self, group: K, name: str) -> None:
        members = self._groups.get(group)
        if members is not None:
            members.pop(name, None)
            if not members:
                del self._groups[group]

    def has(self, group: K, name: str) -> bool:
        return name in self._groups.get(group, ())

    def groups(self) -> list[K]:
        return list(self._groups)

    def __getitem__(self, group: K) -> Collection[V]:
        members = self._groups.get(group)
        return members.values() if members else ()

"""Which Eviction object belongs to which eviction."""

import re
from itertools import count
from typing import NamedTuple

from vacate.domain.model import Eviction
from vacate.kube.mirror import Mirror
from vacate.kube.records import LifecycleRecord
from vacate.reconciler.index import Index

FLEET_ID = "vacate.dev/fleet-id"
_NUMBERED = re.compile(r"pod-([0-9]{1,9})-")


class _Name(NamedTuple):
    namespace: str
    pod: str
    name: str
    # The object that was last seen to be ours under it. It stays ours whatever is done to its labels.
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class ObjectNames:
    """A name outlasts its object, so that one that is deleted comes back under it."""

    def __init__(self, mirror: Mirror[LifecycleRecord], fleet_id: str) -> None:
        self._objects, self._fleet_id = mirror.items, fleet_id
        self._name_of: dict[str, _Name] = {}
        self._owner_of: dict[str, str] = {}
        # By pod: the names that are held and have no object, and the objects.
        self._reserved: Index[tuple[str, str], str] = Index()
        self._existing: Index[tuple[str, str], LifecycleRecord] = Index()
        mirror.listeners.append(self._on_object)

    def _on_object(self, old: LifecycleRecord | None, new: LifecycleRecord | None) -> None:
        if old:
            self._existing.remove((old.namespace, old.pod), old.name)
            if new is None and (owner := self._owner_of.get(old.key)):
                self._reserve(owner, self._name_of[owner])
        if new is None:
            return
        self._existing.put((new.namespace, new.pod), new.name, new)
        eviction_id = new.eviction_id if new.labels.get(FLEET_ID) == self._fleet_id else None
        if eviction_id and self._owner_of.get(new.key, eviction_id) == eviction_id:
            held = self._name_of.get(eviction_id)
            if held.key == new.key if held else not new.deleting:
                self._reserve(eviction_id, _Name(new.namespace, new.pod, new.name, new.uid))

    def owner_of(self, found: LifecycleRecord) -> str | None:
        return self._owner_of.get(found.key)

    def object_of(self, eviction_id: str) -> LifecycleRecord | None:
        held = self._name_of.get(eviction_id)
        found = self._objects.get(held.key) if held else None
        return found if found and held and found.uid == held.uid else None

    def name_for(self, eviction: Eviction) -> str:
        """The name that it has, or else the next for its pod's name."""
        pod, held = eviction.pod, self._name_of.get(eviction.id)
        found = self._objects.get(held.key) if held else None
        if held and (found is None or (found.uid, found.pod_uid) == (held.uid, pod.uid)):
            return held.name
        self.release(eviction.id)
        existing = self._existing[pod.namespace, pod.name]
        for found in existing:
            # Its labels were taken off while we were away, or it was made again from a manifest.
            if found.pod_uid == pod.uid and not (found.deleting or self.owner_of(found)):
                if found.labels.get(FLEET_ID, self._fleet_id) == self._fleet_id:
                    return self._reserve(eviction.id, _Name(pod.namespace, pod.name, found.name, found.uid))
        taken = (*self._reserved[pod.namespace, pod.name], *(found.name for found in existing))
        highest = max((int(match[1]) for match in map(_NUMBERED.match, taken) if match), default=0)
        names = (f"pod-{number}-{pod.name}"[:253].rstrip("-.") for number in count(highest + 1))
        # Long pod names that differ only past the cut share their numbers.
        candidates = (_Name(pod.namespace, pod.name, name) for name in names)
        free = next(n for n in candidates if n.key not in self._owner_of and n.key not in self._objects)
        return self._reserve(eviction.id, free)

    def _reserve(self, eviction_id: str, name: _Name) -> str:
        self.release(eviction_id)
        self._name_of[eviction_id], self._owner_of[name.key] = name, eviction_id
        if not self._existing.has((name.namespace, name.pod), name.name):
            self._reserved.put((name.namespace, name.pod), name.name, name.name)
        return name.name

    def release(self, eviction_id: str) -> None:
        if held := self._name_of.pop(eviction_id, None):
            del self._owner_of[held.key]
            self._reserved.remove((held.namespace, held.pod), held.name)

"""One copy of what thousands of pods have in common. Decoded JSON would hold it once for each.

What these return must not be changed. Unlike `sys.intern` on Python 3.12, they keep nothing for good.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

T = TypeVar("T", bound=Hashable)


def _bounded(function: Callable[[T], T]) -> Callable[[T], T]:
    return lru_cache(maxsize=16_384, typed=True)(function)


@_bounded
def shared(value: T) -> T:
    return value


def share(struct: Struct, *fields: str) -> None:
    for field in fields:
        force_setattr(struct, field, shared(getattr(struct, field)))


def shared_labels(labels: dict[str, str]) -> dict[str, str]:
    return _labels(*labels, *labels.values())


@lru_cache(maxsize=2048)
def _labels(*keys_then_values: str) -> dict[str, str]:
    texts, half = list(map(shared, keys_then_values)), len(keys_then_values) // 2
    return dict(zip(texts[:half], texts[half:], strict=True))

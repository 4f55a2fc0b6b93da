"""Opens record batches so that none can stop a reader.

aiokafka decompresses a batch whatever its size, and fails on a whole batch if one header's name is not UTF-8.
It has no hook for either, so this takes the place of its parser, for our readers alone.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import cramjam
from aiokafka.codec import snappy_decode
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy, _DefaultRecordPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

from vacate.messages.records import Unopened

MAX_BATCH_BYTES = 32 * 1024 * 1024
# By the numbers that Kafka gives them.
_CODECS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}
_SNAPPY = 2

_guarded = ContextVar("guarded", default=False)


class _AnyText(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _AnyText(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        self._buffer: bytearray = _AnyText(self._buffer)


class _Batch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __init__(self, raw: memoryview, fetch: "_Fetch") -> None:
        super().__init__(raw)
        self._raw, self._fetch = raw, fetch

    def __iter__(self) -> Iterator[Any]:
        if not self._fetch.admits(self.compression_type, self._raw[self.HEADER_STRUCT.size :]):
            value = Unopened(self._raw)
            value.first_offset, value.limit = self.base_offset, MAX_BATCH_BYTES
            yield _DefaultRecordPy(self.next_offset - 1, self.max_timestamp, 0, None, value, [])
            return
        try:
            yield from DefaultRecordBatch(self._raw)
        except UnicodeDecodeError:
            # The fetcher skips the records that it has had.
            yield from _LenientBatch(self._raw)


class _Fetch(_MemoryRecordsPy):  # type: ignore[misc]
    """Many batches within the limit add up, so those past it are left for the next fetch."""

    def __init__(self, fetched: bytes) -> None:
        super().__init__(fetched)
        self._unpacked = 0

    @cached_property
    def _room(self) -> mmap.mmap:
        # Only the pages that are written take memory.
        return mmap.mmap(-1, MAX_BATCH_BYTES + 1)

    def admits(self, codec: int, packed: memoryview) -> bool:
        """Whether a batch is within the limit once decompressed."""
        if codec in _CODECS:
            try:
                size: int = _CODECS[codec].decompress_into(packed, self._room)
            except cramjam.DecompressionError:
                # It ran out of room: the broker has decompressed these bytes, and their checksum holds.
                size = len(self._room)
        else:
            # Snappy's format cannot expand more than 22 times.
            size = len(snappy_decode(packed) if codec == _SNAPPY else packed)
        self._unpacked += size
        return size <= MAX_BATCH_BYTES

    def has_next(self) -> bool:
        return self._unpacked <= MAX_BATCH_BYTES and bool(super().has_next())

    def next_batch(self) -> Any:
        raw, batch = self._next_slice, super().next_batch()
        # The formats from before Kafka 0.11 are left to aiokafka.
        return _Batch(raw, self) if isinstance(batch, DefaultRecordBatch) else batch


@contextmanager
def guarded_batches() -> Iterator[None]:
    """For the consumers that are started inside, whose tasks inherit the context."""
    fetcher.MemoryRecords = lambda fetched: (_Fetch if _guarded.get() else MemoryRecords)(fetched)
    token = _guarded.set(True)
    try:
        yield
    finally:
        _guarded.reset(token)

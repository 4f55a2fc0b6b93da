"""Reads policy and snapshot files."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vacate.config.documents import parse_documents, read_documents
from vacate.descheduler.policy import Policy
from vacate.descheduler.v1alpha1 import read_v1alpha1
from vacate.descheduler.v1alpha2 import read_v1alpha2
from vacate.errors import VacateError
from vacate.placement.snapshot import Snapshot

MAX_SNAPSHOT_BYTES = 1 << 31
_READERS = {"descheduler/v1alpha2": read_v1alpha2, "descheduler/v1alpha1": read_v1alpha1}
_KIND = "DeschedulerPolicy"


def load_policy(path: Path) -> Policy:
    return _read(read_documents(path), str(path))


def parse_policy(content: str | bytes, where: str = "policy") -> Policy:
    return _read(parse_documents(content.encode() if isinstance(content, str) else content, where), where)


def _read(documents: list[Any], where: str) -> Policy:
    """Read the one DeschedulerPolicy among some manifests, bare or in a ConfigMap."""
    try:
        policies = list(_policies_in(documents))
        if len(policies) != 1:
            raise VacateError(
                f"expected one kind: {_KIND}, bare or in a ConfigMap, and found {len(policies)}"
            )
        version = policies[0].get("apiVersion")
        if not isinstance(version, str) or version not in _READERS:
            raise VacateError(f"apiVersion: must be {' or '.join(_READERS)}")
        return _READERS[version](policies[0])
    except VacateError as error:
        raise VacateError(f"{where}: {error}") from error


def _policies_in(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        match document:
            case {"kind": "DeschedulerPolicy"}:
                yield document
            case {"kind": "ConfigMap", "data": dict(data)}:
                for key, text in data.items():
                    if isinstance(text, str) and _KIND in text:
                        yield from _policies_in(parse_documents(text.encode(), f"data[{key!r}]"))


def load_snapshot(path: Path) -> Snapshot:
    """Read a v1 List as `kubectl get -o json` prints it, plain or gzipped."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            content = bytearray()
            while chunk := source.read(1 << 20):
                content += chunk
                if len(content) > MAX_SNAPSHOT_BYTES:
                    raise VacateError("a snapshot may be at most 2 GiB, unpacked")
        encoding = json.detect_encoding(content)
        snapshot = Snapshot.from_json(content if encoding == "utf-8" else content.decode(encoding).encode())
    except (OSError, EOFError, zlib.error, UnicodeError, VacateError) as error:
        raise VacateError(
            f"cannot read snapshot {path}: {getattr(error, 'strerror', None) or error}"
        ) from error
    if not snapshot.nodes:
        raise VacateError(
            f"snapshot {path} holds no nodes: make it with `kubectl get nodes,pods,... -A -o json`"
        )
    return snapshot

"""Reads policy and snapshot files."""

import gzip
import json
import zlib
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import yaml

from vacate.descheduler.policy import Policy
from vacate.descheduler.v1alpha1 import read_v1alpha1
from vacate.descheduler.v1alpha2 import read_v1alpha2
from vacate.errors import VacateError
from vacate.placement.snapshot import Snapshot

MAX_POLICY_BYTES = 1 << 20  # what a ConfigMap can hold
MAX_SNAPSHOT_BYTES = 1 << 31
_READERS = {"descheduler/v1alpha2": read_v1alpha2, "descheduler/v1alpha1": read_v1alpha1}
_KIND = "DeschedulerPolicy"


def load_policy(path: Path) -> Policy:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_POLICY_BYTES + 1)
        return parse_policy(content)
    except OSError as error:
        raise VacateError(f"cannot read policy {path}: {error.strerror}") from error
    except VacateError as error:
        raise VacateError(f"{path}: {error}") from error


def parse_policy(content: str | bytes) -> Policy:
    """Read the one DeschedulerPolicy in some YAML or JSON: bare, or in a ConfigMap among other manifests."""
    if len(content) > MAX_POLICY_BYTES:
        raise VacateError("a policy file may be at most 1 MiB")
    policies = list(_policies_in(content))
    if len(policies) != 1:
        raise VacateError(
            f"expected one document with kind: {_KIND}, bare or in a ConfigMap, found {len(policies)}"
        )
    version = policies[0].get("apiVersion")
    if not isinstance(version, str) or version not in _READERS:
        raise VacateError(f"apiVersion: must be {' or '.join(_READERS)}")
    return _READERS[version](policies[0])


def _policies_in(content: str | bytes, where: str = "") -> Iterator[dict[str, Any]]:
    try:
        documents = [document for document in yaml.load_all(content, _Loader) if isinstance(document, dict)]
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise VacateError(f"{where}invalid YAML{line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise VacateError(f"{where}invalid YAML: {str(error).splitlines()[0]}") from error
    for document in documents:
        if document.get("kind") == _KIND:
            yield document
        elif document.get("kind") == "ConfigMap" and isinstance(data := document.get("data"), dict):
            for key, text in data.items():
                if isinstance(text, str) and _KIND in text:
                    yield from _policies_in(text, f"data[{key!r}]: ")


class _Loader(yaml.SafeLoader):
    def scan_to_next_token(self) -> None:
        # YAML allows tabs wherever they are not indentation, as in JSON. PyYAML alone does not.
        super().scan_to_next_token()  # type: ignore[no-untyped-call]
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()  # type: ignore[no-untyped-call]

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # PyYAML keeps the last of two equal keys, which could silently drop a protection.
        node = super().compose_mapping_node(anchor)
        seen: set[Hashable] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"key {key.value!r} is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node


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

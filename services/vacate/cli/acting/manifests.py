"""Reads EvictionRequest manifests as intents."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from vacate.cli.acting.desk import key_of
from vacate.client.requester import check_intent
from vacate.config.documents import MAX_FILE_BYTES, parse_documents, read_documents
from vacate.domain.model import RequestKey
from vacate.errors import VacateError
from vacate.messages.fields import Model, Namespace, ObjectName, Participant, Uid, explain
from vacate.messages.intents import IntentData

_SUFFIXES = (".yaml", ".yml", ".json")


class _Metadata(Model, extra="ignore"):
    name: ObjectName
    namespace: Namespace | None = None


class _Pod(Model):
    name: ObjectName
    uid: Uid


class _Target(Model):
    pod: _Pod


class _Spec(Model):
    target: _Target
    requester: Participant
    intent: Literal["Eviction", "Withdrawn"]


class _Manifest(Model):
    api_version: Literal["vacate.dev/v1alpha1", "lifecycle.k8s.io/v1alpha1"]
    kind: Literal["EvictionRequest"]
    metadata: _Metadata
    spec: _Spec
    status: Any = None


def _files(paths: Sequence[Path]) -> Iterator[tuple[str, list[Any]]]:
    for path in paths:
        if str(path) == "-":
            yield (
                "standard input",
                parse_documents(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "standard input"),
            )
            continue
        try:
            inside = sorted(path.iterdir()) if path.is_dir() else None
        except OSError as error:
            raise VacateError(f"cannot read {path}: {error.strerror}") from None
        for file in [path] if inside is None else inside:
            # Editors and archivers leave hidden copies beside a file.
            if inside is None or (file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")):
                yield str(file), read_documents(file)


def _objects(where: str, document: Any) -> Iterator[tuple[str, Any]]:
    kind = document.get("kind") if isinstance(document, dict) else None
    if kind not in ("List", "EvictionRequestList"):
        yield where, document
        return
    items = document.get("items", "missing") or []
    if not isinstance(items, list):
        raise VacateError(f"{where}: items: must be a list")
    # The items of a typed list need not say what they are.
    implied = {} if kind == "List" else {"apiVersion": document.get("apiVersion"), "kind": "EvictionRequest"}
    for number, item in enumerate(items):
        yield f"{where}, items[{number}]", implied | item if isinstance(item, dict) else item


def _intent(document: Any, cluster: str, namespace: str | None) -> IntentData:
    if (
        isinstance(document, dict)
        and isinstance(kind := document.get("kind"), str)
        and kind != "EvictionRequest"
    ):
        raise VacateError(f"kind: must be EvictionRequest, not {kind[:100]}")
    try:
        manifest = _Manifest.model_validate(document)
    except ValidationError as error:
        raise VacateError(explain(error)) from None
    metadata, spec = manifest.metadata, manifest.spec
    if metadata.namespace and namespace not in (None, metadata.namespace):
        raise VacateError(f"metadata.namespace: {metadata.namespace} is not the --namespace given")
    namespace = metadata.namespace or namespace or "default"
    data: dict[str, Any] = {
        "cluster": cluster,
        "requester": spec.requester,
        "name": f"{namespace}/{metadata.name}",
        "intent": spec.intent,
        "target": {"pod": {"namespace": namespace, **spec.target.pod.model_dump()}},
    }
    return check_intent(data)


def read_intents(paths: Sequence[Path], cluster: str, namespace: str | None) -> list[IntentData]:
    found: dict[RequestKey, tuple[str, IntentData]] = {}
    for file, documents in _files(paths):
        for number, document in enumerate(documents, 1):
            for where, manifest in _objects(f"{file}, document {number}", document):
                try:
                    intent = _intent(manifest, cluster, namespace)
                except VacateError as error:
                    raise VacateError(f"{where}: {error}") from None
                first_where, first = found.setdefault(key_of(intent), (where, intent))
                if first != intent:
                    raise VacateError(
                        f"{where}: metadata.name: {intent.name} is also in {first_where}, and differs"
                    )
    if not found:
        raise VacateError(f"no EvictionRequest in {', '.join(map(str, paths))}")
    return [intent for _, intent in found.values()]

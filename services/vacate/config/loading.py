"""From the file and the environment to checked settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from vacate.config.documents import parse_documents, read_bytes
from vacate.config.settings import Kafka, Settings
from vacate.errors import VacateError
from vacate.messages.fields import Model, explain

_PREFIX = "VACATE_"
_Checked = TypeVar("_Checked", bound=Model)


def find(path: Path | str | None, environment: Mapping[str, str] = os.environ) -> Path | None:
    """`path`, or else the file named by VACATE_CONFIG."""
    path = path or environment.get("VACATE_CONFIG")
    return Path(path) if path else None


def load(
    path: Path | str | None = None, environment: Mapping[str, str] = os.environ, content: bytes | None = None
) -> Settings:
    """Relative paths start from the file's folder. `content` is the file's, if it has been read already."""
    path = find(path, environment)
    return _checked(Settings, _gather(path, environment, content), path)


class _KafkaAlone(Model):
    kafka: Kafka


def load_for_client(source: Path | str | Mapping[str, Any] | None) -> Settings | Kafka:
    """A client needs only the `kafka` section. A mapping has the file's keys, and is taken as it is."""
    path = Path("config") if isinstance(source, Mapping) else find(source)
    values = source if isinstance(source, Mapping) else _gather(path, os.environ, None)
    if values.keys() == {"kafka"}:
        return _checked(_KafkaAlone, values, path).kafka
    return _checked(Settings, values, path)


def _checked(model: type[_Checked], values: Mapping[str, Any], path: Path | None) -> _Checked:
    try:
        return model.model_validate(values, context=(path or Path("x")).absolute().parent)
    except ValidationError as error:
        raise VacateError(f"{path or 'environment'}: {explain(error)}") from None


def _gather(path: Path | None, environment: Mapping[str, str], content: bytes | None) -> dict[str, Any]:
    documents = parse_documents(read_bytes(path) if content is None else content, str(path)) if path else []
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise VacateError(f"{path}: must be one YAML document that maps keys to values")
    # A section whose entries are all commented out is no section.
    values = {key: value for document in documents for key, value in document.items() if value is not None}
    # A whole comes before its parts, and item 2 of a list before item 10.
    for name in sorted(environment, key=lambda name: [part.zfill(9) for part in name.split("__")]):
        keys = name.removeprefix(_PREFIX).lower().split("__")
        # Kubernetes sets variables such as VACATE_PORT for a Service of that name.
        if name.startswith(_PREFIX) and keys[0] in Settings.model_fields:
            _assign(values, keys, _value(name, environment[name]), name)
    if not values and not path:
        raise VacateError("no configuration: pass --config FILE or set VACATE_CONFIG")
    return values


def _value(variable: str, text: str) -> Any:
    if variable.upper().endswith(("PASSWORD", "TOKEN")):
        # A secret may look like anything, and a Secret made from a file ends with its newline.
        return text.rstrip("\r\n")
    text = text.strip()
    # Both ends count, since an IPv6 address also starts with a bracket.
    return parse_documents(os.fsencode(text), variable)[0] if text[:1] + text[-1:] in ("[]", "{}") else text


def _assign(values: Any, keys: list[str], value: Any, variable: str) -> None:
    first, *rest = keys
    key: Any = to_camel(first)
    if isinstance(values, list) and first.isdecimal() and int(first) <= len(values):
        key = int(first)
        values += [None] * (key == len(values))
    elif not isinstance(values, dict):
        raise VacateError(f"{variable}: the configuration has no {first!r} there")
    if not rest:
        values[key] = value
        return
    if (values.get(key) if isinstance(values, dict) else values[key]) is None:
        values[key] = [] if rest[0].isdecimal() else {}
    _assign(values[key], rest, value, variable)

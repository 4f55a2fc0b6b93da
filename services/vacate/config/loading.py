"""From the file and the environment to checked settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from vacate.config.documents import parse_documents, read_documents
from vacate.config.settings import Settings
from vacate.errors import VacateError
from vacate.messages.fields import explain

_PREFIX = "VACATE_"


def load(path: Path | str | None = None, environment: Mapping[str, str] = os.environ) -> Settings:
    """Read `path`, or else the file named by VACATE_CONFIG. Relative paths in it start from its folder."""
    path = path or environment.get("VACATE_CONFIG")
    documents = read_documents(Path(path)) if path else []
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
    try:
        return Settings.model_validate(values, context=Path(path or "x").absolute().parent)
    except ValidationError as error:
        raise VacateError(f"{path or 'environment'}: {explain(error)}") from None


def _value(variable: str, text: str) -> Any:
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

"""Checked field types that the messages and the configuration share."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from vacate.placement.selectors import Selector, check_label_key

MAX_SELECTOR_LENGTH = 4096

_NO_NUL = r"^[^\x00]*$"
_NO_CONTROLS = r"^[^\x00-\x1f\x7f]*$"
_DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
_DNS_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_CLUSTER = r"^[A-Za-z0-9][-A-Za-z0-9_.]*$"
_PATTERN_MEANINGS = {
    _NO_NUL: "must not contain NUL",
    _NO_CONTROLS: "must not contain control characters",
    _DNS_LABEL: "must be lowercase letters, digits and '-'",
    _DNS_NAME: "must be lowercase letters, digits, '-' and '.'",
    _UUID: "must be a lowercase UUID",
    _CLUSTER: "must be letters, digits, '-', '_' and '.'",
}
_ERROR_MEANINGS = {
    "extra_forbidden": "unknown key",
    "missing": "required",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "list_type": "must be a list",
    "tuple_type": "must be a list",
    "timezone_aware": "needs a time zone, such as Z",
}


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)


@lru_cache(maxsize=4096)
def check_participant(name: str) -> str:
    domain, slash, _ = name.partition("/")
    if not slash:
        raise ValueError(f"{name!r} needs a domain prefix, as in acme.io/maintenance")
    check_label_key(name)
    if f".{domain}".endswith((".k8s.io", ".kubernetes.io")):
        raise ValueError("the k8s.io and kubernetes.io domains are reserved")
    return name


def _not_a_number(value: Any) -> Any:
    if not isinstance(value, datetime) and not (isinstance(value, str) and ":" in value):
        raise ValueError("must be an RFC 3339 time, such as 2027-01-02T09:00:00Z")
    return value


def _plausible(value: datetime) -> datetime:
    if not 1970 <= value.year < 2200:
        raise ValueError("must be between the years 1970 and 2200")
    return value.astimezone(UTC)


def _selector_text(value: Any) -> str:
    too_long = ValueError(f"over the limit of {MAX_SELECTOR_LENGTH:,} characters")
    if isinstance(value, str) and len(value) > MAX_SELECTOR_LENGTH:
        raise too_long
    selector = Selector.parse(value) if isinstance(value, str) else Selector.from_json(value)
    if len(str(selector)) > MAX_SELECTOR_LENGTH:
        raise too_long
    if selector.is_empty:
        raise ValueError("an empty selector would match everything; leave it out, or say `all: true`")
    return str(selector)


_SELECTOR_SCHEMA = {
    "description": "kubectl's -l syntax, or a Kubernetes LabelSelector. It must not be empty.",
    "oneOf": [
        {"type": "string", "pattern": r"\S", "maxLength": MAX_SELECTOR_LENGTH},
        {
            "type": "object",
            "minProperties": 1,
            "additionalProperties": False,
            "properties": {
                "matchLabels": {"type": "object", "additionalProperties": {"type": "string"}},
                "matchExpressions": {"type": "array", "items": {"type": "object"}},
            },
        },
    ],
}

Text = Annotated[str, Field(max_length=4000, pattern=_NO_NUL)]
Token = Annotated[str, Field(min_length=1, max_length=1024, pattern=_NO_CONTROLS)]
RequestName = Annotated[str, Field(min_length=1, max_length=317, pattern=_NO_CONTROLS)]
ClusterName = Annotated[str, Field(max_length=63, pattern=_CLUSTER)]
Namespace = Annotated[str, Field(max_length=63, pattern=_DNS_LABEL)]
ObjectName = Annotated[str, Field(max_length=253, pattern=_DNS_NAME)]
Uid = Annotated[str, Field(pattern=_UUID)]
Participant = Annotated[
    str,
    Field(max_length=317, json_schema_extra={"pattern": "^[^/]+/[^/]+$"}),
    AfterValidator(check_participant),
]
Time = Annotated[AwareDatetime, BeforeValidator(_not_a_number), AfterValidator(_plausible)]
SelectorText = Annotated[str, BeforeValidator(_selector_text), WithJsonSchema(_SELECTOR_SCHEMA)]


def _step(part: str | int) -> str:
    return f"[{part}]" if isinstance(part, int) else f".{part if part.isprintable() else repr(part)}"


def explain(error: ValidationError, *root: str) -> str:
    """One line that names each field and its fault. It repeats no value, since one may be a secret."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:5]:
        path = "".join(map(_step, (*root, *fault["loc"])))
        cause = _PATTERN_MEANINGS.get(fault.get("ctx", {}).get("pattern", "")) or _ERROR_MEANINGS.get(
            fault["type"]
        )
        cause = cause or fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        faults.append(f"{path[1:200]}: {cause[:300]}" if path else cause[:300])
    return "; ".join(faults)

"""Errors in a policy, each with the path of its key and its cause."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from vacate.descheduler.schema import Section
from vacate.errors import VacateError

_S = TypeVar("_S", bound=Section)
_MOST_ERRORS_SHOWN = 5
_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_type": "must be text",
}


def suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, sorted(set(known)), n=1, cutoff=0.75)
    return f"; did you mean {close[0]}?" if close else ""


def validate(
    model: type[_S],
    data: Any,
    path: str,
    homes: Mapping[str, str],
    written_as: Mapping[str, str] | None = None,
) -> _S:
    """Read `data`, found at `path`, or raise VacateError.

    `homes` says where each known key belongs. `written_as` has the paths in the file of keys that were moved.
    """
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        # A misspelt key explains the "missing" error that it causes, so it comes first.
        errors = sorted(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        lines = [
            f"{_path(path, error, written_as or {})}: {_cause(error, model, homes)}"
            for error in errors[:_MOST_ERRORS_SHOWN]
        ]
        raise VacateError("; ".join(lines)) from failure


def _path(prefix: str, error: ErrorDetails, written_as: Mapping[str, str]) -> str:
    steps = list(error["loc"])
    if steps and steps[0] in written_as:
        prefix = written_as[str(steps.pop(0))]
    return (prefix + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)).lstrip(
        "."
    )


def _cause(error: ErrorDetails, model: type[Section], homes: Mapping[str, str]) -> str:
    if error["type"] != "extra_forbidden":
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
        return _PLAIN_WORDS.get(error["type"], message)
    key = str(error["loc"][-1])
    if key in homes:
        return f"unknown key here; it belongs {homes[key]}"
    return "unknown key" + suggestion(key, _keys_within(model))


def _keys_within(annotation: Any) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        nested = (key for field in annotation.model_fields.values() for key in _keys_within(field.annotation))
        return [*annotation.accepted_keys(), *nested]
    return [key for argument in get_args(annotation) for key in _keys_within(argument)]

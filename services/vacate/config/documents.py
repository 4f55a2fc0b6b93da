"""Reads YAML and JSON files."""

import json
import re
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from vacate.errors import VacateError

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class _Loader(yaml.CSafeLoader):
    """Leaves scalars as text for the schema to convert: YAML would make 22:00 a number, and `no` false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors = {  # noqa: RUF012
        tag: constructor
        for tag, constructor in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.endswith((":null", ":str", ":seq", ":map"))
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _check_depth(content: bytes) -> None:
    """libyaml's loader recurses in C, where running out of stack kills the process."""
    depth = 0
    for event in yaml.parse(content, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise RecursionError


def _as_yaml(content: bytes) -> bytes:
    """JSON is YAML but for its strings, which escape an emoji in halves and may hold YAML's line breaks."""
    with suppress(ValueError):
        json.loads(content)
        return _JSON_STRING.sub(_requoted, content.decode(json.detect_encoding(content))).encode()
    return content


def _requoted(string: re.Match[str]) -> str:
    text: str = json.loads(string[0])
    return '"' + text.encode("unicode_escape").decode().replace('"', r"\"") + '"'


def parse_documents(content: bytes, where: str) -> list[Any]:
    if len(content) > MAX_FILE_BYTES:
        raise VacateError(f"{where}: over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        content = _as_yaml(content)
        _check_depth(content)
        return [document for document in yaml.load_all(content, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # What YAML takes for a tag may be a password that starts with `!`.
        problem = re.sub(
            r"(?s)(for the tag) .*",
            r"\1; put quotes around a value that starts with !",
            error.problem or "",
        )
        raise VacateError(f"{where}{line}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise VacateError(
            f"{where}: not UTF-8 or UTF-16 text: {error.reason} at byte {error.position}"
        ) from None
    except RecursionError:
        raise VacateError(f"{where}: nested too deeply") from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise VacateError(f"cannot read {path}: {error.strerror}") from None


def read_documents(path: Path) -> list[Any]:
    return parse_documents(read_bytes(path), str(path))

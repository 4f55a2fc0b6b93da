"""Label selectors, from kubectl's `-l` text or from a LabelSelector in JSON."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NAME_RULE = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")

_WORD = r"[^\s,()=!<>]"
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")
_EXISTENCE = re.compile(rf"(!?)\s*({_WORD}+)")
_COMPARISON = re.compile(rf"({_WORD}+)\s*(==|=|!=|<|>)\s*({_WORD}*)")
_MEMBERSHIP = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()]*)\)")
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", "in": "In", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def check_label_key(text: str) -> None:
    """Raise ValueError unless the text is a valid label key: a name with an optional domain prefix."""
    prefix, slash, name = text.rpartition("/")
    if slash and (len(prefix) > 253 or not _DOMAIN.fullmatch(prefix)):
        raise ValueError(f"invalid label key {text!r}: the part before '/' must be a lowercase DNS name")
    if not _NAME.fullmatch(name):
        raise ValueError(f"invalid label key {text!r}: the name must be {_NAME_RULE}")


def check_label_value(text: str) -> None:
    """Raise ValueError unless the text is a valid label value, which may be empty."""
    if text and not _NAME.fullmatch(text):
        raise ValueError(f"invalid label value {text!r}: it must be {_NAME_RULE}")


@dataclass(frozen=True, order=True, slots=True)
class Requirement:
    """One condition on one label. The operator is In, NotIn, Exists, DoesNotExist, Gt or Lt."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False

    def __str__(self) -> str:
        match self.operator, self.values:
            case "Exists", _:
                return self.key
            case "DoesNotExist", _:
                return f"!{self.key}"
            case operator, (value,):
                sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator]
                return f"{self.key}{sign}{value}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


@dataclass(frozen=True, slots=True)
class Selector:
    """Requirements that must all hold. With none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, requirements: Iterable[Requirement]) -> Self:
        return cls(tuple(sorted(set(requirements))))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read kubectl's syntax, such as `app=cart,tier in (web,api),!canary`."""
        if not text.strip():
            return cls()
        return cls.of(_parse_requirement(part.strip()) for part in _COMMA_OUTSIDE_PARENTHESES.split(text))

    @classmethod
    def from_json(cls, label_selector: Mapping[str, Any]) -> Self:
        """Read `matchLabels` and `matchExpressions`."""
        # A misspelt key would otherwise leave a selector that matches everything.
        _refuse_unknown_keys(label_selector, "a label selector", ("matchLabels", "matchExpressions"))
        labels = label_selector.get("matchLabels") or {}
        expressions = label_selector.get("matchExpressions") or []
        if not isinstance(labels, Mapping) or not isinstance(expressions, list | tuple):
            raise ValueError("matchLabels must be a mapping and matchExpressions a list")
        requirements = [_checked(key, "In", [value]) for key, value in labels.items()]
        return cls.of([*requirements, *map(_read_expression, expressions)])

    @property
    def is_empty(self) -> bool:
        return not self.requirements

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def _parse_requirement(text: str) -> Requirement:
    if found := _EXISTENCE.fullmatch(text):
        return _checked(found[2], "DoesNotExist" if found[1] else "Exists", [])
    if found := _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        return _checked(found[1], _OPERATORS[found[2]], [value.strip() for value in found[3].split(",")])
    raise ValueError(
        f"invalid selector term {text!r}: expected key, !key, key=value, key!=value, "
        "key in (a,b) or key notin (a,b)"
    )


def _read_expression(expression: Any) -> Requirement:
    _refuse_unknown_keys(expression, "a match expression", ("key", "operator", "values"))
    key, operator, values = expression.get("key"), expression.get("operator"), expression.get("values") or []
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        raise ValueError(f"invalid operator {operator!r}: expected In, NotIn, Exists or DoesNotExist")
    if not isinstance(values, list | tuple):
        raise ValueError(f"the values for {key!r} must be a list")
    if bool(values) != (operator in ("In", "NotIn")):
        raise ValueError(f"operator {operator} for {key!r} {'takes no' if values else 'needs'} values")
    return _checked(key, operator, list(values))


def _refuse_unknown_keys(value: Any, what: str, known: tuple[str, ...]) -> None:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a mapping, not {value!r}")
    for key in value:
        if key not in known:
            raise ValueError(f"unknown key {key!r} in {what}: expected {', '.join(known)}")


def _checked(key: Any, operator: str, values: list[Any]) -> Requirement:
    for item in (key, *values):
        if not isinstance(item, str):
            raise ValueError(f"label keys and values must be strings, not {item!r}")
    check_label_key(key)
    for value in values:
        check_label_value(value)
        if operator in ("Gt", "Lt") and not _INTEGER.fullmatch(value):
            raise ValueError(f"{key!r} can only be compared with a whole number, not {value!r}")
    return Requirement(key, operator, tuple(sorted(set(values))))

"""The building blocks of a policy's schema."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from vacate.placement.durations import parse_duration
from vacate.placement.selectors import Selector


class Section(BaseModel):
    """A mapping in a policy. Keys are camelCase, unknown keys are errors, and null means unset."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def accepted_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


class _Expression(Section):
    key: str
    operator: str
    values: list[str] = Field(default_factory=list)


class _LabelSelector(Section):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[_Expression] = Field(default_factory=list)


def _label_selector(value: Any) -> Selector:
    return Selector.from_json(_LabelSelector.model_validate(value).model_dump(by_alias=True))


def _text(value: Any, example: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, such as {example}")
    return value


Count = Annotated[int, Field(ge=0)]
Names = Annotated[list[str], Field(default_factory=list)]
Duration = Annotated[float, PlainValidator(lambda value: parse_duration(_text(value, "1h30m")))]
LabelSelector = Annotated[Selector, PlainValidator(_label_selector)]
SelectorText = Annotated[Selector, PlainValidator(lambda value: Selector.parse(_text(value, "disk=ssd")))]


class IncludeExclude(Section):
    include: Names
    exclude: Names

    @model_validator(mode="after")
    def _one_of_the_two(self) -> Self:
        if self.include and self.exclude:
            raise ValueError("set include or exclude, not both")
        return self

    def admits(self, *names: str) -> bool:
        if self.include:
            return any(name in self.include for name in names)
        return not any(name in self.exclude for name in names)

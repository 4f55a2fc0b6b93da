"""From what a user asks for to SQL conditions, and from a page to the next. The table's alias is `t`."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import DecodeError, json

from vacate.errors import VacateError
from vacate.store.database import Session

Filters = Mapping[str, str]

DEFAULT_LIMIT, MAX_LIMIT = 50, 1000
_MAX_VALUE = 1000


class Where(NamedTuple):
    sql: str = "true"
    parameters: tuple[Any, ...] = ()

    def also(self, condition: str, *values: Any) -> "Where":
        """The condition names its values {0}, {1} and so on."""
        marks = (f"${len(self.parameters) + number}" for number in range(1, len(values) + 1))
        return Where(f"{self.sql} AND ({condition.format(*marks)})", self.parameters + values)


class Section(NamedTuple):
    """A part of a listing that one index gives in order. `key` maps each column to its type."""

    condition: str
    key: dict[str, str]
    descending: bool = True


def checked(what: str, value: str) -> str:
    if len(value) > _MAX_VALUE or not value.isprintable():
        raise VacateError(f"{what}: must be at most {_MAX_VALUE:,} printable characters")
    return value


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_LIMIT:
        raise VacateError(f"limit: must be from 1 to {MAX_LIMIT:,}")


def one_of(what: str, value: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if choice.lower() == value.lower():
            return choice
    raise VacateError(f"{what}: {value!r} is not one of {', '.join(choices)}")


def write_cursor(section: int, key: Sequence[str]) -> str:
    return urlsafe_b64encode(json.encode((section, key))).decode().rstrip("=")


def read_cursor(cursor: str, key_lengths: Sequence[int]) -> tuple[int, list[str]]:
    try:
        section, key = json.decode(urlsafe_b64decode(cursor + "=="), type=tuple[int, list[str]])
        if 0 <= section < len(key_lengths) and len(key) == key_lengths[section]:
            return section, [checked("after", part) for part in key]
    except (ValueError, DecodeError):
        pass
    raise VacateError("after: not a cursor that this listing gave")


async def fetch_page(
    session: Session,
    select: str,
    source: str,
    where: Where,
    sections: Sequence[Section],
    after: str | None,
    limit: int,
) -> tuple[list[Any], str | None]:
    """Rows only move to a later section, so paging may repeat one that finishes meanwhile but misses none."""
    check_limit(limit)
    first, last_key = read_cursor(after, [len(section.key) for section in sections]) if after else (0, [])
    found: list[tuple[int, Any]] = []
    for number, (condition, key, descending) in enumerate(sections):
        if number < first or len(found) > limit:
            continue
        narrowed = where.also(condition)
        if number == first and last_key:
            # An open row's first column is null, and only there to make the order that of the index.
            compared = [(at, *column) for at, column in enumerate(key.items()) if column[1]]
            columns = ", ".join(name for _, name, _ in compared)
            marks = ", ".join(f"{{{mark}}}::text::{kind}" for mark, (*_, kind) in enumerate(compared))
            narrowed = narrowed.also(
                f"({columns}) {'<' if descending else '>'} ({marks})", *(last_key[at] for at, *_ in compared)
            )
        order = ", ".join(f"{name} {'DESC' if descending else 'ASC'}" for name in key)
        cursor = ", ".join(f"coalesce({name}::text, '')" for name in key)
        # The inner query keeps the work of the select list to the rows of the page.
        rows = await session.rows(
            f"""SELECT {select}, ARRAY[{cursor}] AS cursor
                FROM (SELECT t.* FROM {source} t WHERE {narrowed.sql}
                      ORDER BY {order} LIMIT {limit + 1 - len(found)}) t
                ORDER BY {order}""",
            *narrowed.parameters,
        )
        found += [(number, row) for row in rows]
    more = write_cursor(found[limit - 1][0], found[limit - 1][1].cursor) if len(found) > limit else None
    return [row for _, row in found[:limit]], more

"""Kubernetes quantities, such as `250m` and `1.5Gi`, as the whole numbers that the scheduler compares."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

_FACTORS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_PATTERN = (
    r"^([-+]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))$"
)

Quantity = Annotated[str, Meta(pattern=_PATTERN)] | int | float
Amounts = dict[str, int]
"""Millicores for `cpu`, and whole units for every other resource."""


def parse_quantity(quantity: Quantity) -> Fraction:
    """Return the exact value, or raise ValueError."""
    found = re.fullmatch(_PATTERN, str(quantity))
    if not found:
        raise ValueError(f"invalid quantity {quantity!r}: expected a number such as 2, 250m or 1.5Gi")
    number, exponent, suffix = found.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _FACTORS[suffix])


@lru_cache(maxsize=65536)
def amount(resource: str, quantity: Quantity) -> int:
    return math.ceil(parse_quantity(quantity) * (1000 if resource == "cpu" else 1))


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: amount(resource, quantity) for resource, quantity in quantities.items()}


def add_to(total: Amounts, more: Mapping[str, int], times: int = 1) -> None:
    for resource, value in more.items():
        total[resource] = total.get(resource, 0) + value * times

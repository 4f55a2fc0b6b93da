"""A checked policy that is ready to run, and the settings that the versions of the file share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from vacate.descheduler.framework import Evictor, Needs, Plugin, Strategy
from vacate.descheduler.ledger import Limits
from vacate.descheduler.schema import Count, Section, SelectorText
from vacate.placement.objects import Namespace, Node, RuntimeClass
from vacate.placement.pods import Pod
from vacate.placement.selectors import Selector

_OBJECT_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"


class SecretReference(Section):
    namespace: str = Field(min_length=1, pattern=_OBJECT_NAME)
    name: str = Field(min_length=1, pattern=_OBJECT_NAME)


class AuthToken(Section):
    secret_reference: SecretReference
    """The Secret whose key `prometheusAuthToken` holds the bearer token."""


class Prometheus(Section):
    url: str
    auth_token: AuthToken | None = None

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return url
        raise ValueError("must be an address such as https://prometheus.example:9090")


class MetricsProvider(Section):
    source: Literal["KubernetesMetrics", "Prometheus"]
    prometheus: Prometheus | None = None

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.source == "Prometheus" and self.prometheus is None:
            raise ValueError("source: Prometheus needs prometheus.url")
        return self


class CommonSettings(Section):
    api_version: str
    kind: str
    metadata: object = None
    node_selector: SelectorText = Selector()
    max_no_of_pods_to_evict_per_node: Count | None = None
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    max_no_of_pods_to_evict_total: Count | None = None

    @property
    def limits(self) -> Limits:
        return Limits(
            per_node=self.max_no_of_pods_to_evict_per_node,
            per_namespace=self.max_no_of_pods_to_evict_per_namespace,
            total=self.max_no_of_pods_to_evict_total,
        )


@dataclass(frozen=True)
class Profile:
    name: str
    strategies: Mapping[str, Strategy]
    filters: Sequence[Evictor]
    pre_eviction_filters: Sequence[Evictor]

    @property
    def plugins(self) -> list[Plugin]:
        return [*self.strategies.values(), *self.filters, *self.pre_eviction_filters]


@dataclass(frozen=True)
class Policy:
    profiles: Sequence[Profile]
    node_selector: Selector
    limits: Limits
    grace_period_seconds: int | None = None
    """At least 1, as an intent requires. None means each pod's own."""
    prometheus: Prometheus | None = None
    warnings: Sequence[str] = ()
    """Settings that are accepted but do not do what they seem to."""

    @property
    def needs(self) -> Needs:
        needs = Needs(frozenset([Node, Pod, Namespace, RuntimeClass]))
        for profile in self.profiles:
            for plugin in profile.plugins:
                needs |= plugin.needs()
        return needs

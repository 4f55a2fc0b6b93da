"""Every key of the configuration."""

import re
from collections import Counter
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from vacate.config.access import Grant, GrantName, RequesterPattern, Sasl, Tls, check_owners
from vacate.config.descheduling import Descheduler
from vacate.config.fields import File
from vacate.config.limits import Attachment, Breaker, Budget, Count, Duration
from vacate.domain import policy
from vacate.errors import VacateError
from vacate.messages.fields import ClusterName, Model, Token
from vacate.messages.records import Topics
from vacate.placement.selectors import Selector

NATIVE_HEARTBEAT_DEADLINE = 20 * 60.0


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} is not host:port")
    return text


def _postgres_url(url: SecretStr) -> SecretStr:
    if not re.match(r"postgres(ql)?://|\s*\w+\s*=", url.get_secret_value()):
        raise ValueError("must start with postgresql://, or be keyword=value pairs")
    return url


Address = Annotated[str, AfterValidator(_address)]


class Kafka(Model):
    bootstrap_servers: Annotated[list[Address], BeforeValidator(_split), Field(min_length=1)]
    topic_prefix: Annotated[str, Field(max_length=200, pattern=r"^[-A-Za-z0-9_.]*$")] = "vacate."
    # A `tls` with nothing under it must not mean no TLS.
    tls: Annotated[Tls | None, BeforeValidator(lambda section: {} if section is None else section)] = None
    sasl: Sasl | None = None
    grants: tuple[Grant, ...] = ()
    reserved_requesters: tuple[RequesterPattern, ...] = ()
    use_grant: GrantName | None = None

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if self.sasl and self.sasl.mechanism in ("PLAIN", "OAUTHBEARER"):
            if not self.tls and not self.sasl.without_tls:
                raise ValueError(
                    f"{self.sasl.mechanism} sends its secret as it is: add tls, or set sasl.withoutTls"
                )
        check_owners(self.grants, self.reserved_requesters)
        return self

    @property
    def topics(self) -> Topics:
        return Topics.under(self.topic_prefix, (grant.name for grant in self.grants))

    @property
    def sends_to(self) -> str:
        """The topic for the intents of this configuration's clients."""
        return self.topics.granted(self.use_grant) if self.use_grant else self.topics.intents


class Postgres(Model):
    url: Annotated[SecretStr, AfterValidator(_postgres_url)]


class Cluster(Model):
    name: ClusterName
    kubeconfig: File | None = None
    context: str | None = None
    in_cluster: bool = False
    labels: dict[Token, Annotated[Token, Field(min_length=0)]] = {}  # noqa: RUF012
    mode: policy.Mode = "crd"

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if self.in_cluster and (self.kubeconfig or self.context):
            raise ValueError("inCluster cannot go with kubeconfig or context")
        return self

    @property
    def has_credentials(self) -> bool:
        """Without any, its reconciler runs elsewhere. Falling back on kubectl's current context is unsafe."""
        return bool(self.kubeconfig or self.context or self.in_cluster)

    @property
    def connection(self) -> tuple[object, ...]:
        """What its watches depend on."""
        return self.kubeconfig, self.context, self.in_cluster, self.mode


class Projector(Model):
    batch_size: Annotated[int, Field(ge=1, le=20_000)] = 2000


class Monitoring(Model):
    # Port 0 is any free one, so that several processes can share a machine and a file.
    listen: Address = "127.0.0.1:0"


class Web(Model):
    listen: Address = "127.0.0.1:8080"
    token: SecretStr | None = None

    @model_validator(mode="after")
    def _token_is_long(self) -> Self:
        if self.token is not None and len(self.token) < 16:
            raise ValueError("token must have 16 characters or more")
        return self


class Settings(Model):
    kafka: Kafka
    postgres: Postgres
    clusters: tuple[Cluster, ...] = ()
    budgets: tuple[Budget, ...] = ()
    responders: tuple[Attachment, ...] = ()
    heartbeat_deadline: Duration = NATIVE_HEARTBEAT_DEADLINE
    object_retention: Duration = 3600.0
    cluster_away_after: Duration = 300.0
    max_open_requests: Annotated[Count, Field(ge=1)] = 200_000
    max_unavailable_percent: Annotated[int, Field(ge=1, le=100)] = 25
    breaker: Breaker = Field(default_factory=Breaker)
    being_moved_messages: tuple[Token, ...] = ("Eviction triggered evacuation", "Evacuation in progress")
    projector: Projector = Field(default_factory=Projector)
    monitoring: Monitoring = Field(default_factory=Monitoring)
    descheduler: Descheduler = Field(default_factory=Descheduler)
    web: Web | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key, items in (("clusters", self.clusters), ("budgets", self.budgets)):
            for name, count in Counter(item.name for item in items).items():
                if count > 1:
                    raise ValueError(f"{key}: the name {name!r} is used twice")
        for grant in self.kafka.grants:
            for name in sorted(set(grant.clusters) - {"*", *(cluster.name for cluster in self.clusters)}):
                raise ValueError(f"kafka.grants: {grant.name} names the unknown cluster {name!r}")
        native = any(cluster.mode == "native" for cluster in self.clusters)
        if native and self.heartbeat_deadline < NATIVE_HEARTBEAT_DEADLINE:
            raise ValueError("heartbeatDeadline: the API of mode native allows nothing under 20m")
        return self

    def cluster(self, name: str) -> Cluster:
        for cluster in self.clusters:
            if cluster.name == name:
                return cluster
        known = ", ".join(cluster.name for cluster in self.clusters) or "none"
        raise VacateError(f"unknown cluster {name!r}; the configuration has {known}")

    def check_cluster_labels(self, selector: Selector, where: str) -> None:
        """Under != or notin, a misspelt key would match every cluster."""
        for requirement in selector.requirements:
            if not any(requirement.key in cluster.labels for cluster in self.clusters):
                raise VacateError(f"{where}: no cluster has the label {requirement.key!r}")

    def policy(self) -> policy.Policy:
        return policy.Policy(
            clusters={c.name: policy.ClusterPolicy(c.mode, dict(c.labels)) for c in self.clusters},
            heartbeat_deadline_seconds=self.heartbeat_deadline,
            object_retention_seconds=self.object_retention,
            cluster_away_seconds=self.cluster_away_after,
            max_open_requests=self.max_open_requests,
            max_unavailable_percent=self.max_unavailable_percent,
            breaker=policy.Breaker(self.breaker.max_pending, self.breaker.after)
            if self.breaker.enabled
            else None,
            being_moved_messages=self.being_moved_messages,
            budgets=tuple(budget.value() for budget in self.budgets),
            responders=tuple(attachment.value() for attachment in self.responders),
            grants={self.kafka.topics.granted(grant.name): grant.value() for grant in self.kafka.grants},
            reserved_requesters=self.kafka.reserved_requesters,
        )

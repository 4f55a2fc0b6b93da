"""How vacate proves itself to Kafka, and what it lets the writers of each topic do."""

from collections.abc import Sequence
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from vacate.config.fields import File
from vacate.domain import grants, policy
from vacate.domain.values import Override
from vacate.messages.fields import Model, Namespace, Token, check_participant

Secret = Annotated[SecretStr, Field(min_length=1)]
# With the longest prefix, its topic's name still fits Kafka's 249 characters.
GrantName = Annotated[Namespace, Field(max_length=40)]


class Tls(Model):
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None
    key_password: Secret | None = None
    key_password_file: File | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.key_password and self.key_password_file:
            raise ValueError("give keyPassword or keyPasswordFile, not both")
        if not self.cert_file and (self.key_file or self.key_password or self.key_password_file):
            raise ValueError("a key needs certFile")
        return self


class Sasl(Model):
    mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"]
    username: Token | None = None
    password: Secret | None = None
    password_file: File | None = None
    token: Secret | None = None
    token_file: File | None = None
    without_tls: bool = False

    @model_validator(mode="after")
    def _fits_its_mechanism(self) -> Self:
        passwords = bool(self.password) + bool(self.password_file)
        given = bool(self.username), passwords, bool(self.token) + bool(self.token_file)
        if self.mechanism == "OAUTHBEARER":
            if given != (False, 0, 1):
                raise ValueError("OAUTHBEARER takes one of token and tokenFile, and no username or password")
        elif given != (True, 1, 0):
            raise ValueError(f"{self.mechanism} takes username and one of password and passwordFile")
        return self


def _requester_pattern(pattern: str) -> str:
    check_participant(pattern.removesuffix("*") + "any" if pattern.endswith("/*") else pattern)
    return pattern


RequesterPattern = Annotated[str, AfterValidator(_requester_pattern)]


def _name_or_any(name: str) -> str:
    if "*" in name and name != grants.ANY:
        raise ValueError(f"{name!r}: give whole names, or '*' alone for all")
    return name


Names = Annotated[tuple[Annotated[Token, AfterValidator(_name_or_any)], ...], Field(min_length=1)]


class Grant(Model):
    name: GrantName
    requesters: Annotated[tuple[RequesterPattern, ...], Field(min_length=1)]
    clusters: Names
    namespaces: Names
    override: tuple[Override, ...] = ()
    drains: bool = False
    deadlines: bool = False

    @model_validator(mode="after")
    def _drains_need_every_namespace(self) -> Self:
        if self.drains and grants.ANY not in self.namespaces:
            raise ValueError("a drain takes pods of every namespace, so drains needs namespaces: ['*']")
        return self

    def value(self) -> policy.Grant:
        return policy.Grant(
            self.requesters, self.clusters, self.namespaces, self.override, self.drains, self.deadlines
        )


def check_owners(granted: Sequence[Grant], reserved: tuple[str, ...]) -> None:
    """A request's name includes its requester, so owners that share no requester share no name."""
    owners = [(f"the grant {grant.name}", grant.requesters) for grant in granted]
    for (one, ours), (other, theirs) in combinations(
        [*owners, ("the main intents topic", grants.OWN_REQUESTERS + reserved)], 2
    ):
        if one == other:
            raise ValueError(f"{one} is given twice")
        shared = [name for name in ours if grants.names(theirs, name)]
        shared += [name for name in theirs if grants.names(ours, name)]
        if shared:
            raise ValueError(f"the requester {shared[0]} would belong to both {one} and {other}")

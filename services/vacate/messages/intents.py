"""The data of `dev.vacate.intent.v1`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from vacate.domain import values
from vacate.messages.fields import (
    ClusterName,
    Model,
    Namespace,
    ObjectName,
    Participant,
    RequestName,
    SelectorText,
    Text,
    Time,
    Uid,
)

INTENT_TYPE = "dev.vacate.intent.v1"

NodeNames = Annotated[list[ObjectName], Field(min_length=1, max_length=5000)]


class Owner(Model):
    """The pod's controller, or that controller's own: a Deployment, say."""

    kind: Annotated[str, Field(max_length=63, pattern=r"^[A-Z][A-Za-z0-9]*$")]
    name: ObjectName


def _owner(value: Any) -> Any:
    return dict(zip(("kind", "name"), value.split("/", 1), strict=False)) if isinstance(value, str) else value


class PodTarget(Model):
    """One pod. Without `uid`, the request binds once to the pod that has this name."""

    namespace: Namespace
    name: ObjectName
    uid: Uid | None = None


class PodsTarget(Model):
    """The pods that match all that is given, among those created before the intent's time."""

    namespace: Namespace | None = None
    selector: SelectorText | None = None
    owner: Annotated[Owner, BeforeValidator(_owner, json_schema_input_type=Owner | str)] | None = None
    runtime_class_name: ObjectName | None = None
    all: StrictBool = False

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if bool(self.selector or self.owner or self.runtime_class_name) == self.all:
            raise ValueError("give selector, owner or runtimeClassName, or else `all: true`")
        if self.namespace is None and (self.runtime_class_name is None or self.owner):
            raise ValueError("namespace is required, except with runtimeClassName")
        return self


class NodesTarget(Model):
    """A drain. `maxNodes` are out at a time, each from its cordon until it is released and Ready."""

    names: NodeNames | None = None
    selector: SelectorText | None = None
    all: StrictBool = False
    pod_selector: SelectorText | None = None
    max_nodes: Annotated[int, Field(strict=True, ge=1, le=1_000_000)] | None = None

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if bool(self.names) + bool(self.selector) + self.all != 1:
            raise ValueError("give exactly one of names, selector and `all: true`")
        return self


class Target(Model):
    """Exactly one of these."""

    pod: PodTarget | None = None
    pods: PodsTarget | None = None
    nodes: NodesTarget | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if (self.pod is None) + (self.pods is None) + (self.nodes is None) != 2:
            raise ValueError("give exactly one of pod, pods and nodes")
        return self

    def value(self) -> values.Target:
        if pod := self.pod:
            return values.Target(pod=values.PodTarget(pod.namespace, pod.name, pod.uid))
        if pods := self.pods:
            owner = f"{pods.owner.kind}/{pods.owner.name}" if pods.owner else None
            chosen = values.PodsTarget(pods.namespace, pods.selector or "", owner, pods.runtime_class_name)
            return values.Target(pods=chosen)
        assert self.nodes is not None
        names, selector = tuple(sorted(set(self.nodes.names or ()))), self.nodes.selector or ""
        return values.Target(
            nodes=values.NodesTarget(names, selector, self.nodes.pod_selector or "", self.nodes.max_nodes)
        )


class IntentData(Model):
    """What a requester wants. `cluster`, `requester` and `name` identify the request."""

    cluster: ClusterName
    requester: Participant = Field(
        description="A label key with a domain prefix, such as acme.io/maintenance."
    )
    name: RequestName
    intent: values.IntentKind
    target: Target | None = Field(None, description="Required for Eviction. It cannot change.")
    nodes: NodeNames | None = Field(None, description="Required for Released: the nodes that are done with.")
    reason: Text | None = None
    expires_at: Time | None = Field(None, description="The request is withdrawn at this time.")
    grace_period_seconds: Annotated[int, Field(strict=True, ge=1, le=2**31 - 1)] | None = None
    override: Annotated[list[values.Override], Field(max_length=10)] | None = None
    deadline: Time | None = Field(None, description="When the node goes anyway. Skips budgets and windows.")
    remove_finished: StrictBool = Field(False, description="Remove a Succeeded or Failed pod as well.")

    @model_validator(mode="after")
    def _fits_its_intent(self) -> Self:
        if self.intent == "Eviction" and self.target is None:
            raise ValueError("target is required when the intent is Eviction")
        if (self.intent == "Released") != (self.nodes is not None):
            raise ValueError("nodes is required when the intent is Released, and allowed only then")
        return self

    def terms(self) -> values.Terms:
        override = tuple(sorted(set(self.override))) if self.override else ()
        return values.Terms(
            *(self.reason or "", override, self.grace_period_seconds),
            *(self.expires_at, self.deadline, self.remove_finished),
        )

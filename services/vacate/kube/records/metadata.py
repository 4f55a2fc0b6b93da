"""What every kind of record has."""

from datetime import datetime

from msgspec import Struct

from vacate.placement.objects import Condition, Owner, Part
from vacate.sharing import shared, shared_labels

_ANNOTATION_DOMAINS = (
    "vacate.dev/",
    "karpenter.sh/do-not",
    "cluster-autoscaler.kubernetes.io/safe",
    "kubernetes.io/config.mirror",
)


class Metadata(Part, frozen=True):
    name: str
    uid: str
    resource_version: str
    creation_timestamp: datetime
    namespace: str = ""
    generation: int = 0
    labels: dict[str, str] = {}  # noqa: RUF012
    annotations: dict[str, str] = {}  # noqa: RUF012
    owner_references: tuple[Owner, ...] = ()
    deletion_timestamp: datetime | None = None
    finalizers: tuple[str, ...] = ()

    def controller(self) -> Owner | None:
        return shared(next((owner for owner in self.owner_references if owner.controller), None))

    def identity(self) -> tuple[str, str, str, str]:
        return shared(self.namespace), self.name, self.uid, self.resource_version

    def heeded_annotations(self) -> dict[str, str]:
        return shared_labels(
            {key: value for key, value in self.annotations.items() if key.startswith(_ANNOTATION_DOMAINS)}
        )


class Trimmed(Struct, gc=False):
    namespace: str
    name: str
    uid: str
    version: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def ready_condition(conditions: tuple[Condition, ...]) -> Condition | None:
    return next((condition for condition in conditions if condition.type == "Ready"), None)

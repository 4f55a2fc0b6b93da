"""The pod that a controller would create in place of an evicted one."""

from msgspec.structs import replace

from vacate.placement.pods import PodSpec
from vacate.placement.snapshot import Snapshot


class UnplaceableError(Exception):
    """No node can take the replacement, for a reason that has nothing to do with any one node."""


def replacement_spec(spec: PodSpec, snapshot: Snapshot) -> PodSpec:
    """Apply the RuntimeClass as it is today, as admission would."""
    name = spec.runtime_class_name
    if not name:
        return spec
    runtime = snapshot.runtime_classes.get(name)
    if runtime is None:
        raise UnplaceableError(f"RuntimeClass {name} does not exist, so a replacement would be refused")
    for key, value in runtime.scheduling.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            raise UnplaceableError(
                f"RuntimeClass {name} selects {key}={value}, which conflicts with the pod's node selector"
            )
    return replace(
        spec,
        overhead=runtime.overhead.pod_fixed,
        node_selector=spec.node_selector | runtime.scheduling.node_selector,
        tolerations=spec.tolerations + runtime.scheduling.tolerations,
    )

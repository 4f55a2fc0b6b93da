"""Where a pod's persistent volumes can be attached."""

from vacate.placement.nodes import NodeIndex, NodeSet, union
from vacate.placement.objects import PersistentVolume
from vacate.placement.pods import Pod
from vacate.placement.replacement import UnplaceableError
from vacate.placement.snapshot import Snapshot

# Volumes older than node affinity carry these labels instead. Each maps to its present name.
_ZONE_LABELS = {
    f"{domain}/{level}": f"topology.kubernetes.io/{level}"
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


def nodes_reaching_volumes(pod: Pod, snapshot: Snapshot, nodes: NodeIndex) -> NodeSet:
    found = nodes.all
    for name in pod.spec.claim_names:
        claim = snapshot.claims.get(f"{pod.namespace}/{name}")
        if claim is None:
            raise UnplaceableError(f"PersistentVolumeClaim {name} does not exist")
        if not claim.spec.volume_name:
            if not claim.spec.storage_class_name:
                raise UnplaceableError(f"PersistentVolumeClaim {name} is unbound and has no storage class")
            continue  # its class may yet provision a volume anywhere
        volume = snapshot.volumes.get(claim.spec.volume_name)
        if volume is None:
            raise UnplaceableError(f"PersistentVolume {claim.spec.volume_name} does not exist")
        found &= nodes.matching(volume.spec.node_affinity.required) & _in_zones(volume, nodes)
    return found


def _in_zones(volume: PersistentVolume, nodes: NodeIndex) -> NodeSet:
    found = nodes.all
    for key in _ZONE_LABELS.keys() & volume.labels.keys():
        zones = volume.labels[key].split("__")
        found &= union(nodes.domain(name, zone) for name in (key, _ZONE_LABELS[key]) for zone in zones)
    # A node with none of these labels is taken to be in a cluster of one zone.
    return found | nodes.all & ~union(map(nodes.with_label, _ZONE_LABELS))

"""Every kind of wait: what it means, and what ends it. docs/waiting.md shows the same table."""

from typing import NamedTuple


class Kind(NamedTuple):
    meaning: str
    fix: str = ""
    # In place of `fix`, for a kind where waiting sometimes helps and this time does not.
    fix_when_stuck: str = ""


_SEE_THE_LOG = "If it lasts, check the reconciler's log."

# Worked out on reading, since the log has no blocker for them.
UNLOGGED = {
    "NoProjector": Kind(
        "No projector is running, so no intent is read and nothing starts.",
        "Start one with `vacate run projector`.",
    ),
    "ProjectorBehind": Kind(
        "The projector has not read all of its topics, so nothing starts: a withdrawal may be unread.",
        "If the lag grows, check Kafka, the projector's log, and producers with an open transaction.",
    ),
    "NoReconciler": Kind(
        "No reconciler holds the cluster, so nothing is looked up, evicted or seen to go there.",
        "Start one that has the cluster's credentials, with `vacate run reconciler`.",
    ),
    "Resolving": Kind(
        "The reconciler has yet to say which pods or nodes the target stands for.", _SEE_THE_LOG
    ),
    "Queued": Kind("It goes to admission once everything sent before it has been read."),
    "Calling": Kind("It is the evictor's turn, and the call is about to be made.", _SEE_THE_LOG),
    "Withdrawing": Kind(
        "It is withdrawn, and stays open until the evictor confirms that it made no call.", _SEE_THE_LOG
    ),
    "Cordoning": Kind(
        "The node's turn has come. The reconciler cordons it and lists its pods.", _SEE_THE_LOG
    ),
    "Emptying": Kind("The node's pods have to go, and a fresh list has to show that none is left."),
    "Unreleased": Kind(
        "The node is drained, and stays cordoned and out of service until it is released.",
        "When the work on it is done, run `vacate release NODE`.",
    ),
    "Uncordoning": Kind("The node is released. The reconciler lifts our cordon.", _SEE_THE_LOG),
}

LOGGED = {
    "Paused": Kind(
        "The fleet, the cluster or the requester is paused.",
        "Once the cause is dealt with, run `vacate resume` for the same fleet, cluster or requester.",
    ),
    "ClusterUnreachable": Kind(
        "The cluster's API server, or its reconciler, does not answer. Work goes on when it does.",
        "Check the API server, the network and the reconciler's credentials.",
        "Put the cluster back in the configuration, or withdraw its requests.",
    ),
    "Budget": Kind(
        "A budget has as many evictions in flight as it allows.",
        "`vacate get budgets` shows its use. Raise its `maxInFlight` to go faster.",
        "Raise the budget's `maxInFlight` above 0.",
    ),
    "Rate": Kind(
        "A budget has started as many evictions as its rate allows.", "Raise its `rate` to go faster."
    ),
    "NodeLimit": Kind(
        "As many nodes are out of service as a budget or the drain allows.",
        "A drained node counts until it is released: see `vacate get cordons` and `vacate release NODE`.",
        "Raise the budget's `maxNodes` above 0.",
    ),
    "Window": Kind(
        "A budget's maintenance windows are all closed.",
        "To go sooner, change the windows. A request with a `deadline` skips them.",
    ),
    "CriticalLast": Kind(
        "A drain takes a node's critical pods after its other pods.",
        "`vacate why NODE` shows what holds the others.",
    ),
    "OptOut": Kind(
        "An annotation or a label asks that the pod is not disrupted.",
        "To go sooner, remove it, or ask again with `--override OptOut`.",
        "Remove it, or ask again with `--override OptOut`.",
    ),
    "Unmanaged": Kind(
        "The pod has no controller, so nothing would replace it.",
        "Ask again with `--override Unmanaged` (for a drain, `--force`), or ask for the pod by name.",
    ),
    "LocalStorage": Kind(
        "The pod keeps data in an emptyDir, which would be lost.",
        "Ask again with `--override LocalStorage` (for a drain, `--delete-emptydir-data`).",
    ),
    "RuntimeClassGone": Kind(
        "The pod's RuntimeClass is gone, so its replacement would be refused.",
        "Restore the RuntimeClass, or ask again with `--override NoReplacement`.",
    ),
    "InvalidResponders": Kind(
        "The pod's responders cannot be read, or there are too many.",
        "Correct its annotation `vacate.dev/responders`, or the `responders` of the configuration.",
    ),
    "NativeResponders": Kind(
        "The pod's responders watch an API that vacate does not write in this cluster.",
        "Set the cluster's `mode` to `native`.",
    ),
    "Responder": Kind(
        "A responder has its turn, until it completes or falls silent.",
        "If it makes no progress, check that responder.",
    ),
    "DisruptionBudget": Kind(
        "A PodDisruptionBudget allows no disruption. The pod goes as soon as it allows one.",
        "If it lasts, find out why the workload's other pods are not Ready.",
        "Add a replica, correct the PodDisruptionBudget, or give the pod the surge responder.",
    ),
    "MultipleDisruptionBudgets": Kind(
        "Kubernetes evicts no pod that more than one PodDisruptionBudget selects.",
        "Delete or narrow all but one of them.",
    ),
    "Workload": Kind(
        "A workload with no PodDisruptionBudget loses only a share of its replicas at a time.",
        "If it lasts, find out why the replacements are not Ready. A PodDisruptionBudget sets its own pace.",
    ),
    "Denied": Kind(
        "An admission webhook or policy denies the eviction. The call is tried again.",
        "Do what its message asks, or turn to its owner.",
    ),
    "BeingMoved": Kind("A webhook says that the pod's operator is moving it. It keeps its budget slots."),
    "Forbidden": Kind(
        "vacate's account may not evict the pod.", "Grant it `create` on `pods/eviction` in that namespace."
    ),
    "Contended": Kind("The call keeps meeting another change to the pod or its budget, and is tried again."),
    "Overloaded": Kind(
        "The API server asks for fewer calls, and gets fewer.",
        "If it lasts, check the server's load and its priority and fairness settings.",
    ),
    "NamespaceTerminating": Kind("The namespace is being deleted, and the pod goes with it."),
    "OutcomeUnknown": Kind("A call got no clear answer. It keeps its budget slots and is tried again."),
    "Terminating": Kind("The pod is shutting down. It counts as evicted once it is gone."),
    "Finalizers": Kind(
        "The pod's grace period is over, and finalizers hold it. vacate never removes one.",
        "Check the controllers that own those finalizers.",
    ),
    "TerminationUnconfirmed": Kind(
        "The pod's node is unreachable, so the pod may still be running.",
        "Bring the node back, or power it off and delete it. `--override Unconfirmed` stops the wait.",
    ),
    "NodeMissing": Kind(
        "A named node does not exist. It is awaited for a short while.", "Check the name and the cluster."
    ),
    "CordonFailed": Kind(
        "The API server refused to cordon the node.",
        "Grant vacate's account `patch` on `nodes`, or do what the message asks.",
    ),
    "PodRemains": Kind(
        "A pod is on the node that this drain will not take.",
        "Remove the pod and what brings it back, or withdraw the drain and ask again.",
    ),
    "ReplacementDue": Kind(
        "A pod that ignores cordons is being replaced, and the new one may land on this node.",
        "If it lasts, scale the workload down, or take the toleration or `nodeName` out of its template.",
    ),
    "VolumeAttached": Kind(
        "The node is empty, but a volume is still attached, so it is not safe to power off.",
        "If it lasts, check the CSI driver.",
    ),
    "NodeNotReady": Kind(
        "A released node counts as out of service until it is Ready.",
        "Bring the node back, or delete its Node object.",
    ),
}

KINDS = UNLOGGED | LOGGED
_NEWER = Kind("A newer version of vacate logged this kind of wait.")


def meaning_and_fix(kind: str, waiting_helps: bool) -> tuple[str, str]:
    known = KINDS.get(kind, _NEWER)
    return known.meaning, known.fix if waiting_helps else known.fix_when_stuck or known.fix

"""`vacate request`, `apply`, `withdraw` and `release`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vacate.cli import flags
from vacate.cli.common import ConfigOption, Output, OutputOption, load_settings
from vacate.cli.drain import node_names
from vacate.errors import VacateError

_KUBECTL_KINDS = {
    spelling: kind
    for kind, short in {
        "Deployment": "deploy",
        "StatefulSet": "sts",
        "ReplicaSet": "rs",
        "ReplicationController": "rc",
        "DaemonSet": "ds",
        "Job": "job",
    }.items()
    for spelling in (kind.lower(), f"{kind.lower()}s", short)
}

WaitForEviction = Annotated[
    bool, typer.Option("--wait", help="Show why it waits, and exit 0 only when evicted.")
]


def request(
    pods: Annotated[
        list[str] | None, typer.Argument(metavar="[NAMESPACE/POD]...", show_default=False)
    ] = None,
    uid: Annotated[
        str | None, typer.Option("--uid", metavar="UID", help="Only if the pod has this UID.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Where to look for the pods.")
    ] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", metavar="SELECTOR", help="The pods with these labels.")
    ] = None,
    owner: Annotated[str | None, typer.Option(metavar="KIND/NAME", help="This workload's pods.")] = None,
    runtime_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pods of this RuntimeClass.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every pod of the namespace.")] = False,
    reason: flags.Reason = None,
    grace_period: flags.GracePeriod = -1,
    override: flags.Overrides = None,
    expires: flags.Expires = None,
    deadline: flags.Deadline = None,
    cluster: flags.Cluster = None,
    requester: flags.Requester = flags.DEFAULT_REQUESTER,
    name: flags.Name = None,
    wait: WaitForEviction = False,
    timeout: flags.Timeout = "0",
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Ask for a pod's eviction, or for that of the pods of a selector, an owner or a RuntimeClass."""
    from vacate.cli.acting import asking, desk

    chosen = {
        "selector": selector,
        "owner": None if owner is None else owner_of(owner),
        "runtimeClassName": runtime_class,
    }
    if bool(pods) == (everything or any(value is not None for value in chosen.values())):
        raise VacateError(
            "give either NAMESPACE/POD, or any of --selector, --owner, --runtime-class and --all"
        )
    if uid is not None and len(pods or ()) != 1:
        raise VacateError("--uid goes with exactly one NAMESPACE/POD")
    targets = [{"pod": _pod(text, namespace) | {"uid": uid}} for text in dict.fromkeys(pods or ())]
    targets = targets or [{"pods": chosen | {"namespace": namespace, "all": everything}}]
    if name is not None and len(targets) > 1:
        raise VacateError("--name goes with one pod, since each has a request of its own")
    terms = flags.terms(reason, grace_period, override, expires, deadline)
    settings = load_settings(config)
    (cluster,) = flags.choose_clusters(settings, None if cluster is None else [cluster])
    intents = [asking.eviction(cluster, requester, name, target, terms) for target in targets]
    desk.act(settings, config, output, timeout, lambda at: asking.ask(at, intents, name is None, wait))


def owner_of(text: str) -> str:
    """`kubectl get -o name` writes deployment.apps/NAME."""
    kind, _, name = text.partition("/")
    if not name:
        raise VacateError(f"--owner: {text!r} is not KIND/NAME, as in Deployment/cart")
    plain = kind.lower().removesuffix(".apps").removesuffix(".batch")
    return f"{_KUBECTL_KINDS.get(plain, kind)}/{name}"


def _pod(text: str, namespace: str | None) -> dict[str, Any]:
    # `kubectl get -o name` writes pod/NAME.
    own, slash, name = (text.removeprefix("pod/") if namespace else text).rpartition("/")
    if not slash and namespace is None:
        raise VacateError(f"{text!r} needs its namespace, as in shop/cart-0")
    if slash and namespace not in (None, own):
        raise VacateError(f"{text!r} is not in the namespace {namespace!r}")
    return {"namespace": own if slash else namespace, "name": name}


def apply(
    paths: Annotated[
        list[Path],
        typer.Option("--filename", "-f", help="YAML or JSON: a file, a folder, or - for standard input."),
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="For manifests that name none.")
    ] = None,
    cluster: flags.Cluster = None,
    wait: WaitForEviction = False,
    timeout: flags.Timeout = "0",
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Send EvictionRequest manifests as intents. If one is not valid, none is sent."""
    from vacate.cli.acting import asking, desk, manifests

    settings = load_settings(config)
    (cluster,) = flags.choose_clusters(settings, None if cluster is None else [cluster])
    intents = manifests.read_intents(paths, cluster, namespace)
    desk.act(settings, config, output, timeout, lambda at: asking.ask(at, intents, False, wait))


def withdraw(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", show_default=False)],
    delete: Annotated[
        bool, typer.Option("--delete", help="Also free the name and the cluster objects.")
    ] = False,
    cluster: flags.Clusters = None,
    cluster_selector: flags.ClusterSelector = None,
    requester: flags.Requester = flags.DEFAULT_REQUESTER,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until it has ended and its nodes are back in service.")
    ] = False,
    timeout: flags.Timeout = "0",
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Withdraw a request. A drain's cordons are lifted."""
    from vacate.cli.acting import desk, undoing

    settings = load_settings(config)
    clusters = flags.choose_clusters(settings, cluster, cluster_selector)
    keys = [(where, requester, name) for name in dict.fromkeys(names) for where in clusters]
    desk.act(settings, config, output, timeout, lambda at: undoing.withdraw(at, keys, delete, wait))


def release(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...", show_default=False)],
    cluster: flags.Cluster = None,
    requester: Annotated[
        str | None, typer.Option(metavar="DOMAIN/NAME", help="Whose drain, if several hold the node.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Which drain, if several hold the node.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the nodes are Ready again.")] = False,
    timeout: flags.Timeout = "0",
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Return drained nodes to service: the drain that holds each lifts its cordon."""
    from vacate.cli.acting import desk, undoing

    settings = load_settings(config)
    (where,) = flags.choose_clusters(settings, None if cluster is None else [cluster])
    desk.act(
        settings,
        config,
        output,
        timeout,
        lambda at: undoing.release(at, where, node_names(nodes), requester, name, wait),
    )

"""`vacate drain` and `vacate plan`."""

from typing import Annotated

import typer
from typer.core import TyperCommand

from vacate.cli import flags
from vacate.cli.common import ConfigOption, Output, OutputOption, load_settings
from vacate.errors import VacateError

_DRY_RUNS = {"none": False, "false": False, "client": True, "server": True, "true": True}
_KUBECTL_SWITCHES = ("--force", "--delete-emptydir-data", "--ignore-daemonsets")


class KubectlFlags(TyperCommand):
    """Takes a bare `--dry-run`, and a switch as `--force=true`, as kubectl does."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spelt: dict[str, str | None] = {"--dry-run": "--dry-run=client"}
        for switch in _KUBECTL_SWITCHES:
            spelt |= {f"{switch}=true": switch, f"{switch}=false": None}
        return super().parse_args(ctx, [new for old in args if (new := spelt.get(old, old)) is not None])


def drain(
    context: typer.Context,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", show_default=False)] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", metavar="SELECTOR", help="The nodes with these labels.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every node.")] = False,
    pod_selector: Annotated[
        str | None, typer.Option(metavar="SELECTOR", help="Move only the pods with these labels.")
    ] = None,
    max_nodes: Annotated[
        int | None,
        typer.Option(metavar="N", help="Nodes out at a time in each cluster, until released and Ready."),
    ] = None,
    command: Annotated[
        str | None,
        typer.Option(
            "--exec",
            metavar="CMD",
            help="Run this with sh for each safe node, and release the node if it succeeds. "
            "$1 and $VACATE_NODE are the node; $2 and $VACATE_CLUSTER are its cluster.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Evict pods that have no controller.")] = False,
    delete_emptydir_data: Annotated[
        bool, typer.Option("--delete-emptydir-data", help="Evict pods that would lose emptyDir data.")
    ] = False,
    ignore_daemonsets: Annotated[
        bool, typer.Option("--ignore-daemonsets", help="Changes nothing: their pods always stay.")
    ] = False,
    override: flags.Overrides = None,
    grace_period: flags.GracePeriod = -1,
    reason: flags.Reason = None,
    expires: flags.Expires = None,
    deadline: flags.Deadline = None,
    cluster: flags.Clusters = None,
    cluster_selector: flags.ClusterSelector = None,
    requester: flags.Requester = flags.DEFAULT_REQUESTER,
    name: flags.Name = None,
    dry_run: Annotated[
        str, typer.Option(metavar="[=client|server|none]", help="Only plan.", show_default=False)
    ] = "none",
    wait: Annotated[bool, typer.Option(help="Wait until every node is safe to power off.")] = True,
    timeout: flags.Timeout = "0",
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
) -> None:
    """Cordon nodes and move their pods. Exits 0 when every node is safe to power off.

    The request outlives this command, and the same command picks it up again.
    """
    from vacate.cli.acting import asking, desk, draining

    if (bool(nodes) + (selector is not None) + everything) != 1:
        raise VacateError("give exactly one of NODE..., --selector and --all")
    if dry_run not in _DRY_RUNS:
        raise VacateError(f"--dry-run: {dry_run!r} is not one of client, server and none")
    if command is not None and not (command.strip() and wait):
        raise VacateError("--exec needs a command, and cannot go with --no-wait")
    lifted = [*(override or ()), *["Unmanaged"] * force, *["LocalStorage"] * delete_emptydir_data]
    terms = flags.terms(reason, grace_period, lifted, expires, deadline)
    target = {
        "names": node_names(nodes or []) or None,
        "selector": selector,
        "all": everything,
        "podSelector": pod_selector,
        "maxNodes": max_nodes,
    }
    settings = load_settings(config)
    clusters = flags.choose_clusters(settings, cluster, cluster_selector)
    intents = [asking.eviction(where, requester, name, {"nodes": target}, terms) for where in clusters]
    if _DRY_RUNS[dry_run] or context.info_name == "plan":
        from vacate.cli.acting import planning

        planning.show_plan(settings, intents, output)
    else:
        desk.act(settings, config, output, timeout, lambda at: draining.drain(at, intents, wait, command))


def node_names(arguments: list[str]) -> list[str]:
    """`kubectl get -o name` writes node/NAME."""
    return list(dict.fromkeys(argument.removeprefix("node/") for argument in arguments))


PLAN_HELP = """Say what a drain would do to each pod, and whether its replacement fits. Changes nothing.

It takes the flags of `drain`, and ignores those about waiting and --exec.
"""

"""The flags that the commands which send intents share."""

import getpass
import socket
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vacate.errors import VacateError
from vacate.placement.durations import parse_duration

if TYPE_CHECKING:
    from vacate.config import Settings

DEFAULT_REQUESTER = "vacate.dev/cli"

Cluster = Annotated[
    str | None, typer.Option("--cluster", metavar="NAME", help="Optional when only one is configured.")
]
Clusters = Annotated[
    list[str] | None,
    typer.Option("--cluster", metavar="NAME", help="May be repeated. Optional when only one is configured."),
]
ClusterSelector = Annotated[
    str | None,
    typer.Option(
        "--cluster-selector", metavar="SELECTOR", help="Choose clusters by their configured labels."
    ),
]
Requester = Annotated[
    str, typer.Option("--requester", metavar="DOMAIN/NAME", envvar="VACATE_REQUESTER", help="Who asks.")
]
Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="The request's name. Default: from its target.")
]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the record.")]
GracePeriod = Annotated[
    int, typer.Option("--grace-period", metavar="SECONDS", help="For each pod. Negative: the pod's own.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--override",
        metavar="KIND,...",
        help="Lift protections: OptOut, Unmanaged, LocalStorage, Unconfirmed, NoReplacement.",
    ),
]
Expires = Annotated[
    str | None,
    typer.Option("--expires", metavar="WHEN", help="Withdraw at this time, or after this duration."),
]
Deadline = Annotated[
    str | None,
    typer.Option(
        "--deadline",
        metavar="WHEN",
        help="The node goes anyway at this time, or after this duration. Skips our budgets and windows.",
    ),
]
Timeout = Annotated[
    str,
    typer.Option("--timeout", metavar="DURATION", help="Stop waiting after this, such as 10m. 0 is never."),
]


def operator() -> str:
    """Who is at the keyboard, as far as this machine knows."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a user id that has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def seconds(timeout: str) -> float | None:
    try:
        span = parse_duration(timeout)
    except ValueError as error:
        raise VacateError(f"--timeout: {error}") from None
    if span < 0:
        raise VacateError("--timeout: must not be negative")
    return span or None


def moment(flag: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    now = datetime.now(UTC)
    try:
        when = datetime.fromisoformat(text) if ":" in text else now + timedelta(seconds=parse_duration(text))
    except ValueError:
        when = None
    if when is None or when.tzinfo is None:
        raise VacateError(
            f"{flag}: {text!r} is neither a duration, such as 90m, "
            "nor a time with a zone, such as 2027-01-02T09:00:00Z"
        )
    if when <= now:
        raise VacateError(f"{flag}: {text} is not in the future")
    return when


def terms(
    reason: str | None,
    grace_period: int,
    override: list[str] | None,
    expires: str | None,
    deadline: str | None,
) -> dict[str, Any]:
    """The optional keys of an intent's data."""
    if grace_period == 0:
        raise VacateError("--grace-period: must be at least 1, since 0 would not wait for the pod to stop")
    return {
        "reason": reason,
        "gracePeriodSeconds": grace_period if grace_period > 0 else None,
        "override": list(
            dict.fromkeys(kind.strip() for kinds in override or () for kind in kinds.split(","))
        ),
        "expiresAt": moment("--expires", expires),
        "deadline": moment("--deadline", deadline),
    }


def choose_clusters(settings: "Settings", names: list[str] | None, selector: str | None = None) -> list[str]:
    from vacate.placement.selectors import Selector

    if selector is not None:
        if names:
            raise VacateError("give --cluster or --cluster-selector, not both")
        try:
            parsed = Selector.parse(selector)
        except ValueError as error:
            raise VacateError(f"--cluster-selector: {error}") from None
        if parsed.is_empty:
            raise VacateError("--cluster-selector: an empty selector would match every cluster")
        settings.check_cluster_labels(parsed, "--cluster-selector")
        if matching := [cluster.name for cluster in settings.clusters if parsed.matches(cluster.labels)]:
            return matching
        raise VacateError(f"--cluster-selector: no cluster matches {parsed}")
    if names:
        return [settings.cluster(name).name for name in dict.fromkeys(names)]
    if len(settings.clusters) != 1:
        known = ", ".join(cluster.name for cluster in settings.clusters) or "none"
        raise VacateError(f"say which cluster with --cluster; the configuration has {known}")
    return [settings.clusters[0].name]

"""The keys by which other tools are told to leave a pod alone. vacate honours them all."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from vacate.domain.values import Blocker
from vacate.placement.durations import parse_duration

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DRAIN = "cluster.x-k8s.io/drain"
_CENTURY_SECONDS = 100 * 366 * 86400


def of_pod(
    key: str,
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    started: datetime | None,
    now: datetime,
) -> Iterator[Blocker]:
    """Those that waiting will not end come first."""
    about = f"Pod {key}"
    do_not_disrupt, safe = annotations.get(DO_NOT_DISRUPT), annotations.get(SAFE_TO_EVICT)
    if do_not_disrupt == "true":
        yield Blocker("OptOut", about, f"annotation {DO_NOT_DISRUPT} is true", waiting_helps=False)
    if safe == "false":
        yield Blocker("OptOut", about, f"annotation {SAFE_TO_EVICT} is false", waiting_helps=False)
    if labels.get(DRAIN) == "skip":
        yield Blocker("OptOut", about, f"label {DRAIN} is skip", waiting_helps=False)
    if do_not_disrupt and (span := _duration(do_not_disrupt)):
        # Its time runs from its start, so one that has not started has all of it ahead.
        until = started and started + span
        if until is None or now < until:
            yield Blocker(
                "OptOut", about, f"annotation {DO_NOT_DISRUPT} is {do_not_disrupt[:50]}", until=until
            )
    if safe == "on-completion":
        yield Blocker("OptOut", about, f"annotation {SAFE_TO_EVICT} is on-completion: it must finish first")
    if labels.get(DRAIN) == "wait-completed":
        yield Blocker("OptOut", about, f"label {DRAIN} is wait-completed: it must finish first")


def of_node(name: str, annotations: Mapping[str, str]) -> Iterator[Blocker]:
    if annotations.get(DO_NOT_DISRUPT) == "true":
        yield Blocker("OptOut", f"Node {name}", f"annotation {DO_NOT_DISRUPT} is true", waiting_helps=False)


def _duration(text: str) -> timedelta | None:
    try:
        seconds = parse_duration(text)
    except ValueError:
        return None
    return timedelta(seconds=min(seconds, _CENTURY_SECONDS)) if seconds > 0 else None
